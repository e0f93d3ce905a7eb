import time

import pytest

from kernelsweep.backends import nvml
from kernelsweep.execution.observers import OBSERVERS
from support.kernel_factory import IN, OUT


class LoopingObserver:
    """Runs the loaded kernel again, as an energy meter would."""

    def __init__(self, device):
        self.device = device

    def collect_columns(self, kernel):
        assert time.monotonic() < kernel.deadline
        return {"loop": (self.device.kind, kernel.timing.median, kernel.time_runs(5))}


@pytest.fixture
def measure_doubling(measure_in_process, monkeypatch):
    """Return a function that measures `y = 2 * x` against `reference`, with a second observer registered."""
    monkeypatch.setattr(nvml, "create_clock_reader", lambda device: lambda: 1980)
    config = {
        "parameters": "@float* y, @const float* x",
        "body": "y[i] = 2 * x[i];",
        "args": {"y": OUT, "x": IN},
    }
    OBSERVERS.append(LoopingObserver)
    yield lambda reference: measure_in_process(**config, reference={"y": reference})
    OBSERVERS.remove(LoopingObserver)


def test_a_registered_observer_runs_the_timed_kernel_and_adds_its_columns(measure_doubling):
    columns = measure_doubling("2 * x")
    device_kind, median, durations = columns["loop"]
    assert (device_kind, median, columns["clock_mhz"]) == ("cpu", columns["time_s"], 1980)
    assert len(durations) == 5 and min(durations) > 0


def test_a_wrong_variant_is_not_observed(measure_doubling):
    columns = measure_doubling("3 * x")
    assert columns["status"] == "wrong"
    assert not columns.keys() & {"loop", "clock_mhz"}
