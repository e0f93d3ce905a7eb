/* An OpenCL loader layer. It tracks the program's objects, and passes every call on to the driver. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "opencl.h"

#define EXPORTED __attribute__((visibility("default")))
enum { DISPATCH_LENGTH = 149, CL_INVALID_VALUE = -30, CL_LAYER_API_VERSION = 0x4240, LAYER_VERSION = 100 };

typedef struct {
    Bytes source;
    Build* build;
    /* By index in the table: whether the source, options and headers matched when the program was built. */
    char* matches;
} Program;

typedef struct Queue {
    Handle handle;
    unsigned reference_count;
    struct Queue* next;
} Queue;

struct Driver driver;
unsigned pending_user_event_count;
int uses_command_buffers;
static HandleMap programs, kernels, buffers;
static Build* builds;
static Queue* queues;
static unsigned build_count, kernel_name_count, allocation_count;

/* Run `statement` under the lock if `handle` is a known buffer, which it may call `buffer`. */
#define WITH_BUFFER(handle, statement)                      \
    do {                                                    \
        lock_shim();                                        \
        Buffer* buffer = find_record(&buffers, handle);     \
        if (buffer) statement;                              \
        unlock_shim();                                      \
    } while (0)

Buffer* get_argument_buffer(const Argument* argument) {
    if (argument->kind != VALUE || argument->value.size != sizeof(Handle)) return NULL;
    return find_record(&buffers, *(Handle*)argument->value.data);
}

static int collect_and_return(int status) {
    if (recording) {
        lock_shim();
        collect_durations();
        unlock_shim();
    }
    return status;
}

/* Queues and events */

static Handle register_queue(Handle handle) {
    if (!handle || !format_count) return handle;
    Queue* queue = allocate_zeroed(sizeof *queue);
    lock_shim();
    *queue = (Queue){handle, 1, queues};
    queues = queue;
    unlock_shim();
    return handle;
}

static void count_queue_reference(Handle handle, int change) {
    lock_shim();
    Queue **link = &queues, *queue;
    while ((queue = *link) && queue->handle != handle) link = &queue->next;
    if (queue && !(queue->reference_count += change)) {
        *link = queue->next;
        free(queue);
        if (!pending_user_event_count) driver.Finish(handle);
    }
    unlock_shim();
}

void finish_queues(void) {
    for (const Queue* queue = queues; queue; queue = queue->next) driver.Flush(queue->handle);
    for (const Queue* queue = queues; queue; queue = queue->next) driver.Finish(queue->handle);
}

static Handle HookCreateCommandQueue(Handle context, Handle device, Flags properties, int* status) {
    if (recording) properties |= CL_QUEUE_PROFILING_ENABLE;
    return register_queue(driver.CreateCommandQueue(context, device, properties, status));
}

static Handle HookCreateCommandQueueWithProperties(Handle context, Handle device, const Flags* properties, int* status) {
    Flags extended[32] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE};
    unsigned length = 2;
    for (const Flags* pair = properties; pair && *pair && length < 30; pair += 2) {
        if (*pair == CL_QUEUE_PROPERTIES) extended[1] |= pair[1];
        else extended[length++] = pair[0], extended[length++] = pair[1];
    }
    Handle handle = driver.CreateCommandQueueWithProperties(context, device, recording ? extended : properties, status);
    return extended[1] & CL_QUEUE_ON_DEVICE ? handle : register_queue(handle);
}

static int complete_wait(int status) {
    wait_for_callbacks();
    return collect_and_return(status);
}

static int HookFinish(Handle queue) { return complete_wait(driver.Finish(queue)); }

static int HookWaitForEvents(unsigned count, const Handle* events) {
    return complete_wait(driver.WaitForEvents(count, events));
}

static int HookRetainCommandQueue(Handle queue) {
    count_queue_reference(queue, 1);
    return driver.RetainCommandQueue(queue);
}

static int HookReleaseCommandQueue(Handle queue) {
    count_queue_reference(queue, -1);
    return collect_and_return(driver.ReleaseCommandQueue(queue));
}

