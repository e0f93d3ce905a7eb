import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def gravity(bodies, softening):
    position, mass = bodies[:, :3], bodies[:, 3]
    square = (position**2).sum(axis=1)
    # |p - q|^2 + softening is the product of these two, and the sum over q is another product.
    left = np.column_stack([-2 * position, square + softening, np.ones(len(bodies))])
    right = np.vstack([position.T, np.ones(len(bodies)), square])
    weighted = np.column_stack([position * mass[:, None], mass])
    acceleration = np.zeros_like(bodies)
    rows = max(1, 2**16 // len(bodies))

    def fill(start):
        some = slice(start, start + rows)
        distance2 = left[some] @ right
        sums = (1 / (distance2 * np.sqrt(distance2))) @ weighted
        acceleration[some, :3] = sums[:, :3] - position[some] * sums[:, 3:]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, len(bodies), rows)))
    return acceleration
