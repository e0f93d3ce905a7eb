"""Expressions that mix booleans, integers and floats with minimal parentheses keep their meaning."""

import os
import random

import numpy as np
import pytest

from support.conversion_runner import convert_and_run, convert_text, get_converted_file, translate_kernel

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("KERNELSWEEP_PRECEDENCE_SEEDS", "0 3").split()))
ITEM_COUNT, STATEMENT_COUNT = 64, 24
# From the lowest precedence to the highest.
LEVELS = [[","], ["="], ["?"], ["||"], ["&&"], ["|"], ["^"], ["&"], ["==", "!="], ["<", ">=", ">"], [">>"]]
LEVELS += [["+", "-"], ["*"], ["unary"], ["leaf"]]
LEVEL = {operator: level for level, operators in enumerate(LEVELS) for operator in operators}
OPERATORS = [operator for operators in LEVELS[2:-1] for operator in operators] + [
    "+",
    "*",
    "?",
    "unary",
    "unary",
    "call",
    ",",
]
INTEGER_LEAVES = ["p[i]", "q[i]", "c", "flag", "2", "(i & 3)"]
FLOAT_LEAVES = ["x[i]", "w[i]", "v", "a", "2.0f", "1.0"]


def generate_expression(rng, depth, min_level=1, integer_only=False):
    """Generate an expression whose values are small integers, exact in every precision."""

    def generate_operand(level, integer_only=integer_only):
        return generate_expression(rng, depth - 1, level, integer_only)

    operator = rng.choice(OPERATORS) if depth and rng.random() < 0.9 else "leaf"
    level = LEVEL.get(operator, LEVEL["leaf"])
    if operator == "leaf":
        text = rng.choice(INTEGER_LEAVES if integer_only else INTEGER_LEAVES + 2 * FLOAT_LEAVES)
    elif operator == "unary":
        prefix = rng.choice(
            ["- ", "+ ", "!", "(int)", "(short)", "(bool)"] + ["(float)"] * (not integer_only)
        )
        text = prefix + generate_operand(level, integer_only and prefix in ("- ", "+ "))
    elif operator == "call":
        float_operand = f"(float){generate_operand(LEVEL['unary'], False)}"
        text = rng.choice(
            [f"(int)fabs({float_operand})"]
            if integer_only
            else [f"fabs({float_operand})", f"fmax({float_operand}, v)"]
        )
    elif operator == "?":
        text = f"{generate_operand(level + 1, True)} ? {generate_operand(level)} : {generate_operand(level)}"
    elif operator == ">>":
        text = f"{generate_operand(level, True)} >> 1"
    else:
        integer_operands = operator in ("|", "^", "&") or (integer_only and operator in ("+", "-", "*", ","))
        chained = operator in ("<", ">=", ">")  # which some compilers refuse
        left = generate_operand(level + chained, integer_operands)
        text = f"{left} {operator} {generate_operand(level + 1, integer_operands)}"
    return f"({text})" if level < min_level else text


def generate_kernel(seed):
    rng = random.Random(seed)
    forms = ["{y} = {e};", "{y} += {e};", "{y} -= {e};", "{y} *= {e};", "{{ float t = {e}; {y} = t; }}"]
    forms += ["{y} = twice({e});", "{{ float t = v; t *= {e}; {y} -= t; }}", "if ({e}) {y}++;"]
    forms += ["{{ int t = 1; t += {e}; {y} = t; }}", "{{ float t; int u; {y} += t = u = {e}; {y} -= t; }}"]
    lines = [
        rng.choice(forms).format(
            y=f"y[{ITEM_COUNT * row} + i]", e=generate_expression(rng, rng.randint(1, 3))
        )
        for row in range(STATEMENT_COUNT)
    ]
    return "\n".join(
        [
            "HELPER float twice(float t) { return t + t; }",
            "kernel void k(global float *y, global const float *x, global const float *w,",
            "              global const int *p, global const short *q, float a) {",
            "int i = get_global_id(0); float v = x[i] - 1; unsigned char c = i % 3; bool flag = i & 4;",
            *lines,
            "}",
        ]
    )


def generate_arguments(seed):
    rng = np.random.default_rng(seed)
    buffers = {name: rng.integers(-2, 3, ITEM_COUNT) for name in "xwpq"}
    return buffers | {"y": rng.integers(-2, 3, ITEM_COUNT * STATEMENT_COUNT), "a": 3}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_precision_gives_the_same_small_numbers(device, seed):
    text = translate_kernel(generate_kernel(seed), device).replace(
        "HELPER", "__device__" * (device.language == "cuda")
    )
    expected = convert_and_run(device, text, "original", generate_arguments(seed), ITEM_COUNT, 16)[0]["y"]
    for precision in ("fp64", "fp16", "fp16-naive", "bf16-storage", "fp16-packed"):
        actual = convert_and_run(
            device, text, precision, generate_arguments(seed), ITEM_COUNT, 16, observe=False
        )[0]["y"]
        differing = np.flatnonzero((actual != expected) & (np.abs(expected) < 256)) // ITEM_COUNT
        assert not [(precision, text.splitlines()[4 + row]) for row in set(differing)]


@pytest.mark.parametrize(
    ("statement", "converted"),
    [
        ("*y += a == b;", "*y += (__half)(a == b);"),
        ("*y += *y > 0.5f;", "*y += (__half)(*y > (__half)0.5f);"),
        ("*y *= a < b;", "*y *= (__half)(a < b);"),
    ],
)
def test_cuda_implicit_bool_promotion_is_parenthesized(statement, converted):
    text = f"__global__ void k(float *y, int a, int b) {{ {statement} }}"
    assert converted in get_converted_file(convert_text(text, "fp16-naive", "cuda"))