static Handle HookCreateUserEvent(Handle context, int* status) {
    lock_shim();
    Handle event = driver.CreateUserEvent(context, status);
    pending_user_event_count += event != NULL;
    unlock_shim();
    return event;
}

static int HookSetUserEventStatus(Handle event, int execution_status) {
    int status = driver.SetUserEventStatus(event, execution_status);
    lock_shim();
    pending_user_event_count -= !status;
    unlock_shim();
    return status;
}

static void widen_buffer(void* buffer) { prepare_read(buffer, 0, ((Buffer*)buffer)->size); }

static void* HookGetExtensionFunctionAddressForPlatform(Handle platform, const char* name) {
    void* address = driver.GetExtensionFunctionAddressForPlatform(platform, name);
    if (address && !strcmp(name, "clEnqueueCommandBufferKHR")) {
        lock_shim();
        uses_command_buffers = 1;
        visit_records(&buffers, widen_buffer);
        begin_event("command_buffers");
        end_event();
        unlock_shim();
    }
    return address;
}

/* Programs. A record is replaced when the driver reuses its handle. */

static Handle register_program(Handle handle, Bytes source) {
    lock_shim();
    Program *old = find_record(&programs, handle), *program = allocate_zeroed(sizeof *program);
    if (old) free(old->source.data), free(old->matches), free(old);
    program->source = source;
    set_record(&programs, handle, program);
    unlock_shim();
    return handle;
}

static Handle HookCreateProgramWithSource(Handle context, unsigned count, const char** strings, const size_t* lengths,
                                          int* status) {
    Handle handle = driver.CreateProgramWithSource(context, count, strings, lengths, status);
    if (!handle) return NULL;
    Bytes source = {0};
    FILE* stream = open_memstream(&source.data, &source.size);
    for (unsigned index = 0; index < count; index++) {
        size_t limit = lengths && lengths[index] ? lengths[index] : SIZE_MAX / 2;
        fwrite(strings[index], 1, strnlen(strings[index], limit), stream);
    }
    fclose(stream);
    return register_program(handle, source);
}

static Handle HookCreateProgramWithBinary(Handle context, unsigned count, const Handle* devices, const size_t* lengths,
                                          const void* binaries, int* statuses, int* status) {
    return register_program(driver.CreateProgramWithBinary(context, count, devices, lengths, binaries, statuses, status),
                            (Bytes){0});
}

static Handle HookCreateProgramWithIL(Handle context, const void* code, size_t size, int* status) {
    return register_program(driver.CreateProgramWithIL(context, code, size, status), (Bytes){0});
}

static Handle HookLinkProgram(Handle context, unsigned device_count, const Handle* devices, const char* options,
                              unsigned count, const Handle* inputs, void* callback, void* data, int* status) {
    return register_program(
        driver.LinkProgram(context, device_count, devices, options, count, inputs, callback, data, status), (Bytes){0});
}

/* Programs with no source share the record with id 0. */
static Build* get_build(Bytes source, Bytes options) {
    static Build sourceless;
    char name[64], directory[PATH_MAX] = "";
    if (!source.data) return &sourceless;
    for (Build* build = builds; build; build = build->next)
        if (are_bytes_equal(build->source, source) && are_bytes_equal(build->options, options)) return build;
    Build* build = allocate_zeroed(sizeof *build);
    *build = (Build){++build_count, copy_bytes(source.data, source.size), copy_bytes(options.data, options.size), NULL, builds};
    snprintf(name, sizeof name, "program-%u.cl", build->id);
    write_blob(name, source.data, source.size);
    begin_event("program");
    append_format(",\"id\":%u", build->id);
    append_hex("options", options.data, options.size);
    append_hex("directory", directory, getcwd(directory, sizeof directory) ? strlen(directory) : 0);
    end_event();
    return builds = build;
}

