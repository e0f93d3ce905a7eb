// Evaporation from a wet surface (Penman-Monteith). It has twenty floating variables: five buffers, one
// scalar and fourteen locals.
__global__ void moist_air(int n, float resistance, const float *celsius, const float *humidity,
                          const float *wind, const float *radiation, float *evaporation)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float t = celsius[i];
    float offset = t + 237.3f;
    float saturation = 0.6108f * expf(17.27f * t / offset);
    float vapour = humidity[i] * saturation;
    float deficit = saturation - vapour;
    float slope = 4098.0f / offset * saturation / offset;
    float latent = 2.501f - 0.002361f * t;
    float psychrometric = 0.1651f / latent;
    float kelvin = t + 273.15f;
    float longwave = 4.903f * powf(kelvin / 177.83f, 4.0f) * (0.34f - 0.14f * sqrtf(vapour));
    float net = 0.77f * radiation[i] - longwave;
    float speed = wind[i];
    float drying = psychrometric * 900.0f / kelvin * speed * deficit;
    float damping = slope + psychrometric * (1.0f + resistance / 208.0f * speed);
    evaporation[i] = (slope * net / latent + drying) / damping;
}
