// c = a * b for n by n matrices in row-major order, a tile at a time.
__global__ void matmul(int n, const float *a, const float *b, float *c)
{
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x;
    int ty = threadIdx.y;
    int col = blockIdx.x * TILE + tx;
    int row = blockIdx.y * TILE + ty;

    float sum = 0.0f;
    for (int start = 0; start < n; start += TILE) {
        a_tile[ty][tx] = (row < n && start + tx < n) ? a[row * n + start + tx] : 0.0f;
        b_tile[ty][tx] = (col < n && start + ty < n) ? b[(start + ty) * n + col] : 0.0f;
        __syncthreads();

        for (int k = 0; k < TILE; k++)
            sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < n && col < n)
        c[row * n + col] = sum;
}
