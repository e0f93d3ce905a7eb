"""Kernel directories for tests that need no device."""

from textwrap import dedent

from kernelsweep.core.signature import Field, Layout
from kernelsweep.study.loader import load_cases

FLOAT = Layout(4, (Field("", "float32"),))
SCALE = """\
__kernel void scale(int n, float a, __global const float *x, __global float *y)
{
    int i = get_global_id(0);
    if (i < n) y[i] = a * x[i];
}
"""
YAML = """\
source: k.cl
params: {n: 8}
defines: {BLOCK: 4}
args:
  a: 1.5
  x: {shape: n, uniform: [-1, 1]}
  y: {shape: n, output: true}
launch: {global: n, local: BLOCK}
reference: {y: a * x}
"""


def replace_in_yaml(*changes, text=YAML):
    """YAML with each of the pairs (old, new) replaced."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def write_kernel_files(parent, yaml=YAML, source=SCALE, name="k", files=None):
    kernel_directory = parent / name
    for file, content in {"k.cl": source, "kernel.yaml": dedent(yaml), **(files or {})}.items():
        (kernel_directory / file).parent.mkdir(parents=True, exist_ok=True)
        (kernel_directory / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return kernel_directory


def create_cases(parent, yaml=YAML, source=SCALE, seed=0, **options):
    return load_cases(write_kernel_files(parent, yaml, source, **options), seed)


def create_case(parent, yaml=YAML, source=SCALE, **options):
    (case,) = create_cases(parent, yaml, source, **options)
    return case


def create_layout(scalar, count=1, size=None):
    bits = int("".join(filter(str.isdigit, scalar)))
    return Layout(size or count * bits // 8, (Field("", scalar, 0, count),))
