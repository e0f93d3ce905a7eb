"""Aggregates the variants' result files into results.parquet, the manifest, the dataset and the reports."""

import shutil
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module

from kernelsweep.core.errors import InputError
from kernelsweep.core.row import Row
from kernelsweep.engine.run_plan import RunPlan, log
from kernelsweep.results.manifest import Manifest, write_manifest
from kernelsweep.results.pairs import read_pairs
from kernelsweep.results.parquet import build_table, write_rows
from kernelsweep.results.reader import Results, read_results
from kernelsweep.results.row_cache import SPOOL
from kernelsweep.results.snapshot import collect_data_file_hashes, delete_other_snapshots, write_snapshot

_WRITER_MODULES = ("analysis.speedup", "analysis.dataset", "report.html", "report.markdown")


def preload_writers() -> None:
    """Import the modules that aggregation needs. They take seconds, which can overlap the measurement."""
    for name in _WRITER_MODULES:
        import_module(f"kernelsweep.{name}")
    build_table([])  # pyarrow's first table imports pandas


class Aggregator:
    def __init__(self, plan: RunPlan) -> None:
        self.plan, self.output_directory = plan, plan.row_cache.directory

    @cached_property
    def results(self) -> Results:
        self.plan.row_cache.release_rows()
        return read_results(self.output_directory)

    def is_current(self) -> bool:
        """Return whether the report is up to date. A dry run, or a run for other targets, skips it."""
        stamp, report = self.output_directory / self.plan.stamp_path, self.output_directory / "report.html"
        return stamp.exists() and report.exists() and report.stat().st_mtime >= stamp.stat().st_mtime

    def get_row(self, variant_id: str) -> Row:
        row_cache = self.plan.row_cache
        return row_cache.rows.get(variant_id) or row_cache.read_row(
            variant_id, self.output_directory / self.plan.get_result_path(variant_id)
        )

    def save_snapshot(self, rows: Iterable[Row] = ()) -> str | None:
        """Copy the study into the output directory and return the copy's path, or warn and return None."""
        try:
            return write_snapshot(self.plan.study, self.output_directory, rows)
        except InputError as error:
            log.warning("the results directory gets no copy of its study: %s", error)
            return None

    def get_extra_manifest_entries(self) -> Manifest:
        return {}

    def collect_results(self) -> None:
        from kernelsweep.analysis.answers import summarize_answers
        from kernelsweep.analysis.speedup import add_derived_columns

        plan, matrix = self.plan, self.plan.matrix
        listed, extra = (
            list(map(self.get_row, variant_ids))
            for variant_ids in (matrix.variants, matrix.unlisted_baselines)
        )
        rows = add_derived_columns(listed, extra, matrix.baselines, read_pairs(self.output_directory))
        del listed, extra
        plan.row_cache.save_rows(plan.variants)
        plan.row_cache.release_rows()
        write_rows(self.output_directory / "results.parquet", rows)
        path, study_file = self.output_directory / "manifest.json", self.save_snapshot(rows)
        extra_entries = self.get_extra_manifest_entries()
        manifest = write_manifest(
            path,
            plan.study.to_mapping(),
            plan.devices,
            rows,
            collect_data_file_hashes(plan.study, rows),
            study_file,
            summarize_answers(rows, extra_entries) | extra_entries,
        )
        delete_other_snapshots(self.output_directory, study_file)
        self.results = Results(self.output_directory, manifest, rows)
        shutil.rmtree(self.output_directory / SPOOL, ignore_errors=True)

    def write_dataset(self) -> None:
        from kernelsweep.analysis.dataset import write_dataset

        write_dataset(self.output_directory / "dataset.nc", self.results.rows)

    def write_reports(self) -> None:
        from kernelsweep.report.html import write_html
        from kernelsweep.report.markdown import write_markdown

        write_html(self.results.rows, self.results.manifest, self.output_directory)
        write_markdown(self.results.rows, self.results.manifest, self.output_directory)
