"""Real tunings on the CPU. No test depends on which variant is faster there."""

import csv
import fcntl
import html
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import kernelsweep
from kernelsweep.analysis.answers import build_answers
from kernelsweep.api.report import report
from kernelsweep.cli import create_application
from kernelsweep.core.device_locks import lock_file
from kernelsweep.core.errors import InputError, KernelsweepError
from kernelsweep.core.launch import Launch
from kernelsweep.engine.shared_engine import get_shared_engine
from kernelsweep.results.reader import read_results
from kernelsweep.study.loader import load_study
from kernelsweep.tuning.candidates import Candidate
from kernelsweep.tuning.evaluator import CandidateEvaluator
from kernelsweep.tuning.strategies import STRATEGIES
from kernelsweep.tuning.tuner import tune_study
from support.kernel_factory import IN, OUT, write_kernel
from support.kernel_runner import run_kernel
from support.pair_factory import make_pair

pytestmark = pytest.mark.slow

POINTERS = "@const float *x, @float *y"
# In 16 bits `phase` is off by up to 1/256, while rounding `y` costs little.
WAVE = "float phase = x[i] + 12.0f; y[i] = sin(phase);"


def run_tuning(kernel_directory, out, cpu, budget, precisions, **options):
    study = load_study({"kernels": str(kernel_directory)})
    return tune_study(study, budget, out, precisions, ["default"], warm=(get_shared_engine(), cpu), **options)


@pytest.fixture(scope="module")
def wave(tmp_path_factory, cpu):
    root = tmp_path_factory.mktemp("wave")
    kernel_directory = write_kernel(root / "wave", POINTERS, WAVE, args={"x": IN, "y": OUT})
    return kernel_directory, run_tuning(kernel_directory, root / "out", cpu, 5e-4, ["fp16"])


@pytest.fixture
def fake_times_favour_packing(monkeypatch):
    measure = CandidateEvaluator.measure_candidates

    def set_time(row):
        time = 1e-3 / row["pack"] + 1e-5 * len(row["keep"])
        return row | dict.fromkeys(("time_s", "time_low_s", "time_high_s"), time)

    monkeypatch.setattr(
        CandidateEvaluator,
        "measure_candidates",
        lambda self, batch: list(map(set_time, measure(self, batch))),
    )

    def time_pair(self, candidate, baseline):
        variant, original = self.measure_candidates([candidate, baseline])
        return make_pair(variant, original, original["time_s"] / variant["time_s"])

    monkeypatch.setattr(CandidateEvaluator, "time_pair", time_pair)


def test_sensitive_value_is_found_and_rows_over_the_budget_are_wrong(wave):
    _, tuning = wave
    assert tuning.sensitivity[0]["value"] == "k.phase"
    assert tuning.winner["rel_error"] <= 5e-4
    assert any("no guide to a GPU" in note for note in tuning.notes)
    assert any("narrowest mixture within the budget is fp16 keep=k.phase" in note for note in tuning.notes)
    rows = read_results(tuning.directory).rows
    assert {row["id"] for row in rows} == {path.stem for path in tuning.directory.glob("variants/*.parquet")}
    assert {row["status"] for row in rows} == {"ok", "wrong"}
    assert all((row["status"] == "ok") == (row["rel_error"] <= 5e-4) for row in rows)
    assert (tuning.directory / "report.html").exists()
    assert kernelsweep.load(tuning.directory)["rel_error"].count() == len(rows)


def read_reports(directory):
    """The page's markup and the Markdown, without their escaping."""
    markup = (directory / "report.html").read_text().partition("<script")[0]
    return html.unescape(markup), (directory / "report.md").read_text().replace("\\", "")


def test_every_format_gives_the_tuners_answer(tmp_path, cpu, wave, fake_times_favour_packing):
    out = shutil.copytree(wave[1].directory, tmp_path / "out")
    tuning = run_tuning(wave[0], out, cpu, 1e-2, ["fp16"], objective="narrowest")
    assert tuning.winner["indicative"] is False  # which the report of a run never recommends
    written = read_reports(out)
    report(out)
    assert read_reports(out) == written
    for text in written:
        for expected in (
            tuning.answer,
            "checked_error 0.01",
            "tuned/k.cl",
            "k.phase",
            "Progress of the search",
        ):
            assert expected in text
        assert "Keep the original" not in text
    _, manifest, rows = read_results(out)
    assert manifest["tuning"] == json.loads((out / "tuning.json").read_text())
    costs = [step["relative_cost"] for step in manifest["tuning"]["progress"]]
    assert costs == sorted(set(costs), reverse=True) and costs[0] == 1 > costs[-1]
    (problem,) = build_answers(rows, manifest)[0].recommendations
    assert problem.best["source_file"] == tuning.winner["source_file"]
    assert len(problem.reasons) == len(rows) - 1
    for answers in (manifest, kernelsweep.merge([out], tmp_path / "merged").manifest):
        assert [f"{entry['answer']}." for entry in answers["recommendations"]] == [tuning.answer]


