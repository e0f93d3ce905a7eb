import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.core.launch import Launch
from support.case_factory import YAML, create_case, create_cases, replace_in_yaml


def test_global_is_rounded_up_to_local(tmp_path):
    case = create_case(
        tmp_path, replace_in_yaml("{global: n, local: BLOCK}", "{global: [n + 1, 1], local: [BLOCK, 2]}")
    )
    assert case.steps[0].launch == Launch((12, 2), (4, 2))


def test_without_local_cuda_gets_a_block_that_divides(tmp_path):
    yaml = replace_in_yaml("k.cl", "[k.cl, k.cu]", "n: 8", "n: 1000", ", local: BLOCK", "")
    opencl, cuda = create_cases(tmp_path, yaml, files={"k.cu": ""})
    assert opencl.steps[0].launch == Launch((1000,))
    assert cuda.steps[0].launch == Launch((1000,), (250,))


def test_repeats_are_unrolled(tmp_path):
    steps = """steps:
  - first
  - repeat: 3
    index: t
    steps:
      - {entry: sweep, args: {src: y if t % 2 else x, gain: a * t}}
      - {entry: shrink, repeat: t, index: u, launch: {global: n - t - u}}
"""
    case = create_case(tmp_path, YAML + steps)
    assert [(step.entry, step.launch.global_size[0], step.args, step.indices) for step in case.steps] == [
        ("first", 8, {}, {}),
        ("sweep", 8, {"src": "x", "gain": 0}, {"t": 0}),
        ("sweep", 8, {"src": "y", "gain": 1.5}, {"t": 1}),
        ("shrink", 7, {}, {"t": 1, "u": 0}),
        ("sweep", 8, {"src": "x", "gain": 3}, {"t": 2}),
        ("shrink", 6, {}, {"t": 2, "u": 0}),
        ("shrink", 5, {}, {"t": 2, "u": 1}),
    ]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("{repeat: 10**12}", "limit of 10,000 launches"),
        ("{repeat: 10**12, steps: {repeat: 0}}", "limit of 10,000 launches"),
        ("{repeat: 0}", "nothing is launched"),
        ("{repeat: 2, index: n}", "already the name"),
        ("{args: {x: xx}}", "did you mean 'x'"),
        ("{repeat: 9, index: t, launch: {global: n - t}}", "at least 1, not 0 .with n = 8, t = 8"),
    ],
)
def test_invalid_steps_are_rejected(tmp_path, steps, message):
    with pytest.raises(InputError, match=f":10: .*{message}"):
        create_case(tmp_path, f"{YAML}steps: {steps}")
