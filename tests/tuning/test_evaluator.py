import pytest

from kernelsweep.engine.shared_engine import get_shared_engine
from kernelsweep.study.loader import load_study
from kernelsweep.tuning.candidates import Candidate
from kernelsweep.tuning.evaluator import CandidateEvaluator
from kernelsweep.tuning.value_sensitivity import TunableValues
from support.kernel_factory import IN, OUT, write_kernel

pytestmark = pytest.mark.slow

SUM = "float sum = 0; for (int j = 0; j < 1024; j++) sum += x[j]; y[i] = sum;"


@pytest.fixture
def make_evaluator(tmp_path, cpu):
    kernel_directory = write_kernel(
        tmp_path / "k", "@const float *x, @float *y", SUM, args={"x": IN, "y": OUT}
    )
    return lambda: CandidateEvaluator(
        load_study({"kernels": str(kernel_directory)}), cpu, tmp_path / "out", get_shared_engine()
    )


def test_a_narrowed_sum_loses_accuracy(make_evaluator):
    evaluator = make_evaluator()
    assert TunableValues.from_plan(evaluator.get_plan(Candidate.create(0, "fp16-packed"))).accumulators == {
        "k.sum"
    }
    assert not TunableValues.from_plan(evaluator.get_plan(Candidate.create(0, "fp16-storage"))).accumulators
    planned, narrowed = evaluator.measure_candidates(
        [Candidate.create(0, "bf16"), Candidate.create(0, "bf16", narrow=("k.sum",))]
    )
    assert planned["rel_error"] < 4e-3
    assert narrowed["narrow"] == ["k.sum"]
    assert narrowed["rel_error"] > 0.1
    assert (narrowed["status"] == "ok") == (narrowed["rel_error"] <= 0.5)


def test_only_a_corrupt_file_is_measured_again(make_evaluator):
    candidates = [Candidate(0), Candidate(0, fresh=True)]
    first, second = make_evaluator(), make_evaluator()
    valid_row, corrupt_row = first.measure_candidates(candidates)
    (first.output_directory / "checks" / f"{corrupt_row['id']}.parquet").write_bytes(b"PAR1")
    assert second.measure_candidates(candidates)[0]["samples_s"] == valid_row["samples_s"]
    assert (first.measured_count, second.measured_count) == (2, 1)
