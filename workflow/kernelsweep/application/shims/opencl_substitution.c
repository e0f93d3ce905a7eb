/* Launches substitutes on narrow shadow buffers, and keeps those coherent with the program's own buffers.
 *
 * A shadow is a narrow copy of a range of an allocation. It is `dirty` while a substitute's writes have not been
 * widened into the allocation, and it is invalid once anything else has written the range. At most one of the
 * shadows that overlap is dirty. Conversions block, so they need no ordering against the commands that follow
 * them. The shadow of a format with no narrow bytes has no memory of its own, and
 * only tracks whether the range has been measured.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "opencl.h"

enum { MAX_DEVICE_STATES = 64, MAX_PENDING_WRITES = 64, REJECTION_RETRY_INTERVAL = 8 };
enum { UNCONDITIONAL_CHECKS = 4, LAUNCHES_PER_CHECK = 32 };
enum { CONVERSION_GROUP_SIZE = 256, ELEMENTS_PER_WORK_ITEM = 8 };

typedef enum { NARROW, WIDEN, MEASURE, ACTION_COUNT } Action;
static const char* const ACTION_NAMES[] = {"narrow", "widen", "measure"};

typedef enum {
    OTHER_SOURCE, OTHER_LAUNCH, VALUE_OUT_OF_RANGE, UNSUITABLE_ARGUMENT, INPUT_OUT_OF_RANGE, BUILD_FAILED,
    DRIVER_ERROR, USER_EVENT_PENDING, COMMAND_BUFFERS, SUBSTITUTED
} Outcome;
static const char* const OUTCOME_NAMES[] = {
    "other_source", "other_launch", "value_out_of_range", "unsuitable_argument", "input_out_of_range", "build_failed",
    "driver_error", "user_event_pending", "command_buffers", "substituted"};

typedef struct {
    int is_built;
    Handle kernel;
} BuiltKernel;

/* The private objects for one device of one context. */
typedef struct {
    Handle context, device, queue, result, converter_program;
    int is_converter_built;
    Handle* converters;
    BuiltKernel* kernels;
} DeviceState;

struct Shadow {
    size_t offset, size;
    unsigned format, writer_kernel_id, writer_argument_index, pending_write_count;
    enum { INVALID, CLEAN, DIRTY } state;
    /* The largest absolute floating value; 0 if it was not measured after the last write. */
    float magnitude;
    int is_measured;
    Handle handle, pending_writes[MAX_PENDING_WRITES];
    DeviceState* device_state;
    Shadow* next;
};

static DeviceState device_states[MAX_DEVICE_STATES];
static unsigned device_state_count;
static uint64_t unchecked_launch_count;

static DeviceState* get_device_state(Handle queue) {
    Handle context = NULL, device = NULL;
    driver.GetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    driver.GetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
    for (DeviceState* state = device_states; state < device_states + device_state_count; state++)
        if (state->context == context && state->device == device) return state;
    if (device_state_count == MAX_DEVICE_STATES) return NULL;
    /* The queue keeps the context alive, so its handle is never reused. */
    Handle private_queue = driver.CreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL);
    Handle result = driver.CreateBuffer(context, CL_MEM_READ_WRITE, sizeof(float), NULL, NULL);
    if (!private_queue || !result) return NULL;
    device_states[device_state_count] = (DeviceState){
        .context = context, .device = device, .queue = private_queue, .result = result,
        .converters = allocate_zeroed(ACTION_COUNT * (format_count + 1) * sizeof(Handle)),
        .kernels = allocate_zeroed(substitute_count * sizeof(BuiltKernel))};
    return device_states + device_state_count++;
}

/* The program is private, so the application's binary cache never sees it. */
static Handle build_program(const DeviceState* state, Bytes source, Bytes options) {
    Handle program = NULL;
    if (source.data)
        program = driver.CreateProgramWithSource(state->context, 1, (const char**)&source.data, &source.size, NULL);
    if (program && driver.BuildProgram(program, 1, &state->device, options.data, NULL, NULL)) {
        driver.ReleaseProgram(program);
        program = NULL;
    }
    free(source.data), free(options.data);
    return program;
}

static Handle get_substitute_kernel(DeviceState* state, const Substitute* substitute) {
    BuiltKernel* built = state->kernels + substitute->index;
    if (!built->is_built) {
        Handle program = build_program(state, read_table_file("%u.cl", substitute->index),
                                       read_table_file("%u.cl.options", substitute->index));
        if (program) built->kernel = driver.CreateKernel(program, substitute->substitute_name, NULL);
    }
    built->is_built = 1;
    return built->kernel;
}

