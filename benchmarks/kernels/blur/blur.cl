__kernel void blur(int width, int height, __global const float *src, __global float *dst)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height)
        return;

    float sum = 0.0f;
    for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
            sum += src[min(max(y + dy, 0), height - 1) * width + min(max(x + dx, 0), width - 1)];
    dst[y * width + x] = 0.04f * sum;
}
