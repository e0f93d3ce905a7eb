"""One tuning run from start to end, holding the lock of its results directory."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kernelsweep.analysis.labels import summarize_message
from kernelsweep.analysis.tuning_summary import TUNED_DIRECTORY
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.device import Device
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, KernelsweepError
from kernelsweep.engine.scheduler import Engine
from kernelsweep.engine.session import Session
from kernelsweep.study.loader import Study
from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.evaluator import CandidateEvaluator
from kernelsweep.tuning.objectives import TIME, parse_objective
from kernelsweep.tuning.output import write_tuning_output
from kernelsweep.tuning.result import TuningResult, build_tuning_result
from kernelsweep.tuning.search_space import SearchSpace, find_search_space, get_default_precisions
from kernelsweep.tuning.strategies import DEFAULT_STRATEGY, STRATEGIES
from kernelsweep.tuning.strategies.base import SearchContext
from kernelsweep.tuning.validation import WinnerValidation

# CUDA fuses a * b + c by default, so `mad` changes nothing there.
DEFAULT_FLAGS = {"cuda": ("default", "fast"), "opencl": ("default", "mad", "fast")}


def choose_device(study: Study) -> Device:
    """Return the first language view of the study's device that the kernel has a source for."""
    name = str(study.devices[0])
    devices = resolve_devices([name])
    languages = {case.sources.language for case in study.cases}
    if devices[0].kind == "target":
        raise InputError(f"--device {name}: a compile-only target cannot be timed; tune on a GPU or `cpu`")
    if not (supported := [device for device in devices if device.language in languages]):
        suffix = ".cu" if devices[0].language == "cuda" else ".cl"
        raise InputError(f"{devices[0].name} needs a {suffix} source, and {study.cases[0].kernel} lists none")
    return supported[0]


def tune_study(
    study: Study,
    max_error: float,
    output_directory: Path,
    precisions: Sequence[str] = (),
    flags: Sequence[str] = (),
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    warm: tuple[Engine, Device] | None = None,
    strategy: str = DEFAULT_STRATEGY,
    objective: str = TIME.name,
) -> TuningResult:
    """Tune the one kernel of `study` on its one device.

    `warm` supplies an engine that is already running. `strategy` is a key of `STRATEGIES`, and `objective`
    of `OBJECTIVES`.
    """
    if not 0 <= max_error < math.inf:
        raise InputError(f"--max-error {max_error}: expected a relative error of 0 or more, such as 1e-2")
    parsed_objective = parse_objective(objective)
    tuned_directory = output_directory / TUNED_DIRECTORY
    if any(file.resolve().is_relative_to(tuned_directory.resolve()) for file in study.files):
        raise InputError(
            f"{tuned_directory}: the winner would replace the kernel's own files; use another --out"
        )
    with closing(Session(study, output_directory)) as session:
        if not warm and not (output_directory / "results.parquet").exists():
            session.engine.pool.warm_up()
        engine, device = warm or (session.engine, choose_device(study))
        session.lock_output_directory()
        evaluator = CandidateEvaluator(study, device, session.output_directory, engine)
        evaluator.on_progress = on_progress
        cache = EvaluationCache(evaluator.measure_candidates, max_error, parsed_objective)
        return _run_tuning(evaluator, cache, precisions, flags, strategy)


def _check_repeatability(
    space: SearchSpace, evaluator: CandidateEvaluator, cache: EvaluationCache
) -> list[str]:
    """Raise if the original's `repeat_error` is over the budget; return a note if fp64 may meet it."""
    row = min(
        (cache.rows[original] for original in space.originals), key=lambda row: row["repeat_error"] or 0.0
    )
    repeat_error = row["repeat_error"] or 0.0
    if repeat_error <= cache.budget or evaluator.cases[0].verify:
        return []
    message = (
        f"{row['kernel']} as written is not repeatable: two runs differ by repeat_error {repeat_error:.3g}, "
        f"which is over the budget {cache.budget:g}"
    )
    if repeat_error > FLOAT_TYPES["float32"].tolerance:
        raise KernelsweepError(f"{message}; look for a race, or add `verify` if the outputs are random")
    return [f"{message}. The order of floating-point atomics can cause this."]


def _run_tuning(
    evaluator: CandidateEvaluator,
    cache: EvaluationCache,
    precisions: Sequence[str],
    flags: Sequence[str],
    strategy: str,
) -> TuningResult:
    space = find_search_space(evaluator.cases, cache)
    if not space.originals:
        row = cache.rows[Candidate(0)]
        cause = summarize_message(row["message"], 1000)
        raise KernelsweepError(
            f"there is nothing to tune, since {row['kernel']} as written is {row['status']}: {cause}"
        )
    repeatability_notes = _check_repeatability(space, evaluator, cache)
    original = min(space.originals, key=cache.get_error)
    precisions = precisions or get_default_precisions(cache.rows[original], cache.is_acceptable(original))
    context = SearchContext(
        cache, space, evaluator.get_plan, precisions, flags or DEFAULT_FLAGS[evaluator.device.language]
    )
    sensitivities = STRATEGIES[strategy](context).run()
    validation = WinnerValidation(cache, evaluator.get_plan, evaluator.time_pair).select_winner(
        context.list_candidates()
    )
    tuning = build_tuning_result(
        context,
        sensitivities,
        validation,
        evaluator.cases,
        evaluator.output_directory,
        evaluator.measured_count,
    )
    tuning = replace(tuning, notes=[*repeatability_notes, *tuning.notes])
    write_tuning_output(tuning, evaluator, validation)
    return tuning
