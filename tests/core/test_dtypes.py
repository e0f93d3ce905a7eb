"""The dtype table agrees with NumPy, and one new row is enough to get a working precision."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from kernelsweep.core.dtypes import FLOAT_TYPES, list_narrow_types
from support.compiled_rows import needs_nvidia
from support.device_checker import compare_on_device

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", FLOAT_TYPES.values(), ids=FLOAT_TYPES)
def test_derived_limits_match_numpy(dtype):
    info = ml_dtypes.finfo(dtype.name)
    derived = (8 * dtype.size, dtype.exponent_bits, dtype.epsilon, dtype.smallest_normal, dtype.largest)
    assert derived == (info.bits, info.nexp, *map(float, (info.eps, info.smallest_normal, info.max)))


@pytest.mark.parametrize("name", [dtype.name for dtype in list_narrow_types()])
def test_checker_decodes_every_bit_pattern(device, name):
    values = np.arange(2 ** (8 * FLOAT_TYPES[name].size)).astype(FLOAT_TYPES[name].bits_type.name).view(name)
    with np.errstate(invalid="ignore"):
        reference = values.astype(np.float32)
    errors = compare_on_device(device, values, reference)
    assert (errors.max_abs_error, errors.both_nan) == (0, np.isnan(reference).sum())
    assert errors.value_count == values.size


@pytest.fixture(scope="module")
def added_row():
    command = [sys.executable, "-m", "support.added_dtype"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=120))


@pytest.mark.slow
@pytest.mark.parametrize(("language", "spelling"), [("opencl", "ks_e5m2x2"), ("cuda", "<cuda_fp8.h>")])
def test_added_row_is_converted(added_row, language, spelling):
    assert spelling in added_row[language]["text"]
    assert added_row[language]["layouts"] == [["float8_e5m2", 2], ["float8_e5m2", 1]]


@pytest.mark.slow
def test_added_row_is_encoded_run_and_checked(added_row):
    # The inputs round to 0.3125, -1, 2.5 and 96. The reference is 0.9, -3.3, 7.2 and 300.
    assert added_row["output"] == [1, -3, 8, 256]
    assert (added_row["max_abs_error"], added_row["max_ulp"]) == (44, pytest.approx(0.8))


@pytest.mark.slow
@needs_nvidia
def test_added_row_compiles_for_cuda(added_row):
    assert "cvt.rn.satfinite.e5m2x2.f32" in added_row["ptx"]
