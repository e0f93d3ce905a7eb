// One Jacobi sweep for Poisson's equation on a cube. Boundary values are copied.
#define AT(x, y, z) (((z) * n + (y)) * n + (x))

__global__ void jacobi3d(int n, float h2, const float *u, const float *f, float *next)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= n || y >= n || z >= n)
        return;

    if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1) {
        next[AT(x, y, z)] = u[AT(x, y, z)];
    } else {
        float around = u[AT(x - 1, y, z)] + u[AT(x + 1, y, z)] + u[AT(x, y - 1, z)] + u[AT(x, y + 1, z)]
                     + u[AT(x, y, z - 1)] + u[AT(x, y, z + 1)];
        next[AT(x, y, z)] = (around - h2 * f[AT(x, y, z)]) / 6.0f;
    }
}
