// The covariance matrix of centred samples, with one work-item for each entry and no tiling.
__kernel void gram(const int samples, const int features, __global const float *data,
                   __global float *covariance)
{
    int j = get_global_id(0);
    int i = get_global_id(1);
    if (i < features && j < features) {
        float sum = 0.0f;
        for (int s = 0; s < samples; s++)
            sum += data[s * features + i] * data[s * features + j];
        covariance[i * features + j] = sum / (samples - 1);
    }
}
