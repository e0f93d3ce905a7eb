/* Compares buffers on the device. output_comparison.py defines FP64, WIDTH, BINS and the type codes. */
#if FP64
typedef double real;
#define POWER_OF_TWO(x) as_double(as_ulong(x) & 0x7FF0000000000000UL)
#else
typedef float real;
#define POWER_OF_TWO(x) as_float(as_uint(x) & 0x7F800000U)
#endif

enum { ERROR_SQUARES, REFERENCE_SQUARES, UPDATE_ERROR_SQUARES, UPDATE_SQUARES, MAX_ERROR, MAX_ULP, MAX_REFERENCE, REALS };
enum { UNWRITTEN = BINS, NOT_FINITE, BOTH_NAN, ROUNDED_INTEGERS, COUNTS };

/* Loads a scalar as an unsigned integer. The low four bits of a type code are its size in bytes. */
FUNCTION ulong load_bits(GLOBAL const uchar* address, int type) {
    switch (type & 15) {
        case 1: return *address;
        case 2: return *(GLOBAL const ushort*)address;
        case 4: return *(GLOBAL const uint*)address;
        default: return *(GLOBAL const ulong*)address;
    }
}

FUNCTION long decode_integer(ulong bits, int type) {
    int shift = 64 - 8 * (type & 15);
    return type & SIGNED ? (long)(bits << shift) >> shift : (long)bits;
}

/* `type` is a constant in every call, so the format's parameters are folded. */
FUNCTION float decode_narrow(uint low, int type) {
    uint mantissa_bits = type >> MANTISSA_SHIFT, shift = 23 - mantissa_bits;
    uint sign = 1U << (8 * (type & 15) - 1), max_exponent = (sign >> mantissa_bits) - 1, bias = max_exponent / 2;
    if (bias == 127) return as_float(low << shift);
    uint magnitude_bits = low & (sign - 1), exponent = magnitude_bits >> mantissa_bits;
    uint exponent_offset = exponent < max_exponent ? 127 - bias : 255 - max_exponent;
    float magnitude = exponent == 0
        ? magnitude_bits * as_float((128 - bias - mantissa_bits) << 23)
        : as_float((magnitude_bits << shift) + (exponent_offset << 23));
    return low & sign ? -magnitude : magnitude;
}

#define DECODE_IF(code) if (type == code) return decode_narrow((uint)bits, code);

FUNCTION real decode_real(ulong bits, int type) {
    if (type == FLOAT32) return as_float((uint)bits);
#if FP64
    if (type == FLOAT64) return as_double(bits);
#endif
    FOR_EACH_NARROW_TYPE(DECODE_IF)
    return type & SIGNED ? (real)decode_integer(bits, type) : (real)bits;
}

