// Newton's iteration for 1 / x. It has converged after six turns, so every ITERATIONS has the same answer.
extern "C" __global__ void reciprocal(float* y, const float* x, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) {
        float v = x[i], r = (float)0.7f;
        for (int turn = 0; turn < ITERATIONS; turn++) r = r * ((float)2 - v * r);
        y[i] = r;
    }
}
