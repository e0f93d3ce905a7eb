"""The fallback for CUPTI: times a kernel between two events, which adds a few microseconds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pycuda.driver as cu

# Keeps the GPU busy for 100,000 cycles, while the host enqueues the events and the kernel.
_SPIN_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .u64 now, end;
    .reg .pred early;
    mov.u64 end, %clock64;
    add.u64 end, end, 100000;
again:
    mov.u64 now, %clock64;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
"""


class EventClock:
    name = "cuda-events"

    def __init__(self) -> None:
        self._module = cu.module_from_buffer(_SPIN_PTX)
        self._spin = self._module.get_function("spin").prepare("")

    def wrap_launch(self, launch: Callable[[], None]) -> Callable[[], Any]:
        return partial(self._launch_between_events, launch)

    def _launch_between_events(self, launch: Callable[[], None]) -> Any:
        start, end = cu.Event(), cu.Event()
        self._spin.prepared_call((1, 1, 1), (1, 1, 1))
        start.record()
        launch()
        end.record()
        return start, end

    def get_durations(self, launch_handles: Sequence[Any]) -> list[float]:
        return [end.time_since(start) * 1e-3 for start, end in launch_handles]
