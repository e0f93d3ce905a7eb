import pytest

from kernelsweep.core.errors import CompileError
from kernelsweep.core.sources import Sources
from kernelsweep.transform.frontend.preprocessor import preprocess


def preprocess_text(text, **defines):
    return preprocess(Sources.from_text(text, "opencl").flatten(), defines, {"M_PI"})


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("#define A B + 1\n#define B A\nA", "A + 1"),
        ("#define F(x, y) x * y\nF((1, 2), F(3,\n 4)) F", "(1, 2) * 3 * 4 F"),
        ("#define G F\n#define F(x) [x]\nG (1) G", "[1] F"),
        (
            "#define P(a, b) a##b\n#define Q(a, b) P(a, b)\n#define N 4\nP(float, N) Q(float, N) P(, x)",
            "floatN float4 x",
        ),
        ('#define S(x) #x\nS(a + "b")', '"a + \\"b\\""'),
        ("#define V(f, ...) p(f, ## __VA_ARGS__)\nV(1) V(1, 2, 3)", "p(1) p(1, 2, 3)"),
        ("#define M -1\n-M", "- -1"),
        ("#define A 1 /* two\nlines */ + \\\n 2 // no\nA\n#undef A\nA", "1 + 2 A"),
        ('#define A 1\n"A" /* A */ 1e+A', '"A" 1e+A'),
        ("#define E()\na E() b", "a b"),
    ],
)
def test_macros(text, result):
    assert " ".join(preprocess_text(text).code.split()) == result


@pytest.mark.parametrize(
    ("condition", "taken"),
    [
        ("N > 3 && defined N && !defined(Z)", True),
        ("Z", False),
        ("-7 / 2 == -3 && 7 % -2 == 1", True),
        ("0x10 == 020 && 1UL << 4 == 16", True),
        ("N == 4 ? 0 : 1", False),
        ("0 && 1 / 0", False),
        ("defined M_PI", True),
    ],
)
def test_conditions(condition, taken):
    text = f"#if 0\n#if 1\nnever\n#endif\n#elif {condition}\nyes\n#else\nno\n#endif"
    assert preprocess_text(text, N="4").code.split() == ["yes" if taken else "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#if 1 +\n#endif", "kernel.cl:2: this #if"),
        ("#define F(a) a\nF(1, 2)", "kernel.cl:2: macro 'F' takes 1 arguments"),
        ("#define F(a) a\nF(1", "not closed"),
        (
            "#define A0 x\n" + "".join(f"#define A{n + 1} {f'A{n} ' * 1000}\n" for n in range(3)) + "A3",
            "at most",
        ),
    ],
)
@pytest.mark.slow
def test_errors_report_their_location(text, message):
    with pytest.raises(CompileError, match=message):
        preprocess_text(text)


def test_locations_survive_expansion():
    result = preprocess_text("#define F(a) a a a\nF(\nlong)\nhere")
    assert result.format_location(result.text.index("here")) == "kernel.cl:4"
