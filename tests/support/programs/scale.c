/* Runs `scale` of coherence.cl between two buffers, and prints the last result's first element.
 * Arguments: SOURCE OPTIONS MODE VALUE FACTOR STEPS. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

int clReleaseMemObject(Handle);
int clReleaseCommandQueue(Handle);
int clSetEventCallback(Handle, int, void (*)(Handle, int, void*), void*);

enum { LENGTH = 4096, THREAD_COUNT = 4 };
static Handle program;
static const char* mode;
static float value, factor;
static int step_count, callback_count;

static int is_mode(const char* name) { return !strcmp(mode, name); }

static void release_buffer(Handle event, int execution_status, void* buffer) {
    usleep(2000);
    CHECK(clReleaseMemObject(buffer));
    __atomic_add_fetch(&callback_count, 1, __ATOMIC_SEQ_CST);
}

static void* run_steps(void* unused) {
    size_t sizes[2] = {LENGTH, 1};
    float data[LENGTH];
    for (int index = 0; index < LENGTH; index++) data[index] = value;
    Handle own_queue = clCreateCommandQueue(context, device, 0, NULL), event;
    Handle kernel = clCreateKernel(program, "scale", NULL);
    Handle buffers[] = {clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, data, NULL),
                        clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof data, NULL, NULL)};
    for (int step = 0; step < step_count; step++) {
        SET_ARGUMENT(kernel, 0, buffers[step % 2]);
        SET_ARGUMENT(kernel, 1, buffers[1 - step % 2]);
        SET_ARGUMENT(kernel, 2, factor);
        CHECK(clEnqueueNDRangeKernel(own_queue, kernel, 1 + is_mode("2d"), NULL, sizes, NULL, 0, NULL, &event));
        if (is_mode("callbacks"))
            CHECK(clSetEventCallback(event, 0, release_buffer, clCreateBuffer(context, 0, 4, NULL, NULL)));
    }
    Handle result = buffers[(step_count + is_mode("previous")) % 2];
    CHECK(clEnqueueReadBuffer(own_queue, result, 1, 0, sizeof data, data, 0, NULL, NULL));
    CHECK(clFinish(own_queue));
    while (is_mode("callbacks") && __atomic_load_n(&callback_count, __ATOMIC_SEQ_CST) < step_count) usleep(100);
    CHECK(memcmp(data, data + 1, sizeof data - sizeof *data));
    CHECK(clReleaseMemObject(buffers[0]) || clReleaseMemObject(buffers[1]) || clReleaseCommandQueue(own_queue));
    printf("%.9g\n", data[0]);
    return NULL;
}

int main(int argument_count, char** arguments) {
    mode = arguments[3], value = atof(arguments[4]), factor = atof(arguments[5]), step_count = atoi(arguments[6]);
    /* Drivers do not survive a fork, so a child that continues is created before the first call. */
    int is_parent = is_mode("children") && fork();
    if (is_parent) wait(NULL);
    open_device();
    program = build_program(arguments[1], arguments[2]);
    pthread_t threads[THREAD_COUNT];
    int thread_count = is_mode("threads") ? THREAD_COUNT : 1;
    for (int index = 0; index < thread_count; index++) pthread_create(threads + index, NULL, run_steps, NULL);
    for (int index = 0; index < thread_count; index++) pthread_join(threads[index], NULL);
    fflush(stdout);
    if (is_parent) {
        arguments[3] = "plain";
        if (!fork()) execv(arguments[0], arguments);
        wait(NULL);
    }
    return 0;
}
