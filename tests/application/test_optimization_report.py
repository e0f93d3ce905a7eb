import html
import io
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from kernelsweep.api.report import report
from kernelsweep.application.optimization.report import render_reports
from kernelsweep.application.optimization.result import (
    BufferResult,
    KernelResult,
    OptimizationResult,
    TimeComparison,
    Trial,
)
from kernelsweep.application.optimization.terminal import print_optimization_result
from kernelsweep.core.errors import InputError

CRASHED_TRIAL = Trial({"step": "fp16"}, [], math.inf, False, "the program crashed", None, "02-substituted")
RESULT = OptimizationResult(
    directory=Path("my results"),
    command=("./heat", "<b>```", "caf\udce9"),
    device="Some CPU",
    device_kind="cpu",
    objective="time",
    max_error=1e-2,
    error=3e-4,
    repeat_error=0.0,
    verify=None,
    device_time=TimeComparison(1.0, 0.5, 2.0, 1.9, 2.1, "faster"),
    conversion_time_s=0.05,
    wall_time=TimeComparison(2.0, 1.5, 1.33, 1.3, 1.4, "faster"),
    pair_count=3,
    run_count=9,
    kernels=[
        KernelResult("step", 100, 0.9, 0.35, 0.9, 0.7, "fp16", is_substituted=True, wide_values=["step.sum"]),
        KernelResult("total", 1, 0.1, 0.1, 0.1, 0.2, reason="it has no floating values"),
    ],
    buffers=[BufferResult("step.grid", ["step.grid"], "fp32", "fp16", 3e-4, None)],
    trials=[CRASHED_TRIAL, Trial({"step": "fp16"}, ["step.grid"], 3e-4, True, None, None, "03-substituted")],
    host_changes=[],
    notes=[],
)


def render_all_formats(result):
    console = Console(file=io.StringIO(), width=200)
    print_optimization_result(result, console)
    reports = render_reports(result)
    markup = reports["report.html"].decode().partition("<script")[0]
    return console.file.getvalue(), reports["report.md"].decode(), html.unescape(markup)


def test_every_format_gives_the_answer_shares_conversions_and_command():
    command = "kernelsweep exec 'my results' -- ./heat '<b>```' 'caf\\udce9'"
    for text in render_all_formats(RESULT):
        for expected in (RESULT.answer, "900 ms (90%)", "350 ms (70%)", "50 ms", "step.grid", command):
            assert expected in text
    assert json.loads(RESULT.encode_json())["severity"] == "recommended"
    reports = render_reports(RESULT)
    assert b"<b>```" not in reports["report.html"]
    assert b"\n````\nkernelsweep exec" in reports["report.md"]


def test_failures_are_in_the_headline():
    skipped = KernelResult(
        "step", 1, 1.0, 1.0, 1.0, 1.0, reason="it was not captured: image", is_captured=False
    )
    result = replace(RESULT, kernels=[skipped], trials=[CRASHED_TRIAL])
    assert (result.headline.severity, len(result.headline.failures)) == ("partial-failure", 2)
    for text in render_all_formats(result):
        assert all(failure in text for failure in result.headline.failures)


def test_reports_are_rebuilt_from_the_json_and_never_replace_an_edit(tmp_path):
    (tmp_path / "optimization.json").write_bytes(RESULT.encode_json())
    assert OptimizationResult.decode_json(RESULT.encode_json()) == RESULT
    assert {path.name: path.read_bytes() for path in report(tmp_path)} == render_reports(RESULT)
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(InputError, match=r"report\.md exists"):
        report(tmp_path)
    with pytest.raises(InputError, match="no variants"):
        report(tmp_path, csv=tmp_path / "rows.csv")
    (tmp_path / "optimization.json").write_text("{}")
    with pytest.raises(InputError, match="cannot be read"):
        report(tmp_path)
