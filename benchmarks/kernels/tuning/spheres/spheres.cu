// Casts a ray from the origin in each direction and shades the nearest sphere that it hits.
// A sphere is (x, y, z, radius).
__global__ void spheres(int rays, int count, const float *slope_x, const float *slope_y,
                        const float4 *sphere, float *brightness)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rays)
        return;

    float dx = slope_x[i], dy = slope_y[i];
    float dz = rsqrtf(dx * dx + dy * dy + 1.0f);
    dx *= dz;
    dy *= dz;

    float nearest = 1000.0f;
    float shade = 0.2f + 0.1f * dy;
    for (int s = 0; s < count; s++) {
        float4 ball = sphere[s];
        float along = dx * ball.x + dy * ball.y + dz * ball.z;
        float gap = ball.w * ball.w - (ball.x * ball.x + ball.y * ball.y + ball.z * ball.z - along * along);
        if (gap > 0.0f) {
            float t = along - sqrtf(gap);
            if (t > 0.0f && t < nearest) {
                nearest = t;
                float facing = (t * dy - ball.y) / ball.w;
                shade = 0.3f + 0.7f * fmaxf(facing, 0.0f);
            }
        }
    }
    brightness[i] = shade;
}
