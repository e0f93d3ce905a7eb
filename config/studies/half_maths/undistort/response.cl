#include "pixel.h"

// A sensor reads v + square * v^2 + cube * v^3 for the light v. This improves a guess at v.
pixel refine(pixel guess, pixel reading, float square, float cube)
{
    return reading - guess * guess * (square + cube * guess);
}
