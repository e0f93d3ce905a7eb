"""A race cannot be provoked on demand, so the runs of an in-process worker are perturbed instead."""

import itertools

import numpy as np
import pytest

from kernelsweep.execution.loaded_program import LoadedProgram
from support.kernel_factory import IN, OUT


@pytest.fixture
def check_with_noise(measure_in_process, monkeypatch):
    """Return a function that checks a kernel whose run number `r` gives the result times `factors[r]`."""

    def check_kernel(factors, output=OUT, element_count=1024):
        remaining_factors, time_runs = itertools.chain(factors, itertools.repeat(1)), LoadedProgram.time_runs

        def run_with_noise(loaded, *args):
            durations, view = time_runs(loaded, *args), loaded.buffers["y"].view
            values = loaded.runtime.read_buffer(view, 4 * element_count).view(np.float32)
            loaded.runtime.write_buffer(view, (values * np.float32(next(remaining_factors))).view(np.uint8))
            return durations

        monkeypatch.setattr(LoadedProgram, "time_runs", run_with_noise)
        return measure_in_process(
            "@float* y, @const float* x",
            f"if (i < {element_count}) y[i] = 3 * x[i];",
            timed=False,
            args={"y": output | {"shape": element_count}, "x": IN},
            reference={"y": f"3 * x[:{element_count}]"},
        )

    return check_kernel


def test_identical_runs_have_no_repeat_error(check_with_noise):
    columns = check_with_noise([])
    assert (columns["status"], columns["repeat_error"]) == ("ok", 0)


@pytest.mark.parametrize("factors", [[1, 1.5], [1.5], [1.5] * 4])
def test_noise_over_the_tolerance_is_not_repeatable(check_with_noise, factors):
    columns = check_with_noise(factors)
    assert (columns["status"], columns["repeat_error"]) == ("wrong", pytest.approx(1 / 3))
    assert columns["message"].startswith("not repeatable")
    assert "set `tolerance`" not in columns["message"]


def test_an_error_within_the_noise_floor_is_ok(check_with_noise):
    columns = check_with_noise(itertools.cycle([1.00015, 1.00008]))
    assert columns["rel_error"] > columns["tolerance"] > columns["repeat_error"] > 0
    assert columns["status"] == "ok"


def test_a_rare_race_on_a_shared_element_is_found(check_with_noise):
    columns = check_with_noise([1] * 5 + [0.5], OUT | {"constant": 0}, element_count=1)
    assert (columns["status"], columns["repeat_error"]) == ("wrong", 0.5)
