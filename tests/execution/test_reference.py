import keyword

import numpy as np
import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.inputs import generate_input
from kernelsweep.execution.reference import ReferenceFailureError, compute_reference_key, evaluate_reference
from kernelsweep.study.expressions import ScalarExpression
from kernelsweep.study.yaml_loader import YamlPath
from support.case_factory import (
    FLOAT,
    create_case,
    create_cases,
    create_layout,
    replace_in_yaml,
    write_kernel_files,
)


def evaluate_with_input(case, layout=FLOAT, name="y"):
    """Return the reference of the output `name`, and the values of the input `x`."""

    def get_input(argument):
        return layout, generate_input(case, case.args[argument], layout)

    return evaluate_reference(case, name, layout, case.args[name].shape, get_input), get_input("x")[1]


def test_an_expression_sees_the_unrounded_inputs(tmp_path):
    (y,), (x,) = evaluate_with_input(
        create_case(tmp_path, replace_in_yaml("1.5", "0.1", "a * x", "a * x + n"))
    )
    assert np.array_equal(y, 0.1 * x + 8)
    assert not np.array_equal(x, x.astype(np.float32))


def test_vectors_have_a_last_axis(tmp_path):
    (y,), (x,) = evaluate_with_input(
        create_case(tmp_path, replace_in_yaml("a * x", "'x * x.y[:, None]'")), create_layout("float32", 3)
    )
    assert np.array_equal(y, x * x[:, 1:2])


def test_the_top_bits_of_a_product_are_exact(tmp_path):
    yaml = replace_in_yaml("uniform: [-1, 1]", "integers: [2**63, 2**64]", "a * x", "x * x >> 64")
    (y,), (x,) = evaluate_with_input(create_case(tmp_path, yaml), create_layout("uint64"))
    assert y.ravel().tolist() == [value * value >> 64 for value in x.ravel().tolist()]


def test_members_that_a_reference_leaves_out_are_unchanged(tmp_path):
    layout = Layout(8, (Field("p", "float32"), Field("v", "float32", 4)))
    yaml = replace_in_yaml("1]}", "1], output: true}", "{y: a * x}", "{x: {p: x.p + a * x.v}}")
    (p, v), before = evaluate_with_input(create_case(tmp_path, yaml), layout, "x")
    assert np.array_equal(p, before[0] + 1.5 * before[1])
    assert np.array_equal(v, before[1])


def test_python_functions_with_their_own_modules(tmp_path):
    code = "from helper import GAIN\ndef f(x, n, extra=1):\n    x *= GAIN\n    return {'y': x + n + extra}"
    for gain in (2, 3):
        files = {"ref.py": code, "helper.py": f"GAIN = {gain}"}
        (y,), (x,) = evaluate_with_input(
            create_case(tmp_path, replace_in_yaml("{y: a * x}", "ref.py:f"), files=files)
        )
        assert np.array_equal(y, gain * x + 8 + 1)


@pytest.mark.parametrize(
    ("reference", "code", "message"),
    [
        ("'x[1:]'", "", r"shape \[7\], but \[8\] is needed"),
        ("x * 2**40", "", r"does not fit int32.*% 2\*\*32"),
        ("ref.py:f", "def f(x):\n    return 1 // 0", "ref.py:2: ZeroDivisionError"),
        ("ref.py:f", "def f(x):\n    pass", "gives no array for 'y'"),
        ("ref.py:f", "def f(xs): pass", r"takes 'xs'.*did you mean 'x'\?"),
        ("ref.py:fun", "def func(x): pass", r"did you mean 'func'\?"),
        ("ref.py:f", "\ndef f(x:", "ref.py:2: "),
    ],
)
def test_a_reference_error_names_its_yaml_location(tmp_path, reference, code, message):
    yaml = replace_in_yaml("uniform: [-1, 1]", "integers: [1, 9]", "a * x", reference)
    with pytest.raises((InputError, ReferenceFailureError), match=f"kernel.yaml:9: reference.y: .*{message}"):
        evaluate_with_input(create_case(tmp_path, yaml, files={"ref.py": code}), create_layout("int32"))


@pytest.mark.parametrize(("reference", "distinct"), [("a * x", 2), ("x * BLOCK", 4), ("ref.py:f", 6)])
def test_the_key_depends_only_on_what_is_used(tmp_path, reference, distinct):
    yaml = replace_in_yaml(
        "n: 8", "n: [8, 16], m: [1, 2, 3]", "BLOCK: 4", "BLOCK: [2, 4]", "a * x", reference
    )
    cases = create_cases(tmp_path, yaml, files={"ref.py": "def f(x, m): return x"})
    assert len({compute_reference_key(case, "y") for case in cases}) == distinct


