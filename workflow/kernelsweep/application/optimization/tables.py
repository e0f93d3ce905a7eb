"""The tables and sentences about an `OptimizationResult` that the terminal and the reports share."""

from collections.abc import Iterator

from kernelsweep.analysis.labels import format_count, format_duration, format_error_value
from kernelsweep.application.optimization.result import KernelResult, OptimizationResult, TimeComparison
from kernelsweep.report.tables import TextTable


def _format_choice(kernel: KernelResult) -> str:
    words = [kernel.precision, *[kernel.flags] * (kernel.flags != "default")]
    return " ".join(words + [f"pack={kernel.pack}"] * (kernel.pack > 1))


def build_kernel_table(result: OptimizationResult) -> TextTable:
    rows = [
        (
            kernel.name,
            f"{kernel.launch_count:,}",
            f"{format_duration(kernel.time_before_s)} ({kernel.share_before:.0%})",
            f"{format_duration(kernel.time_after_s)} ({kernel.share_after:.0%})",
            _format_choice(kernel),
            "" if kernel.narrowed_fraction is None else f"{kernel.narrowed_fraction:.0%}",
        )
        for kernel in result.kernels
    ]
    return TextTable(("kernel", "launches", "before", "after", "choice", "narrowed"), rows)


def build_buffer_table(result: OptimizationResult) -> TextTable:
    rows = [
        (
            buffer.name,
            buffer.type_after,
            "" if buffer.error is None else format_error_value(buffer.error),
            buffer.reason or "",
        )
        for buffer in result.buffers
    ]
    return TextTable(("buffer", "type", "error", "why it keeps its type"), rows)


def build_time_table(result: OptimizationResult) -> TextTable:
    def format_row(label: str, times: TimeComparison) -> tuple[str, ...]:
        speedup = f"{times.speedup:.2f}× ({times.speedup_low:.2f}–{times.speedup_high:.2f})"
        return label, format_duration(times.before_s), format_duration(times.after_s), speedup, times.verdict

    rows = [
        format_row("device time", result.device_time),
        ("of which conversions", "", format_duration(result.conversion_time_s), "", ""),
        format_row("wall time", result.wall_time),
    ]
    header = (f"{format_count(result.pair_count, 'pair')} of runs", "before", "after", "speed-up", "verdict")
    return TextTable(header, rows)


def describe_validation(result: OptimizationResult) -> Iterator[str]:
    if failed := [trial for trial in result.trials if not trial.has_passed]:
        closest = min(failed, key=lambda trial: trial.error)
        location = f" in {closest.worst_read}" if closest.worst_read else ""
        cause = closest.failure or f"error {format_error_value(closest.error)}{location}"
        yield f"{len(failed)} of {len(result.trials)} validation runs failed; the closest: {cause}."
    yield (
        f"{format_count(result.run_count, 'run')} of the program; two runs of the original differ by "
        f"{format_error_value(result.repeat_error)}."
    )


def describe_unchanged_kernels(result: OptimizationResult) -> list[str]:
    """Return why each kernel is not substituted. The headline states those that were not captured."""
    return [
        f"{kernel.name} is unchanged: {kernel.reason}."
        for kernel in result.kernels
        if kernel.reason and kernel.is_captured
    ]
