"""The same chain of multiplications on Python's integers."""

import numpy as np


def integers(words):
    return [int.from_bytes(number.tobytes(), "little") for number in words.T.astype("<u4")]


def product(a, b, rounds):
    bits = 32 * len(a)
    mask = (1 << bits) - 1
    results = []
    for x, y in zip(integers(a), integers(b), strict=True):
        for _ in range(rounds):
            z = x * y
            x = z & mask ^ z >> bits
        results.append(z.to_bytes(bits // 4, "little"))
    return np.frombuffer(b"".join(results), "<u4").reshape(len(results), -1).T
