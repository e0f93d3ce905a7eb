__kernel void rotate_points(real cosine, real sine, __global real2 *points)
{
    int i = get_global_id(0);
    real x = points[i].x, y = points[i].y;
    points[i] = (real2)(cosine * x - sine * y, sine * x + cosine * y);
}

__kernel void shade(__global const real2 *points, __global const real *weights, __global real *shades)
{
    int i = get_global_id(0);
    real phase = 0.5f * points[i].x;
    shades[i] = weights[i] * (2.0f + cos(phase));
}
