#include "heat_types.h"

__kernel void diffuse(Material material, __global const float *source, __global float *target)
{
    int i = get_global_id(0);
    if (i < material.count) {
        float neighbors = source[max(i - 1, 0)] + source[min(i + 1, material.count - 1)];
        target[i] = source[i] + material.rate * (neighbors - 2.0f * source[i]);
    }
}

__kernel void sum_groups(__global const float *cells, __local float *partial, __global float *sums)
{
    int lane = get_local_id(0);
    partial[lane] = cells[get_global_id(0)];
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < stride)
            partial[lane] += partial[lane + stride];
    }
    if (lane == 0)
        sums[get_group_id(0)] = partial[0];
}
