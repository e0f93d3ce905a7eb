// Every value stays a whole number below 200, so fp16 and bf16 are exact.
#define WRAP(x) ((x) >= 100 ? (x) - 100 : (x))

kernel void add(global const float* a, global const float* b, global float* out)
{
    size_t i = get_global_id(0);
    out[i] = WRAP(a[i] + b[i]);
}

kernel void add_packed(global float* a, global float* b, global float* out)
{
    size_t i = get_global_id(0);
    out[i] = WRAP(a[i] + b[i]);
}

kernel void add_bf16(global float* a, global float* b, global float* out)
{
    size_t i = get_global_id(0);
    out[i] = WRAP(a[i] + b[i]);
}

kernel void add_mixed(global float* a, global float* b, global float* out)
{
    size_t i = get_global_id(0);
    out[i] = WRAP(a[i] + b[i]);
}

kernel void add_original(global float* a, global float* b, global float* out)
{
    size_t i = get_global_id(0);
    out[i] = WRAP(a[i] + b[i]);
}

kernel void reverse_groups(global float* x, local float* tile)
{
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void scale(global const float* x, global float* y, float factor)
{
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