static int HookBuildProgram(Handle handle, unsigned count, const Handle* devices, const char* option_text,
                            void* callback, void* data) {
    Bytes options = {(char*)(option_text ? option_text : ""), option_text ? strlen(option_text) : 0};
    lock_shim();
    Program* program = find_record(&programs, handle);
    if (program) {
        program->build = get_build(program->source, options);
        free(program->matches);
        program->matches = allocate_zeroed(substitute_count);
        for (unsigned index = 0; index < substitute_count; index++)
            program->matches[index] = is_same_program(substitutes + index, program->source, options);
    }
    unlock_shim();
    return driver.BuildProgram(handle, count, devices, option_text, callback, data);
}

/* Kernels */

static KernelName* get_kernel_name(Build* build, Bytes name) {
    for (KernelName* identity = build->kernel_names; identity; identity = identity->next)
        if (are_bytes_equal(identity->name, name)) return identity;
    KernelName* identity = allocate_zeroed(sizeof *identity);
    *identity = (KernelName){.build = build, .name = copy_bytes(name.data, name.size), .id = ++kernel_name_count,
                             .next = build->kernel_names};
    begin_event("kernel");
    append_format(",\"id\":%u,\"program\":%u", identity->id, build->id);
    append_hex("name", name.data, name.size);
    end_event();
    return build->kernel_names = identity;
}

static void forget_kernel(Handle handle) {
    Kernel* kernel = find_record(&kernels, handle);
    if (!kernel) return;
    for (unsigned index = 0; index < kernel->argument_count; index++) free(kernel->arguments[index].value.data);
    free(kernel->arguments), free(kernel);
    set_record(&kernels, handle, NULL);
}

static Kernel* create_kernel_record(Handle handle, KernelName* identity) {
    Kernel* kernel = allocate_zeroed(sizeof *kernel);
    kernel->identity = identity;
    driver.GetKernelInfo(handle, CL_KERNEL_NUM_ARGS, sizeof(unsigned), &kernel->argument_count, NULL);
    kernel->arguments = allocate_zeroed(kernel->argument_count * sizeof(Argument));
    forget_kernel(handle);
    set_record(&kernels, handle, kernel);
    return kernel;
}

static Handle register_kernel(Handle program_handle, Handle handle) {
    char name[1024] = "";
    if (!handle) return NULL;
    driver.GetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    lock_shim();
    const Program* program = find_record(&programs, program_handle);
    Build* build = program && program->build ? program->build : get_build((Bytes){0}, (Bytes){0});
    Kernel* kernel = create_kernel_record(handle, get_kernel_name(build, (Bytes){name, strlen(name)}));
    for (unsigned index = 0; build->id && index < substitute_count; index++)
        if (program->matches[index] && !strcmp(substitutes[index].name, name)
            && substitutes[index].argument_count == kernel->argument_count && !kernel->substitute)
            kernel->substitute = substitutes + index;
    unlock_shim();
    return handle;
}

static Handle HookCreateKernel(Handle program, const char* name, int* status) {
    return register_kernel(program, driver.CreateKernel(program, name, status));
}

static int HookCreateKernelsInProgram(Handle program, unsigned capacity, Handle* handles, unsigned* count) {
    unsigned created_count = 0;
    int status = driver.CreateKernelsInProgram(program, capacity, handles, &created_count);
    if (count && !status) *count = created_count;
    for (unsigned index = 0; handles && !status && index < created_count; index++) register_kernel(program, handles[index]);
    return status;
}

static Handle HookCloneKernel(Handle original_handle, int* status) {
    Handle handle = driver.CloneKernel(original_handle, status);
    lock_shim();
    const Kernel* original = handle ? find_record(&kernels, original_handle) : NULL;
    if (original) {
        Kernel* kernel = create_kernel_record(handle, original->identity);
        kernel->substitute = original->substitute;
        for (unsigned index = 0; index < kernel->argument_count; index++) {
            Argument argument = original->arguments[index];
            if (argument.value.data) argument.value = copy_bytes(argument.value.data, argument.value.size);
            kernel->arguments[index] = argument;
        }
    }
    unlock_shim();
    return handle;
}

static int HookReleaseKernel(Handle handle) {
    unsigned reference_count = 0;
    driver.GetKernelInfo(handle, CL_KERNEL_REFERENCE_COUNT, sizeof reference_count, &reference_count, NULL);
    lock_shim();
    if (reference_count == 1) forget_kernel(handle);
    unlock_shim();
    return driver.ReleaseKernel(handle);
}

