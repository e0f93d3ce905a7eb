// One step of heat diffusion on a grid. The border is copied.
__global__ void stencil(int width, int height, const float *src, float *dst)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;

    int i = y * width + x;
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1)
        dst[i] = 0.5f * src[i] + 0.125f * (src[i - 1] + src[i + 1] + src[i - width] + src[i + width]);
    else
        dst[i] = src[i];
}
