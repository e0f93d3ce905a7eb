"""`exec` and the layer's substitution, end to end on the CPU."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kernelsweep
from kernelsweep.application.captured import ProgramSource
from kernelsweep.application.process import Recording
from kernelsweep.application.substitution import run_with_table
from kernelsweep.application.table import write_table
from kernelsweep.core.errors import InputError
from support.programs import PROGRAM_DIRECTORY, build_c_program, get_python_command, select_cpu_runtime
from support.table_factory import make_substitute

pytestmark = pytest.mark.slow

SOURCE_PATH = PROGRAM_DIRECTORY / "coherence.cl"
SOURCE = SOURCE_PATH.read_text()
FP32_TENTH, FP16_TENTH = (f"{float(dtype(0.1)):.9g}" for dtype in (np.float32, np.float16))


@pytest.fixture(autouse=True)
def use_cpu_runtime(monkeypatch, tmp_path):
    select_cpu_runtime(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def scale_substitute():
    return make_substitute(SOURCE, "scale", floats={2: [1, 4]}, magnitudes=dict.fromkeys("xy", (0.1, 1000)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory, scale_substitute):
    path = tmp_path_factory.mktemp("optimized 'here'")
    write_table(path / "table", [scale_substitute])
    return path


@pytest.fixture(scope="module")
def create_command(tmp_path_factory):
    executable = build_c_program("scale", tmp_path_factory.mktemp("build"))[0]

    def create(mode="plain", value=0.1, factor=1, steps=3, source=SOURCE_PATH, options=""):
        return ["timeout", "100", executable, *map(str, (source, options, mode, value, factor, steps))]

    return create


def run_cli(directory, *command):
    arguments = [sys.executable, "-m", "kernelsweep", "exec", directory, "--", *command]
    return subprocess.run(arguments, capture_output=True, text=True, input="input")


def test_random_commands_read_the_same_bytes_as_without_the_shim(tmp_path, capfd):
    command = get_python_command("random_commands", 0, os.environ.get("KERNELSWEEP_TEST_SEQUENCES", 20))
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    source = ProgramSource(SOURCE.encode(), expected.splitlines()[0].encode(), {}, ())
    substitute = partial(make_substitute, SOURCE, source=source)
    substitutes = [
        substitute("add"),
        substitute("add_packed", "fp16-packed", pack=4),
        substitute("add_bf16", "bf16-storage"),
        substitute("add_mixed", keep=("add_mixed.a", "add_mixed.out")),
        substitute("reverse_groups", "fp16-packed", pack=2),
    ]
    write_table(tmp_path / "table", substitutes)
    result = kernelsweep.exec(tmp_path, command)
    assert capfd.readouterr().out.splitlines() == expected.splitlines()
    assert result.return_code == 0
    for outcomes in result.outcomes.values():
        assert {"substituted"} <= outcomes <= {"substituted", "user_event_pending", "unsuitable_argument"}


@pytest.mark.parametrize(("mode", "line_count"), [("threads", 4), ("children", 3), ("callbacks", 1)])
def test_concurrent_programs_are_substituted(directory, create_command, capfd, mode, line_count):
    result = kernelsweep.exec(directory, create_command(mode, steps=71))
    assert capfd.readouterr() == (f"{FP16_TENTH}\n" * line_count, "")
    assert (result.return_code, list(result.describe_problems())) == (0, [])


def test_device_time_counts_conversions(directory, create_command, tmp_path):
    (trace_directory := tmp_path / "trace").mkdir()
    result = run_with_table(create_command(), directory / "table", trace_directory, Recording.LAUNCHES)
    assert list(result.device_time_s) == ["scale"]
    assert 0 < result.conversion_time_s < result.total_device_time_s


@pytest.mark.parametrize(
    ("options", "outcome", "expected"),
    [
        ({"options": "-DOTHER"}, "other_source", FP32_TENTH),
        ({"mode": "2d"}, "other_launch", FP32_TENTH),
        ({"value": 1, "factor": 17}, "value_out_of_range", "4913"),
        ({"value": 1e5, "steps": 20}, "input_out_of_range", "100000"),
        ({"value": 2**-30}, "input_out_of_range", f"{2**-30:.9g}"),
    ],
)
def test_other_assumptions_run_the_original(directory, create_command, capfd, options, outcome, expected):
    result = kernelsweep.exec(directory, create_command(**options))
    assert (capfd.readouterr().out, result.return_code) == (f"{expected}\n", 0)
    assert result.outcomes == {"scale": {outcome}}
    assert next(result.describe_problems()).startswith("scale ran as the original: ")


def test_edited_source_or_header_runs_the_original(scale_substitute, create_command, tmp_path):
    header, source = tmp_path / "kernels.h", tmp_path / "main.cl"
    header.write_text(SOURCE)
    source.write_text(f'#include "{header}"\n')
    program = ProgramSource(source.read_bytes(), b"", {str(header): header.read_bytes()}, ())
    kernel = replace(scale_substitute.kernel, source=program)
    write_table(tmp_path / "table", [replace(scale_substitute, kernel=kernel)])
    command = create_command(source=source)
    assert kernelsweep.exec(tmp_path, command).outcomes == {"scale": {"substituted"}}
    for path in (header, source):
        text = path.read_text()
        path.write_text(text + "\n")
        assert kernelsweep.exec(tmp_path, command).outcomes == {"scale": {"other_source"}}
        path.write_text(text)


def test_values_that_grow_past_the_margin_continue_as_the_original(directory, create_command, capfd):
    result = kernelsweep.exec(directory, create_command(value=1024, factor=4, steps=6))
    assert (capfd.readouterr().out, result.return_code) == (f"{4**11}\n", 0)
    assert next(result.describe_problems()).startswith("scale ran as the original in some launches")


def test_overflow_during_the_run_fails_a_successful_program(directory, create_command):
    completed = run_cli(directory, *create_command(value=8, factor=16, steps=4))
    assert (completed.returncode, completed.stdout) == (1, "inf\n")
    assert "the results are invalid: scale wrote an infinity or NaN to `y` (argument 1)" in completed.stderr


def test_overflow_in_an_unread_full_width_buffer_is_reported(create_command, tmp_path, capfd):
    substitute = make_substitute(SOURCE, "scale", keep=("scale.x", "scale.y"))
    text = substitute.conversion.text.replace("* factor", "* factor / (x[0] < 10)")
    write_table(
        tmp_path / "table", [replace(substitute, conversion=replace(substitute.conversion, text=text))]
    )
    result = kernelsweep.exec(tmp_path, create_command("previous", value=2.5, factor=2, steps=3))
    assert (capfd.readouterr().out, result.run.return_code, result.return_code) == ("10\n", 0, 1)
    assert [(overflow.kernel, overflow.parameter) for overflow in result.overflows] == [("scale", "y")]


def test_streams_and_exit_status_pass_through(directory):
    completed = run_cli(directory, "sh", "-c", 'cat; echo "$0" >&2; exit 7', "--help")
    assert (completed.returncode, completed.stdout) == (7, "input")
    assert completed.stderr.startswith("--help\nkernelsweep: the shim never loaded")


def test_signal_reaches_the_program_and_ends_exec_too(directory):
    completed = run_cli(directory, "sh", "-c", "sleep 0.2; kill -TERM $PPID; exec sleep 60")
    assert completed.returncode == -signal.SIGTERM
    assert "the shim never loaded" in completed.stderr


def test_system_loader_and_a_kernel_never_launched(scale_substitute, create_command, tmp_path, monkeypatch):
    loaders = list(Path("/usr/lib").glob("*/libOpenCL.so.1")) or pytest.skip("no system loader")
    monkeypatch.setenv("LD_PRELOAD", str(loaders[0]))
    write_table(tmp_path / "table", [make_substitute(SOURCE, "add"), scale_substitute])
    result = kernelsweep.exec(tmp_path, create_command())
    assert list(result.describe_problems()) == ["add was never launched"]
    assert result.outcomes["scale"] == {"substituted"}


def test_other_directory_is_refused_before_the_program_runs(tmp_path):
    with pytest.raises(InputError, match="is not a substitution table"):
        kernelsweep.exec(tmp_path, ["touch", tmp_path / "started"])
    assert not (tmp_path / "started").exists()
