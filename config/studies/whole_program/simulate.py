"""Sound waves that cross a lens, in PyOpenCL.

Every step is rendered. Four frames are read back, and their mean and standard deviation are printed.
"""

import argparse
from pathlib import Path

import numpy as np
import pyopencl as cl

SIZE, FRAME_COUNT = 128, 4
SOURCE_DIRECTORY = Path(__file__).absolute().parent


def create_fields(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stiffness, which has a slow lens in the centre, and a pressure of random plane waves."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    stiffness = 0.3 - 0.15 * np.exp(-20 * ((x - 0.5) ** 2 + (y - 0.5) ** 2))
    waves = [
        np.sin(2 * np.pi * (x_count * x + y_count * y + generator.random()))
        for x_count, y_count in generator.integers(4, 16, (6, 2))
    ]
    return stiffness, 0.5 * np.sum(waves, axis=0)


def run_simulation(step_count: int, seed: int) -> np.ndarray:
    """Return the frames that were read back."""
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)

    def build_program(name: str) -> cl.Program:
        source = (SOURCE_DIRECTORY / name).read_text()
        return cl.Program(context, source).build(["-I", str(SOURCE_DIRECTORY), f"-DSIZE={SIZE}"])

    def upload_array(array: np.ndarray) -> cl.Buffer:
        return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array.astype(np.float32))

    wave, display = build_program("wave.cl"), build_program("display.cl")
    compute_curvature, advance = wave.compute_curvature, wave.advance
    compute_slope, shade = display.compute_slope, display.shade

    frame, frames = np.zeros((SIZE, SIZE), np.float32), []
    initial_stiffness, initial_pressure = create_fields(seed)
    stiffness, pressure, previous = map(upload_array, (initial_stiffness, initial_pressure, initial_pressure))
    curvature, image, slope = map(upload_array, (frame, frame, np.zeros((SIZE, SIZE, 2))))
    launch = queue, (SIZE, SIZE), (16, 4)
    for step in range(1, step_count + 1):
        compute_curvature(*launch, pressure, curvature)
        advance(*launch, stiffness, curvature, pressure, previous)
        pressure, previous = previous, pressure
        compute_slope(*launch, pressure, slope)
        shade(*launch, slope, image)
        if step % max(step_count // FRAME_COUNT, 1) == 0:
            cl.enqueue_copy(queue, frame, image)
            print(f"step {step}: brightness {frame.mean():.6f}, contrast {frame.std():.6f}")
            frames.append(frame.copy())
    return np.array(frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", metavar="FILE.npy", help="where to write the frames")
    arguments = parser.parse_args()
    all_frames = run_simulation(arguments.steps, arguments.seed)
    if arguments.save:
        np.save(arguments.save, all_frames)
