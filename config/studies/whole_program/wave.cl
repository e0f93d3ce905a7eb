// The wave equation in a medium of varying stiffness, by leapfrog steps of unit length.
#include "grid.h"

kernel void compute_curvature(global const float *pressure, global float *curvature)
{
    float horizontal = pressure[get_cell_index(-1, 0)] + pressure[get_cell_index(1, 0)];
    float vertical = pressure[get_cell_index(0, -1)] + pressure[get_cell_index(0, 1)];
    curvature[get_cell_index(0, 0)] = horizontal + vertical - 4.0f * pressure[get_cell_index(0, 0)];
}

// `previous` receives the next step, and the host then swaps it with `pressure`.
kernel void advance(global const float *stiffness, global const float *curvature,
                    global const float *pressure, global float *previous)
{
    int i = get_cell_index(0, 0);
    previous[i] = 2.0f * pressure[i] - previous[i] + stiffness[i] * curvature[i];
}
