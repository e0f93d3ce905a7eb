#define BLOCK 256

#define KS_ONCE_69752a4d0e169a6c
#line 1 "<kernelsweep>"
#pragma OPENCL EXTENSION cl_khr_fp16 : enable



#define KS_ONCE_30a42bbeb0298c6e
#line 1 "axpy.cl"
// y = a * x + y
__kernel void axpy(const int n, const float a, __global const half *x, __global half *y)
{
    int i = get_global_id(0);
    if (i < n)
        y[i] = (half)a * x[i] + y[i];
}

