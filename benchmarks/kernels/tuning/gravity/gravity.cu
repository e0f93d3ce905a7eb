// The acceleration of each of many light particles under the gravity of a set of heavy bodies.
__global__ void gravity(int particles, int bodies, float softening, const float *px, const float *py,
                        const float *pz, const float4 *body, float *ax, float *ay, float *az)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= particles)
        return;

    float x = px[i], y = py[i], z = pz[i];
    float sum_x = 0.0f, sum_y = 0.0f, sum_z = 0.0f;
    for (int j = 0; j < bodies; j++) {
        float4 other = body[j];
        float dx = other.x - x;
        float dy = other.y - y;
        float dz = other.z - z;
        float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening);
        float pull = other.w * inverse * inverse * inverse;
        sum_x += pull * dx;
        sum_y += pull * dy;
        sum_z += pull * dz;
    }
    ax[i] = sum_x;
    ay[i] = sum_y;
    az[i] = sum_z;
}
