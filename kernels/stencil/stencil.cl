// One step of heat diffusion on a grid. The border is copied.
__kernel void stencil(const int width, const int height, __global const float *src, __global float *dst)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height)
        return;

    int i = y * width + x;
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1)
        dst[i] = 0.5f * src[i] + 0.125f * (src[i - 1] + src[i + 1] + src[i - width] + src[i + width]);
    else
        dst[i] = src[i];
}
