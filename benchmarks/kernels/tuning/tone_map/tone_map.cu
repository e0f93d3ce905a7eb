// Exposure, a soft shoulder for the highlights, and the sRGB transfer curve.
__global__ void tone_map(int n, float exposure, float knee, const float *radiance, float *display)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float value = radiance[i] * exposure;
    if (value <= 0.0f) {
        display[i] = 0.0f;
        return;
    }
    if (value > knee) {
        float excess = value - knee;
        value = knee + (1.0f - knee) * excess / (excess + 1.0f - knee);
    }
    if (value < 0.0031308f)
        display[i] = 12.92f * value;
    else
        display[i] = 1.055f * powf(value, 1.0f / 2.4f) - 0.055f;
}
