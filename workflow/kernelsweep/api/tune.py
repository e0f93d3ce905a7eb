"""Find the fastest or narrowest variant of a kernel within an error budget."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelsweep.api.run import show_progress
from kernelsweep.core.flags import parse_preset
from kernelsweep.core.precisions import parse_precision
from kernelsweep.study.case import Settings
from kernelsweep.study.loader import load_study
from kernelsweep.tuning.objectives import TIME
from kernelsweep.tuning.result import TuningResult
from kernelsweep.tuning.tuner import tune_study


def tune(
    kernel: Path | str,
    max_error: float,
    out: Path | str | None = None,
    device: str = "auto",
    params: Mapping[str, Any] | None = None,
    defines: Mapping[str, Any] | None = None,
    precisions: Sequence[str] = (),
    flags: Sequence[str] = (),
    *,
    objective: str = TIME.name,
    cache: str = Settings.cache,
    timeout: float = Settings.timeout,
    seed: int = 0,
    progress: bool = True,
) -> TuningResult:
    """Tune `kernel`, a name or directory, within `max_error`. `precisions` and `flags` limit the search.

    `objective` is `time` for the fastest variant, or `narrowest` for the one with the smallest buffers and
    then the highest `narrowed_fraction`.
    """
    name = str(kernel.absolute()) if isinstance(kernel, Path) else kernel
    choice = {"name": name, "params": dict(params or {}), "defines": dict(defines or {})}
    study = load_study(
        {"kernels": [choice], "devices": [device], "cache": cache, "timeout": timeout, "seed": seed}
    )
    study = load_study(study.to_mapping() | {"name": f"{study.cases[0].kernel}-tuning"})
    with show_progress(progress) as on_progress:
        return tune_study(
            study,
            max_error,
            Path(out or Path("results", study.name)),
            [parse_precision(precision).name for precision in precisions],
            [parse_preset(name).name for name in flags],
            on_progress,
            objective=objective,
        )
