"""The option `pins` widens values in every narrowing conversion."""

import numpy as np
import pytest

from support.conversion_runner import convert_and_run, convert_text, get_decisions, translate_kernel

DIFFERENCE = "kernel void k(global T* x, global T* out) { T a = x[0], b = x[1]; out[0] = sqrt(a - b) * 0.5; }"


@pytest.mark.parametrize(
    ("precision", "written", "type_name", "difference"),
    [("fp16-naive", "float", "fp32", 2.0**-20), ("fp32", "double", "fp64", 2.0**-40)],
)
@pytest.mark.slow
def test_pinned_values_keep_their_written_type(device, precision, written, type_name, difference):
    text = translate_kernel(DIFFERENCE.replace("T", written), device)
    args = {"x": np.array([1 + difference, 1]), "out": np.ones(1)}
    result, conversion = convert_and_run(device, text, precision, args)
    assert result["out"][0] == 0
    assert [decision.choice for decision in conversion.plan if decision.narrowed] == [
        "k.x",
        "k.out",
        "k.a",
        "k.b",
    ]

    result, conversion = convert_and_run(device, text, precision, args, pins=("k.x", "k.a", "k.b"))
    assert result["out"][0] == difference**0.5 / 2
    assert [decision.name for decision in conversion.plan if decision.narrowed] == ["k.out"]
    assert get_decisions(conversion)["a"].after == type_name


@pytest.mark.parametrize(("precision", "written"), [("fp16-naive", "float"), ("fp32", "double")])
def test_keep_does_not_apply_to_unplanned_precisions(precision, written):
    conversion = convert_text(DIFFERENCE.replace("T", written), precision, keep=("k.a",))
    assert [decision.name for decision in conversion.plan if decision.narrowed] == [
        "k.x",
        "k.out",
        "k.a",
        "k.b",
    ]


def test_pins_do_not_prevent_widening():
    conversion = convert_text(DIFFERENCE.replace("T", "float"), "fp64", pins=("k.a",))
    assert {(decision.after, decision.narrowed) for decision in conversion.plan} == {("fp64", False)}
