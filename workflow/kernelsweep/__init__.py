"""Convert, check, time and explain GPU kernels across precisions, flags and devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelsweep.api.capture import capture
    from kernelsweep.api.compare import compare
    from kernelsweep.api.convert import convert
    from kernelsweep.api.exec import exec
    from kernelsweep.api.merge import merge
    from kernelsweep.api.optimize import optimize
    from kernelsweep.api.run import load, run
    from kernelsweep.api.tune import tune

__all__ = ["capture", "compare", "convert", "exec", "load", "merge", "optimize", "run", "tune"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `kernelsweep --help` and the helper processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'kernelsweep' has no attribute '{name}'")
    return getattr(import_module(f"kernelsweep.api.{'run' if name == 'load' else name}"), name)
