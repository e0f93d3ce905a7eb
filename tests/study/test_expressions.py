import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.core.errors import InputError
from kernelsweep.study.expressions import ScalarExpression
from kernelsweep.study.yaml_loader import YamlPath

SCOPE = {"n": 1000, "BLOCK": 64, "FORM": "fma"}


def evaluate(text):
    return ScalarExpression(text, YamlPath("f"), SCOPE).evaluate(SCOPE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2**20", 2**20),
        ("n / 8", 125),
        ("CEIL(N / block) * BLOCK", 1024),
        ("1.5f * 2", 3.0),
        ("(2**60 + 2) / 2", 2**59 + 1),
        ("1 if FORM in ('mad', 'fma') and n % 2 == 0 else 2", 1),
        ("min(n, 1 << 4)", 16),
    ],
)
def test_values(text, expected):
    assert repr(evaluate(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BLOK", "unknown name 'BLOK'; did you mean 'BLOCK'"),
        ("cei(n)", "did you mean 'ceil'"),
        ("2^20", r"write 2\*\*20"),
        ("n > 1 && n < 4", "write and, or"),
        ("n / (BLOCK - 64)", "division by zero .with BLOCK = 64, n = 1000"),
        ("9**9**9", "4096 bits"),
        ("1 << 10**12", "4096 bits"),
        ("FORM * 10**12", "is not a number"),
        ("[0] * 10**12", "is not a number"),
        ("max(range(10**12))", "is not a number"),
        ("__import__('os')", "unknown function"),
        ("n.__class__", "not allowed"),
        ("[n for n in (1, 2)]", "not allowed"),
        ("(lambda: 1)()", "unknown function"),
        ("f'{n:1000000000000}'", "not allowed"),
        pytest.param("1+" * 3000 + "1", "at most 4000 characters", id="long"),
    ],
)
def test_invalid_expressions_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text)


TOKENS = [
    "n",
    "FORM",
    "2",
    "0",
    "1e308",
    "-",
    "+",
    "*",
    "**",
    "/",
    "%",
    "<<",
    "(",
    ")",
    ",",
    "min(",
    "<",
    "~",
]


@given(st.lists(st.sampled_from(TOKENS), max_size=7))
def test_any_text_gives_a_count_or_a_message(tokens):
    try:
        assert ScalarExpression(" ".join(tokens), YamlPath("f"), SCOPE).evaluate_integer(SCOPE) >= 1
    except InputError as error:
        assert str(error).startswith("f: ")