static int build_converters(DeviceState* state) {
    if (state->is_converter_built) return state->converter_program != NULL;
    state->is_converter_built = 1;
    state->converter_program = build_program(state, read_table_file("converters.cl"), copy_bytes("-w", 2));
    for (unsigned index = ACTION_COUNT; state->converter_program && index < ACTION_COUNT * (format_count + 1); index++) {
        char name[32];
        snprintf(name, sizeof name, "%s_%u", ACTION_NAMES[index % ACTION_COUNT], index / ACTION_COUNT);
        if (!(state->converters[index] = driver.CreateKernel(state->converter_program, name, NULL)))
            state->converter_program = NULL;
    }
    return state->converter_program != NULL;
}

static void release_conversion_event(Handle event) {
    if (!event) return;
    record_duration(event, 0);
    driver.ReleaseEvent(event);
}

/* Process `count` elements from element `first`. Return their magnitude, or -1 if the driver failed. */
static float run_converter(const Allocation* allocation, const Shadow* shadow, Action action, uint64_t first,
                           uint64_t count) {
    static const float ZERO = 0;
    const DeviceState* state = shadow->device_state;
    const size_t group_elements = CONVERSION_GROUP_SIZE * ELEMENTS_PER_WORK_ITEM, local = CONVERSION_GROUP_SIZE;
    Handle kernel = state->converters[ACTION_COUNT * shadow->format + action], queue = state->queue, event = NULL;
    uint64_t offset = shadow->offset;
    size_t global = (count + group_elements - 1) / group_elements * local;
    float magnitude = 0;
    /* A device may not support groups of this size, and then chooses one. */
    int has_failed = driver.SetKernelArg(kernel, 0, sizeof(Handle), &allocation->handle)
        || driver.SetKernelArg(kernel, 1, sizeof offset, &offset)
        || driver.SetKernelArg(kernel, 2, sizeof(Handle), &shadow->handle)
        || driver.SetKernelArg(kernel, 3, sizeof first, &first)
        || driver.SetKernelArg(kernel, 4, sizeof count, &count)
        || driver.SetKernelArg(kernel, 5, sizeof(Handle), &state->result)
        || driver.EnqueueWriteBuffer(queue, state->result, 0, 0, sizeof ZERO, &ZERO, 0, NULL, NULL)
        || (driver.EnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, 0, NULL, &event)
            && driver.EnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 0, NULL, &event))
        || driver.EnqueueReadBuffer(queue, state->result, 1, 0, sizeof magnitude, &magnitude, 0, NULL, NULL);
    release_conversion_event(event);
    return has_failed ? -1 : magnitude;
}

/* What was never written is undefined, so zeros stand for it, and cannot be mistaken for an overflow. */
static int clear_shadow(const Allocation* allocation, const Shadow* shadow) {
    const Format* format = formats + shadow->format;
    size_t size = shadow->size / format->wide_bytes * (shadow->handle ? format->narrow_bytes : format->wide_bytes);
    Handle event = NULL;
    int has_failed = driver.EnqueueFillBuffer(shadow->device_state->queue, shadow->handle ? shadow->handle : allocation->handle,
                                              &(int){0}, size % 4 ? 1 : 4, shadow->handle ? 0 : shadow->offset, size, 0, NULL, &event)
        || driver.WaitForEvents(1, &event);
    release_conversion_event(event);
    return has_failed;
}

static void release_pending_writes(Shadow* shadow) {
    while (shadow->pending_write_count) driver.ReleaseEvent(shadow->pending_writes[--shadow->pending_write_count]);
}

static void add_pending_write(Shadow* shadow, Handle event) {
    if (shadow->pending_write_count == MAX_PENDING_WRITES) {
        /* Waiting for the older half only keeps the device busy. */
        enum { HALF = MAX_PENDING_WRITES / 2 };
        driver.WaitForEvents(HALF, shadow->pending_writes);
        for (unsigned index = 0; index < HALF; index++) {
            driver.ReleaseEvent(shadow->pending_writes[index]);
            shadow->pending_writes[index] = shadow->pending_writes[index + HALF];
        }
        shadow->pending_write_count = HALF;
    }
    driver.RetainEvent(event);
    shadow->pending_writes[shadow->pending_write_count++] = event;
}

