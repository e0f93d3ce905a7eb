// All 48 bits of an unsigned 24-bit product. Bits 24 to 31 of each factor are ignored on every target,
// whereas the built-in mul24 leaves the result for such factors to the device.
//
// The masks are also what lets AMD's compiler choose its 24-bit instructions. They cost nothing there,
// and nothing elsewhere once the compiler can see that a factor is already below 2^24.
#ifndef KERNELSWEEP_MUL24_H
#define KERNELSWEEP_MUL24_H

#include <kernelsweep/base.h>

// Bits 0 to 31.
KS_FUNCTION ks_u32 ks_mul24_lo(ks_u32 a, ks_u32 b) { return (a & 0xFFFFFFu) * (b & 0xFFFFFFu); }

// a * b + c, modulo 2^64.
KS_FUNCTION ks_u64 ks_mad24_wide(ks_u32 a, ks_u32 b, ks_u64 c)
{
    return (ks_u64)(a & 0xFFFFFFu) * (b & 0xFFFFFFu) + c;
}

// Bits 32 to 47.
KS_FUNCTION ks_u32 ks_mul24_hi(ks_u32 a, ks_u32 b) { return (ks_u32)(ks_mad24_wide(a, b, 0) >> 32); }

#endif
