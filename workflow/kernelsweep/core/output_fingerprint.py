"""Summary statistics of a kernel's reference outputs, as stored in the `reference_fingerprint` column."""

import json
from collections.abc import Iterable
from typing import NamedTuple


class FieldFingerprint(NamedTuple):
    """One field of one output. The sums and extremes cover its finite values."""

    name: str
    value_count: int
    written_type: str
    reference_type: str
    is_stated: bool
    """The reference comes from kernel.yaml, and not from a run of the kernel."""
    is_reduced: bool
    """It has at most half as many values as the largest buffer or launch, so it may hold partial results."""
    exact_hash: str
    """A hash of the integer or non-finite floating values, with their indices."""
    total: float
    absolute_total: float
    minimum: float
    maximum: float
    projections: list[float]
    """Sums with pseudo-random signs that depend only on the index. They preserve distances on average."""


def encode_fingerprint(fields: Iterable[FieldFingerprint]) -> str:
    return json.dumps(sorted(fields), separators=(",", ":"))


def decode_fingerprint(text: str) -> list[FieldFingerprint]:
    return [FieldFingerprint(*field) for field in json.loads(text)]
