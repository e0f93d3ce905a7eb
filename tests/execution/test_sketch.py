import numpy as np
import pytest

from kernelsweep.analysis.problems import classify_problems
from kernelsweep.core.output_fingerprint import decode_fingerprint
from support.kernel_factory import IN, OUT, measure_kernel, write_kernel

pytestmark = pytest.mark.slow


def test_fingerprint_summarises_each_field(tmp_path, device):
    head = "typedef struct { float level; int index; } Pair;"
    body = "y[i].level = i == 5 ? 1 / (i - 5.0f) : i - 100; y[i].index = i + (i == 9) * SHIFT;"
    kernel_directory = write_kernel(
        tmp_path, "@Pair *y", body, device.language, head, args={"y": OUT}, defines={"SHIFT": [0, 1]}
    )
    rows = measure_kernel(kernel_directory, device)
    (index, level), (shifted_index, same_level) = (
        decode_fingerprint(row["reference_fingerprint"]) for row in rows
    )
    finite = np.delete(np.arange(1024.0), 5) - 100
    assert (level.name, level.value_count, level.minimum, level.maximum) == ("y.level", 1024, -100, 923)
    assert (level.total, level.absolute_total) == (finite.sum(), abs(finite).sum())
    assert np.linalg.norm(level.projections) / 4 == pytest.approx(np.linalg.norm(finite), rel=0.5)
    assert level == same_level
    assert level.exact_hash != "0" * 16
    assert index.exact_hash != shifted_index.exact_hash
    assert set(np.subtract(index.projections, shifted_index.projections)) == {-1, 1}


def test_dropped_terms_differ_and_summation_order_does_not(tmp_path, device):
    body = """
    float sum = 0;
    for (int t = 0; t < 120 / TILE; t++)
        for (int j = TILE - 1; j >= 0; j--) sum += x[i + t * TILE + j] * x[i];
    y[i] = sum;"""
    config = {"args": {"x": IN | {"shape": "n + 120"}, "y": OUT}, "work": {"flops": "240 * n"}}
    parameters = "@const float *x, @float *y"
    kernel_directory = write_kernel(
        tmp_path, parameters, body, device.language, defines={"TILE": [4, 8, 64]}, **config
    )
    rows = measure_kernel(kernel_directory, device)
    columns = classify_problems(rows, {})
    differences = [columns[row["id"]]["output_difference"] for row in rows]
    assert differences == [None, None, pytest.approx(56 / 120, rel=0.1)]
