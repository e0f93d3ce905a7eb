/* The part of OpenCL's API that the test programs use, so that they build without its headers. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void* Handle;
enum { CL_DEVICE_TYPE_ALL = 0xFFFFFFFFu };
enum { CL_MEM_READ_WRITE = 1, CL_MEM_USE_HOST_PTR = 8, CL_MEM_COPY_HOST_PTR = 32 };

int clGetPlatformIDs(unsigned, Handle*, unsigned*);
int clGetDeviceIDs(Handle, uint64_t, unsigned, Handle*, unsigned*);
Handle clCreateContext(const void*, unsigned, const Handle*, void*, void*, int*);
Handle clCreateCommandQueue(Handle, Handle, uint64_t, int*);
Handle clCreateProgramWithSource(Handle, unsigned, const char**, const size_t*, int*);
int clBuildProgram(Handle, unsigned, const Handle*, const char*, void*, void*);
Handle clCreateKernel(Handle, const char*, int*);
Handle clCreateBuffer(Handle, uint64_t, size_t, void*, int*);
int clSetKernelArg(Handle, unsigned, size_t, const void*);
int clEnqueueNDRangeKernel(Handle, Handle, unsigned, const size_t*, const size_t*, const size_t*, unsigned,
                           const Handle*, Handle*);
int clEnqueueReadBuffer(Handle, Handle, unsigned, size_t, size_t, void*, unsigned, const Handle*, Handle*);
int clEnqueueWriteBuffer(Handle, Handle, unsigned, size_t, size_t, const void*, unsigned, const Handle*, Handle*);
int clFinish(Handle);

#define CHECK(call)                                                    \
    do {                                                               \
        int status = (call);                                           \
        if (status) fprintf(stderr, "%s: %d\n", #call, status), exit(99); \
    } while (0)
#define SET_ARGUMENT(kernel, index, value) CHECK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static Handle device, context, queue;

static void open_device(void) {
    Handle platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
}

static Handle build_program(const char* path, const char* options) {
    static char text[1 << 16];
    const char* source = text;
    FILE* file = fopen(path, "rb");
    CHECK(!file);
    size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    Handle program = clCreateProgramWithSource(context, 1, &source, &size, NULL);
    CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
    return program;
}
