// Part of half2.h, in integer arithmetic alone: fmin on a CPU need not order the zeros, and half may be missing.
#ifndef KERNELSWEEP_HALF2_PORTABLE_H
#define KERNELSWEEP_HALF2_PORTABLE_H

// Integers in the order of the halves: -0 is -1, +0 is 0, and every NaN is this one, above +infinity.
typedef int ks_key_;
#define KS_NAN_KEY_ 0x7FFF

KS_FUNCTION ks_key_ ks_to_key_(ks_half value)
{
    int bits = ks_half_bits(value), size = bits & 0x7FFF;
    return size > 0x7C00 ? KS_NAN_KEY_ : size ^ -(bits >> 15);
}

KS_FUNCTION ks_half ks_from_key_(ks_key_ key) { return ks_bits_half((ks_u16)(key < 0 ? key ^ 0x7FFF : key)); }
KS_FUNCTION ks_key_ ks_least_(ks_key_ a, ks_key_ b) { return a < b ? a : b; }

KS_FUNCTION int ks_equal_(ks_half value, ks_key_ least)
{
    ks_key_ key = ks_to_key_(value);
    return ((key == least) & (key != KS_NAN_KEY_)) | ((key == 0) & (least == -1));
}

KS_FUNCTION ks_half2 ks_min2(ks_half2 a, ks_half2 b)
{
    return ks_pair(ks_from_key_(ks_least_(ks_to_key_(ks_low(a)), ks_to_key_(ks_low(b)))),
                   ks_from_key_(ks_least_(ks_to_key_(ks_high(a)), ks_to_key_(ks_high(b)))));
}

KS_FUNCTION ks_half2 ks_negate2_(ks_half2 a) { return ks_bits_half2(ks_half2_bits(a) ^ 0x80008000u); }

KS_FUNCTION ks_half2 ks_max2(ks_half2 a, ks_half2 b)
{
    return ks_negate2_(ks_min2(ks_negate2_(a), ks_negate2_(b)));
}

KS_FUNCTION ks_half2 ks_abs2(ks_half2 a) { return ks_bits_half2(ks_half2_bits(a) & 0x7FFF7FFFu); }

#endif
