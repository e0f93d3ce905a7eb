/* The OpenCL layer's records, and the part of the API that it uses, declared here so that it needs no SDK. */
#ifndef KERNELSWEEP_OPENCL_H
#define KERNELSWEEP_OPENCL_H

#include "table.h"
#include "trace.h"

typedef void* Handle;
typedef uint64_t Flags;
typedef void (*EventCallback)(Handle event, int execution_status, void* data);
#define WAIT_PARAMETERS unsigned wait_count, const Handle *wait_list, Handle *event
#define WAIT_ARGUMENTS wait_count, wait_list, event
#define RECT_PARAMETERS const size_t *first_origin, const size_t *second_origin, const size_t *region, \
    size_t first_row, size_t first_slice, size_t second_row, size_t second_slice
#define RECT_ARGUMENTS first_origin, second_origin, region, first_row, first_slice, second_row, second_slice

/* X(index in the loader's dispatch table, name, result, parameters) */
#define CALLED_FUNCTIONS(X) \
    X(3, GetDeviceInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(12, GetCommandQueueInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(20, GetMemObjectInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(29, ReleaseProgram, int, (Handle)) \
    X(39, GetKernelInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(42, GetEventInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(43, RetainEvent, int, (Handle)) \
    X(44, ReleaseEvent, int, (Handle)) \
    X(45, GetEventProfilingInfo, int, (Handle, unsigned, size_t, void*, size_t*)) \
    X(46, Flush, int, (Handle))
#define HOOKED_FUNCTIONS(X) \
    X(9, CreateCommandQueue, Handle, (Handle, Handle, Flags, int*)) \
    X(10, RetainCommandQueue, int, (Handle)) \
    X(11, ReleaseCommandQueue, int, (Handle)) \
    X(14, CreateBuffer, Handle, (Handle, Flags, size_t, void*, int*)) \
    X(17, RetainMemObject, int, (Handle)) \
    X(18, ReleaseMemObject, int, (Handle)) \
    X(26, CreateProgramWithSource, Handle, (Handle, unsigned, const char**, const size_t*, int*)) \
    X(27, CreateProgramWithBinary, Handle, (Handle, unsigned, const Handle*, const size_t*, const void*, int*, int*)) \
    X(30, BuildProgram, int, (Handle, unsigned, const Handle*, const char*, void*, void*)) \
    X(34, CreateKernel, Handle, (Handle, const char*, int*)) \
    X(35, CreateKernelsInProgram, int, (Handle, unsigned, Handle*, unsigned*)) \
    X(37, ReleaseKernel, int, (Handle)) \
    X(38, SetKernelArg, int, (Handle, unsigned, size_t, const void*)) \
    X(41, WaitForEvents, int, (unsigned, const Handle*)) \
    X(47, Finish, int, (Handle)) \
    X(48, EnqueueReadBuffer, int, (Handle, Handle, unsigned, size_t, size_t, void*, WAIT_PARAMETERS)) \
    X(49, EnqueueWriteBuffer, int, (Handle, Handle, unsigned, size_t, size_t, const void*, WAIT_PARAMETERS)) \
    X(50, EnqueueCopyBuffer, int, (Handle, Handle, Handle, size_t, size_t, size_t, WAIT_PARAMETERS)) \
    X(54, EnqueueCopyImageToBuffer, int, (Handle, Handle, Handle, const size_t*, const size_t*, size_t, WAIT_PARAMETERS)) \
    X(55, EnqueueCopyBufferToImage, int, (Handle, Handle, Handle, size_t, const size_t*, const size_t*, WAIT_PARAMETERS)) \
    X(56, EnqueueMapBuffer, void*, (Handle, Handle, unsigned, Flags, size_t, size_t, WAIT_PARAMETERS, int*)) \
    X(58, EnqueueUnmapMemObject, int, (Handle, Handle, void*, WAIT_PARAMETERS)) \
    X(59, EnqueueNDRangeKernel, int, (Handle, Handle, unsigned, const size_t*, const size_t*, const size_t*, WAIT_PARAMETERS)) \
    X(60, EnqueueTask, int, (Handle, Handle, WAIT_PARAMETERS)) \
    X(61, EnqueueNativeKernel, int, (Handle, void*, void*, size_t, unsigned, const Handle*, const void**, WAIT_PARAMETERS)) \
    X(81, SetEventCallback, int, (Handle, int, EventCallback, void*)) \
    X(82, CreateSubBuffer, Handle, (Handle, Flags, unsigned, const void*, int*)) \
    X(84, CreateUserEvent, Handle, (Handle, int*)) \
    X(85, SetUserEventStatus, int, (Handle, int)) \
    X(86, EnqueueReadBufferRect, int, (Handle, Handle, unsigned, RECT_PARAMETERS, void*, WAIT_PARAMETERS)) \
    X(87, EnqueueWriteBufferRect, int, (Handle, Handle, unsigned, RECT_PARAMETERS, const void*, WAIT_PARAMETERS)) \
    X(88, EnqueueCopyBufferRect, int, (Handle, Handle, Handle, RECT_PARAMETERS, WAIT_PARAMETERS)) \
    X(96, CreateImage, Handle, (Handle, Flags, const void*, const void*, void*, int*)) \
    X(99, LinkProgram, Handle, (Handle, unsigned, const Handle*, const char*, unsigned, const Handle*, void*, void*, int*)) \
    X(102, EnqueueFillBuffer, int, (Handle, Handle, const void*, size_t, size_t, size_t, WAIT_PARAMETERS)) \
    X(107, GetExtensionFunctionAddressForPlatform, void*, (Handle, const char*)) \
    X(123, CreateCommandQueueWithProperties, Handle, (Handle, Handle, const Flags*, int*)) \
    X(134, SetKernelArgSVMPointer, int, (Handle, unsigned, const void*)) \
    X(137, CloneKernel, Handle, (Handle, int*)) \
    X(138, CreateProgramWithIL, Handle, (Handle, const void*, size_t, int*)) \
    X(146, CreateBufferWithProperties, Handle, (Handle, const Flags*, Flags, size_t, void*, int*)) \
    X(147, CreateImageWithProperties, Handle, (Handle, const Flags*, Flags, const void*, const void*, void*, int*))

#define DECLARE_MEMBER(index, name, result, parameters) result(*name) parameters;
/* The next layer, or the driver. */
extern struct Driver {
    CALLED_FUNCTIONS(DECLARE_MEMBER) HOOKED_FUNCTIONS(DECLARE_MEMBER)
} driver;

enum {
    CL_MEM_READ_WRITE = 1, CL_MEM_USE_HOST_PTR = 8, CL_MEM_COPY_HOST_PTR = 32,
    CL_MAP_READ = 1, CL_QUEUE_PROFILING_ENABLE = 2, CL_QUEUE_ON_DEVICE = 4,
    CL_DEVICE_NAME = 0x102B,
    CL_QUEUE_CONTEXT = 0x1090, CL_QUEUE_DEVICE = 0x1091, CL_QUEUE_PROPERTIES = 0x1093,
    CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107,
    CL_KERNEL_FUNCTION_NAME = 0x1190, CL_KERNEL_NUM_ARGS = 0x1191, CL_KERNEL_REFERENCE_COUNT = 0x1192,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283,
};

typedef struct Shadow Shadow;

/* One allocation. Sub-buffers are views of it. */
typedef struct Allocation {
    Handle handle;
    unsigned id, view_count, map_count;
    size_t size;
    /* The host has a pointer to it, so it may read or write at any time between commands. */
    int uses_host_pointer;
    /* An image or another API shares its memory, and the layer does not see what uses those. */
    int has_unseen_users;
    int is_initialized, is_retained;
    uint64_t read_count;
    Shadow* shadows;
} Allocation;

typedef struct {
    Allocation* allocation;
    size_t offset, size;
    unsigned reference_count;
} Buffer;

typedef struct KernelName KernelName;

/* Programs with the same source and options share one record. */
typedef struct Build {
    unsigned id;
    Bytes source, options;
    KernelName* kernel_names;
    struct Build* next;
} Build;

struct KernelName {
    Build* build;
    Bytes name;
    unsigned id, reported_reasons;
    /* The substituted launches, and the launches since the last of them that had an input out of range. */
    uint64_t substitution_count, rejection_count;
    SampleSchedule schedule;
    KernelName* next;
};

typedef struct {
    enum { UNSET, VALUE, LOCAL, SVM } kind;
    /* For LOCAL, only the size. A buffer is a VALUE that equals a known handle. */
    Bytes value;
} Argument;

typedef struct {
    KernelName* identity;
    const Substitute* substitute;
    unsigned argument_count;
    Argument* arguments;
} Kernel;

typedef struct {
    Handle queue, kernel_handle;
    Kernel* kernel;
    unsigned dimensions;
    const size_t *offset, *global, *local;
    unsigned wait_count;
    const Handle* wait_list;
} Launch;

/* opencl_layer.c */
extern unsigned pending_user_event_count;
extern int uses_command_buffers;
Buffer* get_argument_buffer(const Argument* argument);
/* Wait for every command of the program. No user event may be pending. */
void finish_queues(void);

/* opencl_callbacks.c */
int HookSetEventCallback(Handle event, int type, EventCallback function, void* data);
void wait_for_callbacks(void);

/* opencl_capture.c */
void record_launch(const Launch* launch, int slot, int is_substituted, Handle event);
/* Return the slot in which the launch's inputs were saved, or -1. */
int save_inputs(const Launch* launch);
void save_outputs(const Launch* launch, int slot, Handle event);
void record_read(Handle queue, Handle handle, const Buffer* buffer, size_t offset, size_t size, unsigned wait_count,
                 const Handle* wait_list);
void record_write(const Buffer* buffer, size_t offset, size_t size);
/* `kernel_id` is 0 for a conversion. */
void record_duration(Handle event, unsigned kernel_id);
void collect_durations(void);

/* opencl_substitution.c */
/* Return 1 if a substitute was enqueued. Otherwise the original kernel's buffers are up to date. */
int launch_substitute(const Launch* launch, Handle* event);
void prepare_read(const Buffer* buffer, size_t offset, size_t size);
/* `is_complete` if every byte of the range will be written. */
void prepare_write(const Buffer* buffer, size_t offset, size_t size, int is_complete);
/* Called at a read by the host, with the map of all buffers. */
void check_unread_writes(const HandleMap* buffers);
void release_shadows(Allocation* allocation);

#endif
