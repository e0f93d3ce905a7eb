"""Enqueues seeded random commands on the kernels of coherence.cl, and prints what the host reads.

The first line has the build options. Arguments: the first seed, and the number of sequences.
"""

import random
import sys
import zlib
from pathlib import Path

import numpy as np
import pyopencl as cl

LENGTH = 1024
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
program = cl.Program(context, Path(__file__).with_name("coherence.cl").read_text()).build()
kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
ADDERS = sorted(name for name in kernels if name.startswith("add"))
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class CommandSequence:
    """Each command waits for the previous one's event, on any of the queues."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.queues = [cl.CommandQueue(context, properties=flags) for flags in (0, 0, OUT_OF_ORDER)]
        self.events, self.reads, self.views, self.user_event = [], [], [], None
        for flags in (cl.mem_flags.COPY_HOST_PTR, cl.mem_flags.COPY_HOST_PTR, cl.mem_flags.USE_HOST_PTR):
            parent = cl.Buffer(context, flags, hostbuf=self.draw_values(LENGTH))
            self.views += [(parent, parent, 0)] * 3
            for start in (0, 256, 512):
                self.views.append((parent.get_sub_region(4 * start, 2 * LENGTH), parent, start))

    def draw_values(self, count):
        return self.numbers.integers(0, 100, count).astype(np.float32)

    def draw_range(self, *buffers):
        length = min(buffer.size for buffer in buffers) // 4
        start = self.random.choice([0, self.random.randrange(length)])
        return start, self.random.choice([length - start, self.random.randint(1, length - start)])

    def enqueue(self, function, *arguments, **options):
        queue = self.random.choice(self.queues)
        result = function(queue, *arguments, wait_for=self.events[-1:], **options)
        self.events.append(result[1] if isinstance(result, tuple) else result)
        queue.flush()
        return result

    def launch_adder(self, target):
        # An input that overlaps the output at another offset would be a data race.
        inputs = [view for view in self.views if view[1] is not target[1] or view[2] == target[2]]
        buffers = [view[0] for view in (*self.random.choices(inputs, k=2), target)]
        start, count = self.draw_range(*buffers)
        local_size = (64,) if count % 64 == 0 and self.random.random() < 0.5 else None
        kernel = kernels[self.random.choice(ADDERS)]
        self.enqueue(kernel, (count,), local_size, *buffers, global_offset=(start,))

    def launch_reversal(self, target):
        size = 64 * self.random.randint(1, 8)
        self.enqueue(kernels["reverse_groups"], (size,), (64,), target[0], cl.LocalMemory(256))

    def read_range(self, source, start=None, count=None):
        start, count = self.draw_range(source[0]) if start is None else (start, count)
        self.reads.append(np.empty(count, np.float32))
        self.enqueue(cl.enqueue_copy, self.reads[-1], source[0], src_offset=4 * start, is_blocking=False)

    def write_range(self, target):
        start, count = self.draw_range(target[0])
        values = self.draw_values(count)
        self.enqueue(cl.enqueue_copy, target[0], values, dst_offset=4 * start, is_blocking=False)

    def write_rectangle(self, target):
        shape = {"buffer_origin": (8, 1), "host_origin": (0, 0), "region": (16, 4), "buffer_pitches": (64,)}
        self.enqueue(cl.enqueue_copy, target[0], self.draw_values(16), is_blocking=False, **shape)

    def fill_range(self, target):
        # Intel's runtime refuses to fill a sub-buffer from an unaligned offset.
        start, count = self.draw_range(target[1])
        self.enqueue(cl.enqueue_fill_buffer, target[1], self.draw_values(1), 4 * start, 4 * count)

    def copy_range(self, target):
        source = self.random.choice([view[0] for view in self.views if view[1] is not target[1]])
        start, count = self.draw_range(source, target[0])
        self.enqueue(cl.enqueue_copy, target[0], source, dst_offset=4 * start, byte_count=4 * count)

    def map_range(self, target):
        self.complete_user_event(target)
        start, count = self.draw_range(target[0])
        flags = self.random.choice([cl.map_flags.READ, cl.map_flags.READ | cl.map_flags.WRITE])
        array, _ = self.enqueue(cl.enqueue_map_buffer, target[0], flags, 4 * start, (count,), np.float32)
        self.reads.append(array.copy())
        if flags & cl.map_flags.WRITE:
            array[::2] = 7
        self.enqueue(array.base.release)

    def create_user_event(self, _):
        if self.user_event is None:
            self.user_event = cl.UserEvent(context)
            self.events.append(cl.enqueue_marker(self.queues[0], [self.user_event, *self.events[-1:]]))

    def complete_user_event(self, _):
        if self.user_event is not None:
            self.user_event.set_status(cl.command_execution_status.COMPLETE)
        self.user_event = None

    def compute_checksums(self):
        commands = [self.launch_adder] * 10 + [self.complete_user_event] * 4 + [self.launch_reversal] * 2
        commands += [self.read_range, self.write_range, self.write_rectangle, self.fill_range]
        commands += [self.copy_range, self.map_range, self.create_user_event]
        for command in self.random.choices(commands, k=40):
            command(self.random.choice(self.views))
        for view in self.views[::6]:
            self.read_range(view, 0, LENGTH)
        self.complete_user_event(None)
        cl.wait_for_events(self.events)
        return [zlib.crc32(array) for array in self.reads]


print(program.get_build_info(context.devices[0], cl.program_build_info.OPTIONS))
for sequence_seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
    print(sequence_seed, *CommandSequence(sequence_seed).compute_checksums())
