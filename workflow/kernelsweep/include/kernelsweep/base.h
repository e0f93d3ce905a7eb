// What the other headers need in order to be one text for OpenCL C and CUDA.
#ifndef KERNELSWEEP_BASE_H
#define KERNELSWEEP_BASE_H

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
#define KS_OPENCL
#endif

typedef unsigned short ks_u16;
typedef unsigned int ks_u32;
#ifdef KS_OPENCL
typedef unsigned long ks_u64;
#define KS_FUNCTION static inline
#define KS_ASM __asm__
#else
typedef unsigned long long ks_u64;
#define KS_FUNCTION static __device__ __forceinline__
#define KS_ASM asm
#endif

// The NVIDIA architecture whose instructions may be used: 90 for sm_90, 0 for other makers.
// NVIDIA's OpenCL does not tell a kernel which GPU it has, so there the oldest is assumed: pass -DKS_SM=90.
#ifndef KS_SM
#if defined(__CUDA_ARCH__)
#define KS_SM (__CUDA_ARCH__ / 10)
#elif defined(__NV_CL_C_VERSION)
#define KS_SM 50
#else
#define KS_SM 0
#endif
#endif

#endif
