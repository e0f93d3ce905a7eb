// Five ways to write a + b * c + d * e. The define FORM names one of these functions.

float operators(float a, float b, float c, float d, float e) { return a + b * c + d * e; }

float with_mad(float a, float b, float c, float d, float e) { return mad(d, e, mad(b, c, a)); }

float with_fma(float a, float b, float c, float d, float e) { return fma(d, e, fma(b, c, a)); }

float contract_on(float a, float b, float c, float d, float e)
{
#pragma OPENCL FP_CONTRACT ON
    return a + b * c + d * e;
}

float contract_off(float a, float b, float c, float d, float e)
{
#pragma OPENCL FP_CONTRACT OFF
    return a + b * c + d * e;
}

// Each round feeds on the two before it, so that no product can leave the loop.
__kernel void products(const int n, const int rounds, __global const float *a, __global const float *b,
                       __global const float *d, __global float *out)
{
    int i = get_global_id(0);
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
