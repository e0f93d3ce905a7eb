"""
CPU time and memory from rows to all files, and the time to open the page, as a study grows.

The rows of a results directory are repeated under new kernel names, each with its own copy of the code files.

    python benchmarks/reports.py results/default
"""

import io
import math
import resource
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console

from kernelsweep.analysis.answers import summarize_answers
from kernelsweep.analysis.dataset import write_dataset
from kernelsweep.analysis.speedup import add_derived_columns
from kernelsweep.report.html import write_html
from kernelsweep.report.markdown import write_markdown
from kernelsweep.report.terminal import render_summary
from kernelsweep.results.manifest import write_manifest
from kernelsweep.results.parquet import write_rows
from kernelsweep.results.reader import FILE_COLUMNS, Results, read_results, resolve_result_files

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.chromium import CHROMIUM, Browser


def replicate_rows(results: Results, count: int, directory: Path) -> list[dict]:
    renamed = ("id", "baseline_id", "kernel", *FILE_COLUMNS)
    code = dict(
        resolve_result_files(results.directory, (row[name] for row in results.rows for name in FILE_COLUMNS))
    )
    rows: list[dict] = []
    for copy in range(math.ceil(count / len(results.rows))):
        rows += [row | {name: f"{row[name]}{copy}" for name in renamed if row[name]} for row in results.rows]
        for name, path in code.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / f"{name}{copy}").write_bytes(path.read_bytes())
    return rows[:count]


def time_aggregation(rows: list[dict], directory: Path) -> float:
    started = time.process_time()
    rows = add_derived_columns(rows, [], {row["id"]: row["baseline_id"] for row in rows})
    write_rows(directory / "results.parquet", rows)
    manifest = write_manifest(
        directory / "manifest.json", {}, [], rows, {}, None, summarize_answers(rows, {})
    )
    write_dataset(directory / "dataset.nc", rows)
    write_html(rows, manifest, directory)
    write_markdown(rows, manifest, directory)
    Console(file=io.StringIO()).print(render_summary(rows))
    return time.process_time() - started


def time_page_load(directory: Path) -> str:
    if CHROMIUM is None:
        return "no Chromium"
    browser = Browser(directory / "profile")
    started = time.monotonic()
    browser.open(directory / "report.html")
    seconds = time.monotonic() - started
    browser.close()
    return f"drawn in {seconds:.1f} s"


def main() -> None:
    results = read_results(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        time_aggregation(results.rows, Path(temporary_directory))  # Libraries finish importing on first use.
        for count in (480, 2000, 20000):
            directory = Path(temporary_directory, str(count))
            seconds = time_aggregation(replicate_rows(results, count, directory), directory)
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            size = (directory / "report.html").stat().st_size / 1e6
            print(
                f"{count:>6} rows: {seconds:.2f} s, {memory:.0f} MB; "
                f"page {size:.0f} MB, {time_page_load(directory)}"
            )


if __name__ == "__main__":
    main()
