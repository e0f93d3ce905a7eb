/* Peak bandwidth and FMA throughput. roofline_benchmarks.py defines ITERATION_COUNT and
   adds one CHAINS line per type. */
KERNEL do_nothing(GLOBAL uint4* data) {}

KERNEL copy_stream(GLOBAL uint4* data, ulong half_count, int iteration_count) {
    for (int iteration = 0; iteration < iteration_count; iteration++) {
        GLOBAL uint4* source = data + (iteration & 1 ? half_count : 0);
        GLOBAL uint4* target = data + (iteration & 1 ? 0 : half_count);
        FOR_EACH_INDEX(i, half_count) target[i] = source[i];
    }
}

/* Eight independent chains hide the latency of a multiply-add. */
#define CHAINS(name, T, FMA) \
    KERNEL name(GLOBAL T* data) { \
        T a = data[0], b = data[1], p = data[2], q = data[3], r = data[4], s = data[5]; \
        T t = data[6], u = data[7], v = data[8], w = data[9 + LOCAL_ID]; \
        _Pragma("unroll 16") for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) { \
            p = FMA(p, a, b); q = FMA(q, a, b); r = FMA(r, a, b); s = FMA(s, a, b); \
            t = FMA(t, a, b); u = FMA(u, a, b); v = FMA(v, a, b); w = FMA(w, a, b); \
        } \
        data[1024 + LOCAL_ID] = FMA(FMA(p, q, r), FMA(s, t, u), FMA(v, w, a)); \
    }
#define OPERATORS(x, a, b) ((x) * (a) + (b))