#define LOAD_BITS(array) \
    load_bits(array + array##_offset + i * array##_stride + lane * (array##_type & 15), array##_type)

/* Compares one field of an output with that of its reference. Each group writes one record.
   Unless out_base_type is 0, the change out - out_base is also compared with ref - ref_base. */
KERNEL reduce_errors(GLOBAL real* all_reals, GLOBAL uint* all_counts, ulong elements, int lanes,
                     GLOBAL const uchar* out, ulong out_offset, int out_stride, int out_type,
                     GLOBAL const uchar* ref, ulong ref_offset, int ref_stride, int ref_type,
                     GLOBAL const uchar* out_base, ulong out_base_offset, int out_base_stride, int out_base_type,
                     GLOBAL const uchar* ref_base, ulong ref_base_offset, int ref_base_stride, int ref_base_type,
                     ulong poison, real epsilon, real tiny, real scale) {
    SHARED real reals[REALS][WIDTH];
    SHARED uint counts[COUNTS][WIDTH];
    real errors = 0, references = 0, update_errors = 0, updates = 0, max_error = 0, max_ulp = 0, max_reference = 0;
    for (int slot = 0; slot < COUNTS; slot++) counts[slot][LOCAL_ID] = 0;
    FOR_EACH_INDEX(i, elements) for (int lane = 0; lane < lanes; lane++) {
        ulong actual_bits = LOAD_BITS(out), expected_bits = LOAD_BITS(ref);
        real actual = decode_real(actual_bits, out_type), expected = decode_real(expected_bits, ref_type);
        real error = actual == expected ? 0 : fabs(actual - expected), ulp = 1;
        if (out_type & FLOATING) {
            ulp = fmax(POWER_OF_TWO(expected), tiny) * epsilon;
        } else if (error == 0 && decode_integer(actual_bits, out_type) != decode_integer(expected_bits, ref_type)) {
            long difference = (long)((ulong)decode_integer(actual_bits, out_type)
                                     - (ulong)decode_integer(expected_bits, ref_type));
            error = fabs((real)difference); /* past 2^53, where distinct integers round to one real */
        }
        if (isfinite(expected)) {
            references += expected * scale * (expected * scale);
            max_reference = fmax(max_reference, fabs(expected));
        }
        if (error != 0 && actual_bits == poison && poison) counts[UNWRITTEN][LOCAL_ID]++;
        else if (isnan(actual) && isnan(expected)) counts[BOTH_NAN][LOCAL_ID]++;
        else if (!isfinite(error)) counts[NOT_FINITE][LOCAL_ID]++;
        else {
            real ulps = error / ulp;
            int bin = (int)(as_uint((float)ulps) >> 23) - 126;
            counts[max(0, min(bin, BINS - 1))][LOCAL_ID]++;
            if (ulps < 1 && error >= 1 && expected == floor(expected)) counts[ROUNDED_INTEGERS][LOCAL_ID]++;
            errors += error * scale * (error * scale);
            max_error = fmax(max_error, error);
            max_ulp = fmax(max_ulp, ulps);
            if (out_base_type) {
                real expected_update = (expected - decode_real(LOAD_BITS(ref_base), ref_base_type)) * scale;
                real update_error = (actual - decode_real(LOAD_BITS(out_base), out_base_type)) * scale - expected_update;
                if (isfinite(update_error)) {
                    update_errors += update_error * update_error;
                    updates += expected_update * expected_update;
                }
            }
        }
    }
    reals[ERROR_SQUARES][LOCAL_ID] = errors;
    reals[REFERENCE_SQUARES][LOCAL_ID] = references;
    reals[UPDATE_ERROR_SQUARES][LOCAL_ID] = update_errors;
    reals[UPDATE_SQUARES][LOCAL_ID] = updates;
    reals[MAX_ERROR][LOCAL_ID] = max_error;
    reals[MAX_ULP][LOCAL_ID] = max_ulp;
    reals[MAX_REFERENCE][LOCAL_ID] = max_reference;
    BARRIER;
    for (int slot = LOCAL_ID; slot < REALS; slot += WIDTH) {
        real total = 0;
        for (int item = 0; item < WIDTH; item++)
            total = slot < MAX_ERROR ? total + reals[slot][item] : fmax(total, reals[slot][item]);
        all_reals[slot * GROUP_COUNT + GROUP_ID] = total;
    }
    for (int slot = LOCAL_ID; slot < COUNTS; slot += WIDTH) {
        uint total = 0;
        for (int item = 0; item < WIDTH; item++) total += counts[slot][item];
        all_counts[slot * GROUP_COUNT + GROUP_ID] = total;
    }
}

FUNCTION uint hash_word(uint x) {
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
}

/* Adds to one record of five: whether bytes differ before, within and after [first, last), and a hash of `current`. */
KERNEL check_integrity(GLOBAL uint* records, int record, GLOBAL const uint* current, GLOBAL const uint* before,
                       ulong words, ulong first, ulong last) {
    SHARED uint partials[5][WIDTH];
    uint front = 0, within = 0, back = 0, low = 0, high = 0;
    uint last_bytes = (1U << 8 * (last % 4)) - 1; /* of the word that `last` may fall inside */
    FOR_EACH_INDEX(i, words) {
        uint word = current[i], changed = word ^ before[i], mixed = hash_word(word + (uint)i * 0x9E3779B9U);
        uint inside = i < last / 4 ? ~0U : i == last / 4 ? last_bytes : 0;
        low += mixed;
        high += mixed * (mixed >> 15);
        front |= i < first / 4 ? changed : 0;
        within |= i < first / 4 ? 0 : changed & inside;
        back |= changed & ~inside;
    }
    partials[0][LOCAL_ID] = front != 0;
    partials[1][LOCAL_ID] = within != 0;
    partials[2][LOCAL_ID] = back != 0;
    partials[3][LOCAL_ID] = low;
    partials[4][LOCAL_ID] = high;
    BARRIER;
    for (int slot = LOCAL_ID; slot < 5; slot += WIDTH) {
        uint total = 0;
        for (int item = 0; item < WIDTH; item++) total += partials[slot][item];
        atomic_add(records + 5 * record + slot, total);
    }
}
