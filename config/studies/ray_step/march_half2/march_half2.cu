// ../march/march.cu with its loop written in half2. Memory and set-up stay in fp32.
#include "idioms.h"

// Two lanes, each one axis of one ray.
struct Lanes {
    half2 gap, velocity, slowness, sign;
};

__device__ Lanes lanes(const float *start, const float *aim, int low, int high)
{
    float s0 = copysignf(1.0f, aim[low]), v0 = aim[low] + 0.25f * s0;
    float s1 = copysignf(1.0f, aim[high]), v1 = aim[high] + 0.25f * s1;
    return {__floats2half2_rn(fmaxf(s0, 0.0f) - start[low], fmaxf(s1, 0.0f) - start[high]),
            __floats2half2_rn(v0, v1), __floats2half2_rn(1.0f / v0, 1.0f / v1), __floats2half2_rn(s0, s1)};
}

__device__ half2 to_wall(const Lanes &axis) { return ABS(__hmul2(axis.gap, axis.slowness)); }

__device__ void advance(Lanes &axis, half2 time, half2 least)
{
    axis.gap = __hfma2(__heq2(time, least), axis.sign, __hfma2(__hneg2(least), axis.velocity, axis.gap));
}

__global__ void march_half2(int n, int steps, const float *start, const float *aim, float *path)
{
    int i = RAYS * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i >= n)
        return;

    half2 length = __float2half2_rn(0.0f);
#if RAYS == 1
    Lanes xy = lanes(start, aim, i, n + i), zz = lanes(start, aim, 2 * n + i, 2 * n + i);
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
        half2 hxy = to_wall(xy), hzz = to_wall(zz);
        half2 least = MIN(hxy, hzz);
        least = MIN(least, __lowhigh2highlow(least));
        advance(xy, hxy, least);
        advance(zz, hzz, least);
        length += least;
    }
#else
    int next = min(i + 1, n - 1);
    Lanes x = lanes(start, aim, i, next), y = lanes(start, aim, n + i, n + next);
    Lanes z = lanes(start, aim, 2 * n + i, 2 * n + next);
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
        half2 hx = to_wall(x), hy = to_wall(y), hz = to_wall(z);
        half2 least = MIN(MIN(hx, hy), hz);
        advance(x, hx, least);
        advance(y, hy, least);
        advance(z, hz, least);
        length += least;
    }
    path[next] = __high2float(length);
#endif
    path[i] = __low2float(length);
}
