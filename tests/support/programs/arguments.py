"""arguments.py DIRECTORY: one launch for each kind of argument and build that `capture` handles or refuses.

It writes its headers under DIRECTORY, and works there.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

SOURCE = b"""
// A comment in Latin-1: \xe9
#include "scale.h"
#define INDEX get_global_id(0)
typedef struct { char tag; float3 position; struct { short id; float weights[2]; } inner; } Particle;

kernel void macros(global const float *x, global REAL *y) { y[INDEX] = x[INDEX] * SUM * 2 + TWICE(SCALE); }
kernel void literal(global const float *x, global float *y) { y[INDEX] = x[INDEX] * sizeof(0.1); }
kernel void values(float3 shift, Particle first, float limit, ulong big, float in, global Particle *items)
{
    items[INDEX].position += fmin(shift, limit) + first.position * first.inner.weights[1] + in;
    items[INDEX].inner.id += first.tag + big % 7;
}
kernel void interior(global const float *x, global float *y) { if (INDEX % 2) y[INDEX] = x[INDEX]; }
kernel void propagate(global const float *x, global float *y) { y[INDEX] = x[INDEX] + 1; }
kernel void diverged(global float *x) { x[INDEX] *= 2; }
kernel void in_place(global const float *x, global float *y) { y[INDEX] = x[INDEX] + 1; }
kernel void disjoint(global const float *x, global float *y) { y[INDEX] = x[INDEX] + 2; }
kernel void overlapping(global const float *x, global float *y) { y[INDEX] = x[INDEX] + 3; }
kernel void optional(global const float *bias, int has_bias, global float *y)
{
    y[INDEX] += has_bias ? bias[INDEX] : 1;
}
kernel void count_signs(global const float *x, global int *counts) { atomic_inc(counts + (x[INDEX] > 1.5f)); }
kernel void shifted(global float *y) { y[INDEX] += 1; }
kernel void address(global ulong *y) { y[INDEX] = (ulong)y; }
kernel void crashing(global float *y, ulong pointer) { y[INDEX] = *(global float *)pointer; }
kernel void pixels(read_only image2d_t image, global float *y) { y[INDEX] = get_image_width(image); }
"""
OPTIONS = '-I "include files" -D SUM=1+2 -DTWICE(x)=2*(x) -DREAL=float -cl-single-precision-constant'
COUNT = 256


def main(directory):
    warnings.simplefilter("ignore")
    os.chdir(directory)
    Path("include files").mkdir(exist_ok=True)
    Path("include files/scale.h").write_text('#include "../base.h"\n#define SCALE (BASE + 1)\n')
    Path("base.h").write_text("#define BASE 4\n")
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    program = cl._cl._Program(context, SOURCE)
    program._build(OPTIONS.encode(), None)

    def upload_array(array, flags=0):
        return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR | flags, hostbuf=array)

    def create_input(count=COUNT):
        return upload_array(np.linspace(1, 2, count, dtype=np.float32))

    def launch_kernel(name, *arguments, offset=None, program=program):
        kernel = cl.Kernel(program, name)
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        cl.enqueue_nd_range_kernel(queue, kernel, (COUNT,), None, offset).wait()

    launch_kernel("macros", create_input(), cl.Buffer(context, cl.mem_flags.HOST_NO_ACCESS, 4 * COUNT))
    launch_kernel("literal", create_input(), create_input())
    particles = np.zeros((COUNT + 1, 12), np.float32)
    particles[:, 4:7], particles[:, 9:11] = [1, 2, 3], [0.1, 0.7]
    shift, big = np.float32([1e-7, -0.0, 3, 0]), np.uint64(2**64 - 1)
    values = shift, particles[0], np.float32(np.inf), big, np.float32(0.3)
    launch_kernel("values", *values, upload_array(particles[1:]))
    half_defined = upload_array(np.float32([np.nan, 1.5] * (COUNT // 2)))
    launch_kernel("interior", half_defined, upload_array(np.float32([np.nan, 0, 1e38, 0] * (COUNT // 4))))
    cl.enqueue_copy(queue, half_defined, np.float32([np.nan, 2] * (COUNT // 2)))
    launch_kernel("propagate", half_defined, create_input())
    launch_kernel("diverged", upload_array(np.float32([np.nan, 0] * (COUNT // 2))))
    launch_kernel("in_place", *[create_input()] * 2)
    parent = create_input(2 * COUNT)
    launch_kernel(
        "disjoint", parent.get_sub_region(0, 4 * COUNT), parent.get_sub_region(4 * COUNT, 4 * COUNT)
    )
    parent = create_input(2 * COUNT)
    launch_kernel("overlapping", parent, parent.get_sub_region(4 * COUNT, 4 * COUNT))
    launch_kernel("optional", None, np.int32(0), create_input())
    launch_kernel("count_signs", create_input(), upload_array(np.zeros(2, np.int32)))
    launch_kernel("shifted", create_input(2 * COUNT), offset=(COUNT,))
    addresses, address = upload_array(np.zeros(COUNT, np.uint64)), np.zeros(1, np.uint64)
    launch_kernel("address", addresses)
    cl.enqueue_copy(queue, address, addresses)
    launch_kernel("crashing", create_input(), address)
    image = cl.image_from_array(context, np.ones((4, 4), np.float32), 1)
    launch_kernel("pixels", image, create_input())
    binaries = program.get_info(cl.program_info.BINARIES)
    launch_kernel("shifted", create_input(), program=cl.Program(context, context.devices, binaries).build())


if __name__ == "__main__":
    main(sys.argv[1])