/* Widen or measure what substitutes wrote in the bytes [start, end) of the allocation. */
static void process_writes(const Allocation* allocation, Shadow* shadow, Action action, size_t start, size_t end) {
    size_t element_bytes = formats[shadow->format].wide_bytes, element_count = shadow->size / element_bytes;
    size_t first = start > shadow->offset ? (start - shadow->offset) / element_bytes : 0;
    size_t last = (end - shadow->offset + element_bytes - 1) / element_bytes;
    if (last > element_count) last = element_count;
    if (first >= last) return;
    if (shadow->pending_write_count) driver.WaitForEvents(shadow->pending_write_count, shadow->pending_writes);
    release_pending_writes(shadow);
    float magnitude = run_converter(allocation, shadow, action, first, last - first);
    if ((magnitude < 0 || !isfinite(magnitude)) && shadow->writer_kernel_id) {
        begin_event(magnitude < 0 ? "conversion_failed" : "overflow");
        append_format(",\"kernel\":%u,\"argument\":%u", shadow->writer_kernel_id, shadow->writer_argument_index);
        end_failure_event();
        shadow->writer_kernel_id = 0;
    }
    if (last - first < element_count) return;
    shadow->magnitude = magnitude, shadow->is_measured = 1;
    if (action == WIDEN || !shadow->handle) shadow->state = CLEAN;
}

static int overlaps_range(const Shadow* shadow, size_t start, size_t end) {
    return shadow->offset < end && start < shadow->offset + shadow->size;
}

void prepare_read(const Buffer* buffer, size_t offset, size_t size) {
    size_t start = buffer->offset + offset;
    for (Shadow* shadow = buffer->allocation->shadows; shadow; shadow = shadow->next)
        if (shadow->state == DIRTY && overlaps_range(shadow, start, start + size))
            process_writes(buffer->allocation, shadow, WIDEN, start, start + size);
}

static void measure_unread_writes(void* buffer) {
    const Allocation* allocation = ((Buffer*)buffer)->allocation;
    for (Shadow* shadow = allocation->shadows; shadow; shadow = shadow->next)
        if (shadow->state == DIRTY && !shadow->is_measured) process_writes(allocation, shadow, MEASURE, 0, allocation->size);
}

/* What the host reads may be finite, and yet derive from an overflow in another buffer. A program that reads after
   every launch is checked less often, to bound the cost. */
void check_unread_writes(const HandleMap* buffers) {
    static uint64_t check_count;
    if (unchecked_launch_count < (check_count < UNCONDITIONAL_CHECKS ? 1 : LAUNCHES_PER_CHECK)) return;
    check_count++, unchecked_launch_count = 0;
    visit_records(buffers, measure_unread_writes);
}

/* Invalidate the shadows other than `kept` that overlap the range, after saving what the write does not replace. */
static void invalidate_shadows(Allocation* allocation, size_t start, size_t end, int is_complete, const Shadow* kept) {
    for (Shadow* shadow = allocation->shadows; shadow; shadow = shadow->next) {
        if (shadow == kept || !overlaps_range(shadow, start, end)) continue;
        int is_replaced = is_complete && start <= shadow->offset && shadow->offset + shadow->size <= end;
        if (shadow->state == DIRTY && !is_replaced) process_writes(allocation, shadow, WIDEN, 0, allocation->size);
        shadow->state = INVALID;
    }
    allocation->is_initialized = 1;
}

void prepare_write(const Buffer* buffer, size_t offset, size_t size, int is_complete) {
    invalidate_shadows(buffer->allocation, buffer->offset + offset, buffer->offset + offset + size, is_complete, NULL);
}

void release_shadows(Allocation* allocation) {
    for (Shadow* shadow; (shadow = allocation->shadows); free(shadow)) {
        allocation->shadows = shadow->next;
        release_pending_writes(shadow);
        if (shadow->handle) driver.ReleaseMemObject(shadow->handle);
    }
    if (allocation->is_retained) driver.ReleaseMemObject(allocation->handle);
}

