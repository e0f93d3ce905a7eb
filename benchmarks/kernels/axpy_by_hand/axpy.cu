#include <cuda_fp16.h>

__global__ void axpy(int n, float a, const __half *x, __half *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n / 8)
        return;

    uint4 xs = ((const uint4 *)x)[i], ys = ((uint4 *)y)[i];
    __half2 *u = (__half2 *)&xs, *v = (__half2 *)&ys, scale = __float2half2_rn(a);
    for (int k = 0; k < 4; k++)
        v[k] = __hfma2(scale, u[k], v[k]);
    ((uint4 *)y)[i] = ys;
}
