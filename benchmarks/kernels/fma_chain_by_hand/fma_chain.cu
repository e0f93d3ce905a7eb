#include <cuda_fp16.h>

struct __align__(16) Lanes {
    __half2 pair[PAIRS];
};

__global__ void fma_chain(int n, float a, const __half *x, const __half *b, __half *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n / (2 * PAIRS))
        return;

    // Were the copy of `a` folded into each HFMA2, only one of the two units could run them.
    unsigned both = __half_as_ushort(__float2half(a)) * 0x10001u;
    __half2 scale = *(__half2 *)&both;
    Lanes v, offset;
    for (int k = 0; k < PAIRS / 4; k++) {
        ((uint4 *)&v)[k] = ((const uint4 *)x)[i * (PAIRS / 4) + k];
        ((uint4 *)&offset)[k] = ((const uint4 *)b)[i * (PAIRS / 4) + k];
    }
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < PAIRS; k++)
            v.pair[k] = __hfma2(scale, v.pair[k], offset.pair[k]);
    for (int k = 0; k < PAIRS / 4; k++)
        ((uint4 *)y)[i * (PAIRS / 4) + k] = ((uint4 *)&v)[k];
}
