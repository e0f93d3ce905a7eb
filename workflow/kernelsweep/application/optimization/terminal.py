"""What `kernelsweep optimize` prints."""

from rich.console import Console
from rich.text import Text

from kernelsweep.analysis.labels import format_duration
from kernelsweep.application.optimization.result import (
    HOST_CHANGES_FILENAME,
    PATCH_FILENAME,
    RESULT_FILENAME,
    OptimizationResult,
)
from kernelsweep.application.optimization.tables import (
    build_buffer_table,
    build_kernel_table,
    build_time_table,
    describe_unchanged_kernels,
    describe_validation,
)
from kernelsweep.report.escaping import strip_control_characters
from kernelsweep.report.tables import TextTable
from kernelsweep.report.terminal import render_headline, render_table

MAX_ROWS_SHOWN = 16


def print_optimization_result(result: OptimizationResult, console: Console) -> None:
    def print_line(text: str, style: str = "") -> None:
        console.print(Text(strip_control_characters(text), style), soft_wrap=True)

    print_line(f"{result.command[0]} on {result.device}", "bold")
    tables = [build_kernel_table(result), build_buffer_table(result)]
    if result.substituted_count:
        tables.append(build_time_table(result))
    for table in (table for table in tables if table.rows):
        console.print(render_table(TextTable(table.header, table.rows[:MAX_ROWS_SHOWN])))
        if len(table.rows) > MAX_ROWS_SHOWN:
            print_line(f"and {len(table.rows) - MAX_ROWS_SHOWN:,} more, in {RESULT_FILENAME}")
        console.print()
    console.print(render_headline(result.headline), soft_wrap=True)
    if not result.substituted_count:
        times = map(format_duration, (result.device_time.before_s, result.wall_time.before_s))
        print_line("Device time {}, wall time {}.".format(*times))
    unchanged = describe_unchanged_kernels(result)[:MAX_ROWS_SHOWN]
    for line in (*unchanged, *result.notes, *describe_validation(result)):
        print_line(line)
    if result.exec_command:
        print_line(f"Run it with: {result.exec_command}")
        print_line(f"Patch: {result.directory / PATCH_FILENAME}")
        print_line(f"Host changes: {result.directory / HOST_CHANGES_FILENAME}")
    print_line(f"Details: {result.directory / RESULT_FILENAME}")
    print_line(f"Report: {result.directory / 'report.html'}")
