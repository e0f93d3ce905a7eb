// The Euclidean norm of each row of a matrix: one block a row, with a tree reduction in shared memory.
__global__ void row_norm(int columns, const float *matrix, float *norm)
{
    __shared__ float partial[BLOCK];
    int row = blockIdx.x;
    int t = threadIdx.x;

    float sum = 0.0f;
    for (int column = t; column < columns; column += blockDim.x) {
        float value = matrix[row * columns + column];
        sum += value * value;
    }
    partial[t] = sum;
    __syncthreads();

    for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
        if (t < stride)
            partial[t] += partial[t + stride];
        __syncthreads();
    }
    if (t == 0)
        norm[row] = sqrtf(partial[0]);
}
