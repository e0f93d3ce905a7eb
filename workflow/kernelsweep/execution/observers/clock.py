"""The device's clock frequency after timing, from which throttling is detected."""

from kernelsweep.backends import nvml
from kernelsweep.core.device import Device
from kernelsweep.core.row import Row
from kernelsweep.execution.observers.base import TimedKernel


class ClockObserver:
    def __init__(self, device: Device) -> None:
        self._read_clock = nvml.create_clock_reader(device)

    def collect_columns(self, kernel: TimedKernel) -> Row:
        return {"clock_mhz": self._read_clock()}
