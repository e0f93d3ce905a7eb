"""The interface of a measurement that is taken after a variant has been timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kernelsweep.core.row import Row
from kernelsweep.execution.timing import Timing


@dataclass(frozen=True)
class TimedKernel:
    """A variant that has passed its check, has been timed, and is still loaded on the device."""

    time_runs: Callable[[int], list[float]]
    """`time_runs(n)` returns the seconds of n more runs, with the same inputs and cache setting as before."""
    timing: Timing
    deadline: float
    """The `time.monotonic()` after which no run may end."""


class Observer(Protocol):
    def collect_columns(self, kernel: TimedKernel) -> Row:
        """Return the columns to add to the variant's row. Each must be declared in `core.row`."""
