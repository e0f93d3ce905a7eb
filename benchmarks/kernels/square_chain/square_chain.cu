// Iterates v = v * v + c to its fixed point.
__global__ void square_chain(int n, const float *c, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float offset = c[i];
    float v = offset;
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        v = v * v + offset;
    y[i] = v;
}
