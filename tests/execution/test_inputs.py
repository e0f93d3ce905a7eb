import hashlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.core.errors import InputError
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.inputs import compute_bounds, decode_values, encode_values, generate_input
from support.case_factory import FLOAT, create_case, create_layout, replace_in_yaml, write_kernel_files

BODY = Layout(32, (Field("pos", "float32", 0, 3), Field("id", "uint8", 16), Field("a[0].m", "float64", 24)))


def generate_values(tmp_path, entry, layout=FLOAT, **case_options):
    case = create_case(tmp_path, replace_in_yaml("{shape: n, uniform: [-1, 1]}", entry), **case_options)
    return generate_input(case, case.args["x"], layout)


@pytest.mark.parametrize(
    ("contents", "scalar", "expected"),
    [
        ("uniform: [-1, 3]", "float32", "413fd655c057"),
        ("normal: [1, 2]", "float32", "634d344bb69b"),
        ("integers: [-5, 9]", "int32", "ac7ebf35cd29"),
    ],
)
def test_seeded_inputs_are_the_same_on_every_machine(tmp_path, contents, scalar, expected):
    entry = f"{{shape: 50000, {contents}}}"
    (values,) = generate_values(tmp_path, entry, create_layout(scalar))
    assert hashlib.sha256(values.tobytes()).hexdigest()[:12] == expected
    assert not np.array_equal(values, generate_values(tmp_path, entry, create_layout(scalar), seed=1)[0])


def test_distributions(tmp_path):
    (normal,) = generate_values(tmp_path, "{shape: 50000, normal: [3, 2]}")
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.03)
    assert compute_bounds(generate_values(tmp_path, "{shape: 50000, uniform: [2, 5]}")) == pytest.approx(
        (2, 5), abs=1e-3
    )
    assert compute_bounds(
        generate_values(tmp_path, "{shape: 999, integers: [-2, n]}", create_layout("int8"))
    ) == (-2, 7)
    assert (
        compute_bounds(
            generate_values(tmp_path, "{shape: 99, integers: [0, 2**64]}", create_layout("uint64"))
        )[1]
        > 2**63
    )


@pytest.mark.parametrize(
    ("entry", "layout", "expected"),
    [
        ("{shape: 2, constant: a}", FLOAT, [[1.5], [1.5]]),
        ("[1, 2, n]", create_layout("float32", 3), [[1, 2, 8]]),
        ("{values: [[1, 2], [3, -inf]]}", FLOAT, [[1], [2], [3], [-np.inf]]),
        ("{shape: 2, values: [1, 2, 3, 4]}", create_layout("int32", 2), [[1, 2], [3, 4]]),
        ("{values: [2**64 - 1, 1]}", create_layout("uint64"), [[2**64 - 1], [1]]),
        ("{shape: [2, 2], expr: i * n + j}", FLOAT, [[0], [1], [8], [9]]),
        ("{shape: [2, 2], expr: j}", create_layout("int32"), [[0], [1], [0], [1]]),
        ("{shape: [1, 2], expr: 10 * index + lane}", create_layout("float32", 2), [[0, 1], [10, 11]]),
        ("{shape: 3, expr: 'sort(argsort(uniform(0, 1)))'}", create_layout("int32"), [[0], [1], [2]]),
    ],
)
def test_stated_contents(tmp_path, entry, layout, expected):
    assert generate_values(tmp_path, entry, layout)[0].tolist() == expected


def test_a_struct_has_contents_by_member(tmp_path):
    values = generate_values(
        tmp_path, "{shape: 2, fields: {pos: [1, 2, 3], id: {expr: i}, a: {fields: {m: 0.1}}}}", BODY
    )
    assert [array.tolist() for array in values] == [[[1, 2, 3]] * 2, [[0], [1]], [[0.1]] * 2]
    struct = np.dtype({"names": ["pos", "id", "m"], "formats": ["3f4", "u1", "f8"], "offsets": [0, 16, 24]})
    assert encode_values(values, BODY).view(struct)[1]["id"] == 1
    assert all(map(np.array_equal, decode_values(encode_values(values, BODY), BODY), values))


def test_npy_files_in_any_order_and_type(tmp_path):
    table = np.arange(6).reshape(2, 3)
    np.save(write_kernel_files(tmp_path) / "x.npy", np.asfortranarray(table.astype(">f2")))
    assert generate_values(tmp_path, "{file: x.npy}")[0].ravel().tolist() == list(range(6))
    assert (
        generate_values(tmp_path, "{shape: 2, file: x.npy}", create_layout("int32", 3))[0].tolist()
        == table.tolist()
    )
    with pytest.raises(InputError, match=r":6: args.x: .*shape \[2, 3\], but \[3, 2\] is needed"):
        generate_values(tmp_path, "{shape: [3, 2], file: x.npy}")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("i / 2", "0.5 is not a whole number"),
        ("i * 200", "400 does not fit"),
        ("arange(2)", "but .3. is needed"),
    ],
)
def test_an_expr_that_does_not_fit_is_refused(tmp_path, expr, message):
    with pytest.raises(InputError, match=message):
        generate_values(tmp_path, f"{{shape: 3, expr: {expr}}}", create_layout("uint8"))


def encode_bits(value, scalar):
    return int(encode_values((np.array([[value]]),), create_layout(scalar)).view(np.uint16)[0])


def test_subnormals_and_special_values_survive():
    assert encode_bits(3e-5, "float16") == 0x01F7
    assert [encode_bits(value, "bfloat16") for value in (1e39, -np.inf, -0.0, 2.0**-133)] == [
        0x7F80,
        0xFF80,
        0x8000,
        1,
    ]
    assert encode_bits(np.nan, "bfloat16") & 0x7FFF > 0x7F80


@pytest.mark.parametrize("scalar", ["float16", "bfloat16"])
@given(below=st.integers(0, 0x7BFE), nudge=st.sampled_from([-1, 0, 1]))
def test_a_number_beside_a_tie_is_rounded_once(scalar, below, nudge):
    (pair,) = decode_values(np.array([below, below + 1], np.uint16).view(np.uint8), create_layout(scalar))
    value = float(sum(map(Fraction, pair.ravel())) / 2 * (1 + Fraction(nudge, 2**45)))
    assert encode_bits(value, scalar) == below + (nudge > 0 or (nudge == 0 and below % 2))


def test_triples_with_and_without_padding():
    values = (np.arange(1.0, 7).reshape(2, 3),)
    assert encode_values(values, create_layout("float32", 3)).view("f4").tolist() == [1, 2, 3, 4, 5, 6]
    assert encode_values(values, create_layout("float16", 3, 8)).view("f2").tolist() == [
        1,
        2,
        3,
        0,
        4,
        5,
        6,
        0,
    ]


def test_bounds_ignore_nan():
    assert compute_bounds((np.array([[np.nan, 2.0]]), np.array([[-3]]), np.array([[np.nan]]))) == (-3, 2)
