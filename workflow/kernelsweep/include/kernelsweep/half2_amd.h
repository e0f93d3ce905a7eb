// Part of half2.h. AMD's minimum and maximum instructions order the zeros and pass over a quiet NaN.
#ifndef KERNELSWEEP_HALF2_AMD_H
#define KERNELSWEEP_HALF2_AMD_H

#define KS_RESULT_KEY_(value) (value)
// They do not pass over a signalling NaN. Quieting costs nothing where the value is a result of arithmetic.
#define KS_QUIET_ __builtin_elementwise_canonicalize

typedef ks_half ks_key_;
KS_FUNCTION ks_key_ ks_to_key_(ks_half value) { return KS_QUIET_(value); }
KS_FUNCTION ks_half ks_from_key_(ks_key_ key) { return key; }
KS_FUNCTION ks_key_ ks_least_(ks_key_ a, ks_key_ b) { return __builtin_elementwise_min(a, b); }
KS_FUNCTION int ks_equal_(ks_half value, ks_key_ least) { return value == least; }

KS_FUNCTION ks_half2 ks_min2(ks_half2 a, ks_half2 b) { return __builtin_elementwise_min(KS_QUIET_(a), KS_QUIET_(b)); }
KS_FUNCTION ks_half2 ks_max2(ks_half2 a, ks_half2 b) { return __builtin_elementwise_max(KS_QUIET_(a), KS_QUIET_(b)); }
KS_FUNCTION ks_half2 ks_abs2(ks_half2 a) { return __builtin_elementwise_abs(a); }

#endif
