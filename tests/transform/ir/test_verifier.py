"""The verifier accepts lowered IR, and reports each broken invariant with its location."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelsweep.transform.ir.nodes import (
    BOOL,
    FLOAT,
    INT,
    Assign,
    Declare,
    Evaluate,
    Expr,
    IRVariable,
    Jump,
    make_binary,
    make_element,
    make_integer,
    make_read,
)
from kernelsweep.transform.ir.verifier import InvalidIRError, verify_kernel
from kernelsweep.transform.pack import analysis
from support.conversion_runner import convert_text

KERNEL = """__global__ void f(int n, float *y, int *count) {
    int i = threadIdx.x;
    if (i < n) {
        float v = y[i];
        y[i] = v; }
    for (int t = 0; t < n; t++) if (y[t] > 0.0f) break;
    atomicAdd(count, 1);
    y[0] = 1.0f;
}"""
ONE = make_integer(1)


@pytest.fixture
def ir(lower_text):
    """Return the verified IR of KERNEL, with names for its parts."""
    kernel = lower_text(KERNEL)
    declaration, branch, counter, loop, atomic, store = kernel.body
    n, y, _ = map(make_read, kernel.parameters)
    i, v, t = (make_read(source.variable) for source in (declaration, branch.then_block[0], counter))
    return SimpleNamespace(
        kernel=kernel, branch=branch, loop=loop, atomic=atomic, store=store, n=n, y=y, i=i, v=v, t=t
    )


def assert_invalid(ir, line, message):
    with pytest.raises(InvalidIRError, match=rf"^kernel\.cu:{line}: invalid IR after mutation: .*{message}"):
        verify_kernel(ir.kernel, "mutation")


@pytest.mark.parametrize(
    ("message", "build_value"),
    [
        ("'v' is used outside the scope", lambda ir: ir.v),
        ("'t' is used outside the scope", lambda ir: ir.t),
        ("'i' is used outside the scope", lambda ir: make_read(IRVariable("i", INT))),
        ("does not have the type of its variable", lambda ir: replace(ir.i, type=FLOAT)),
        ("'binary' takes 2 operands, not 1", lambda ir: Expr("binary", INT, (ONE,), "+")),
        ("'form' takes 2 operands, not 1", lambda ir: Expr("form", INT, (ONE,), "({type})g({}, {})")),
        ("'=' is not a binary operator", lambda ir: make_binary("=", ir.i, ONE)),
        ("'%' takes integer operands", lambda ir: make_binary("%", make_element(ir.y, ONE), ONE)),
        ("result of '<' is not an integer", lambda ir: make_binary("<", ONE, ONE, FLOAT)),
        (
            "a pointer and then an integer",
            lambda ir: make_element(make_binary("+", ONE, ir.y, ir.y.type), ONE),
        ),
        ("index is not an integer", lambda ir: make_element(ir.y, make_element(ir.y, ONE))),
        ("base's element type", lambda ir: Expr("index", INT, (ir.y, ONE))),
        ("base of an index", lambda ir: Expr("index", INT, (ir.i, ONE))),
        ("member 'x' is not a record", lambda ir: Expr("member", INT, (ir.i,), "x")),
        ("address is not a pointer", lambda ir: Expr("address", INT, (ir.i,), "&")),
        ("arm of a select", lambda ir: Expr("select", INT, (ONE, ONE, ir.y))),
        ("'warp_id' is not an integer work-item function", lambda ir: Expr("id", INT, text="warp_id")),
        ("shuffle is not the whole value", lambda ir: Expr("shuffle", INT, (ir.i, ONE), number=1)),
        ("incompatible type", lambda ir: ir.y),
    ],
)
def test_invalid_expression_is_reported_at_its_statement(ir, message, build_value):
    ir.store.value = build_value(ir)
    assert_invalid(ir, 8, message)


@pytest.mark.parametrize(
    ("message", "statement_class", "build_fields"),
    [
        ("not a writable lvalue", Assign, lambda ir: (ir.n, ONE)),
        ("not a writable lvalue", Assign, lambda ir: (make_binary("+", ir.i, ONE), ONE)),
        ("'v' is declared twice", Declare, lambda ir: (ir.v.variable,)),
        ("'n' shadows another variable", Declare, lambda ir: (IRVariable("n", INT),)),
        ("'p' is declared but is not private", Declare, lambda ir: (IRVariable("p", INT, "memory"),)),
        ("'p' has an incompatible type", Declare, lambda ir: (IRVariable("p", ir.y.type), ir.i)),
        (
            "needs a member mask",
            Declare,
            lambda ir: (IRVariable("p", INT), Expr("shuffle", INT, (ir.i, ONE))),
        ),
        ("Evaluate takes an effect", Evaluate, lambda ir: (ir.i,)),
        ("Jump was not replaced", Jump, lambda ir: ()),
    ],
)
def test_invalid_statement_is_reported(ir, message, statement_class, build_fields):
    ir.kernel.body.append(statement_class(*build_fields(ir), location=ir.store.location))
    assert_invalid(ir, 8, message)


def test_use_before_declaration_is_reported(ir):
    ir.branch.then_block.reverse()
    assert_invalid(ir, 5, "'v' is used outside the scope")


def test_shared_statement_is_reported(ir):
    ir.branch.else_block.append(ir.store)
    assert_invalid(ir, 8, "occurs twice")


def test_nested_effect_is_reported_at_its_call(ir):
    ir.store.value = make_binary("+", ir.atomic.value, ONE)
    assert_invalid(ir, 7, "effect is not the whole value")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("break_flag", IRVariable("done", BOOL), "break flag 'done'"),
        ("counter", IRVariable("j", INT), "counter 'j' is not declared immediately before"),
        ("condition", Expr("const", replace(INT, lanes=2), text="pair"), "condition is not a scalar"),
    ],
)
def test_invalid_loop_is_reported(ir, field, value, message):
    setattr(ir.loop, field, value)
    assert_invalid(ir, 6, message)


def test_variable_that_the_pass_declares_must_be_listed(ir):
    ir.store.value = make_read(item := IRVariable("item", INT))
    verify_kernel(ir.kernel, "mutation", [item])
    assert_invalid(ir, 8, "'item' is used outside the scope")


def test_packing_verifies_the_result_of_a_transformation(monkeypatch):
    monkeypatch.setattr(analysis, "sink_stores", lambda block, names: block.pop(0))
    with pytest.raises(InvalidIRError, match="after store sinking: 'i' is used outside the scope"):
        convert_text(KERNEL, "fp16-packed", "cuda")
