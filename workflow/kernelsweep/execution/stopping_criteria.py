"""The stopping criterion of each kind of device."""

from dataclasses import dataclass

from kernelsweep.execution.timing import StoppingCriterion, Timing


@dataclass(frozen=True)
class MedianIntervalCriterion:
    """Stops when the median's interval is narrow enough, or when `budget_s` has elapsed."""

    relative_half_width: float
    budget_s: float = 10e-3
    min_sample_count: int = 7
    """Below six samples, even their full range encloses the median less than 95% of the time."""

    def is_finished(self, timing: Timing, elapsed_s: float) -> bool:
        is_converged = timing.high - timing.low <= 2 * self.relative_half_width * timing.median
        return is_converged or elapsed_s >= self.budget_s


STOPPING_CRITERIA: dict[str, StoppingCriterion] = {
    "gpu": MedianIntervalCriterion(0.003),
    "accelerator": MedianIntervalCriterion(0.003),
    "cpu": MedianIntervalCriterion(0.02),
}
"""By `Device.kind`."""
