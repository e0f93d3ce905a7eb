#include <cuda_fp16.h>

__global__ void square_chain(int n, const __half *c, __half *y)
{
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * PAIRS;
    if (first >= n / 2)
        return;

    __half2 v[PAIRS], offset[PAIRS];
    for (int k = 0; k < PAIRS; k++)
        v[k] = offset[k] = ((const __half2 *)c)[first + k];
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < PAIRS; k++)
            v[k] = v[k] * v[k] + offset[k];
    for (int k = 0; k < PAIRS; k++)
        ((__half2 *)y)[first + k] = v[k];
}
