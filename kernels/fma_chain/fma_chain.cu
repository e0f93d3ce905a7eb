// Applies v = a * v + b to each element, STEPS times.
__global__ void fma_chain(int n, float a, const float *x, const float *b, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float v = x[i];
    float offset = b[i];
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        v = a * v + offset;
    y[i] = v;
}
