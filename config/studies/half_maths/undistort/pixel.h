#ifndef PIXEL_H
#define PIXEL_H

// The values of SOURCE: plain floats, the same with half enabled, and four channels to a work-item.
#define scalar 0
#define enabled 1
#define vector 2

#if SOURCE == enabled
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#if SOURCE == vector
typedef float4 pixel;
#else
typedef float pixel;
#endif

#endif
