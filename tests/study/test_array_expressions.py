import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.study import array_expressions
from kernelsweep.study.expressions import EVALUATION_ERRORS
from kernelsweep.study.integer_overflow import normalize_integers

X = np.linspace(-2, 3, 12)
M = X.reshape(3, 4)
NAMES = {"x": X, "m": M, "k": np.arange(12)[::-1], "big": np.broadcast_to(1.0, 2**22), "n": 12}


def evaluate(text, names=NAMES):
    array_expressions.resolve_names(text, names)
    return array_expressions.evaluate_expression(text, names, 12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("where(x > 0, sqrt(x), -x)", np.where(X > 0, np.abs(X) ** 0.5, -X)),
        ("x if -1 < x < 1 and not x == 0 else 7", np.where(np.abs(X) < 1, X, 7)),
        ("m @ m.T + eye(3)", M @ M.T + np.eye(3)),
        ("m.sum(axis=1) + sum(m, 1)", 2 * M.sum(1)),
        ("x[k] + x[::-1]", 2 * X[::-1]),
        ("m[:, None, 0] - m[None, :, 1]", M[:, None, 0] - M[None, :, 1]),
        ("m[[0, 2], 1:]", M[[0, 2], 1:]),
        ("x[x > 0].size", 7),
        ("(x > 0) + (x > 1)", (X > 0) * 1 + (X > 1)),
        ("~(x > 0) & (x > -1)", (X <= 0) & (X > -1)),
        ("m.w * pi", M[:, 3] * np.pi),
        ("einsum('ij,kj->ik', m, m)", M @ M.T),
        ("pad(m, 1, mode='edge')[0, 0] + 2**-1", -1.5),
        ("bincount(k % 3, weights=x)", np.bincount(np.arange(12)[::-1] % 3, X)),
        ("concatenate([x[:1], x.reshape(4, 3).max(axis=0)])", [-2, *X[-3:]]),
        ("exp(k > 5)", np.exp((np.arange(12) < 6) * 1.0)),
        ("erf(x) + erfc(x)", np.ones(12)),
    ],
)
def test_agrees_with_numpy(text, expected):
    np.testing.assert_allclose(evaluate(text), expected, rtol=1e-13)


WORDS = st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 2**32), min_size=2, max_size=2)


@given(WORDS, WORDS)
@pytest.mark.slow
def test_integers_are_exact(a, b):
    names = {"a": normalize_integers(np.array(a, np.uint64)), "b": normalize_integers(np.array(b, np.uint64))}
    pairs = list(zip(a, b, strict=True))
    assert evaluate("a * b >> 64", names).tolist() == [x * y >> 64 for x, y in pairs]
    assert evaluate("((a << 40) - b) % 2**64 ^ b", names).tolist() == [
        ((x << 40) - y) % 2**64 ^ y for x, y in pairs
    ]
    assert evaluate("where(a > b, a, b) + 0", names).tolist() == [max(pair) for pair in pairs]
    assert evaluate("where(a > b, 2**64 - 1, b)", names).tolist() == [
        2**64 - 1 if x > y else y for x, y in pairs
    ]
    assert evaluate("where(a > b, a, 0.5)", names).tolist() == [float(x) if x > y else 0.5 for x, y in pairs]
    assert evaluate("sum(a) + dot(a, b)", names) == sum(a) + sum(x * y for x, y in pairs)


@pytest.mark.parametrize(
    "text",
    [
        "big[:, None] * big",
        "outer(big, big)",
        "big[:, None] @ big[None, :]",
        "dot(big[:, None], big[None, :])",
        "einsum('i,j->ij', big, big)",
        "zeros([10**6, 10**6])",
        "arange(1e13)",
        "linspace(0, 1, 10**12)",
        "tile(x, 10**12)",
        "repeat(x, 10**12)",
        "pad(m, 10**7)",
        "diag(big)",
        "tril(big)",
        "bincount(k * 10**12)",
        "big[None, :][zeros(10**4).argsort()]",
        "x[arange(10**5)[:, None] * 0, arange(10**5) * 0]",
        "where(big[:, None], big, 0)",
        "interp(big[:, None] < big, x, x)",
        "k ** 10**9",
        "1 << 10**12",
        "prod(arange(2, 10**5))",
        "stack([" + "big, " * 40 + "])",
    ],
)
def test_cannot_exhaust_memory(text):
    with pytest.raises(EVALUATION_ERRORS, match=r"limit|too many indices"):
        evaluate(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.tofile('f')", "unknown function"),
        ("load('f')", "unknown function"),
        ("x.__class__", "not allowed"),
        ("x.ctypes", "no attribute"),
        ("np.sqrt(x)", "without 'np.'"),
        ("ones_like(x, None, None, True, 10**12)", "at most 3 operands"),
        ("sqrt(x, x)", "takes 1 operand"),
        ("sqrt(x, out=x)", "unknown keyword"),
        ("max(x, 0)", r"write maximum\(a, b\)"),
        ("x ^ 2", r"\*\*"),
        ("'a' * 10**12", "a string is not a number"),
        ("['a'] * 10**12", "a string is not a number"),
        ("m + x", "broadcast"),
    ],
)
def test_invalid_expressions_are_rejected(text, message):
    with pytest.raises(EVALUATION_ERRORS, match=message):
        evaluate(text)
