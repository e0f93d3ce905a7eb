"""Search strategies. A new one is a module with a `Strategy` class, and one entry of `STRATEGIES`."""

from kernelsweep.tuning.strategies.base import Strategy
from kernelsweep.tuning.strategies.sensitivity import SensitivitySearch

DEFAULT_STRATEGY = "sensitivity"
STRATEGIES: dict[str, type[Strategy]] = {"sensitivity": SensitivitySearch}
