// Each function exercises some constructs on 16 inputs in [0.5, 1.5], and writes 8 outputs near 1.
#include <cfloat>
#include <cstdint>
#include <cuda_fp16.h>
#include <vector>

#define SQUARE(v) ((v) * (v))
#define PART(name) __device__ void name(const float *__restrict__ x, float *out)

using real = float;
const float QUARTER = 0.25f;
const float EIGHTH = QUARTER / 2;
constexpr real GAIN = 1.25f;
__constant__ float TAPS[3] = {0.25f, 0.5, 1 / 4.0f};

namespace shapes {
struct Point {
    float2 at;
    real weight = 1;
    __device__ Point(float x, float y) : at(make_float2(x, y)), weight(x * y) {}
    __device__ float scaled(float by = 0.5f) const { return weight * by + at.x; }
    __device__ float &first() { return at.x; }
};
typedef float length;
}

__device__ float3 operator+(float3 a, const float3 &b) { return make_float3(a.x + b.x, a.y + b.y, a.z + b.z); }
__device__ float3 operator*(float s, float3 a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ float2 operator-(float2 a) { return make_float2(-a.x, -a.y); }
__device__ double2 operator-(double2 a) { return make_double2(-a.x, -a.y); }
__device__ void operator+=(float3 &a, float3 b) { a.x += b.x; a.y += b.y; a.z += b.z; }
__host__ __device__ inline float third(float v) { return v / 3; }
__host__ __device__ inline double third(double v) { return v / 3.0 + 1; }
__device__ constexpr float halved(float v) { return v / 2; }

template <class T> __device__ T larger(T a, T b) { return a > b ? a : b; }
template <class T> __device__ void exchange(T &a, T &b) { T held = a; a = b; b = held; }
template <int N, typename T> __device__ T total(const T *values)
{
    T sum = T(0);
    for (int i = 0; i < N; i++)
        sum += values[i] * larger<T>(values[i], 1);
    return sum / N;
}
template <class T> __device__ T special(T v) { return v; }
template <> __device__ float special<float>(float v) { return 2 * v; }
template <class T> struct Box { T held; __device__ T get() const { return held * 2; } };

PART(templates)
{
    float a = x[0], b = x[1];
    int i = 1, j = 2;
    exchange(a, b);
    exchange(i, j);
    Box<float> box{x[2]};
    auto product = a * b;
    auto shifted = [&](float v) { return v + a; };
    out[0] = larger(a, b) * larger(i, j) / 2;
    out[1] = total<4>(x) + total<2>(x + 4);
    out[2] = special(x[3]) + special(j);
    out[3] = box.get();
    out[4] = product + shifted(b);
    out[5] = third(x[4]) + third(static_cast<double>(x[5]));
    out[6] = float(x[6]) * halved(GAIN) + EIGHTH;
    out[7] = TAPS[0] * x[0] + TAPS[1] * SQUARE(x[1]) + TAPS[2] * x[2];
}

PART(structs)
{
    shapes::Point p(x[0], x[1]);
    shapes::length reach = p.scaled();
    p.first() *= 2;
    float3 a = {x[2], x[3], 1}, b = make_float3(x[4], 0, x[5]), sum{};
    for (int i = 0; i < 2; i++)
        sum += a + 0.5f * b;
    const float4 wide = __ldg(reinterpret_cast<const float4 *>(x));
    float2 flipped = -make_float2(wide.z, wide.w);
    const float &alias = reach;
    out[0] = alias;
    out[1] = p.scaled(2);
    out[2] = sum.x / 3;
    out[3] = (a + b).z;
    out[4] = wide.x + wide.y;
    out[5] = -flipped.y;
    out[6] = __int_as_float(__float_as_int(x[7] * 2) - 0x800000);
    out[7] = (x[8] > x[9] ? a : b).z;
}

PART(maths)
{
    float sine, cosine, fused;
    uint8_t byte = 2;
    sincosf(x[0], &sine, &cosine);
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(fused) : "f"(x[1]), "f"(x[2] * 2), "f"(1.0f));
    __half small = __float2half(x[3]);
    out[0] = sine * sine + cosine * cosine + fused;
    out[1] = sqrtf(x[1]) + __expf(-x[2]) + __fdividef(x[3], x[4] + 1) + __frcp_rn(x[5]) + rsqrt(x[6]);
    out[2] = fmaf(x[6], x[7], 1) + __fmaf_rn(x[8], 0.5f, x[9]) + __fadd_rn(x[0], x[1]);
    out[3] = pow(x[10], 2) + powf(x[11], 1.5f) + ldexpf(x[12], -1) + sqrt((double)byte);
    out[4] = max(x[13], x[14]) + min(x[15], 1.0f) + abs(-x[0]) + fminf(x[1], FLT_MAX) + byte * x[2];
    out[5] = __saturatef(x[2]) + (isnan(x[2]) ? 9 : 0) + (x[3] ? 1 : 0) + !x[4] + tanhf(x[5]);
    out[6] = __half2float(__hmul(small, small)) + __shfl_sync(1, x[4] * 2, 0);
    out[7] = 2.0 * x[2] - log(1.0 + x[3]) + M_PI;
}

__global__ void __launch_bounds__(32) k(const float *x, const float *y, float *out, float *more, float gain)
{
    __shared__ volatile float tile[4];
    templates(x, out);
    structs(x, out + 8);
    maths(x, out + 16);
    float copy;
    tile[1] = y[1] * gain;
    tile[1] *= y[2];
    copy = tile[2] = tile[1];
    more[0] = copy + tile[2];
    atomicAdd(more + 1, gain * y[0]);
}

int main()
{
    std::vector<float> host(16, 1.0f);
    real scale = third(3.0f) * SQUARE(2.0f);
    k<<<1, 1>>>(host.data(), host.data(), nullptr, nullptr, scale);
}