static Shadow* get_shadow(DeviceState* state, const Buffer* buffer, unsigned format) {
    Allocation* allocation = buffer->allocation;
    for (Shadow* shadow = allocation->shadows; shadow; shadow = shadow->next)
        if (shadow->offset == buffer->offset && shadow->size == buffer->size && shadow->format == format)
            return shadow;
    size_t size = buffer->size / formats[format].wide_bytes * formats[format].narrow_bytes;
    Handle handle = size ? driver.CreateBuffer(state->context, CL_MEM_READ_WRITE, size, NULL, NULL) : NULL;
    if (size && !handle) return NULL;
    /* The program may release the allocation's handle and go on with a sub-buffer. */
    if (!allocation->is_retained++) driver.RetainMemObject(allocation->handle);
    Shadow* shadow = allocate_zeroed(sizeof *shadow);
    *shadow = (Shadow){.offset = buffer->offset, .size = buffer->size, .format = format, .handle = handle,
                       .device_state = state, .next = allocation->shadows};
    return allocation->shadows = shadow;
}

static Outcome validate_shadow(const Launch* launch, const Buffer* buffer, Shadow* shadow, Bounds bounds) {
    const Allocation* allocation = buffer->allocation;
    if (shadow->state == INVALID || allocation->uses_host_pointer) {
        prepare_read(buffer, 0, buffer->size);
        /* A launch need not be ordered after a write to a part of the buffer that it does not use, but this must be. */
        finish_queues();
        if (launch->wait_count) driver.WaitForEvents(launch->wait_count, launch->wait_list);
        if (!allocation->is_initialized) shadow->magnitude = clear_shadow(allocation, shadow) ? -1 : 0;
        else shadow->magnitude = run_converter(allocation, shadow, NARROW, 0, shadow->size / formats[shadow->format].wide_bytes);
        if (shadow->magnitude < 0) return DRIVER_ERROR;
        shadow->state = CLEAN;
    }
    return is_magnitude_in_bounds(bounds, shadow->magnitude) ? SUBSTITUTED : INPUT_OUT_OF_RANGE;
}

/* Arguments that overlap must be the same memory in the substitute too, unless both are only read. */
static int are_arguments_suitable(const Kernel* kernel) {
    const ArgumentRule* rules = kernel->substitute->arguments;
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        const Buffer* buffer = get_argument_buffer(kernel->arguments + index);
        if (kernel->arguments[index].kind == UNSET || kernel->arguments[index].kind == SVM) return 0;
        if (!rules[index].format) continue;
        if (!buffer || buffer->allocation->has_unseen_users || buffer->allocation->map_count) return 0;
        if (buffer->size < formats[rules[index].format].wide_bytes) return 0;
        for (unsigned other_index = 0; other_index < kernel->argument_count; other_index++) {
            const Buffer* other = get_argument_buffer(kernel->arguments + other_index);
            if (!other || other->allocation != buffer->allocation) continue;
            int overlaps = other->offset < buffer->offset + buffer->size && buffer->offset < other->offset + other->size;
            int is_same = other->offset == buffer->offset && other->size == buffer->size
                && rules[other_index].format == rules[index].format;
            if (overlaps && !is_same && (rules[index].is_written || rules[other_index].is_written)) return 0;
        }
    }
    return 1;
}

static Outcome bind_arguments(const Launch* launch, DeviceState* state, Handle handle, Shadow** shadows) {
    const Kernel* kernel = launch->kernel;
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        const ArgumentRule* rule = kernel->substitute->arguments + index;
        const Argument* argument = kernel->arguments + index;
        const Buffer* buffer = get_argument_buffer(argument);
        const void* value = argument->kind == LOCAL ? NULL : argument->value.data;
        shadows[index] = NULL;
        if (rule->format) {
            if (!build_converters(state)) return BUILD_FAILED;
            if (!(shadows[index] = get_shadow(state, buffer, rule->format))) return DRIVER_ERROR;
            Outcome outcome = validate_shadow(launch, buffer, shadows[index], rule->bounds);
            if (outcome != SUBSTITUTED) return outcome;
            if (shadows[index]->handle) value = &shadows[index]->handle;
        } else if (buffer) {
            prepare_read(buffer, 0, buffer->size);
        }
        if (driver.SetKernelArg(handle, index, argument->value.size, value)) return DRIVER_ERROR;
    }
    /* Before the launch, since widening a larger shadow afterwards would overwrite what it wrote in place. */
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        const Buffer* buffer = get_argument_buffer(kernel->arguments + index);
        if (buffer && kernel->substitute->arguments[index].is_written)
            invalidate_shadows(buffer->allocation, buffer->offset, buffer->offset + buffer->size, 0, shadows[index]);
    }
    return SUBSTITUTED;
}

