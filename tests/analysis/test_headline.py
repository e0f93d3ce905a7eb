import random

import pytest

from kernelsweep.analysis.headline import Severity
from kernelsweep.analysis.recommendation import build_recommendations
from support.result_factory import derive_against_fp32, make_row

LARGE = {"params": {"n": 262144}}
RACE = "not repeatable: two runs of the kernel as written differ by 0.3 (repeat_error)"


def get_headline(*rows, extra=()):
    (kernel,) = build_recommendations(derive_against_fp32(rows, extra))
    return kernel.headline


def make_failed_row(precision="fp32", status="wrong", message="the cause", **columns):
    return make_row(precision, None, status=status, message=message, **columns)


def test_size_at_which_every_variant_is_wrong_is_stated():
    headline = get_headline(make_row(), make_failed_row(**LARGE), make_failed_row("fp16", **LARGE))
    assert (headline.severity, headline.answer) == (Severity.PARTIAL_FAILURE, "Keep fp32")
    assert headline.failures == ["At n=262144, every variant was wrong: the cause."]


def test_define_that_does_not_compile_is_stated_with_its_diagnostic():
    log = "Compilation started\nerror.cl:1:1: warning: unused\nerror.cl:2:1: error: no such type"
    failed = make_failed_row(status="compile_error", message=log, defines={"MODE": 2})
    assert get_headline(make_row(defines={"MODE": 1}), failed).failures == [
        "At MODE=2, fp32 failed to compile: error.cl:2:1: error: no such type."
    ]


def test_recommended_variant_that_is_wrong_at_another_size_is_stated():
    rows = make_row(**LARGE), make_row("fp16", 0.5e-4, **LARGE), make_row(time=1e-6), make_failed_row("fp16")
    headline = get_headline(*rows)
    assert (headline.answer, headline.failures) == ("Use fp16", ["At n=1024, fp16 was wrong: the cause."])


def test_wrong_baseline_is_stated_whether_or_not_it_is_listed():
    assert get_headline(make_failed_row(), make_row("fp64")).failures == [
        "In this run, fp32 was wrong: the cause."
    ]
    assert get_headline(make_row("fp64"), extra=[make_failed_row()]).failures == [
        "In this run, the baseline did not pass."
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([make_row(), make_failed_row("fp16"), make_failed_row("bf16", "unsupported")], Severity.RECOMMENDED),
        ([make_row(), make_failed_row("fp16", "crashed")], Severity.PARTIAL_FAILURE),
        ([make_row(), make_failed_row("fp16", "timeout")], Severity.PARTIAL_FAILURE),
        ([make_failed_row()], Severity.NO_CORRECT_VARIANT),
        ([make_failed_row(status="unverified")], Severity.UNVERIFIED),
        ([make_row(), make_failed_row(status="unverified", **LARGE)], Severity.UNVERIFIED),
        ([make_failed_row(message=RACE)], Severity.NOT_REPEATABLE),
        ([make_row(), make_failed_row(message=RACE, **LARGE)], Severity.NOT_REPEATABLE),
        ([make_row(time=None, status="compiled")], Severity.COMPILED_ONLY),
        (
            [make_row(time=None, status="compiled"), make_failed_row("fp16", "compile_error")],
            Severity.PARTIAL_FAILURE,
        ),
        ([make_row("fp16", indicative=False)], Severity.NO_RECOMMENDATION),
    ],
)
def test_severity(rows, expected):
    assert get_headline(*rows).severity == expected


def test_failing_baseline_is_never_hidden_and_the_text_is_bounded():
    rng = random.Random(0)
    statuses = ["ok"] * 12 + ["wrong", "unverified", "unsupported", "compile_error", "crashed", "timeout"]
    for _ in range(100):
        rows = [
            make_row(precision, params={"n": n})
            if (status := rng.choice(statuses)) == "ok"
            else make_failed_row(precision, status, params={"n": n})
            for n in range(rng.randint(1, 6))
            for precision in ("fp32", "fp16")
        ]
        headline = get_headline(*rows)
        assert (headline.severity == Severity.RECOMMENDED) == (not headline.failures)
        assert headline.failures or all(row["status"] == "ok" for row in rows[::2])
        assert len(headline.failures) <= 5
