// The acceleration of each body under the gravity of all. A body is (x, y, z, mass).
__kernel void nbody(const int n, const float softening, __global const float4 *bodies,
                    __global float4 *acceleration)
{
    int i = get_global_id(0);
    if (i >= n)
        return;

    float4 self = bodies[i];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int j = 0; j < n; j++) {
        float4 other = bodies[j];
        float dx = other.x - self.x;
        float dy = other.y - self.y;
        float dz = other.z - self.z;
        float inverse = rsqrt(dx * dx + dy * dy + dz * dz + softening);
        float pull = other.w * inverse * inverse * inverse;
        ax += pull * dx;
        ay += pull * dy;
        az += pull * dz;
    }
    acceleration[i] = (float4)(ax, ay, az, 0.0f);
}
