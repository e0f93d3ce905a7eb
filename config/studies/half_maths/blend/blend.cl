// Lays a translucent 12-bit layer over an image `rounds` times, in fixed point.
__kernel void blend(const int n, const int rounds, __global const int *front, __global const int *back,
                    __global const int *alpha, __global int *image)
{
    int i = get_global_id(0);
    if (i >= n)
        return;

    int layer = front[i] * alpha[i];
    int through = 256 - alpha[i];
    int value = back[i];
#pragma unroll 8
    for (int pass = 0; pass < rounds; pass++)
        value = ((value * through + layer) >> 8) & 0xFFF;
    image[i] = value;
}
