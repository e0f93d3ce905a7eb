from typing import get_args, get_type_hints

from kernelsweep.core.device import Device
from kernelsweep.execution.paired_timing import POLICIES
from kernelsweep.execution.stopping_criteria import STOPPING_CRITERIA
from support.kernel_factory import OUT


class BatchCountCriterion:
    """Stops after three batches, and records the sample count after each."""

    min_sample_count = 100

    def __init__(self):
        self.sample_counts = []

    def is_finished(self, timing, elapsed_s):
        self.sample_counts.append(len(timing.samples))
        return len(self.sample_counts) == 3


def test_the_registered_criterion_decides_when_sampling_stops(measure_in_process, monkeypatch):
    criterion = BatchCountCriterion()
    monkeypatch.setitem(STOPPING_CRITERIA, "cpu", criterion)
    columns = measure_in_process("@float* y", "y[i] = i;", args={"y": OUT})
    first, second, third = criterion.sample_counts
    assert 100 == first < second < third == len(columns["samples_s"])


def test_every_kind_of_device_that_runs_kernels_can_be_timed():
    kinds = set(get_args(get_type_hints(Device)["kind"])) - {"target"}
    assert set(STOPPING_CRITERIA) == set(POLICIES) == kinds
