/* Launches a tiny kernel many times, setting its three arguments each time. Arguments: DIRECTORY LAUNCHES.
 * Prints the calling thread's CPU microseconds and the wall microseconds for each launch, then the result. */
#include <time.h>

#include "host.h"

enum { LENGTH = 64, WARM_UP_COUNT = 100 };

static double get_microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

int main(int argument_count, char** arguments) {
    char path[4096];
    int launch_count = atoi(arguments[2]);
    size_t size = LENGTH;
    float data[LENGTH] = {0.1f}, factor = 1.00001f;
    double thread_time = 0, wall_time = 0;
    snprintf(path, sizeof path, "%s/coherence.cl", arguments[1]);
    open_device();
    Handle kernel = clCreateKernel(build_program(path, ""), "scale", NULL), buffers[2];
    for (int index = 0; index < 2; index++)
        buffers[index] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, data, NULL);
    for (int step = 0; step < WARM_UP_COUNT + launch_count; step++) {
        if (step == WARM_UP_COUNT) {
            CHECK(clFinish(queue));
            thread_time = -get_microseconds(CLOCK_THREAD_CPUTIME_ID), wall_time = -get_microseconds(CLOCK_MONOTONIC);
        }
        SET_ARGUMENT(kernel, 0, buffers[step % 2]);
        SET_ARGUMENT(kernel, 1, buffers[1 - step % 2]);
        SET_ARGUMENT(kernel, 2, factor);
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));
    }
    thread_time += get_microseconds(CLOCK_THREAD_CPUTIME_ID);
    CHECK(clEnqueueReadBuffer(queue, buffers[0], 1, 0, sizeof data, data, 0, NULL, NULL));
    wall_time += get_microseconds(CLOCK_MONOTONIC);
    printf("%f %f %a\n", thread_time / launch_count, wall_time / launch_count, data[0]);
    return 0;
}
