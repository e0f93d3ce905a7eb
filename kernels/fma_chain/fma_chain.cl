// Applies v = a * v + b to each element, STEPS times.
__kernel void fma_chain(const int n, const float a, __global const float *x, __global const float *b,
                        __global float *y)
{
    int i = get_global_id(0);
    if (i >= n)
        return;

    float v = x[i];
    float offset = b[i];
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        v = a * v + offset;
    y[i] = v;
}
