/* Portability macros, so that the internal kernels compile as both CUDA and OpenCL. */
#ifdef __CUDACC__
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define KERNEL extern "C" __global__ void
#define FUNCTION __device__ inline
#define GLOBAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define LOCAL_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define GROUP_COUNT gridDim.x
#define LOCAL_SIZE blockDim.x
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_ulong __double_as_longlong
#define atomic_add atomicAdd
#else
#define KERNEL kernel void
#define FUNCTION
#define GLOBAL global
#define SHARED local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define LOCAL_ID get_local_id(0)
#define GROUP_ID get_group_id(0)
#define GROUP_COUNT get_num_groups(0)
#define LOCAL_SIZE get_local_size(0)
#endif

/* Each group processes one contiguous chunk, which suits a CPU's caches and a GPU's coalescing alike. */
#define CHUNK_SIZE(count) (((count) + GROUP_COUNT * LOCAL_SIZE - 1) / (GROUP_COUNT * LOCAL_SIZE) * LOCAL_SIZE)
#define FOR_EACH_INDEX(i, count) \
    for (ulong i = GROUP_ID * CHUNK_SIZE(count) + LOCAL_ID, \
               end = min((ulong)(count), (ulong)((GROUP_ID + 1) * CHUNK_SIZE(count))); \
         i < end; i += LOCAL_SIZE)