static void mark_written_buffers(const Kernel* kernel, Shadow** shadows, Handle event) {
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        if (!shadows[index] || !kernel->substitute->arguments[index].is_written) continue;
        shadows[index]->state = DIRTY;
        shadows[index]->magnitude = 0, shadows[index]->is_measured = 0;
        shadows[index]->writer_kernel_id = kernel->identity->id;
        shadows[index]->writer_argument_index = index;
        add_pending_write(shadows[index], event);
    }
    /* An intermediate buffer may never be widened, so launches 1, 2, 4, 8... have what they wrote measured. */
    unchecked_launch_count++;
    uint64_t count = ++kernel->identity->substitution_count;
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        if (!shadows[index] || !kernel->substitute->arguments[index].is_written) continue;
        const Buffer* buffer = get_argument_buffer(kernel->arguments + index);
        if (buffer->allocation->uses_host_pointer) prepare_read(buffer, 0, buffer->size);
        else if (!(count & (count - 1))) process_writes(buffer->allocation, shadows[index], MEASURE, 0, buffer->allocation->size);
    }
}

static Outcome try_substitute(const Launch* launch, Handle* event) {
    const Kernel* kernel = launch->kernel;
    const Substitute* substitute = kernel->substitute;
    MappedLaunch mapped;
    if (!substitute) return OTHER_SOURCE;
    if (uses_command_buffers) return COMMAND_BUFFERS;
    if (pending_user_event_count) return USER_EVENT_PENDING;
    if (!map_launch(substitute, launch->dimensions, launch->global, launch->local, &mapped)) return OTHER_LAUNCH;
    if (!are_arguments_suitable(kernel)) return UNSUITABLE_ARGUMENT;
    for (const ValueRule* rule = substitute->value_rules; rule < substitute->value_rules + substitute->value_rule_count; rule++)
        if (!is_value_in_range(rule, kernel->arguments[rule->argument_index].value)) return VALUE_OUT_OF_RANGE;
    /* Each attempt may cost a conversion, so a kernel whose inputs stay out of range is tried less often. */
    uint64_t rejection_count = kernel->identity->rejection_count;
    if (rejection_count > REJECTION_RETRY_INTERVAL && rejection_count % REJECTION_RETRY_INTERVAL) return INPUT_OUT_OF_RANGE;
    DeviceState* state = get_device_state(launch->queue);
    if (!state) return DRIVER_ERROR;
    Handle handle = get_substitute_kernel(state, substitute);
    if (!handle) return BUILD_FAILED;
    Shadow* shadows[kernel->argument_count + 1];
    Outcome outcome = bind_arguments(launch, state, handle, shadows);
    if (outcome != SUBSTITUTED) return outcome;
    if ((mapped.has_appended && driver.SetKernelArg(handle, kernel->argument_count, sizeof(int), &mapped.appended))
        || driver.EnqueueNDRangeKernel(launch->queue, handle, launch->dimensions, launch->offset, mapped.global,
                                       mapped.has_local ? mapped.local : NULL, launch->wait_count, launch->wait_list,
                                       event))
        return DRIVER_ERROR;
    mark_written_buffers(kernel, shadows, *event);
    return SUBSTITUTED;
}

int launch_substitute(const Launch* launch, Handle* event) {
    const Kernel* kernel = launch->kernel;
    Outcome outcome = try_substitute(launch, event);
    if (!(kernel->identity->reported_reasons & 1u << outcome)) {
        kernel->identity->reported_reasons |= 1u << outcome;
        begin_event("outcome");
        append_format(",\"kernel\":%u,\"outcome\":\"%s\",\"table_index\":%d", kernel->identity->id,
                      OUTCOME_NAMES[outcome], kernel->substitute ? (int)kernel->substitute->index : -1);
        end_event();
    }
    kernel->identity->rejection_count = outcome == INPUT_OUT_OF_RANGE ? kernel->identity->rejection_count + 1 : 0;
    if (outcome == SUBSTITUTED) return 1;
    /* Nothing is known of a kernel that is not in the table, so it may write every buffer. */
    for (unsigned index = 0; index < kernel->argument_count; index++) {
        const Buffer* buffer = get_argument_buffer(kernel->arguments + index);
        if (!buffer) continue;
        if (!kernel->substitute || kernel->substitute->arguments[index].is_written)
            prepare_write(buffer, 0, buffer->size, 0);
        else
            prepare_read(buffer, 0, buffer->size);
    }
    return 0;
}
