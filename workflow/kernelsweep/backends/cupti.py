"""Kernel durations from the GPU's timestamps, which exclude the launch overhead."""

from collections.abc import Callable, Sequence
from typing import Any

from cupti import cupti

from kernelsweep.core.errors import TransientError

_BUFFER_BYTES = 256 * 1024


class KernelClock:
    name = "cupti"

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []
        self._launch_count = 0
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._collect_records)
        # CONCURRENT_KERNEL would instrument every block, which slows large grids.
        cupti.activity_enable(cupti.ActivityKind.KERNEL)

    def _collect_records(self, records: Sequence[Any]) -> None:
        self._spans += [(record.start, record.end) for record in records]

    def wrap_launch(self, launch: Callable[[], None]) -> Callable[[], Any]:
        """Return a function that calls `launch` and returns its index since `get_durations()`."""

        def launch_and_count() -> int:
            launch()
            self._launch_count = count = self._launch_count + 1
            return count - 1

        return launch_and_count

    def get_durations(self, launch_handles: Sequence[Any]) -> list[float]:
        """Return the duration of each index in `launch_handles`. Every queued launch must have ended."""
        cupti.activity_flush_all(1)
        # CUPTI delivers records in any order. All launches use one stream, so they start in launch order.
        spans, self._spans = sorted(self._spans), []
        launch_count, self._launch_count = self._launch_count, 0
        # A record without time stamps has start 0, and its position in the order is unknown.
        if len(spans) < launch_count or not all(0 < start <= end for start, end in spans):
            raise TransientError("CUPTI lost the records of some launches")
        # Extra records are earlier kernels of another library in this process, such as a reference's.
        spans = spans[len(spans) - launch_count :]
        return [(spans[index][1] - spans[index][0]) * 1e-9 for index in launch_handles]
