"""Fingerprints of NumPy arrays, for rows that no device measured."""

import zlib

import numpy as np

from kernelsweep.core.output_fingerprint import FieldFingerprint, encode_fingerprint


def make_fingerprint(*outputs, is_reduced=False, is_stated=False, reference_type="float64"):
    """A floating array stands for the reference of an fp32 output."""
    fields = []
    for index, values in enumerate(map(np.atleast_1d, outputs)):
        floating = values.dtype.kind == "f"
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (16, values.size))
        fields.append(
            FieldFingerprint(
                name=f"output{index}",
                value_count=values.size,
                written_type="float32" if floating else "int32",
                reference_type=reference_type if floating else "int32",
                is_stated=is_stated,
                is_reduced=is_reduced,
                exact_hash="" if floating else str(zlib.crc32(values.tobytes())),
                total=float(values.sum()),
                absolute_total=float(abs(values).sum()),
                minimum=float(values.min()),
                maximum=float(values.max()),
                projections=(signs @ values).tolist(),
            )
        )
    return encode_fingerprint(fields)
