// Takes each photon across `steps` voxel walls and gives the length of its path.

// Moves along one axis. `gap` is the signed distance to the next wall; at a wall, the next is a voxel further.
__device__ float advance(float gap, float velocity, float sign, float time, float least)
{
    return time == least ? sign : gap - least * velocity;
}

__global__ void march(int n, int steps, const float *start, const float *aim, float *path)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;

    // The quarter keeps a photon from running along a wall.
    float sx = copysignf(1.0f, aim[i]), vx = aim[i] + 0.25f * sx;
    float sy = copysignf(1.0f, aim[n + i]), vy = aim[n + i] + 0.25f * sy;
    float sz = copysignf(1.0f, aim[2 * n + i]), vz = aim[2 * n + i] + 0.25f * sz;
    float gx = fmaxf(sx, 0.0f) - start[i], rx = 1.0f / vx;
    float gy = fmaxf(sy, 0.0f) - start[n + i], ry = 1.0f / vy;
    float gz = fmaxf(sz, 0.0f) - start[2 * n + i], rz = 1.0f / vz;

    float length = 0.0f;
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
        float hx = fabsf(gx * rx), hy = fabsf(gy * ry), hz = fabsf(gz * rz);
        float least = fminf(fminf(hx, hy), hz);
        gx = advance(gx, vx, sx, hx, least);
        gy = advance(gy, vy, sy, hy, least);
        gz = advance(gz, vz, sz, hz, least);
        length += least;
    }
    path[i] = length;
}
