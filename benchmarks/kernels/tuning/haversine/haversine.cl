// The great-circle distance in kilometres from one place to each of many, given in degrees.
#define RADIANS 0.017453292f
#define EARTH_RADIUS 6371.0f

__kernel void haversine(const int n, const float latitude0, const float longitude0,
                        __global const float *latitude, __global const float *longitude,
                        __global float *kilometres)
{
    int i = get_global_id(0);
    if (i >= n)
        return;

    float phi0 = latitude0 * RADIANS;
    float phi = latitude[i] * RADIANS;
    float north = sin((phi - phi0) / 2.0f);
    float east = sin((longitude[i] - longitude0) * RADIANS / 2.0f);
    float a = north * north + cos(phi0) * cos(phi) * east * east;
    kilometres[i] = 2.0f * EARTH_RADIUS * asin(fmin(1.0f, sqrt(a)));
}
