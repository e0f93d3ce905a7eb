// Part of half2.h. Written in PTX, because NVIDIA's OpenCL has no half built-ins and CUDA's own
// __hmin2 goes through fp32 before sm_80.
#ifndef KERNELSWEEP_HALF2_NVIDIA_H
#define KERNELSWEEP_HALF2_NVIDIA_H

#define KS_PTX2_(name, Type, kind, instruction)                                    \
    KS_FUNCTION Type name(Type a, Type b)                                          \
    {                                                                              \
        Type result;                                                               \
        KS_ASM(instruction " %0, %1, %2;" : "=" kind(result) : kind(a), kind(b));  \
        return result;                                                             \
    }

#if KS_SM >= 80

#define KS_RESULT_KEY_ ks_to_key_
typedef ks_u16 ks_key_;
KS_FUNCTION ks_key_ ks_to_key_(ks_half value) { return ks_half_bits(value); }
KS_FUNCTION ks_half ks_from_key_(ks_key_ key) { return ks_bits_half(key); }
KS_PTX2_(ks_least_, ks_key_, "h", "min.f16")

KS_FUNCTION int ks_equal_(ks_half value, ks_key_ least)
{
    int equal;
    KS_ASM("{.reg .pred p; setp.eq.f16 p, %1, %2; selp.s32 %0, 1, 0, p;}"
           : "=r"(equal) : "h"(ks_half_bits(value)), "h"(least));
    return equal;
}

#else

// There is no half minimum yet, and fp32 holds every half exactly.
typedef float ks_key_;

KS_FUNCTION ks_key_ ks_to_key_(ks_half value)
{
    float key;
    KS_ASM("cvt.f32.f16 %0, %1;" : "=f"(key) : "h"(ks_half_bits(value)));
    return key;
}

KS_FUNCTION ks_half ks_from_key_(ks_key_ key)
{
    ks_u16 bits;
    KS_ASM("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(key));
    return ks_bits_half(bits);
}

KS_PTX2_(ks_least_, ks_key_, "f", "min.f32")
KS_FUNCTION int ks_equal_(ks_half value, ks_key_ least) { return ks_to_key_(value) == least; }

#endif

#if KS_SM >= 80

KS_PTX2_(ks_min2_bits_, ks_u32, "r", "min.f16x2")
KS_PTX2_(ks_max2_bits_, ks_u32, "r", "max.f16x2")

#elif KS_SM >= 53

// Comparisons that give 0xFFFF in each lane where they hold.
KS_PTX2_(ks_at_most_, ks_u32, "r", "set.le.u32.f16x2")
KS_PTX2_(ks_unordered_, ks_u32, "r", "set.nan.u32.f16x2")

KS_FUNCTION ks_u32 ks_select_(ks_u32 mask, ks_u32 yes, ks_u32 no) { return (yes & mask) | (no & ~mask); }

// Merging in a's sign changes nothing unless both are zeros, which it puts in order.
KS_FUNCTION ks_u32 ks_min2_bits_(ks_u32 a, ks_u32 b)
{
    a = ks_select_(ks_unordered_(a, a), b, a);
    return ks_select_(ks_at_most_(b, a), b, a) | (a & 0x80008000u);
}

KS_FUNCTION ks_u32 ks_max2_bits_(ks_u32 a, ks_u32 b)
{
    a = ks_select_(ks_unordered_(a, a), b, a);
    return ks_select_(ks_at_most_(a, b), b, a) & (a | 0x7FFF7FFFu);
}

#else

KS_PTX2_(ks_greatest_, ks_key_, "f", "max.f32")

#define KS_BY_LANES_(name, choose)                                                                       \
    KS_FUNCTION ks_u32 name(ks_u32 a, ks_u32 b)                                                          \
    {                                                                                                    \
        ks_half2 x = ks_bits_half2(a), y = ks_bits_half2(b);                                             \
        ks_half low = ks_from_key_(choose(ks_to_key_(ks_low(x)), ks_to_key_(ks_low(y))));                \
        ks_half high = ks_from_key_(choose(ks_to_key_(ks_high(x)), ks_to_key_(ks_high(y))));             \
        return ks_half2_bits(ks_pair(low, high));                                                        \
    }

KS_BY_LANES_(ks_min2_bits_, ks_least_)
KS_BY_LANES_(ks_max2_bits_, ks_greatest_)

#endif

KS_FUNCTION ks_half2 ks_min2(ks_half2 a, ks_half2 b)
{
    return ks_bits_half2(ks_min2_bits_(ks_half2_bits(a), ks_half2_bits(b)));
}

KS_FUNCTION ks_half2 ks_max2(ks_half2 a, ks_half2 b)
{
    return ks_bits_half2(ks_max2_bits_(ks_half2_bits(a), ks_half2_bits(b)));
}

KS_FUNCTION ks_half2 ks_abs2(ks_half2 a)
{
    ks_u32 bits = ks_half2_bits(a);
#if KS_SM >= 53
    // Unlike a mask, this folds into the operand of the half instruction that follows.
    KS_ASM("abs.f16x2 %0, %0;" : "+r"(bits));
#else
    bits &= 0x7FFF7FFFu;
#endif
    return ks_bits_half2(bits);
}

#endif
