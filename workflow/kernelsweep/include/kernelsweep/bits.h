// Half types on every target, and bit casts that the language defines. None costs an instruction.
#ifndef KERNELSWEEP_BITS_H
#define KERNELSWEEP_BITS_H

#include <kernelsweep/base.h>

#ifndef KS_OPENCL
#include <cuda_fp16.h>
typedef __half ks_half;
typedef __half2 ks_half2;
#elif !defined(__R600__) && (defined(cl_khr_fp16) || defined(__NV_CL_C_VERSION))
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half ks_half;
typedef half2 ks_half2;
#elif !defined(__R600__) && defined(__FLT16_MANT_DIG__)
typedef _Float16 ks_half;
typedef _Float16 ks_half2 __attribute__((ext_vector_type(2)));
#else
// No half type at all. Structs hold the bits, so that arithmetic on them is an error and not an integer sum.
typedef struct { ks_u16 bits; } ks_half;
typedef struct { ks_u32 bits; } ks_half2;
#endif

// Reading a union's other member is defined in OpenCL C but not in C++, where memcpy is.
#ifdef KS_OPENCL
#define KS_BIT_CAST(name, To, From) \
    KS_FUNCTION To name(From value) { union { From from; To to; } both; both.from = value; return both.to; }
#else
#define KS_BIT_CAST(name, To, From) \
    KS_FUNCTION To name(From value) { To to; memcpy((void *)&to, &value, sizeof to); return to; }
#endif

KS_BIT_CAST(ks_half_bits, ks_u16, ks_half)
KS_BIT_CAST(ks_bits_half, ks_half, ks_u16)
KS_BIT_CAST(ks_half2_bits, ks_u32, ks_half2)
KS_BIT_CAST(ks_bits_half2, ks_half2, ks_u32)
KS_BIT_CAST(ks_float_bits, ks_u32, float)
KS_BIT_CAST(ks_bits_float, float, ks_u32)

// The lanes of a pair. CUDA's own accessors fold into the operands of the instruction that follows.
#ifdef KS_OPENCL
KS_FUNCTION ks_half ks_low(ks_half2 pair) { return ks_bits_half((ks_u16)ks_half2_bits(pair)); }
KS_FUNCTION ks_half ks_high(ks_half2 pair) { return ks_bits_half((ks_u16)(ks_half2_bits(pair) >> 16)); }
KS_FUNCTION ks_half2 ks_pair(ks_half low, ks_half high)
{
    return ks_bits_half2(ks_half_bits(low) | (ks_u32)ks_half_bits(high) << 16);
}
#else
KS_FUNCTION ks_half ks_low(ks_half2 pair) { return __low2half(pair); }
KS_FUNCTION ks_half ks_high(ks_half2 pair) { return __high2half(pair); }
KS_FUNCTION ks_half2 ks_pair(ks_half low, ks_half high) { return __halves2half2(low, high); }
#endif

#endif
