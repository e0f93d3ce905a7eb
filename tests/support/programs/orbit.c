/* orbit KERNEL_DIRECTORY [STEPS [POINTS]]: rotates points in many steps, whose rounding errors compound, and shades
   them after each step. It prints a few shades. Build it with -DREAL=double for that type. */
#include <unistd.h>

#include "host.h"

#ifndef REAL
#define REAL float
#endif

int main(int argument_count, char** arguments) {
    int step_count = argument_count > 2 ? atoi(arguments[2]) : 200;
    size_t count = argument_count > 3 ? atoi(arguments[3]) : 1024, size = count * sizeof(REAL);
    REAL *points = malloc(2 * size), *weights = malloc(size), *shades = malloc(size), cosine = 0.8, sine = 0.6;
    for (size_t index = 0; index < 2 * count; index++) points[index] = weights[index / 2] = 1 + index * 37 % 101 / 101.0;

    CHECK(chdir(arguments[1]));
    open_device();
    Handle program = build_program("orbit.cl", sizeof(REAL) == 8 ? "-Dreal=double -Dreal2=double2" : "-Dreal=float -Dreal2=float2");
    Handle rotate = clCreateKernel(program, "rotate_points", NULL), shade = clCreateKernel(program, "shade", NULL);
    Handle point_buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 2 * size, points, NULL);
    Handle weight_buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, weights, NULL);
    Handle shade_buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, NULL);
    SET_ARGUMENT(rotate, 0, cosine);
    SET_ARGUMENT(rotate, 1, sine);
    SET_ARGUMENT(rotate, 2, point_buffer);
    SET_ARGUMENT(shade, 0, point_buffer);
    SET_ARGUMENT(shade, 1, weight_buffer);
    SET_ARGUMENT(shade, 2, shade_buffer);
    for (int step = 0; step < step_count; step++) {
        CHECK(clEnqueueNDRangeKernel(queue, rotate, 1, NULL, &count, NULL, 0, NULL, NULL));
        CHECK(clEnqueueNDRangeKernel(queue, shade, 1, NULL, &count, NULL, 0, NULL, NULL));
    }
    CHECK(clEnqueueReadBuffer(queue, shade_buffer, 1, 0, size, shades, 0, NULL, NULL));
    for (int index = 0; index < 16; index++) printf("%.9g\n", shades[index]);
    return 0;
}
