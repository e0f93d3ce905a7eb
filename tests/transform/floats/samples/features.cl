// Each function exercises some constructs on 16 inputs in [0.5, 1.5], and writes 8 outputs near 1.
#define REAL float
#define SCALE 0.75f
#define SQUARE(v) ((v) * (v))
#define BLEND(a, b) (SCALE * (a) + (1 - SCALE) * SQUARE(b))
#define DECLARE(name, value) REAL name##_value = value
#define SWAP(a, b) do { REAL held = a; a = b; b = held; } while (0)
#define PART(name) void name(global const float *x, global float *out)

#if defined(MISSING) && MISSING > 2
typedef double real;
#elif (1 << 3) / 2 == 4 ? 1 : 0
typedef float real;
#endif
typedef float row[4];
typedef global const real *input;
typedef struct { float2 at; int tag; real weights[2]; } Point;
typedef struct { Point first; float last; } Pair;

constant float TAPS[3] = {0.25f, 0.5, 1 / 4.0f};
constant real GAIN = 1.25f;

real twice(real);
real twice(real value) { return 2 * value; }
float __attribute__((overloadable)) third(float v) { return v / 3; }
double __attribute__((overloadable)) third(double v) { return v / 3.0 + 1; }
void split(float value, float *low, float *high) { *low = value - 0.25f; *high = value + 0.25f; }
Point moved(Point p, float by) { p.at += by; return p; }

PART(macros)
{
    DECLARE(a, x[0]);
    REAL b = x[1], sum = 0, c = x[2];
    SWAP(b, c);
    for (int i = 0; i < 4; i++)
        sum += SQUARE(x[i]);
    out[0] = BLEND(a_value, b);
    out[1] = SQUARE(sum) / 16;
    out[2] = BLEND(c + 1, sum / 4);
    out[3] = SCALE;
    out[4] = out[5] = c;
    out[6] = M_PI_F * b / M_PI;
    out[7] = c > b ? 1 : -b;
}

PART(declarations)
{
    input from = x + 1;
    row r = {from[0], 1, 2.0, -*from};
    float grid[2][2] = {x[0], x[1], {x[2]}}, low, *p = &low, high;
    const float unit = 1.0f, half_unit = unit / 2;
    split(x[3], p, &high);
    for (float t = 0, dt = 0.25f; t < 0.9f; t += dt)
        r[1] *= 1 + dt / 4;
    out[0] = r[0] + r[1] + r[3];
    out[1] = grid[0][1] + grid[1][0] + grid[1][1];
    out[2] = twice(low) * high * half_unit;
    out[3] = third(x[4]) + third((double)x[5]);
    out[4] = (TAPS[0] * x[0] + TAPS[1] * x[1] + TAPS[2] * x[2]) * GAIN;
    out[5] = sizeof(r) / sizeof(float) * 0.25f;
    out[6] = (x[6], x[7]);
    out[7] = x[8];
    out[7] /= x[9] + 1;
    out[7] -= -x[10] * x[11];
}

PART(structs)
{
    Point a = {(float2)(x[0], x[1]), 3, {x[2], 1}};
    Pair pair = {a, x[3]};
    Point *p = &pair.first;
    p->weights[1] *= x[4];
    Point b = moved(*p, 0.5f);
    struct { float u, v; } named = {.v = x[5], .u = 2};
    union { float value; uint bits; } pun;
    pun.value = -x[6];
    pun.bits &= 0x7fffffff;
    out[0] = b.at.x;
    out[1] = b.at.y * b.tag / 3;
    out[2] = b.weights[0] + b.weights[1];
    out[3] = pair.last;
    out[4] = named.v / named.u;
    out[5] = pun.value;
    out[6] = as_float(as_uint(x[7] * 2) - 0x800000);
    out[7] = moved((Point){(float2)(1), 0, {0}}, x[8]).at.y;
}

PART(vectors)
{
    float4 a = vload4(0, x), b = ((global const float4 *)x)[1], zero = 0;
    float8 both = (float8)(a, b.wzyx);
    float16 all = vload16(0, x);
    float3 c = cross(a.xyz, b.xyz) + 2;
    int4 greater = a > b;
    a.xy += 0.5f;
    a.zw *= b.lo;
    float4 picked = select(a, b, greater) + (isless(a, zero) ? zero : (float4)(1)) - convert_float4(greater & 1);
    vstore4(clamp(picked, 0.0f, 2.5f) / 2, 0, out);
    out[4] = dot(both.lo, both.hi) / 4 + all.sf;
    out[5] = length(c) / 4 + normalize(b).x;
    out[6] = any(a < 0.25f) + mix(a, b, 0.25f).y + (a + b).x / 2;
    out[7] = smoothstep(0, 3, b).z + step(0.25f, a).w + fmax(a, 1).x;
}

PART(maths)
{
    float cosine, sine = sincos(x[0], &cosine);
    int exponent;
    out[0] = sine * sine + cosine * cosine;
    out[1] = native_sqrt(x[1]) + half_exp(-x[2]) + native_divide(x[3], x[4] + 1) + native_recip(x[5]);
    out[2] = mad(x[6], x[7], 1) + fma(x[8], 0.5f, x[9]);
    out[3] = pow(x[10], 2) + pown(x[11], 3) + ldexp(x[12], -1);
    out[4] = frexp(x[13] + 2, &exponent) + exponent;
    out[5] = select(x[0], x[1], 256) + (isnan(x[2]) ? 9 : 0) + (x[3] && x[2]) + !x[4];
    out[6] = fmin(x[14], FLT_MAX) + max(x[15], 0.0f) + fabs(-x[0]) + tanh(x[1]);
    out[7] = 2.0 * x[2] - log(1.0 + x[3]) + sqrt((float)exponent);
}

kernel void k(global const float *x, global const float *y, global float *out, global float *more, local float *scratch, float gain)
{
    volatile local float tile[4];
    macros(x, out);
    declarations(x, out + 8);
    structs(x, out + 16);
    vectors(x, out + 24);
    maths(x, out + 32);
    event_t copied = async_work_group_copy(scratch, y, 4, 0);
    wait_group_events(1, &copied);
    int at = 0;
    tile[1] = scratch[1] * gain;
    tile[1] *= scratch[2];
    more[at++] = tile[1];
    more[at] = gain;
}
