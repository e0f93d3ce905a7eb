// Black-Scholes prices of European calls and puts.
__device__ float normal_cdf(float x)
{
    return 0.5f * erfcf(-x * 0.70710678f);
}

__global__ void options(int n, float rate, float volatility, const float *spot, const float *strike,
                        const float *years, float *call, float *put)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    float s = spot[i], k = strike[i], t = years[i];
    float spread = volatility * sqrtf(t);
    float d1 = (logf(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
    float d2 = d1 - spread;
    float discounted = k * expf(-rate * t);
    float price = s * normal_cdf(d1) - discounted * normal_cdf(d2);
    call[i] = price;
    put[i] = price - s + discounted;
}
