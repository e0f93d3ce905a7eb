import subprocess
from dataclasses import replace

import pytest

from kernelsweep.backends import compilation
from kernelsweep.compilers import sass
from kernelsweep.compilers.binary import Binary, MachineCode
from kernelsweep.compilers.inspection import inspect_binaries
from support.compiled_rows import (
    compile_for_target,
    create_kernel_source,
    inspect_kernel,
    needs_amd,
    needs_nvidia,
)

pytestmark = [needs_nvidia, needs_amd]
LOOP = "for (int j = 0; j < n; j++) x[i] = x[i + j] * SCALE + table[j & 1];"


def build_kernel_family(target):
    """Return binaries of a kernel, a renamed copy with a second kernel, and two with one changed constant."""
    space = "__constant__" if target.startswith("sm_") else "constant"
    text = create_kernel_source(
        target, "global float* x, int n", LOOP, f"{space} float table[2] = {{1, ENTRY}};"
    )
    neighbour = create_kernel_source(target, "global int* y", "y[i] *= y[0];").replace(" k(", " first(")
    renamed = neighbour + "\n" + text.replace(" k(", " other(").replace("table", "lookup")
    return [
        compile_for_target(text, target, SCALE="1.5f", ENTRY=2),
        compile_for_target(renamed, target, "mad", ["other"], SCALE="1.5f", ENTRY=2),
        compile_for_target(text, target, SCALE="2.5f", ENTRY=2),
        compile_for_target(text, target, SCALE="1.5f", ENTRY=3),
    ]


def convert_to_ptx_binary(cubin):
    return replace(cubin, format="ptx", image=cubin.text.encode() + b"\0", text="")


@pytest.mark.parametrize("target", ["sm_90", "sm_61", "ptx", "gfx900", "cayman"])
@pytest.mark.slow
def test_the_hash_ignores_names_and_neighbours_but_not_constants(target):
    binaries = (
        map(convert_to_ptx_binary, build_kernel_family("sm_90"))
        if target == "ptx"
        else build_kernel_family(target)
    )
    first, renamed, literal, table = inspect_binaries(list(binaries))
    assert (first.code_hash, first.instructions) == (renamed.code_hash, renamed.instructions)
    assert len({first.code_hash, literal.code_hash, table.code_hash}) == 3
    assert first.registers > 1


@pytest.mark.slow
def test_a_batch_takes_one_call_and_agrees_with_nvdisasm_on_each_cubin(monkeypatch, tmp_path):
    binaries = build_kernel_family("sm_90")
    binaries.append(
        compile_for_target(create_kernel_source("sm_90", "double* x", "x[i] = sin(x[i]) / x[0];"), "sm_90")
    )
    calls, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: calls.append(args) or run(*args, **kwargs))
    batch = inspect_binaries(binaries)
    assert len(calls) == 1
    assert batch[-1] == inspect_binaries(binaries[-1:])[0]
    (tmp_path / "k.cubin").write_bytes(binaries[-1].image)
    full_listing = run(
        [sass._find_disassemblers()[0], "-c", tmp_path / "k.cubin"], capture_output=True, text=True
    ).stdout
    for opcode in ("DFMA", "DMUL", "MUFU.RCP64H", "EXIT"):
        assert batch[-1].instructions[opcode] == full_listing.replace(";", " ").split().count(opcode) > 0
    assert "BRA .L" in batch[-1].listing


@pytest.mark.parametrize(("target", "opcode"), [("sm_90", "sqrt.rn.f32"), ("gfx942", "v_sqrt_f32")])
def test_callee_instructions_are_counted(target, opcode):
    helper = "__device__ " * target.startswith("sm_") + "__attribute__((noinline)) float root(float a)"
    machine_code = inspect_kernel(
        create_kernel_source(target, "global float* x", "x[i] = root(x[i]);", helper + "{ return sqrt(a); }"),
        target,
    )
    assert (machine_code.ptx_instructions or machine_code.instructions)[opcode] == 1


def test_without_a_disassembler_there_is_still_ptx(monkeypatch):
    monkeypatch.setattr(sass, "_find_disassemblers", list)
    machine_code = inspect_kernel(
        create_kernel_source("sm_90", "half2* x", "if (i < 9) x[i] = __hfma2(x[i], x[0], x[1]);"), "sm_90"
    )
    assert (machine_code.isa, machine_code.spill_bytes) == ("ptx", 0)
    assert (machine_code.instructions["fma.rn.f16x2"], machine_code.instructions["bra"]) == (1, 1)
    assert machine_code.code_hash and machine_code.registers


@pytest.mark.parametrize(
    ("product", "opcode"), [("x[1] * x[2]", "MULLO_INT"), ("mul_hi(x[1], x[2])", "MULHI")]
)
def test_cayman_counts_an_integer_multiply_once(product, opcode):
    machine_code = inspect_kernel(f"kernel void k(global uint* x) {{ x[0] = {product}; }}", "cayman")
    assert (machine_code.listing.count(opcode), machine_code.instructions[opcode]) == (4, 1)


def test_the_cpu_has_a_listing_where_the_runtime_gives_one(cpu):
    if (
        "Intel" not in cpu.compiler + cpu.driver + cpu.name
        and compilation.query_capabilities(cpu).half != "full"
    ):
        pytest.skip("only Intel's runtime gives its code")
    text = "kernel void NAME(global float* x) { x[get_global_id(0)] *= SCALE; }"
    first, renamed, scaled = inspect_binaries(
        [
            compilation.build_binary(text, cpu, [name], defines={"NAME": name, "SCALE": scale})
            for name, scale in (("k", "1.5f"), ("other", "1.5f"), ("k", "2.5f"))
        ]
    )
    assert first.isa == "x86" and any("mulps" in opcode for opcode in first.instructions)
    assert first.code_hash == renamed.code_hash != scaled.code_hash


@pytest.mark.parametrize("image", [b"", b"poclbin\0"])
def test_an_opaque_binary_has_no_hash(image):
    assert inspect_binaries([Binary("driver", image, {"k": "k"})]) == [MachineCode()]