static int set_argument(int status, Handle handle, unsigned index, int kind, size_t size, const void* value) {
    lock_shim();
    Kernel* kernel = status ? NULL : find_record(&kernels, handle);
    if (kernel && index < kernel->argument_count) {
        free(kernel->arguments[index].value.data);
        kernel->arguments[index] = (Argument){kind, value ? copy_bytes(value, size) : (Bytes){NULL, size}};
    }
    unlock_shim();
    return status;
}

static int HookSetKernelArg(Handle handle, unsigned index, size_t size, const void* value) {
    return set_argument(driver.SetKernelArg(handle, index, size, value), handle, index, value ? VALUE : LOCAL, size, value);
}

static int HookSetKernelArgSVMPointer(Handle handle, unsigned index, const void* pointer) {
    return set_argument(driver.SetKernelArgSVMPointer(handle, index, pointer), handle, index, SVM, 0, NULL);
}

static void record_device(Handle queue) {
    static Handle last_device;
    char name[256] = "";
    Handle device = NULL;
    driver.GetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
    if (device == last_device) return;
    driver.GetDeviceInfo(last_device = device, CL_DEVICE_NAME, sizeof name, name, NULL);
    begin_event("device");
    append_hex("name", name, strlen(name));
    end_event();
}

static int HookEnqueueNDRangeKernel(Handle queue, Handle handle, unsigned dimensions, const size_t* offset,
                                    const size_t* global, const size_t* local, WAIT_PARAMETERS) {
    lock_shim();
    Launch launch = {queue, handle, find_record(&kernels, handle), dimensions, offset, global, local, wait_count, wait_list};
    int is_tracked = launch.kernel && global && dimensions >= 1 && dimensions <= 3, status = 0;
    int slot = is_tracked ? save_inputs(&launch) : -1;
    Handle launch_event = NULL;
    int is_substituted = is_tracked && substitute_count && launch_substitute(&launch, &launch_event);
    if (!is_substituted && !(is_tracked && recording)) {
        /* Some drivers block here until the wait list completes, which may take another thread's call. */
        unlock_shim();
        return driver.EnqueueNDRangeKernel(queue, handle, dimensions, offset, global, local, WAIT_ARGUMENTS);
    }
    if (!is_substituted)
        status = driver.EnqueueNDRangeKernel(queue, handle, dimensions, offset, global, local, wait_count, wait_list, &launch_event);
    if (!status && recording & RECORD_LAUNCHES) {
        record_device(queue);
        record_launch(&launch, slot, is_substituted, launch_event);
        if (slot >= 0) save_outputs(&launch, slot, launch_event);
        launch.kernel->identity->schedule.count++;
    }
    unlock_shim();
    if (!status && event) *event = launch_event;
    else if (!status) driver.ReleaseEvent(launch_event);
    return status;
}

static int HookEnqueueTask(Handle queue, Handle handle, WAIT_PARAMETERS) {
    const size_t one = 1;
    return HookEnqueueNDRangeKernel(queue, handle, 1, NULL, &one, &one, WAIT_ARGUMENTS);
}

/* Buffers */

static void register_view(Handle handle, Allocation* allocation, size_t offset, size_t size) {
    Buffer* buffer = allocate_zeroed(sizeof *buffer);
    *buffer = (Buffer){allocation, offset, size, 1};
    allocation->view_count++;
    set_record(&buffers, handle, buffer);
}

