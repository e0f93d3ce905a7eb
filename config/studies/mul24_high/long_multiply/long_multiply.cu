#define GLOBAL
#define MAD24(a, b, c) (__umul24(a, b) + (c))
#define MUL_HI __umulhi
#include "limbs.h"

__global__ void long_multiply(const unsigned *a, const unsigned *b, unsigned *product, int n, int rounds)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) chain(a + i, b + i, product + i, n, rounds);
}
