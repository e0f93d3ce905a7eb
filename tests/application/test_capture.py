"""`capture` on the test programs, end to end."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import kernelsweep
from kernelsweep.application.capture import ShimNotLoadedError, capture_program
from kernelsweep.application.capture_summary import format_capture
from kernelsweep.application.launch_history import summarize_events
from kernelsweep.application.process import Recording, run_program
from kernelsweep.application.trace import read_events
from kernelsweep.core.errors import InputError
from kernelsweep.core.launch import Launch
from kernelsweep.study.loader import load_cases, load_study
from support.programs import build_c_program, get_python_command, select_cpu_runtime

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def select_runtime(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        select_cpu_runtime(monkeypatch, tmp_path_factory.mktemp("runtime"))
        yield


@pytest.fixture(scope="module")
def heat_command(tmp_path_factory):
    return build_c_program("heat", tmp_path_factory.mktemp("heat"))


@pytest.fixture(scope="module")
def heat(heat_command, tmp_path_factory):
    return kernelsweep.capture([*heat_command, "20", "1", "3"], tmp_path_factory.mktemp("it's captured"))


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    command = get_python_command("arguments", tmp_path_factory.mktemp("headers"))
    capture = capture_program(command, tmp_path_factory.mktemp("arguments"))
    assert capture.return_code == 0
    return {kernel.name: kernel for kernel in capture.kernels}


def get_output_directory(capture):
    return capture.kernels[0].directories[0].parents[1]


def load_case(kernel):
    assert kernel.directories, kernel.skip_reason
    (case,) = load_cases(kernel.directories[0])
    return case


def load_input(case, name):
    return np.load(case.directory / case.args[name].contents.value[0])


def test_totals_and_buffer_classes_cover_all_launches(heat):
    by_name = {kernel.name: kernel for kernel in heat.kernels}
    assert {name: kernel.launch_count for name, kernel in by_name.items()} == {"diffuse": 20, "sum_groups": 1}
    assert by_name["diffuse"].launches == {Launch((1024,), (64,))}
    assert list(by_name["diffuse"].source.headers) == ["heat_types.h"]
    assert set(heat.buffer_classes) == {
        frozenset({("diffuse", 1), ("diffuse", 2), ("sum_groups", 0)}),
        frozenset({("sum_groups", 2)}),
    }
    assert heat.return_code == 3
    assert "Captured 2 of 2 kernels" in format_capture(heat)


def test_later_samples_hold_the_later_state(heat):
    directories = next(kernel.directories for kernel in heat.kernels if kernel.name == "diffuse")
    assert [path.name for path in directories] == ["diffuse_early", "diffuse_middle", "diffuse_late"]
    early, middle, late = (load_input(load_cases(path)[0], "source") for path in directories)
    np.testing.assert_allclose(early, 1 + np.arange(1024) * 37 % 101 / 101, rtol=1e-6)
    assert early.std() > middle.std() > late.std()


def test_a_ping_pong_pair_becomes_steps(heat):
    ((case,),) = map(load_cases, heat.sequences)
    assert [step.args for step in case.steps] == [{}, {"source": "target", "target": "source"}]


def test_the_study_runs_unedited(heat, tmp_path):
    study = load_study(get_output_directory(heat) / "study.yaml").to_mapping() | {"precisions": ["original"]}
    dataset = kernelsweep.run(study, tmp_path, progress=False)
    assert list(dataset["status"].values.flat) == ["ok"] * 5


def test_a_new_capture_leaves_nothing_stale_and_keeps_other_files(heat, heat_command, tmp_path):
    output_directory = shutil.copytree(get_output_directory(heat), tmp_path / "out")
    (output_directory / "notes.txt").write_text("mine")
    (output_directory / ".kernelsweep-trace" / "killed").mkdir(parents=True)
    capture = capture_program(heat_command, output_directory, "sum_*", disk_limit=2**12)
    reasons = {kernel.name: kernel.skip_reason for kernel in capture.kernels}
    assert "--kernel" in reasons["diffuse"]
    assert "--disk-limit" in reasons["sum_groups"]
    assert sorted(path.name for path in output_directory.iterdir()) == [
        ".kernelsweep-receipt.json",
        "notes.txt",
    ]


def test_only_matching_kernels_use_the_disk(heat_command, tmp_path):
    run_program(heat_command, tmp_path, Recording.LAUNCHES | Recording.SAMPLES, sample_glob="sum_*")
    history = summarize_events(read_events(tmp_path))
    assert [kernel.entry for kernel, entry in history.kernels.items() if entry.samples] == ["sum_groups"]


@pytest.mark.parametrize("name", ["study.yaml", "kernels/sum_groups/kernel.yaml"])
def test_an_edit_is_refused_before_the_program_runs(heat, tmp_path, name):
    output_directory = shutil.copytree(get_output_directory(heat), tmp_path / "out")
    (output_directory / name).write_text("edited")
    with pytest.raises(InputError, match=name):
        capture_program(["touch", str(tmp_path / "ran")], output_directory)
    assert (output_directory / name).read_text() == "edited"
    assert not (tmp_path / "ran").exists()


def test_a_program_without_opencl_is_an_error(tmp_path):
    with pytest.raises(ShimNotLoadedError, match="not CUDA"):
        capture_program(["true"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_output_and_signal_pass_through(heat_command, tmp_path):
    script = ["sh", "-c", '"$@"; kill -TERM $$', "sh", *heat_command]
    command = [sys.executable, "-m", "kernelsweep", "capture", "--kernel", "none", "--", *script]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == -signal.SIGTERM
    assert completed.stdout == subprocess.run(heat_command, capture_output=True, text=True).stdout != ""
    assert "sum_groups" in completed.stderr


def test_build_options_are_preserved(kernels):
    case = load_case(kernels["macros"])
    assert case.defines == {"REAL": "float"}
    assert "#define SUM 1+2" in case.sources.flatten()
    assert set(kernels["macros"].source.headers) == {"include files/scale.h", "include files/../base.h"}
    assert load_case(kernels["literal"]).options == ("-cl-single-precision-constant",)


def test_vectors_structs_and_extreme_scalars(kernels):
    case = load_case(kernels["values"])
    assert json.dumps(case.args["shift"].contents.value) == "[1e-07, -0.0, 3.0]"
    assert case.args["first"].contents.value["inner.weights"].value == (0.1, 0.7)
    assert case.args["big"].contents.value == (2**64 - 1,)
    assert load_input(case, "items")["position"].tolist() == [[1, 2, 3]] * 256


def test_unused_garbage_is_cleared(kernels):
    case = load_case(kernels["interior"])
    assert load_input(case, "x").tolist() == [0, 1.5] * 128
    assert case.args["y"].contents.value == (0,)


@pytest.mark.parametrize("name", ["propagate", "diverged"])
def test_a_nan_that_the_kernel_reads_is_kept(kernels, name):
    assert np.isnan(load_input(load_case(kernels[name]), "x")).sum() == 128


def test_a_buffer_that_is_passed_twice_is_one_argument(kernels):
    case = load_case(kernels["in_place"])
    assert (list(case.args), case.steps[0].args) == (["x"], {"y": "x"})


def test_equal_inputs_share_a_file(kernels):
    first, second = (load_case(kernels[name]).args["x"].contents for name in ("literal", "count_signs"))
    assert first.value == second.value


@pytest.mark.parametrize("name", ["disjoint", "optional", "count_signs"])
def test_sub_buffers_null_pointers_and_atomics_replay(kernels, name):
    assert kernels[name].directories, kernels[name].skip_reason


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("overlapping", "share written memory"),
        ("shifted", "global offset [256]"),
        ("shifted_2", "no source"),
        ("pixels", "'image' is an image"),
        ("address", "the replay differs in 256 of 256 values of 'y'"),
        ("crashing", "the replay"),
    ],
)
def test_a_skipped_kernel_has_its_reason(kernels, name, reason):
    assert reason in kernels[name].skip_reason
    assert not (kernels["macros"].directories[0].parent / name).exists()
