#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef union {
    half2 pair[PAIRS];
    uint4 word[PAIRS / 4];
} Lanes;

__kernel void fma_chain(int n, float a, __global const half *x, __global const half *b, __global half *y)
{
    int i = get_global_id(0);
    if (i >= n / (2 * PAIRS))
        return;

    // Were the copy of `a` folded into each HFMA2, only one of NVIDIA's two units could run them.
    union { half2 pair; uint bits; } both = {(half2)((half)a, (half)0.0f)};
    both.bits *= 0x10001u;
    half2 scale = both.pair;
    Lanes v, offset;
    for (int k = 0; k < PAIRS / 4; k++) {
        v.word[k] = ((__global const uint4 *)x)[i * (PAIRS / 4) + k];
        offset.word[k] = ((__global const uint4 *)b)[i * (PAIRS / 4) + k];
    }
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < PAIRS; k++)
            v.pair[k] = scale * v.pair[k] + offset.pair[k];
    for (int k = 0; k < PAIRS / 4; k++)
        ((__global uint4 *)y)[i * (PAIRS / 4) + k] = v.word[k];
}
