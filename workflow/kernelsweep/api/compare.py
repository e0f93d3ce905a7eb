"""The Python API of `kernelsweep compare`."""

from pathlib import Path

from kernelsweep.analysis.comparison import RunComparison, compare_results
from kernelsweep.core.errors import InputError
from kernelsweep.results.reader import read_results


def compare(before: str | Path, after: str | Path, threshold: float | None = None) -> RunComparison:
    """Compare two results directories. `threshold` is the smallest relative time change: 0.05 is 5%."""
    if threshold is not None and not threshold >= 0:
        raise InputError("threshold must be at least 0")
    return compare_results(read_results(Path(before)), read_results(Path(after)), threshold)
