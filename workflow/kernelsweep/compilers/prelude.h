/* OpenCL C's types, constants and work-item functions for a clang that has no OpenCL headers. */
#define KS_INLINE static inline __attribute__((overloadable, always_inline))
#define KS_VECTORS(T) \
    typedef T T##2 __attribute__((ext_vector_type(2))); typedef T T##3 __attribute__((ext_vector_type(3))); \
    typedef T T##4 __attribute__((ext_vector_type(4))); typedef T T##8 __attribute__((ext_vector_type(8))); \
    typedef T T##16 __attribute__((ext_vector_type(16)));

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef uint cl_mem_fence_flags;
KS_VECTORS(char) KS_VECTORS(uchar) KS_VECTORS(short) KS_VECTORS(ushort)
KS_VECTORS(int) KS_VECTORS(uint) KS_VECTORS(long) KS_VECTORS(ulong) KS_VECTORS(float)
#ifdef __AMDGCN__
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
KS_VECTORS(half) KS_VECTORS(double)
#endif

#define NULL ((void *)0)
#define CLK_LOCAL_MEM_FENCE 1
#define CLK_GLOBAL_MEM_FENCE 2
#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffU
#define LONG_MAX 0x7fffffffffffffffL
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 0xffffffffffffffffUL
#define HALF_MAX 0x1.ffcp15h
#define HALF_MIN 0x1p-14h
#define HALF_EPSILON 0x1p-10h
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define MAXFLOAT FLT_MAX
#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")

#define KS_AXES(d, F, other) ((d) == 0 ? F(x) : (d) == 1 ? F(y) : (d) == 2 ? F(z) : (other))
#ifdef __AMDGCN__
#define KS_ITEM(axis) __builtin_amdgcn_workitem_id_##axis()
#define KS_GROUP(axis) __builtin_amdgcn_workgroup_id_##axis()
#define KS_GROUP_SIZE(axis) __builtin_amdgcn_workgroup_size_##axis()
#define KS_GRID_SIZE(axis) __builtin_amdgcn_grid_size_##axis()
KS_INLINE void mem_fence(uint flags) { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup"); }
KS_INLINE void barrier(uint flags) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
#define KS_INTRINSICS(axis) \
    uint ks_local_size_##axis(void) __asm("llvm.r600.read.local.size." #axis); \
    uint ks_global_size_##axis(void) __asm("llvm.r600.read.global.size." #axis);
KS_INTRINSICS(x) KS_INTRINSICS(y) KS_INTRINSICS(z)
void ks_barrier(void) __asm("llvm.r600.group.barrier");
#define KS_ITEM(axis) __builtin_r600_read_tidig_##axis()
#define KS_GROUP(axis) __builtin_r600_read_tgid_##axis()
#define KS_GROUP_SIZE(axis) ks_local_size_##axis()
#define KS_GRID_SIZE(axis) ks_global_size_##axis()
KS_INLINE void mem_fence(uint flags) {}
KS_INLINE void barrier(uint flags) { ks_barrier(); }
#endif
KS_INLINE void read_mem_fence(uint flags) { mem_fence(flags); }
KS_INLINE void write_mem_fence(uint flags) { mem_fence(flags); }
KS_INLINE size_t get_local_id(uint d) { return KS_AXES(d, KS_ITEM, 0); }
KS_INLINE size_t get_group_id(uint d) { return KS_AXES(d, KS_GROUP, 0); }
KS_INLINE size_t get_local_size(uint d) { return KS_AXES(d, KS_GROUP_SIZE, 1); }
KS_INLINE size_t get_global_size(uint d) { return KS_AXES(d, KS_GRID_SIZE, 1); }
KS_INLINE size_t get_num_groups(uint d) { return (uint)get_global_size(d) / (uint)get_local_size(d); }
KS_INLINE size_t get_global_offset(uint d) { return 0; }
KS_INLINE size_t get_global_id(uint d) {
    return (uint)get_group_id(d) * (uint)get_local_size(d) + (uint)get_local_id(d);
}
KS_INLINE uint get_work_dim(void) { return get_global_size(2) > 1 ? 3 : get_global_size(1) > 1 ? 2 : 1; }
