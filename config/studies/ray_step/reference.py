"""How far each photon has gone at its last wall, found by counting walls and not by marching."""

import numpy as np


def path(start, aim, steps):
    speed = np.abs(aim) + 0.25
    behind = np.where(np.signbit(aim), 1 - start, start)
    # On each axis, fewer than one wall is gained or lost by where the photon starts.
    rate = speed.sum(axis=0)
    low, high = (steps - 3) / rate, (steps + 3) / rate
    for _ in range(20):
        middle = (low + high) / 2
        reached = np.floor(behind + middle * speed).sum(axis=0) >= steps
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
