// Ways to write a + b * c + d * e. The define FORM names one of these functions.

__device__ float operators(float a, float b, float c, float d, float e) { return a + b * c + d * e; }

__device__ float with_fma(float a, float b, float c, float d, float e) { return fmaf(d, e, fmaf(b, c, a)); }

// CUDA has no FP_CONTRACT: a product written with this intrinsic is never fused.
__device__ float contract_off(float a, float b, float c, float d, float e)
{
    return a + __fmul_rn(b, c) + __fmul_rn(d, e);
}

// Nor has it mad, or a way to ask for contraction other than the flag.
#define with_mad operators
#define contract_on operators

// Each round feeds on the two before it, so that no product can leave the loop.
__global__ void products(int n, int rounds, const float *a, const float *b, const float *d, float *out)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float ai = a[i], bi = b[i], di = d[i];
    float c = ai, e = ai * bi;
#pragma unroll 16
    for (int pass = 0; pass < rounds; pass++) {
        float next = FORM(ai, bi, c, di, e);
        e = c;
        c = next;
    }
    out[i] = c;
}
