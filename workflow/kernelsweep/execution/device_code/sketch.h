/* Follows check.h in one program. sketch.py has the same PROJECTIONS and record layout. */
enum { PROJECTIONS = 16, SKETCH_TOTAL = PROJECTIONS, SKETCH_ABSOLUTE, SKETCH_NEGATED_MIN, SKETCH_MAX, SKETCH_REALS };

/* Summarises one field of an array. Each group writes one record, and adds to the two words of `hash`. */
KERNEL sketch_field(GLOBAL real* records, GLOBAL uint* hash, ulong elements, int lanes,
                    GLOBAL const uchar* data, ulong offset, int stride, int type) {
    SHARED real reals[SKETCH_REALS][WIDTH];
    real sums[SKETCH_REALS];
    uint low = 0, high = 0;
    for (int slot = 0; slot < SKETCH_REALS; slot++)
        sums[slot] = slot < SKETCH_NEGATED_MIN ? 0 : as_float(0xFF800000U);
    FOR_EACH_INDEX(i, elements) for (int lane = 0; lane < lanes; lane++) {
        ulong bits = load_bits(data + offset + i * stride + lane * (type & 15), type), index = i * lanes + lane;
        uint signs = hash_word((uint)index + 0x9E3779B9U + hash_word((uint)(index >> 32)));
        real number = decode_real(bits, type);
        if (!(type & FLOATING) || !isfinite(number)) {
            ulong key = type & FLOATING ? (ulong)(isnan(number) ? 1 : number > 0 ? 2 : 3)
                                        : (ulong)decode_integer(bits, type);
            uint mixed = hash_word(hash_word(signs + (uint)key) + (uint)(key >> 32));
            low += mixed;
            high += hash_word(mixed ^ signs);
        }
        if (!isfinite(number)) continue;
        for (int slot = 0; slot < PROJECTIONS; slot++) sums[slot] += signs >> slot & 1 ? number : -number;
        sums[SKETCH_TOTAL] += number;
        sums[SKETCH_ABSOLUTE] += fabs(number);
        sums[SKETCH_NEGATED_MIN] = fmax(sums[SKETCH_NEGATED_MIN], -number);
        sums[SKETCH_MAX] = fmax(sums[SKETCH_MAX], number);
    }
    for (int slot = 0; slot < SKETCH_REALS; slot++) reals[slot][LOCAL_ID] = sums[slot];
    if (low | high) {
        atomic_add(hash, low);
        atomic_add(hash + 1, high);
    }
    BARRIER;
    for (int slot = LOCAL_ID; slot < SKETCH_REALS; slot += WIDTH) {
        real total = reals[slot][0];
        for (int item = 1; item < WIDTH; item++)
            total = slot < SKETCH_NEGATED_MIN ? total + reals[slot][item] : fmax(total, reals[slot][item]);
        records[slot * GROUP_COUNT + GROUP_ID] = total;
    }
}
