// One explicit step of heat conduction on a plate with a heat source. The edges are insulated.
__global__ void heat(int width, int height, float rate, float dt, const float *temperature,
                     const float *source, float *next)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;

    int i = y * width + x;
    float centre = temperature[i];
    float west = x > 0 ? temperature[i - 1] : centre;
    float east = x < width - 1 ? temperature[i + 1] : centre;
    float north = y > 0 ? temperature[i - width] : centre;
    float south = y < height - 1 ? temperature[i + width] : centre;
    next[i] = centre + rate * (west + east + north + south - 4.0f * centre) + dt * source[i];
}
