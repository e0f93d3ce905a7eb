#include "pixel.h"

__kernel void undistort(const int count, const int rounds, const float square, const float cube,
                        __global const pixel *measured, __global pixel *linear)
{
    int i = get_global_id(0);
    if (i >= count)
        return;

    pixel reading = measured[i];
    pixel light = reading;
#pragma unroll 8
    for (int pass = 0; pass < rounds; pass++)
        light = refine(light, reading, square, cube);
    linear[i] = light;
}
