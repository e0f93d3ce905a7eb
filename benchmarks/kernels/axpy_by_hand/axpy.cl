#pragma OPENCL EXTENSION cl_khr_fp16 : enable

__kernel void axpy(int n, float a, __global const half *x, __global half *y)
{
    int i = get_global_id(0);
    if (i >= n / 8)
        return;

    uint4 xs = ((__global const uint4 *)x)[i], ys = ((__global uint4 *)y)[i];
    half2 *u = (half2 *)&xs, *v = (half2 *)&ys, scale = (half2)((half)a);
    for (int k = 0; k < 4; k++)
        v[k] = scale * u[k] + v[k];
    ((__global uint4 *)y)[i] = ys;
}
