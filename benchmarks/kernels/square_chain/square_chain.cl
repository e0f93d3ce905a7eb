// Iterates v = v * v + c to its fixed point.
__kernel void square_chain(int n, __global const float *c, __global float *y)
{
    int i = get_global_id(0);
    if (i >= n)
        return;

    float offset = c[i];
    float v = offset;
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        v = v * v + offset;
    y[i] = v;
}
