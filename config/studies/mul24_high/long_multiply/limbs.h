// Unsigned multiplication of two WORDS x 32-bit numbers on limbs of LIMB bits, for OpenCL and CUDA.
// The including file defines GLOBAL, MAD24 and MUL_HI.
#include <kernelsweep/mul24.h>

#define LIMBS (WORDS * 32 / LIMB)
#define MASK (0xFFFFFFFFu >> (32 - LIMB))
#define UNROLLED _Pragma("unroll")

#if LIMB == 16

// A limb product, the column and the carry together just fit in 32 bits, so no high part is needed.
KS_FUNCTION void multiply(const ks_u32 *x, const ks_u32 *y, ks_u32 *z)
{
    UNROLLED for (int i = 0; i < LIMBS; i++) {
        ks_u32 carry = 0;
        UNROLLED for (int j = 0; j < LIMBS; j++) {
            ks_u32 sum = MAD24(x[i], y[j], (i ? z[i + j] : 0) + carry);
            z[i + j] = sum & MASK;
            carry = sum >> 16;
        }
        z[i + LIMBS] = carry;
    }
}

#elif LIMB == 24

// Products have 48 bits, so a whole column is summed in 64 bits and carries once.
KS_FUNCTION void multiply(const ks_u32 *x, const ks_u32 *y, ks_u32 *z)
{
    ks_u64 column = 0;
    UNROLLED for (int k = 0; k < 2 * LIMBS; k++) {
        UNROLLED for (int i = 0; i < LIMBS; i++)
            if (i <= k && k - i < LIMBS) column = ks_mad24_wide(x[i], y[k - i], column);
        z[k] = (ks_u32)column & MASK;
        column >>= 24;
    }
}

#else

// Products fill 64 bits, so every one of them carries.
KS_FUNCTION void multiply(const ks_u32 *x, const ks_u32 *y, ks_u32 *z)
{
    UNROLLED for (int i = 0; i < LIMBS; i++) {
        ks_u32 carry = 0;
        UNROLLED for (int j = 0; j < LIMBS; j++) {
            ks_u64 sum = ((ks_u64)MUL_HI(x[i], y[j]) << 32 | x[i] * y[j]) + (i ? z[i + j] : 0) + carry;
            z[i + j] = (ks_u32)sum;
            carry = (ks_u32)(sum >> 32);
        }
        z[i + LIMBS] = carry;
    }
}

#endif

// Word w of a number is at words[w * n], so that neighbouring work-items read neighbouring addresses.
KS_FUNCTION void load(GLOBAL const ks_u32 *words, int n, ks_u32 *limbs)
{
    UNROLLED for (int i = 0; i < LIMBS; i++) {
        int word = i * LIMB / 32, shift = i * LIMB % 32;
        ks_u32 bits = words[word * n] >> shift;
        if (shift + LIMB > 32) bits |= words[(word + 1) * n] << (32 - shift);
        limbs[i] = bits & MASK;
    }
}

KS_FUNCTION void store(GLOBAL ks_u32 *words, int n, const ks_u32 *limbs)
{
    UNROLLED for (int word = 0; word < 2 * WORDS; word++) {
        int i = word * 32 / LIMB, shift = word * 32 % LIMB;
        ks_u32 bits = limbs[i] >> shift;
        if (LIMB - shift < 32) bits |= limbs[i + 1] << (LIMB - shift);
        words[word * n] = bits;
    }
}

// Each product's two halves, xor-ed, are the next factor: the chain measures arithmetic and not memory.
KS_FUNCTION void chain(GLOBAL const ks_u32 *a, GLOBAL const ks_u32 *b, GLOBAL ks_u32 *product, int n, int rounds)
{
    ks_u32 x[LIMBS], y[LIMBS], z[2 * LIMBS];
    load(a, n, x);
    load(b, n, y);
    _Pragma("unroll 1") do {
        multiply(x, y, z);
        UNROLLED for (int i = 0; i < LIMBS; i++) x[i] = z[i] ^ z[i + LIMBS];
    } while (--rounds > 0);
    store(product, n, z);
}
