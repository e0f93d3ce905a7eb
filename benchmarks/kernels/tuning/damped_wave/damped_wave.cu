// A damped oscillation, with few enough floating variables to try every mixture of them.
__global__ void damped_wave(int n, const float *time, const float *amplitude, float *height)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float phase = 12.0f * time[i];
    float envelope = amplitude[i] / (1.0f + 0.1f * phase);
    height[i] = envelope * sinf(phase);
}
