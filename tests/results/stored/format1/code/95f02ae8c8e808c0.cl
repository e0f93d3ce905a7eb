#define BLOCK 256
#ifndef KS_ONCE_30a42bbeb0298c6e
#define KS_ONCE_30a42bbeb0298c6e
#line 1 "axpy.cl"
// y = a * x + y
__kernel void axpy(const int n, const float a, __global const float *x, __global float *y)
{
    int i = get_global_id(0);
    if (i < n)
        y[i] = a * x[i] + y[i];
}

#endif