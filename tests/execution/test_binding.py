import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.execution.binding import bind_to_source
from support.case_factory import SCALE, YAML, create_case, create_cases, replace_in_yaml


def test_a_scalar_takes_the_param_of_its_name(tmp_path):
    (step,) = bind_to_source(create_case(tmp_path, replace_in_yaml("  x:", "  X:")))
    assert step.step.entry == "scale"
    assert [argument.name for argument in step.args.values()] == ["n", "a", "X", "y"]
    assert step.args["n"].contents.value == (8,)


def test_steps_pass_their_own_arguments_and_index(tmp_path):
    steps = "steps: {repeat: 2, index: t, args: {a: t + 0.5, x: y if t else x}}"
    first, second = bind_to_source(
        create_case(tmp_path, YAML + steps, SCALE.replace("int n", "int n, int t"))
    )
    assert [step.args["t"].contents.value for step in (first, second)] == [(0,), (1,)]
    assert [step.args["a"].contents.value for step in (first, second)] == [(0.5,), (1.5,)]
    assert [step.args["x"].name for step in (first, second)] == ["x", "y"]


def test_one_file_serves_local_shared_and_constant_memory(tmp_path):
    opencl = "__kernel void k(__constant float *x, __local float *s, __global float *y, float a) {}"
    cuda = """__constant__ float x[8];
        __global__ void k(float *y, float a) { extern __shared__ float own[]; y[0] = own[0] + x[0]; }"""
    yaml = replace_in_yaml(
        "k.cl",
        "[k.cl, k.cu]",
        "args:",
        "args:\n  s: {local: BLOCK}",
        "local: BLOCK}\nref",
        "local: 4, shared: 4}\nref",
    )
    (first,), (second,) = map(bind_to_source, create_cases(tmp_path, yaml, opencl, files={"k.cu": cuda}))
    assert (first.args["s"].shape, second.step.shared, second.args["x"].shape) == ((4,), 4, (8,))
    for change, message in ((("n: 8", "n: 9"), "room for 8"), ((", shared: 4", ""), "needs `shared: COUNT`")):
        with pytest.raises(InputError, match=message):
            bind_to_source(create_cases(tmp_path, replace_in_yaml(*change, text=yaml), opencl)[1])


STRUCT = "typedef struct { float pos; int id; } Body;\n" + SCALE.replace("const float", "const Body").replace(
    "x[i]", "x[i].pos"
)
INTEGERS = SCALE.replace("const float", "const uchar")


@pytest.mark.parametrize(
    ("changes", "source", "message"),
    [
        (
            ("  x:", "  xs:", "a * x", "a"),
            SCALE,
            r":6: args.xs: scale has no parameter 'xs'; did you mean 'x'\?",
        ),
        (
            ("  a: 1.5\n", "", "a * x", "x"),
            SCALE,
            r"takes `float a` \(k.cl:1\), so `args` needs 'a': a number",
        ),
        (("a: 1.5", "a: 1.5\n  gain: 2"), SCALE, ":6: args.gain: no launch has a parameter 'gain'"),
        (("a: 1.5", "a: [1, 2]"), SCALE, ":5: .*an axis belongs under `params`"),
        (("x: {shape: n, ", "x: {"), SCALE, r":6: args.x: needs a buffer.*float \* ?x`"),
        (("a: 1.5", "a: {shape: 1, constant: 2}"), SCALE, ":5: args.a: needs a number"),
        (("a: 1.5", "a: 1.5\n  n: 2.5"), SCALE, ":6: args.n: 2.5 is not a whole number"),
        (("a: 1.5", "a: 1.5\n  n: 2**31"), SCALE, ":6: args.n: 2147483648 does not fit int32"),
        (("uniform: [-1, 1]", "values: [1, 2]"), SCALE, r":6: .*shape \[2\], but \[8\]"),
        (("1]}", "1], output: true}"), SCALE, ":6: args.x: is an output, but the source has `const"),
        (("n: 8", "n: 2**29"), SCALE.replace("float *", "float4 *"), ":6: args.x: .*past the limit"),
        (("launch", "steps:\n- scale\n- scael\nlaunch"), SCALE, r":10: steps: .*did you mean 'scale'\?"),
        ((), INTEGERS, ":6: .*use `integers`"),
        (("uniform: [-1, 1]", "integers: [0, 257]"), INTEGERS, "256 does not fit uint8"),
        ((), STRUCT, "give 'id' its own contents under `fields`"),
        (("uniform: [-1, 1]", "fields: {pos: 1}"), STRUCT, "needs contents for id too"),
        (("uniform: [-1, 1]", "fields: {poss: 1, id: 2}"), STRUCT, r"did you mean 'pos'\?"),
        ((), SCALE + SCALE.replace("scale", "other"), "several kernels, so name one of scale, other"),
        (("launch", "steps: {args: {xx: x}}\nlaunch"), SCALE, r":8: .*no parameter 'xx'; did you mean 'x'\?"),
    ],
)
def test_a_mismatch_is_reported(tmp_path, changes, source, message):
    with pytest.raises(InputError, match=message):
        bind_to_source(create_case(tmp_path, replace_in_yaml(*changes), source))