def test_directory_without_the_manifest_key_is_rebuilt_from_tuning_json(wave, tmp_path):
    _, tuning = wave
    out = shutil.copytree(tuning.directory, tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text()) | {"name": "wave-tuning"}
    summary, _ = manifest.pop("tuning"), manifest.pop("recommendations")
    old_keys = ("answer", "max_error", "winner", "baseline", "speedup", "notes", "rejected", "sensitivity")
    (out / "manifest.json").write_text(json.dumps(manifest))
    (out / "tuning.json").write_text(json.dumps({key: summary[key] for key in old_keys}))
    report(out)
    assert all(tuning.answer in text and "tuned/k.cl" in text for text in read_reports(out))


def test_winner_that_replaces_a_wrong_original_and_a_failing_define_are_reported(tmp_path, cpu):
    body = "\n#if MODE == 2\nabsent = 1;\n#endif\ny[i] = x[i] / 3;"
    config = {"args": {"x": IN, "y": OUT}, "defines": {"MODE": [1, 2]}}
    kernel_directory = write_kernel(tmp_path / "k", POINTERS, body, **config)
    tuning = run_tuning(kernel_directory, tmp_path / "out", cpu, 1e-9, ["fp64"])
    (failure,) = tuning.failures
    assert failure.startswith("At MODE=2, the original failed to compile: ") and "absent" in failure
    assert (tuning.severity, tuning.winner["precision"]) == ("partial-failure", "fp64")
    for text in read_reports(tuning.directory):
        assert tuning.answer in text and failure in text and "no correct baseline" not in text


def test_winner_uses_fresh_inputs_and_the_front_is_monotonic(wave):
    _, tuning = wave
    assert tuning.winner["input_hash"] not in {row["input_hash"] for row in tuning.rows}
    with (tuning.directory / "front.csv").open() as file:
        front = [(float(line["time_s"]), float(line["rel_error"])) for line in csv.DictReader(file)]
    assert front == sorted(front) == sorted(front, key=lambda point: -point[1])
    assert front[-1][1] == min(row["rel_error"] for row in tuning.rows)


def test_the_command_measures_nothing_again(wave):
    kernel_directory, tuning = wave
    before = {path: path.stat().st_mtime_ns for path in tuning.directory.glob("*/*.parquet")}
    options = ["--max-error", "5e-4", "--device", "cpu", "--precisions", "half", "--flags", "default"]
    result = CliRunner().invoke(
        create_application(), ["tune", str(kernel_directory), *options, "--out", str(tuning.directory)]
    )
    assert result.exit_code == 0, result.output
    assert tuning.answer in result.output
    assert "0 variants measured now" in result.output
    assert {path: path.stat().st_mtime_ns for path in tuning.directory.glob("*/*.parquet")} == before


def test_narrowest_objective_writes_a_16_bit_winner_on_a_cpu(wave, tmp_path):
    kernel_directory, earlier = wave
    out = shutil.copytree(earlier.directory, tmp_path / "out")
    options = ["--max-error", "5e-4", "--device", "cpu", "--precisions", "half", "--flags", "default"]
    result = CliRunner().invoke(
        create_application(),
        ["tune", str(kernel_directory), *options, "--out", str(out), "--objective", "narrowest"],
    )
    assert result.exit_code == 0, result.output
    assert "is fp16 keep=k.phase: buffers at 50%" in result.output
    assert "Objective: narrowest" in result.output
    summary = json.loads((out / "tuning.json").read_text())
    assert (summary["objective"], summary["winner"]["indicative"]) == ("narrowest", False)
    assert summary["winner"]["checked_error"] <= 5e-4
    assert "half" in (out / "tuned/k.cl").read_text()


def test_unreachable_budget_deletes_the_previous_winner(wave, cpu, tmp_path):
    kernel_directory, earlier = wave
    out = shutil.copytree(earlier.directory, tmp_path / "out")
    assert (out / "tuned/k.cl").exists()
    tuning = run_tuning(kernel_directory, out, cpu, 1e-12, ["fp32"])
    assert tuning.winner is None
    assert "No variant was confirmed within checked_error 1e-12" in tuning.answer
    assert not (out / "tuned/k.cl").exists()
    assert tuning.severity == "no-correct-variant"
    assert all(tuning.answer in text and "tuned/" not in text for text in read_reports(out))


def test_an_edited_winner_is_not_written_over(wave, cpu, tmp_path):
    kernel_directory, earlier = wave
    out = shutil.copytree(earlier.directory, tmp_path / "out")
    (out / "tuned/k.cl").write_text("// mine")
    with pytest.raises(InputError, match="not as kernelsweep left it"):
        run_tuning(kernel_directory, out, cpu, 5e-4, ["fp16"])
    assert (out / "tuned/k.cl").read_text() == "// mine"


