// The softmax of each row: one block a row, which reduces to the maximum and then to the sum.
__global__ void softmax(int columns, const float *logits, float *probabilities)
{
    __shared__ float scratch[BLOCK];
    const float *in = logits + (size_t)blockIdx.x * columns;
    float *out = probabilities + (size_t)blockIdx.x * columns;
    int t = threadIdx.x;

    float largest = -1e30f;
    for (int c = t; c < columns; c += BLOCK)
        largest = fmaxf(largest, in[c]);
    scratch[t] = largest;
    __syncthreads();
    for (int half = BLOCK / 2; half > 0; half >>= 1) {
        if (t < half)
            scratch[t] = fmaxf(scratch[t], scratch[t + half]);
        __syncthreads();
    }
    largest = scratch[0];
    __syncthreads();

    float total = 0.0f;
    for (int c = t; c < columns; c += BLOCK)
        total += expf(in[c] - largest);
    scratch[t] = total;
    __syncthreads();
    for (int half = BLOCK / 2; half > 0; half >>= 1) {
        if (t < half)
            scratch[t] += scratch[t + half];
        __syncthreads();
    }
    total = scratch[0];

    for (int c = t; c < columns; c += BLOCK)
        out[c] = expf(in[c] - largest) / total;
}
