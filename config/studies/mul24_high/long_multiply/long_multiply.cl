#define GLOBAL __global
#define MAD24 mad24
#define MUL_HI mul_hi
#include "limbs.h"

__kernel void long_multiply(__global const uint *a, __global const uint *b, __global uint *product, int n, int rounds)
{
    int i = get_global_id(0);
    if (i < n) chain(a + i, b + i, product + i, n, rounds);
}
