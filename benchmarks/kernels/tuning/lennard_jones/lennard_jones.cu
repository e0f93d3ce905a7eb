// The Lennard-Jones force on each atom from those in its neighbour list that are within the cut-off.
__global__ void lennard_jones(int atoms, int per_atom, float cutoff2, const int *neighbours,
                              const float4 *position, float4 *force)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= atoms)
        return;

    float4 own = position[i];
    float fx = 0.0f, fy = 0.0f, fz = 0.0f;
    for (int k = 0; k < per_atom; k++) {
        float4 other = position[neighbours[k * atoms + i]];
        float dx = own.x - other.x;
        float dy = own.y - other.y;
        float dz = own.z - other.z;
        float r2 = dx * dx + dy * dy + dz * dz;
        if (r2 < cutoff2 && r2 > 0.0f) {
            float inverse2 = 1.0f / r2;
            float inverse6 = inverse2 * inverse2 * inverse2;
            float strength = 24.0f * inverse2 * inverse6 * (2.0f * inverse6 - 1.0f);
            fx += strength * dx;
            fy += strength * dy;
            fz += strength * dz;
        }
    }
    force[i] = make_float4(fx, fy, fz, 0.0f);
}