def test_the_written_source_and_launch_give_the_answer(tmp_path, cpu, fake_times_favour_packing):
    args = {"x": IN, "y": OUT}
    kernel_directory = write_kernel(tmp_path / "k", POINTERS, "y[i] = 3 * x[i];", args=args, tolerance=1e-6)
    tuning = run_tuning(kernel_directory, tmp_path / "out", cpu, 1e-2, ["fp16-packed"])
    assert tuning.answer.startswith("On this CPU, use fp16-packed pack=16: 16.00×")
    (step,) = json.loads((tuning.directory / "tuned/launch.json").read_text())["launches"]
    assert [argument["bytes"] for argument in step["arguments"]] == [2048, 2048]
    x, y = np.arange(1024, dtype=np.float16) % 100, np.zeros(1024, np.float16)
    text, launch = (
        (tuning.directory / "tuned/k.cl").read_text(),
        Launch(tuple(step["global"]), tuple(step["local"])),
    )
    run_kernel(cpu, text, step["entry"], launch, [x, y, *map(np.int32, step["appended_ints"])])
    assert np.array_equal(y, 3 * x)


def test_registered_strategy_selects_the_candidates(tmp_path, cpu, monkeypatch, fake_times_favour_packing):
    class FixedWidths:
        def __init__(self, context):
            self.context = context

        def run(self):
            (precision,) = self.context.precisions
            self.context.cache.measure_candidates(
                Candidate.create(0, precision, pack=pack) for pack in (2, 4)
            )
            return {}

    monkeypatch.setitem(STRATEGIES, "fixed", FixedWidths)
    kernel_directory = write_kernel(tmp_path / "k", POINTERS, "y[i] = 3 * x[i];", args={"x": IN, "y": OUT})
    tuning = run_tuning(kernel_directory, tmp_path / "out", cpu, 1e-2, ["fp16-packed"], strategy="fixed")
    assert [row["pack"] for row in tuning.rows] == [1, 2, 4]
    assert tuning.answer.startswith("On this CPU, use fp16-packed pack=4: 4.00×")
    assert tuning.sensitivity == []


def test_an_integer_kernel_with_nothing_to_gain_keeps_the_original(tmp_path, cpu):
    args = {"x": {"shape": "n", "integers": [0, 2**30]}, "y": OUT}
    kernel_directory = write_kernel(
        tmp_path / "k", "@const int *x, @int *y", "y[i] = x[i];", args=args, reference="x"
    )
    tuning = run_tuning(kernel_directory, tmp_path / "out", cpu, 0, [])
    assert {row["precision"] for row in tuning.rows} == {"original", "int24", "int16"}
    assert tuning.answer.startswith("Nothing beats the original")
    assert (tuning.directory / "tuned/k.cl").read_text() == (kernel_directory / "k.cl").read_text()


def test_a_kernel_that_does_not_run_is_refused_with_the_cause(tmp_path, cpu):
    kernel_directory = write_kernel(tmp_path / "k", POINTERS, "y[i] = nowhere;", args={"x": IN, "y": OUT})
    with pytest.raises(KernelsweepError, match=r"nothing to tune.*nowhere"):
        run_tuning(kernel_directory, tmp_path / "out", cpu, 1e-2, [])


def test_locked_output_directory_is_rejected(wave, cpu):
    kernel_directory, tuning = wave
    with (
        lock_file(tuning.directory / ".work/lock", fcntl.LOCK_EX),
        pytest.raises(InputError, match="another run"),
    ):
        run_tuning(kernel_directory, tuning.directory, cpu, 1e-2, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-error", "-1"], "0 or more"),
        (["--max-error", "nan"], "0 or more"),
        (["--device", "sm_90"], "cannot be timed"),
        (["-P", "size=4"], "no param 'size'"),
        (["-P", "BLOCK=4"], "it is a define"),
        (["-D", "BLOCK"], "expected NAME=VALUE"),
        (["--precisions", "fp17"], "unknown precision"),
        (["--objective", "energy"], "unknown objective 'energy'"),
        (["--flags", "fsat"], "did you mean 'fast'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    command = ["tune", "axpy", "--max-error", "1e-2", "--out", str(tmp_path / "out"), *options]
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(create_application(), command, catch_exceptions=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [("y[i] = x[i] > 300 ? x[i] : 0;", "unverified"), ("y[i] = x[i];", "not repeatable")],
)
def test_original_that_cannot_be_checked_is_refused(tmp_path, cpu, monkeypatch, body, cause):
    measure = CandidateEvaluator.measure_candidates
    monkeypatch.setattr(
        CandidateEvaluator,
        "measure_candidates",
        lambda *args: [row | {"repeat_error": 0.1} for row in measure(*args)],
    )
    kernel_directory = write_kernel(tmp_path / "kernel", POINTERS, body, args={"x": IN, "y": OUT})
    with pytest.raises(KernelsweepError, match=f"as written is {cause}"):
        run_tuning(kernel_directory, tmp_path / "out", cpu, 1e-2, ["fp16"])
