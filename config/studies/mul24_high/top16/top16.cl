// Four ways to the top 16 bits of a 24 x 24-bit product. IDIOM names the one to use.
#include <kernelsweep/mul24.h>

static inline uint unmasked(uint a, uint b) { return mul_hi(a, b); }
static inline uint masked(uint a, uint b) { return mul_hi(a & 0xFFFFFFu, b & 0xFFFFFFu); }
static inline uint header(uint a, uint b) { return ks_mul24_hi(a, b); }

// With mul24 alone: each byte of a, times b, fits in the 32 bits that it returns.
static inline uint bytewise(uint a, uint b)
{
    uint sum = mul24(a & 0xFFu, b);
    sum = mad24(a >> 8 & 0xFFu, b, sum >> 8);
    return mad24(a >> 16, b, sum >> 8) >> 16;
}

__kernel void top16(__global const uint *a, __global const uint *b, __global uint *top, int n)
{
    int i = get_global_id(0);
    if (i < n) top[i] = IDIOM(a[i], b[i]);
}
