#pragma OPENCL EXTENSION cl_khr_fp16 : enable

__kernel void square_chain(int n, __global const half *c, __global half *y)
{
    int first = get_global_id(0) * PAIRS;
    if (first >= n / 2)
        return;

    half2 v[PAIRS], offset[PAIRS];
    for (int k = 0; k < PAIRS; k++)
        v[k] = offset[k] = ((__global const half2 *)c)[first + k];
#pragma unroll 64
    for (int step = 0; step < STEPS; step++)
        for (int k = 0; k < PAIRS; k++)
            v[k] = v[k] * v[k] + offset[k];
    for (int k = 0; k < PAIRS; k++)
        ((__global half2 *)y)[first + k] = v[k];
}
