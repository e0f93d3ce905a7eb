// Renders the pressure as a lit surface. Nothing here feeds back into the simulation.
#include "grid.h"

kernel void compute_slope(global const float *pressure, global float2 *slope)
{
    float dx = pressure[get_cell_index(1, 0)] - pressure[get_cell_index(-1, 0)];
    float dy = pressure[get_cell_index(0, 1)] - pressure[get_cell_index(0, -1)];
    slope[get_cell_index(0, 0)] = (float2)(dx, dy);
}

kernel void shade(global const float2 *slope, global float *image)
{
    int i = get_cell_index(0, 0);
    float2 gradient = slope[i];
    float cosine = (0.8f + 0.6f * gradient.x) * rsqrt(1.0f + dot(gradient, gradient));
    float diffuse = fmax(cosine, 0.0f);
    image[i] = 0.1f + 0.7f * diffuse + 0.2f * diffuse * diffuse * diffuse;
}
