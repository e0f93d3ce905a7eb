// Each block leaves its share of the dot product in `partial`. BLOCK is a power of two.
__global__ void dot_product(int n, const float *x, const float *y, float *partial)
{
    __shared__ float sums[BLOCK];
    int t = threadIdx.x;

    float sum = 0.0f;
    for (int i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x)
        sum += x[i] * y[i];
    sums[t] = sum;
    __syncthreads();

    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        if (t < stride)
            sums[t] += sums[t + stride];
        __syncthreads();
    }
    if (t == 0)
        partial[blockIdx.x] = sums[0];
}
