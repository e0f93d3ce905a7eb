extern "C" __global__ void triad(float* z, const float* x, const float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = 1.5f * x[i] + y[i];
}
