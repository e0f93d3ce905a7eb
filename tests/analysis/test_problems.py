import numpy as np
import pytest

from kernelsweep.analysis.labels import group_by
from kernelsweep.analysis.problems import classify_problems, reclassify_merged_rows
from kernelsweep.analysis.recommendation import build_recommendations
from kernelsweep.analysis.speedup import add_derived_columns
from support.fingerprint_factory import make_fingerprint
from support.result_factory import derive_against_fp32, make_row

VALUES = np.random.default_rng(1).uniform(0, 1, 1024)
INDICES = np.arange(100_000)


def make_point(tile, fingerprint, time=1e-4, **columns):
    return make_row(time=time, defines={"TILE": tile}, reference_fingerprint=fingerprint, **columns)


def group_defines(rows, baselines=None):
    columns = classify_problems(rows, baselines or {})
    problems = group_by(rows, lambda row: columns[row["id"]]["problem"]).values()
    return [[row[row["defines"][0]] for row in problem] for problem in problems]


def make_dropped_terms(slowest=4):
    scales = {4: 1.0, 8: 1 + 1e-15, 64: 0.53}
    return [
        make_point(tile, make_fingerprint(VALUES * scale), 2e-4 if tile == slowest else 1e-4, flops=8.0)
        for tile, scale in scales.items()
    ]


@pytest.mark.parametrize("slowest", [4, 8, 64])
def test_minority_output_is_reported_and_not_recommended(slowest):
    rows = derive_against_fp32(make_dropped_terms(slowest))
    assert ["different-output" in row["findings"] for row in rows] == [False, False, True]
    assert rows[2]["output_difference"] == pytest.approx(0.47)
    primary, other = build_recommendations(rows)[0].recommendations
    assert {row["TILE"] for row in primary.rows} == {4, 8}
    assert (
        "TILE=64 does not compete: its outputs differ from those of TILE=4 by a relative 0.47"
        in primary.detail
    )
    assert "differ from those of TILE=4" in other.detail


def test_slowest_point_is_primary_in_a_tie():
    rows = derive_against_fp32(make_dropped_terms(64)[1:])
    assert [row["differs_from"] for row in rows] == ["TILE=64", None]


@pytest.mark.parametrize(
    ("difference", "reference_type", "columns", "agrees"),
    [
        (1e-8, "float64", {}, True),
        (1e-6, "float64", {}, False),
        (1e-6, "float64", {"rel_error": 1e-6}, True),
        (1e-3, "float64", {"rel_error": 0.1}, False),
        (1e-5, "float32", {}, True),
        (1e-3, "float32", {}, False),
        (1e-3, "float64", {"repeat_error": 1e-3}, True),
        (1e-3, "float64", {"repeat_error": 1e-3, "status": "wrong"}, False),
    ],
)
def test_floating_outputs_agree_within_rounding(difference, reference_type, columns, agrees):
    noise = 1 + difference * np.random.default_rng(2).normal(size=VALUES.size)
    rows = [
        make_point(tile, make_fingerprint(values, reference_type=reference_type), **columns)
        for tile, values in ((1, VALUES), (2, VALUES * noise))
    ]
    assert group_defines(rows) == ([[1, 2]] if agrees else [[1], [2]])


@pytest.mark.parametrize(("mismatch_fraction", "expected"), [(0.0, [[1, 2], [3]]), (None, [[1, 2, 3]])])
def test_labels_must_be_equal_and_quantities_close(mismatch_fraction, expected):
    outputs = {1: INDICES, 2: INDICES, 3: INDICES + (INDICES == 7)}
    columns = {"mismatch_fraction": mismatch_fraction, "rel_error": 1e-6, "repeat_error": 1e-7}
    rows = [make_point(tile, make_fingerprint(values), **columns) for tile, values in outputs.items()]
    assert group_defines(rows) == expected


def test_declared_work_separates_equal_outputs():
    rows = derive_against_fp32([make_point(tile, make_fingerprint(VALUES), flops=tile) for tile in (1, 2)])
    assert group_defines(rows) == [[1], [2]]
    assert not any(row["differs_from"] for row in rows)


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
def test_partial_results_compete_if_they_reduce_to_the_same_value(reduce):
    inputs = {16: VALUES, 32: VALUES, 64: VALUES * 0.999}
    rows = [
        make_point(
            block,
            make_fingerprint(reduce(values.reshape(-1, block), axis=1), is_reduced=True),
            params={"n": 1024, "groups": 1024 // block},
            derived_axes=["groups"],
            launch=f"1024 / {block}",
            flops=8.0,
        )
        for block, values in inputs.items()
    ]
    assert group_defines(rows) == [[16, 32], [64]]
    assert build_recommendations(derive_against_fp32(rows))[0].recommendations[0].size == "n=1024"
    assert group_defines([row | {"flops": None} for row in rows]) == [[16], [32], [64]]
    # As the bin count of a histogram does, the define now changes the sizes and not the launch.
    assert group_defines([row | {"launch": "1024 / 64"} for row in rows]) == [[16], [32], [64]]


def test_equal_final_result_admits_partial_sums_without_declared_work():
    rows = [
        make_point(
            block,
            make_fingerprint(VALUES.reshape(-1, block).sum(axis=1), VALUES.sum(), is_reduced=True),
            launch=f"1024 / {block}",
        )
        for block in (16, 32)
    ]
    assert group_defines(rows) == [[16, 32]]


def test_baseline_at_other_defines_does_not_admit_other_outputs():
    rows = make_dropped_terms()
    assert group_defines(rows, {row["id"]: rows[0]["id"] for row in rows}) == [[4, 8], [64]]
    limbs = [make_point(tile, make_fingerprint(VALUES[:tile]), flops=tile) for tile in (24, 32)]
    assert group_defines(limbs, {row["id"]: limbs[0]["id"] for row in limbs}) == [[24, 32]]


def test_merge_classifies_the_defines_of_all_directories():
    stored = make_row(kernel="stored", problem="as stored")
    parts = [row for point in [*make_dropped_terms(), stored] for row in derive_against_fp32([point])]
    rows = reclassify_merged_rows(parts)
    assert ["different-output" in row["findings"] for row in rows] == [False, False, True, False]
    assert rows[0]["problem"] == rows[1]["problem"] != rows[2]["problem"]
    assert rows[3]["problem"] == add_derived_columns([stored], [], {})[0]["problem"] == "as stored"


def test_random_clusters_are_recovered():
    random = np.random.default_rng(3)
    labels = random.integers(0, 20, 100)
    centres = VALUES + 1e-4 * random.normal(size=(20, VALUES.size))
    rows = [
        make_point(index, make_fingerprint(centres[label] + 1e-9 * random.normal(size=VALUES.size)))
        for index, label in enumerate(labels)
    ]
    assert group_defines(rows) == list(group_by(range(100), labels.__getitem__).values())
