"""pipeline.py [ITERATIONS [GAIN]]: three element-wise kernels in PyOpenCL. It prints a few results."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
__kernel void scale(int n, float gain, __global const float *x, __global float *y)
{
    int i = get_global_id(0);
    if (i < n)
        y[i] = gain * x[i];
}

__kernel void relax(int n, __constant float *weights, __global const float *y, __global float *z)
{
    int i = get_global_id(0);
    if (i < n)
        z[i] = weights[0] * z[i] + weights[1] * y[i];
}

__kernel void classify(int n, __global const float *z, __global int *labels)
{
    int i = get_global_id(0);
    if (i < n)
        labels[i] = z[i] > 0.0f;
}
"""


def main(iteration_count=4, gain=1.5):
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build()
    scale, relax, classify = program.scale, program.relax, program.classify

    def upload_array(array):
        return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

    n = np.int32(4096)
    result, labels = np.zeros(n, np.float32), np.zeros(n, np.int32)
    x = upload_array(np.random.default_rng(0).uniform(1, 2, n).astype(np.float32))
    y, z, label_buffer = upload_array(result), upload_array(result), upload_array(labels)
    weights = upload_array(np.float32([0.75, 0.25]))
    scale(queue, (n,), (64,), n, np.float32(gain), x, y)
    for _ in range(int(iteration_count)):
        relax(queue, (n,), None, n, weights, y, z)
    classify(queue, (n,), None, n, z, label_buffer)
    cl.enqueue_copy(queue, result, z)
    cl.enqueue_copy(queue, labels, label_buffer)
    print(*result[:8], labels.sum(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
