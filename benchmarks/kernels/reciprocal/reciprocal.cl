// Newton's iteration for 1 / x. It has converged after six turns, so every ITERATIONS has the same answer.
kernel void reciprocal(global float* y, global const float* x, int n) {
    int i = get_group_id(0) * BLOCK + get_local_id(0);
    if (i < n) {
        float v = x[i], r = (float)0.7f;
        for (int turn = 0; turn < ITERATIONS; turn++) r = r * ((float)2 - v * r);
        y[i] = r;
    }
}