def test_a_file_that_changes_after_loading_is_not_used(tmp_path):
    yaml = replace_in_yaml("uniform: [-1, 1]", "file: x.npy", "a * x", "ref.py:f")
    kernel_directory = write_kernel_files(tmp_path, yaml)
    for name in ("x.npy", "ref.py"):
        np.save(kernel_directory / "x.npy", np.ones(8))
        case = create_case(tmp_path, yaml, files={"ref.py": "def f(x): return x"})
        (kernel_directory / name).write_bytes((kernel_directory / name).read_bytes() + b" ")
        with pytest.raises(InputError, match=f"{name} changed while"):
            evaluate_with_input(case)


@pytest.mark.parametrize("name", sorted(set(keyword.kwlist) - {"not", "True", "False", "None"}))
def test_a_keyword_can_be_a_name_in_an_expression(name):
    text = f"{name} * 2 if not {name} in (1, 2) and {name} not in [4] else -{name}_ + max({name}, 1.)"
    formula = ScalarExpression(text, YamlPath(""), [name])
    assert [formula.evaluate_number({name: value}) for value in (3, 4)] == [6, 0]


@pytest.mark.parametrize(
    ("reference", "code"),
    [
        ("lambda * in", ""),
        ("'lambda_ * in[::-1][::-1] + 0 * in.size'", ""),
        ("ref.py:f", "def f(in_, lambda_): return lambda_ * in_"),
        ("ref.py:f", "def f(**named): return named['lambda'] * named['in']"),
    ],
)
def test_a_reference_can_name_a_keyword_parameter(tmp_path, reference, code):
    case = create_case(
        tmp_path,
        replace_in_yaml("  a:", "  lambda:", "  x:", "  in:", "a * x", reference),
        files={"ref.py": code},
    )
    values = generate_input(case, case.args["in"], FLOAT)
    assert np.array_equal(
        evaluate_reference(case, "y", FLOAT, (8,), lambda _: (FLOAT, values))[0], 1.5 * values[0]
    )


def make_struct(*names):
    return Layout(
        4 * len(names), tuple(Field(name, "float32", 4 * index) for index, name in enumerate(names))
    )


@pytest.mark.parametrize(
    ("layout", "shape", "order"),
    [
        (create_layout("float32", 2), (2, 4), 1),
        (create_layout("float64", 2), (8,), 1),
        (FLOAT, (16,), 1),
        (FLOAT, (2, 8), 1),
        (FLOAT, (2, 4, 2), 1),
        (make_struct("x", "y"), (2, 4), 1),
        (make_struct("imag", "real"), (8,), -1),
    ],
)
def test_a_complex_result_is_a_two_vector(tmp_path, layout, shape, order):
    case = create_case(
        tmp_path, replace_in_yaml("a * x", "'conj(ifft(fft(reshape(x, 2, 4) * (1 + 2j)))) + real(1j).imag'")
    )
    (x,) = generate_input(case, case.args["x"], FLOAT)
    values = evaluate_reference(case, "y", layout, shape, lambda _: (FLOAT, (x,)))
    assert np.allclose(np.hstack(values[::order]).reshape(8, 2), x * [1, -2])


@pytest.mark.parametrize(
    ("result", "layout", "message"),
    [
        ("x * 1j", FLOAT, "8 complex values need 16 real numbers, but the output has 8"),
        ("x * 1j", make_struct("a", "b", "c"), "exactly two floating-point numbers"),
        ("'text'", FLOAT, "expected real numbers"),
        ("[None] * 8", FLOAT, "contains None"),
        ("[[1], [2, 3]]", FLOAT, "inhomogeneous"),
        ("print", FLOAT, "builtin_function"),
        ("__import__('sys').exit(3)", FLOAT, "SystemExit: 3"),
    ],
)
def test_an_invalid_result_is_a_variant_error(tmp_path, result, layout, message):
    case = create_case(
        tmp_path, replace_in_yaml("a * x", "ref.py:f"), files={"ref.py": f"def f(x): return {result}"}
    )
    with pytest.raises(ReferenceFailureError, match=message):
        evaluate_reference(
            case, "y", layout, (8,), lambda _: (FLOAT, generate_input(case, case.args["x"], FLOAT))
        )
