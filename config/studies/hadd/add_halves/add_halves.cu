// Adds two halves. The define SUM names one of these functions.
#include <cuda_fp16.h>

__device__ half by_hadd(half a, half b) { return __hadd(a, b); }

// Right with every toolkit, on every architecture.
__device__ half in_float(half a, half b) { return __float2half(__half2float(a) + __half2float(b)); }

// What by_hadd becomes where only __hadd(int, int) is declared. Wrong on purpose: it shows the fault on any GPU.
__device__ half as_integers(half a, half b) { return __hadd((int)a, (int)b); }

__global__ void add_halves(const half *a, const half *b, half *sum) { *sum = SUM(*a, *b); }