static Handle register_allocation(Handle handle, Flags flags, size_t size) {
    if (!handle) return NULL;
    Allocation* allocation = allocate_zeroed(sizeof *allocation);
    lock_shim();
    *allocation = (Allocation){.handle = handle, .id = ++allocation_count, .size = size,
                               .uses_host_pointer = (flags & CL_MEM_USE_HOST_PTR) != 0,
                               .is_initialized = (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0};
    register_view(handle, allocation, 0, size);
    if (recording) {
        begin_event("buffer");
        append_format(",\"id\":%u,\"size\":%zu,\"host_pointer\":%d,\"initialized\":%d", allocation->id, size,
                      allocation->uses_host_pointer, allocation->is_initialized);
        end_event();
    }
    unlock_shim();
    return handle;
}

/* Sampling reads every buffer, so it drops CL_MEM_HOST_WRITE_ONLY and CL_MEM_HOST_NO_ACCESS. */
static Flags allow_sampling(Flags flags) { return recording & RECORD_SAMPLES ? flags & ~(Flags)(1 << 7 | 1 << 9) : flags; }

/* For sampling, undefined contents are zeros, so that the unwritten part of a sample holds no garbage. */
static Handle create_buffer(Handle context, int has_properties, const Flags* properties, Flags flags, size_t size,
                            void* host, int* status) {
    int is_undefined = !host && !(flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) && !(properties && *properties);
    void* zeros = recording & RECORD_SAMPLES && is_undefined ? calloc(1, size) : NULL;
    Flags new_flags = allow_sampling(flags) | (zeros ? CL_MEM_COPY_HOST_PTR : 0);
    if (zeros) host = zeros;
    Handle handle = has_properties ? driver.CreateBufferWithProperties(context, properties, new_flags, size, host, status)
                                   : driver.CreateBuffer(context, new_flags, size, host, status);
    free(zeros);
    return register_allocation(handle, flags, size);
}

static Handle HookCreateBuffer(Handle context, Flags flags, size_t size, void* host, int* status) {
    return create_buffer(context, 0, NULL, flags, size, host, status);
}

static Handle HookCreateBufferWithProperties(Handle context, const Flags* properties, Flags flags, size_t size,
                                             void* host, int* status) {
    Handle handle = create_buffer(context, 1, properties, flags, size, host, status);
    /* A property may import memory that another API writes. */
    if (properties && *properties) WITH_BUFFER(handle, buffer->allocation->has_unseen_users = 1);
    return handle;
}

static Handle HookCreateSubBuffer(Handle parent, Flags flags, unsigned type, const void* region, int* status) {
    Handle handle = driver.CreateSubBuffer(parent, allow_sampling(flags), type, region, status);
    if (handle)
        WITH_BUFFER(parent, register_view(handle, buffer->allocation, ((const size_t*)region)[0], ((const size_t*)region)[1]));
    return handle;
}

static Handle register_image(Handle image) {
    Handle parent = NULL;
    if (image) driver.GetMemObjectInfo(image, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL);
    WITH_BUFFER(parent, (prepare_write(buffer, 0, buffer->size, 0), buffer->allocation->has_unseen_users = 1));
    return image;
}

static Handle HookCreateImage(Handle context, Flags flags, const void* format, const void* shape, void* host, int* status) {
    return register_image(driver.CreateImage(context, flags, format, shape, host, status));
}

static Handle HookCreateImageWithProperties(Handle context, const Flags* properties, Flags flags, const void* format,
                                            const void* shape, void* host, int* status) {
    return register_image(driver.CreateImageWithProperties(context, properties, flags, format, shape, host, status));
}

static int HookRetainMemObject(Handle handle) {
    WITH_BUFFER(handle, buffer->reference_count++);
    return driver.RetainMemObject(handle);
}

static void release_view(Handle handle, Buffer* buffer) {
    if (--buffer->reference_count) return;
    Allocation* allocation = buffer->allocation;
    set_record(&buffers, handle, NULL);
    free(buffer);
    if (--allocation->view_count) return;
    release_shadows(allocation);
    free(allocation);
}

static int HookReleaseMemObject(Handle handle) {
    WITH_BUFFER(handle, release_view(handle, buffer));
    return driver.ReleaseMemObject(handle);
}

/* Transfers. A `size` of SIZE_MAX stands for an unknown part of the buffer. */

static int is_valid_range(const Buffer* buffer, size_t offset, size_t size) {
    return size == SIZE_MAX || (size <= buffer->size && offset <= buffer->size - size);
}

static void before_device_read(Handle handle, size_t offset, size_t size) {
    WITH_BUFFER(handle, if (is_valid_range(buffer, offset, size))
                    prepare_read(buffer, offset, size == SIZE_MAX ? buffer->size : size));
}

static void before_host_read(Handle queue, Handle handle, size_t offset, size_t size, unsigned wait_count,
                             const Handle* wait_list) {
    before_device_read(handle, offset, size);
    WITH_BUFFER(handle, check_unread_writes(&buffers));
    WITH_BUFFER(handle, if (is_valid_range(buffer, offset, size))
                    record_read(queue, handle, buffer, offset, size == SIZE_MAX ? buffer->size : size, wait_count, wait_list));
}

static void before_write(Handle handle, size_t offset, size_t size, int is_complete) {
    WITH_BUFFER(handle, if (is_valid_range(buffer, offset, size)) {
        prepare_write(buffer, offset, size == SIZE_MAX ? buffer->size : size, is_complete);
        record_write(buffer, offset, size == SIZE_MAX ? buffer->size : size);
    });
}

static int HookEnqueueReadBuffer(Handle queue, Handle handle, unsigned blocking, size_t offset, size_t size, void* host,
                                 WAIT_PARAMETERS) {
    before_host_read(queue, handle, offset, size, wait_count, wait_list);
    return collect_and_return(driver.EnqueueReadBuffer(queue, handle, blocking, offset, size, host, WAIT_ARGUMENTS));
}

static int HookEnqueueReadBufferRect(Handle queue, Handle handle, unsigned blocking, RECT_PARAMETERS, void* host,
                                     WAIT_PARAMETERS) {
    before_host_read(queue, handle, 0, SIZE_MAX, wait_count, wait_list);
    return collect_and_return(driver.EnqueueReadBufferRect(queue, handle, blocking, RECT_ARGUMENTS, host, WAIT_ARGUMENTS));
}

static int HookEnqueueWriteBuffer(Handle queue, Handle handle, unsigned blocking, size_t offset, size_t size,
                                  const void* host, WAIT_PARAMETERS) {
    before_write(handle, offset, size, 1);
    return driver.EnqueueWriteBuffer(queue, handle, blocking, offset, size, host, WAIT_ARGUMENTS);
}

static int HookEnqueueWriteBufferRect(Handle queue, Handle handle, unsigned blocking, RECT_PARAMETERS, const void* host,
                                      WAIT_PARAMETERS) {
    before_write(handle, 0, SIZE_MAX, 0);
    return driver.EnqueueWriteBufferRect(queue, handle, blocking, RECT_ARGUMENTS, host, WAIT_ARGUMENTS);
}

static int HookEnqueueFillBuffer(Handle queue, Handle handle, const void* pattern, size_t pattern_size, size_t offset,
                                 size_t size, WAIT_PARAMETERS) {
    before_write(handle, offset, size, 1);
    return driver.EnqueueFillBuffer(queue, handle, pattern, pattern_size, offset, size, WAIT_ARGUMENTS);
}

static int HookEnqueueCopyBuffer(Handle queue, Handle source, Handle target, size_t source_offset, size_t target_offset,
                                 size_t size, WAIT_PARAMETERS) {
    before_device_read(source, source_offset, size);
    before_write(target, target_offset, size, 1);
    return driver.EnqueueCopyBuffer(queue, source, target, source_offset, target_offset, size, WAIT_ARGUMENTS);
}

static int HookEnqueueCopyBufferRect(Handle queue, Handle source, Handle target, RECT_PARAMETERS, WAIT_PARAMETERS) {
    before_device_read(source, 0, SIZE_MAX);
    before_write(target, 0, SIZE_MAX, 0);
    return driver.EnqueueCopyBufferRect(queue, source, target, RECT_ARGUMENTS, WAIT_ARGUMENTS);
}

static int HookEnqueueCopyImageToBuffer(Handle queue, Handle image, Handle target, const size_t* origin,
                                        const size_t* region, size_t offset, WAIT_PARAMETERS) {
    before_write(target, 0, SIZE_MAX, 0);
    return driver.EnqueueCopyImageToBuffer(queue, image, target, origin, region, offset, WAIT_ARGUMENTS);
}

static int HookEnqueueCopyBufferToImage(Handle queue, Handle source, Handle image, size_t offset, const size_t* origin,
                                        const size_t* region, WAIT_PARAMETERS) {
    before_device_read(source, 0, SIZE_MAX);
    return driver.EnqueueCopyBufferToImage(queue, source, image, offset, origin, region, WAIT_ARGUMENTS);
}

static int HookEnqueueNativeKernel(Handle queue, void* function, void* data, size_t size, unsigned count,
                                   const Handle* handles, const void** locations, WAIT_PARAMETERS) {
    for (unsigned index = 0; handles && index < count; index++) before_write(handles[index], 0, SIZE_MAX, 0);
    return driver.EnqueueNativeKernel(queue, function, data, size, count, handles, locations, WAIT_ARGUMENTS);
}

static void* HookEnqueueMapBuffer(Handle queue, Handle handle, unsigned blocking, Flags flags, size_t offset,
                                  size_t size, WAIT_PARAMETERS, int* status) {
    if (flags & CL_MAP_READ || !flags) before_host_read(queue, handle, offset, size, wait_count, wait_list);
    if (flags != CL_MAP_READ) before_write(handle, offset, size, 0);
    void* pointer = driver.EnqueueMapBuffer(queue, handle, blocking, flags, offset, size, WAIT_ARGUMENTS, status);
    if (pointer) WITH_BUFFER(handle, buffer->allocation->map_count++);
    collect_and_return(0);
    return pointer;
}

static int HookEnqueueUnmapMemObject(Handle queue, Handle handle, void* pointer, WAIT_PARAMETERS) {
    int status = driver.EnqueueUnmapMemObject(queue, handle, pointer, WAIT_ARGUMENTS);
    if (!status) WITH_BUFFER(handle, buffer->allocation->map_count--);
    return status;
}

/* The loader's entry points */

EXPORTED int clGetLayerInfo(unsigned name, size_t capacity, void* value, size_t* size) {
    if (name != CL_LAYER_API_VERSION || (value && capacity < sizeof(unsigned))) return CL_INVALID_VALUE;
    if (value) *(unsigned*)value = LAYER_VERSION;
    if (size) *size = sizeof(unsigned);
    return 0;
}

/* The loader fills each NULL entry of `hooks` from `next_dispatch`. A process may hold several loaders, as when a
   Python package bundles its own; their functions differ, so only the first is hooked and the others are reported. */
EXPORTED int clInitLayer(unsigned length, void* const* next_dispatch, unsigned* hook_count, void*** hook_dispatch) {
    static void* hooks[DISPATCH_LENGTH];
    static int is_initialized;
    if (is_initialized++) {
        if (!driver.Finish) return CL_INVALID_VALUE;
        lock_shim();
        begin_event("second_loader");
        end_event();
        unlock_shim();
        return CL_INVALID_VALUE;
    }
    if (!open_trace("opencl")) return CL_INVALID_VALUE;
    load_table();
#define LOAD_FUNCTION(index, name, result, parameters) \
    if (index < length) driver.name = (result(*) parameters)next_dispatch[index];
#define INSTALL_HOOK(index, name, result, parameters) \
    if (driver.name) hooks[index] = (void*)(result(*) parameters){Hook##name};
    CALLED_FUNCTIONS(LOAD_FUNCTION) HOOKED_FUNCTIONS(LOAD_FUNCTION) HOOKED_FUNCTIONS(INSTALL_HOOK)
    *hook_count = length < DISPATCH_LENGTH ? length : DISPATCH_LENGTH;
    *hook_dispatch = hooks;
    return 0;
}

EXPORTED int clInitLayerWithProperties(unsigned length, void* const* next_dispatch, unsigned* hook_count,
                                       void*** hook_dispatch, const void* properties) {
    (void)properties;
    return clInitLayer(length, next_dispatch, hook_count, hook_dispatch);
}

EXPORTED int clDeinitLayer(void) { return 0; }
