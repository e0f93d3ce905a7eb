import pytest

from kernelsweep.engine.shared_engine import get_shared_engine
from kernelsweep.study.loader import load_study
from kernelsweep.tuning.candidates import EvaluationCache
from kernelsweep.tuning.evaluator import CandidateEvaluator
from kernelsweep.tuning.search_space import SearchSpace, find_search_space
from support.kernel_factory import IN, OUT, write_kernel

pytestmark = pytest.mark.slow

POINTERS = "@const float *x, @float *y"


def find_tuned_points(kernel_directory, device, slowest):
    """The points of the problem that is tuned if the case with these axes takes longest."""
    evaluator = CandidateEvaluator(
        load_study({"kernels": str(kernel_directory)}), device, kernel_directory / "out", get_shared_engine()
    )

    def measure(batch):
        rows = evaluator.measure_candidates(batch)
        return [row | {"time_s": 2 if slowest.items() <= row.items() else 1} for row in rows]

    space = find_search_space(evaluator.cases, EvaluationCache(measure, 1e-2))
    return [
        tuple({**evaluator.cases[point].params, **defines}.values())
        for point, defines in space.defines.items()
    ]


def test_a_define_may_change_the_rounding_but_not_the_answer(tmp_path, cpu):
    body = """
    float sum = 0;
    for (int j = 0; j < 50; j++) sum += x[i + (BACKWARDS ? 49 - j : j)];
    y[i] = sum * (1 + GAIN * 1e-4f);"""
    args = {"x": IN | {"shape": "n + 50"}, "y": OUT}
    kernel_directory = write_kernel(
        tmp_path, POINTERS, body, args=args, defines={"BACKWARDS": [0, 1], "GAIN": [0, 1]}
    )
    assert find_tuned_points(kernel_directory, cpu, {"BACKWARDS": 0, "GAIN": 1}) == [
        (1024, 0, 1),
        (1024, 1, 1),
    ]


def test_sizes_and_declared_work_are_never_tuned_away(tmp_path, cpu):
    config = {"params": {"n": [64, 128]}, "defines": {"TURNS": [1, 9]}, "work": {"flops": "TURNS * n"}}
    body = "for (int j = 0; j < TURNS; j++) y[i] = x[i];"
    kernel_directory = write_kernel(
        tmp_path, POINTERS, body, args={"x": IN, "y": OUT}, reference="x", **config
    )
    assert find_tuned_points(kernel_directory, cpu, {"n": 128, "TURNS": 9}) == [(128, 9)]


@pytest.mark.parametrize(("work", "blocks"), [({"flops": "n"}, [32, 64]), ({}, [32])])
def test_partial_sums_of_other_groups_are_the_same_work_if_that_is_declared(tmp_path, cpu, work, blocks):
    body = """
    if (i % BLOCK) return;
    float sum = 0;
    for (int j = 0; j < BLOCK; j++) sum += x[i + j];
    y[i / BLOCK] = sum;"""
    kernel_directory = write_kernel(
        tmp_path,
        POINTERS,
        body,
        args={"x": IN, "y": OUT | {"shape": "n // BLOCK"}},
        defines={"BLOCK": [32, 64]},
        launch={"global": "n", "local": "BLOCK"},
        reference="x.reshape(-1, BLOCK).sum(axis=1)",
        work=work,
    )
    assert find_tuned_points(kernel_directory, cpu, {"BLOCK": 32}) == [(1024, block) for block in blocks]


def test_in_a_large_space_neighbours_differ_in_one_define():
    space = SearchSpace({5 * a + b: {"A": a, "B": b} for a in range(5) for b in range(5)})
    assert space.get_neighbour_points(7) == [2, 5, 6, 7, 8, 9, 12, 17, 22]


@pytest.mark.parametrize("slowest", [4, 64])
def test_tile_that_drops_terms_is_left_out(tmp_path, cpu, slowest):
    body = "float sum = 0; for (int j = 0; j < 120 / TILE * TILE; j++) sum += x[i + j]; y[i] = sum;"
    args = {"x": IN | {"shape": "n + 120"}, "y": OUT}
    kernel_directory = write_kernel(
        tmp_path, POINTERS, body, args=args, defines={"TILE": [4, 8, 64]}, work={"flops": "n"}
    )
    assert find_tuned_points(kernel_directory, cpu, {"TILE": slowest}) == [(1024, 4), (1024, 8)]
