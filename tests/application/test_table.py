"""The table's records: what is written, the launch rules, and the refusals."""

from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.application.launch_rules import create_launch_rules
from kernelsweep.application.substitution import read_manifest
from kernelsweep.application.table import require_substitutable, write_table
from kernelsweep.core.errors import InputError, UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.core.sources import Sources
from kernelsweep.transform.analysis.written_parameters import find_written_parameters
from kernelsweep.transform.frontend.parser import parse, require_valid
from kernelsweep.transform.pack.conversion import PackedConversion
from kernelsweep.transform.pack.launch_mapping import LaneMapping
from support.table_factory import make_substitute

SCALE = "kernel void scale(global float* x, float a) { x[get_global_id(0)] *= a; }"
HELPERS = """
typedef struct { float2 v; float a[2]; } S;
typedef struct { global float* p; } Holder;
float load(global float* p) { return *p; }
void store(global float* p) { *p = 1; }
global float* advance(global float* p) { return p + 1; }
"""


@pytest.mark.parametrize(
    ("body", "is_written"),
    [
        ("y[0] = x[0] + *(x + 1) + vload2(0, x).x + load(x) + (&x[2])[1];", False),
        ("x += 2; x++; global float* p = x; p = p + 1; y[p - x] = x && !p ? *p : 0;", False),
        ("y[0] = ((global S*)x)->a[1] + ((global S*)x)[1].v.x;", False),
        ("y[(int)x[0]] = 1;", False),
        ("x[0] = 1;", True),
        ("(*x++)++;", True),
        ("*(x += 1) = 1;", True),
        ("((global S*)x)->a[1] += 1;", True),
        ("((global S*)x)[1].v.x = 1;", True),
        ("global float *p, *q; q = p = y[0] > 0 ? x : y; *q = 1;", True),
        ("const global float* p = x; *(global float*)p = 1;", True),
        ("store(&x[1]);", True),
        ("*advance(x) = 1;", True),
        ("vstore2((float2)1, 0, x);", True),
        ("y[0] = fract(y[0], x);", True),
        ("atomic_xchg(x, 1.0f);", True),
        ("*(global float*)(ulong)x = 1;", True),
        ("Holder h = {x}; *h.p = 1;", True),
        ("Holder h; h.p = x; *h.p = 1;", True),
        ("global float** p = &x; **p = 1;", True),
    ],
)
def test_written_parameters_follow_the_pointer(body, is_written):
    text = f"{HELPERS} kernel void k(global float* x, global float* y) {{ {body} }}"
    unit = require_valid(parse(Sources.from_text(text, "opencl"), {}, ["k"]))
    assert (0 in find_written_parameters(unit, unit.kernels["k"])) == is_written


@given(
    width=st.sampled_from([2, 4, 8]),
    is_grouped=st.booleans(),
    local_size=st.sampled_from([None, (256,), (96,), (7,), (32, 8), (1, 64)]),
    group_count=st.integers(1, 2**20),
)
def test_launch_rules_reproduce_map_launch(width, is_grouped, local_size, group_count):
    mapping = LaneMapping(width, is_grouped)
    conversion = PackedConversion(None, "", {}, lane_mappings={"k": mapping})
    first, *outer = local_size or (1,)
    rules = create_launch_rules(conversion, "k", [Launch((first, *outer), local_size)])
    size = first * group_count
    rule = next(r for r in rules if r.min_size <= size <= r.max_size and size % (r.appended or 1) == 0)
    new_size = -(-size // rule.items_per_group) * rule.threads_per_group
    assert prod(rule.new_local_size or ()) <= 256
    assert (Launch((new_size, *outer), rule.new_local_size), (rule.appended or size,)) == mapping.map_launch(
        Launch((size, *outer), local_size)
    )


@pytest.mark.parametrize(
    ("text", "precision", "reason"),
    [
        (SCALE.replace("float", "double"), "fp32", "`a`: it is passed by value"),
        (SCALE, "fp64", "float32 cannot be converted to float64"),
        (SCALE.replace("float", "int"), "int24", "assumes integer ranges"),
    ],
)
def test_unsupported_conversion_is_refused_with_its_reason(text, precision, reason):
    with pytest.raises(UnsupportedError, match=reason):
        require_substitutable(make_substitute(text, "scale", precision))


def test_rewriting_prunes_old_files_and_keeps_edits(tmp_path):
    write_table(tmp_path, [make_substitute(SCALE, "scale")])
    assert [(kernel.name, kernel.parameters) for kernel in read_manifest(tmp_path)] == [("scale", ["x", "a"])]
    (tmp_path / "0.cl").write_text("edited")
    with pytest.raises(InputError, match=r"0\.cl exists"):
        write_table(tmp_path, [make_substitute(SCALE, "scale")])
    write_table(tmp_path, [])
    assert read_manifest(tmp_path) == []
    assert [path.name for path in tmp_path.glob("0.*")] == ["0.cl"]
