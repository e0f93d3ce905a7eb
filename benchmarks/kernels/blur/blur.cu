__global__ void blur(int width, int height, const float *src, float *dst)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;

    float sum = 0.0f;
    for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
            sum += src[min(max(y + dy, 0), height - 1) * width + min(max(x + dx, 0), width - 1)];
    dst[y * width + x] = 0.04f * sum;
}
