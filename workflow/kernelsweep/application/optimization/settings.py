"""The options of `optimize`."""

import math
from dataclasses import dataclass

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.errors import InputError
from kernelsweep.study.case import Settings
from kernelsweep.tuning.objectives import TIME, Objective
from kernelsweep.tuning.search_space import MIXABLE_PRECISIONS
from kernelsweep.tuning.tuner import DEFAULT_FLAGS

SUPPORTED_PRECISIONS = (*MIXABLE_PRECISIONS, "fp32")
"""The shim cannot check the ranges that the others assume, or they widen the buffers."""


@dataclass(frozen=True)
class OptimizationSettings:
    max_error: float
    objective: Objective = TIME
    precisions: tuple[str, ...] = SUPPORTED_PRECISIONS
    flags: tuple[str, ...] = DEFAULT_FLAGS["opencl"]
    keep: tuple[str, ...] = ()
    verify: str | None = None
    """A shell command."""
    timeout: float = Settings.timeout
    """For one variant of one kernel."""

    def __post_init__(self) -> None:
        if not 0 <= self.max_error < math.inf:
            raise InputError(f"--max-error {self.max_error}: expected an error of 0 or more, such as 1e-2")
        if not 0 < self.timeout < math.inf:
            raise InputError(f"--timeout {self.timeout}: expected a number of seconds above 0")
        if self.verify is not None and not self.verify.strip():
            raise InputError("--verify: expected a shell command")
        for name in self.precisions:
            if name not in SUPPORTED_PRECISIONS:
                raise InputError(f"--precisions {name}: `optimize` takes {', '.join(SUPPORTED_PRECISIONS)}")

    def group_precisions(self) -> dict[str, tuple[str, ...]]:
        """Return `precisions` by the name of their type, in the order of `SUPPORTED_PRECISIONS`."""
        ordered = (name for name in SUPPORTED_PRECISIONS if name in self.precisions)
        groups = group_by(ordered, lambda name: name.partition("-")[0])
        return {type_name: tuple(names) for type_name, names in groups.items()}
