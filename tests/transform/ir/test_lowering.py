"""The IR that `lower_kernel` returns, independently of any pass."""

from dataclasses import replace

import pytest

from kernelsweep.transform.ast import make_scalar_type
from kernelsweep.transform.ir.lower_expressions import LoweringError
from kernelsweep.transform.ir.nodes import Declare, walk_expressions, walk_statements

KERNEL = """__device__ void increment(int *counter) {
    *counter += 1;
}
__global__ void f(int n, int *y) {
    if (n < 0)
        return;
    increment(y);
    y[1] = 2 *
        atomicAdd(y, n);
}"""


def test_statements_have_the_line_of_their_source_statement(lower_text):
    statements = walk_statements(lower_text(KERNEL).body)
    assert [(type(statement).__name__, str(statement.location)) for statement in statements] == [
        ("If", "kernel.cu:5"),
        ("Declare", "kernel.cu:7"),
        ("Assign", "kernel.cu:2"),
        ("Declare", "kernel.cu:8"),
        ("Assign", "kernel.cu:8"),
    ]


def test_effect_has_a_location_that_survives_rewriting_and_is_not_compared(lower_text):
    (effect,) = (node for node in walk_expressions(lower_text(KERNEL).body) if node.op == "effect")
    assert str(effect.rewrite_nodes(lambda _: None).location) == "kernel.cu:9"
    assert {effect} == {replace(effect, location=None)}


def test_reserved_parameter_is_copied_to_another_name(lower_text):
    kernel = lower_text(KERNEL, reserved_names=["n"])
    copy, branch = kernel.body
    assert isinstance(copy, Declare)
    assert (copy.variable.name, copy.value.variable) == ("n_2", kernel.parameters[0])
    assert branch.condition.variables == {copy.variable}


def test_types_are_the_asts_and_distinguish_cpp_names(lower_text):
    kernel = lower_text("__global__ void f(const int a, long b, long long c) {}")
    a, b, c = (parameter.type for parameter in kernel.parameters)
    assert (a.const, a.unqualified) == (True, make_scalar_type("int32"))
    assert b != c == make_scalar_type("int64")


def test_construct_that_only_packing_refuses_is_lowered(lower_text):
    kernel = lower_text("__global__ void f(int *lock) { while (atomicCAS(lock, 0, 1)) {} }")
    assert [type(statement).__name__ for statement in kernel.body] == ["Declare", "Declare", "WhileLoop"]


def test_inexpressible_construct_raises_with_its_location(lower_text):
    with pytest.raises(LoweringError, match=r"^kernel\.cu:2: goto is not supported$"):
        lower_text("__global__ void f(int *y) {\n    end: goto end;\n}")
