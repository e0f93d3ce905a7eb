"""The flags axis: named sets of compiler options."""

from dataclasses import dataclass
from typing import Literal

from kernelsweep.core.errors import InputError, suggest_name

Language = Literal["opencl", "cuda"]


@dataclass(frozen=True)
class Flags:
    name: str
    opencl: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    contract: bool = True
    """Whether `a * b + c` may be fused. OpenCL has no option for this, only a pragma."""

    def get_options(self, language: Language) -> tuple[str, ...]:
        return self.cuda if language == "cuda" else self.opencl


PRESETS = {
    flags.name: flags
    for flags in (
        Flags("default"),
        Flags("strict", cuda=("--fmad=false",), contract=False),
        Flags("mad", opencl=("-cl-mad-enable",), cuda=("--fmad=true",)),
        Flags("fast", opencl=("-cl-fast-relaxed-math",), cuda=("--use_fast_math",)),
    )
}


def parse_preset(name: str) -> Flags:
    """Look up a preset in any letter case."""
    if preset := PRESETS.get(name.strip().lower()):
        return preset
    raise InputError(f"unknown flags '{name}'; {suggest_name(name, PRESETS)}")
