"""The program of docs/studies/whole_program.md, against a NumPy solution of the same equation."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelsweep
from support.programs import select_cpu_runtime

pytestmark = pytest.mark.slow

STUDY_DIRECTORY = Path(__file__).parents[2] / "config/studies/whole_program"


def compute_reference_frame(step_count):
    stiffness, pressure = runpy.run_path(STUDY_DIRECTORY / "simulate.py")["create_fields"](0)
    previous = pressure
    for _ in range(step_count):
        neighbors = sum(np.roll(pressure, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        pressure, previous = 2 * pressure - previous + stiffness * (neighbors - 4 * pressure), pressure
    dy, dx = (np.roll(pressure, -1, axis) - np.roll(pressure, 1, axis) for axis in (0, 1))
    diffuse = np.maximum((0.8 + 0.6 * dx) / np.sqrt(1 + dx**2 + dy**2), 0)
    return 0.1 + 0.7 * diffuse + 0.2 * diffuse**3


def measure_frame_error(directory, step_count, frame_file):
    command = [sys.executable, directory / "simulate.py", "--steps", str(step_count), "--save", frame_file]
    subprocess.run(command, check=True, capture_output=True)
    expected = compute_reference_frame(step_count)
    return np.linalg.norm(np.load(frame_file)[-1] - expected) / np.linalg.norm(expected)


@pytest.mark.slow
def test_narrowing_the_state_exceeds_the_budget_that_fp32_meets(tmp_path, monkeypatch, cpu):
    select_cpu_runtime(monkeypatch, tmp_path)
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")
    assert measure_frame_error(STUDY_DIRECTORY, 200, tmp_path / "frames.npy") < 1e-5
    converted = tmp_path / "converted"
    kernelsweep.convert(
        STUDY_DIRECTORY / "wave.cl", "fp16-naive", converted, {"SIZE": 128}, device="cpu", keep_interface=True
    )
    for name in ("simulate.py", "display.cl"):
        (converted / name).write_bytes((STUDY_DIRECTORY / name).read_bytes())
    assert 2e-3 < measure_frame_error(converted, 200, tmp_path / "frames.npy") < 1e-2
