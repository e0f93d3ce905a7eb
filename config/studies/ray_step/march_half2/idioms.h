// The ways to write min and abs of a half2. The defines MIN and ABS each name one of these functions.
#include <kernelsweep/half2.h>

__device__ half2 by_multiply(half2 a, half2 b)
{
    return __hfma2(a, __hlt2(a, b), __hmul2(b, __hge2(a, b)));
}

__device__ half2 by_permute(half2 a, half2 b)
{
    // 0x7654 picks b's four bytes. Clearing bit 2 of a digit picks a's byte instead.
    unsigned selector = 0x7654 ^ (__hlt2_mask(a, b) >> 8 & 0x4444);
    return ks_bits_half2(__byte_perm(ks_half2_bits(a), ks_half2_bits(b), selector));
}

__device__ half2 by_hmin2(half2 a, half2 b) { return __hmin2(a, b); }

__device__ half2 by_header(half2 a, half2 b) { return ks_min2(a, b); }

__device__ half2 by_habs2(half2 a) { return __habs2(a); }

// The header's bit casts use memcpy.
__device__ half2 by_memcpy(half2 a) { return ks_bits_half2(ks_half2_bits(a) & 0x7FFF7FFF); }

__device__ half2 by_union(half2 a)
{
    union { __half2_raw pair; unsigned bits; } both = {a};
    both.bits &= 0x7FFF7FFF;
    return both.pair;
}
