"""The decisions of `optimize` that need no device: widening, timing, refusals and the output directory."""

import math
import random
import sys
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernelsweep
from kernelsweep.analysis.speedup import classify_ratio
from kernelsweep.application.optimization.output import open_output_directory
from kernelsweep.application.optimization.run_summary import RunSummary
from kernelsweep.application.optimization.runner import LoggedRun, VerifyError, run_verify_command
from kernelsweep.application.optimization.timing import get_device_time, time_table
from kernelsweep.application.optimization.validation import ProgramValidator
from kernelsweep.application.optimization.widening import select_passing_items
from kernelsweep.application.process import ProgramRun, run_program
from kernelsweep.application.trace import Allocation, BufferRange, ReadEvent
from kernelsweep.core.errors import InputError, KernelsweepError


def create_runner(summaries):
    return SimpleNamespace(
        run_once=lambda *_, **__: LoggedRun(next(summaries), Path()), delete_trace=lambda logged: None
    )


def create_summary(return_code=0, has_timed_out=False, **fields):
    return RunSummary(ProgramRun(return_code, 0.1, Path(), True, has_timed_out), **fields)


@pytest.mark.parametrize("seed", range(50))
def test_widening_returns_a_checked_set_to_which_no_item_can_be_added(seed):
    generator = random.Random(seed)
    groups = [
        [(group, item) for item in range(generator.randint(1, 4))] for group in range(generator.randint(1, 6))
    ]
    errors = {item: generator.random() ** 4 for group in groups for item in group}
    budget, passed = generator.random() * sum(errors.values()), [frozenset()]

    def check_items(items):
        passed.extend([items] * (has_passed := sum(map(errors.get, items)) <= budget))
        return has_passed

    accepted = select_passing_items(groups, check_items, lambda group: [[item] for item in group])
    assert accepted == passed[-1]
    assert all(sum(map(errors.get, accepted | {item})) > budget for item in errors.keys() - accepted)


def test_widening_stops_when_the_runs_are_used_up():
    answers = iter([True, None])
    assert select_passing_items([[1], [2], [3], [4]], lambda items: next(answers), list) == {1, 2}


@pytest.mark.parametrize(
    ("times", "conversion_s", "pair_count", "verdict"),
    [
        ([0.5] * 9, 0, 5, "faster"),
        ([0.5] * 9, 0.7, 2, "slower"),
        ([0.5, 3, *[0.5] * 7], 0, 9, "faster"),
        ([0.5, 3, 0.5, 0.5, 3], 0, 5, "unclear"),
    ],
)
def test_gain_needs_enough_pairs_with_conversions_counted(times, conversion_s, pair_count, verdict):
    summaries = (
        summary
        for time_s in times
        for summary in (
            create_summary(kernel_times_s={"k": time_s}, conversion_time_s=conversion_s),
            create_summary(kernel_times_s={"k": 1.0}),
        )
    )
    pairs = time_table(create_runner(summaries), Path(), requires_speedup=True)
    assert len(pairs.originals) == pair_count
    assert classify_ratio(pairs.compute_speedup(get_device_time), "gpu") == verdict


def create_reads(path, values):
    path.write_bytes(np.int32(values).tobytes())
    return [ReadEvent(BufferRange(Allocation(0, 1), 0, 4 * len(values)), 0, path)] if values else []


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([], [], "unverified: its host reads nothing back"),
        ([0, 0], [0, 0], "unverified: its host reads only zeros"),
        ([1, 2], [1, 3], "not repeatable .* differ by 0.5"),
        ([1, 2], [1], "not repeatable .* other ranges"),
    ],
)
def test_program_that_cannot_be_validated_is_refused(tmp_path, first, second, message):
    summaries = (
        create_summary(reads=create_reads(tmp_path / name, values))
        for name, values in (("a", first), ("b", second))
    )
    with pytest.raises(KernelsweepError, match=message):
        ProgramValidator(create_runner(summaries), 1e-2).check_reference({})


@pytest.mark.parametrize(
    ("fields", "failure"),
    [
        ({"return_code": 3}, "status 3"),
        ({"return_code": -9, "has_timed_out": True}, "still running"),
        ({"overflows": [("k", 1)]}, "argument 1 of k overflowed"),
        ({"is_truncated": True}, "more launches"),
    ],
)
def test_failed_run_does_not_pass_with_equal_reads(tmp_path, fields, failure):
    summary = create_summary(reads=create_reads(tmp_path / "a", [1]), **fields)
    verdict = ProgramValidator(create_runner(repeat(summary)), 1e-2).validate_table(Path())
    assert verdict.error == math.inf
    assert failure in verdict.failure


def test_verify_gets_both_directories_and_its_last_line_is_the_error(tmp_path):
    reference = tmp_path / "it's the reference"
    reference.mkdir()
    (reference / "stdout").write_text("2.5e-3\n\n")
    command = 'echo comparing; touch "$KERNELSWEEP_RUN/copy"; cat "$KERNELSWEEP_REFERENCE/stdout"'
    assert run_verify_command(command, tmp_path / "run", reference, 60) == 2.5e-3
    assert (tmp_path / "run" / "copy").exists()
    assert run_verify_command("echo nan", tmp_path / "other", reference, 60) == math.inf


@pytest.mark.parametrize(
    ("command", "timeout_s", "message"),
    [
        ("echo 0; exit 4", 60, "status 4"),
        ("echo OK", 60, "not 'OK'"),
        ("echo -1", 60, "not '-1'"),
        ("true", 60, "not ''"),
        ("sleep 60", 0.01, "still running"),
    ],
)
def test_verify_that_gives_no_error_fails(tmp_path, command, timeout_s, message):
    with pytest.raises(VerifyError, match=message):
        run_verify_command(command, tmp_path, tmp_path, timeout_s)


def test_program_is_killed_at_its_timeout(tmp_path):
    run = run_program([sys.executable, "-c", "import time; time.sleep(60)"], tmp_path, timeout_s=0.01)
    assert (run.has_timed_out, run.return_code) == (True, -9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": math.nan}, "--max-error"),
        ({"command": []}, "name the program"),
        ({"command": "./a b"}, "is a list"),
        ({"precisions": ["int16"]}, "--precisions int16"),
        ({"objective": "narrow"}, "narrowest"),
        ({"timeout": 0}, "--timeout"),
        ({"verify": " "}, "--verify"),
    ],
)
def test_bad_option_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        kernelsweep.optimize(**{"command": ["true"], "max_error": 0.1, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["changes.patch", "table/notes.txt", "logs/01-original/stdout", "capture/study.yaml", "table"]
)
def test_file_of_the_user_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError), open_output_directory(tmp_path):
        pass
    assert (tmp_path / name).read_text() == "mine"


def test_output_directory_admits_one_run(tmp_path):
    with open_output_directory(tmp_path) as work_directory:
        with pytest.raises(InputError, match="another run"), open_output_directory(tmp_path):
            pass
        assert work_directory.is_dir()
