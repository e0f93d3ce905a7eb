// Minimum, maximum and absolute value of halves, with one meaning on every target:
// a NaN is passed over unless all operands are NaN, -0 is less than +0, and subnormals are kept.
#ifndef KERNELSWEEP_HALF2_H
#define KERNELSWEEP_HALF2_H

#include <kernelsweep/bits.h>

// Each of these defines ks_min2, ks_max2 and ks_abs2, and a "key": the form in which the target compares
// single halves most cheaply. Where ks_min2 is one instruction, KS_RESULT_KEY_ is the key of a lane of it.
#if KS_SM >= 50
#include <kernelsweep/half2_nvidia.h>
#elif defined(__AMDGCN__) && __clang_major__ >= 16
#include <kernelsweep/half2_amd.h>
#else
#include <kernelsweep/half2_portable.h>
#endif

KS_FUNCTION ks_key_ ks_least3_(ks_half x, ks_half y, ks_half z)
{
    return ks_least_(ks_least_(ks_to_key_(x), ks_to_key_(y)), ks_to_key_(z));
}

KS_FUNCTION ks_key_ ks_least4_(ks_half2 xy, ks_half2 zw)
{
#ifdef KS_RESULT_KEY_
    ks_half2 least = ks_min2(xy, zw);
    return ks_least_(KS_RESULT_KEY_(ks_low(least)), KS_RESULT_KEY_(ks_high(least)));
#else
    return ks_least_(ks_least3_(ks_low(xy), ks_high(xy), ks_low(zw)), ks_to_key_(ks_high(zw)));
#endif
}

KS_FUNCTION ks_half ks_min(ks_half a, ks_half b) { return ks_from_key_(ks_least_(ks_to_key_(a), ks_to_key_(b))); }
KS_FUNCTION ks_half ks_min3(ks_half x, ks_half y, ks_half z) { return ks_from_key_(ks_least3_(x, y, z)); }
KS_FUNCTION ks_half ks_min4(ks_half2 xy, ks_half2 zw) { return ks_from_key_(ks_least4_(xy, zw)); }

// The first position that equals the minimum (the two zeros are equal), or the last if all are NaN.
// A kernel that asks for both the minimum and its position computes the minimum once.
KS_FUNCTION int ks_argmin3(ks_half x, ks_half y, ks_half z)
{
    ks_key_ least = ks_least3_(x, y, z);
    int later = ks_equal_(y, least) ? 1 : 2;
    return ks_equal_(x, least) ? 0 : later;
}

KS_FUNCTION int ks_argmin4(ks_half2 xy, ks_half2 zw)
{
    ks_key_ least = ks_least4_(xy, zw);
    int later = ks_equal_(ks_low(zw), least) ? 2 : 3;
    later = ks_equal_(ks_high(xy), least) ? 1 : later;
    return ks_equal_(ks_low(xy), least) ? 0 : later;
}

#endif
