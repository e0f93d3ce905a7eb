// Each work-group leaves its share of the dot product in `partial`. BLOCK is a power of two.
__kernel void dot_product(const int n, __global const float *x, __global const float *y,
                          __global float *partial)
{
    __local float sums[BLOCK];
    int t = get_local_id(0);

    float sum = 0.0f;
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        sum += x[i] * y[i];
    sums[t] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        if (t < stride)
            sums[t] += sums[t + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0)
        partial[get_group_id(0)] = sums[0];
}
