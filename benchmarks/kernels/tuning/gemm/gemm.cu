// C = alpha * A * B + beta * C for square matrices, tiled through shared memory.
__global__ void gemm(int n, float alpha, float beta, const float *a, const float *b, float *c)
{
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int column = blockIdx.x * TILE + tx;
    int row = blockIdx.y * TILE + ty;

    float sum = 0.0f;
    for (int start = 0; start < n; start += TILE) {
        tile_a[ty][tx] = (row < n && start + tx < n) ? a[row * n + start + tx] : 0.0f;
        tile_b[ty][tx] = (column < n && start + ty < n) ? b[(start + ty) * n + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += tile_a[ty][k] * tile_b[k][tx];
        __syncthreads();
    }
    if (row < n && column < n)
        c[row * n + column] = alpha * sum + beta * c[row * n + column];
}
