import pytest

from kernelsweep.core.sources import Sources
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.source_rewriter import SourceRewriter


def wrap_nodes(files, predicate, **defines):
    """The files with `w(...)` around each chosen node."""
    unit = parse(Sources("opencl", files, ("k.cl",)), defines)
    edits = SourceRewriter(unit)
    for node in unit.kernels["k"].body.walk():
        if predicate(node):
            edits.wrap(node, "w(", ")")
    return edits.apply().files


@pytest.mark.parametrize(
    ("macro", "body", "new_macro", "new_body"),
    [
        ("M(v) v + 1", "M(a); M(b);", "M(v) v + 1", "M(w(a)); M(b);"),
        ("M (b + a)", "M; M;", "M (b + w(a))", "M; M;"),
        ("M a", "M;", "M a", "w(M);"),
        ("M(v) v ## a + N", "M();", "M(v) v ## a + N", "w(a) + N;"),
        ("M(v) { v; int a; v; }", "M(a + N)", "M(v) { v; int a; v; }", "{ w(a) + N; int a; a + N; }"),
    ],
)
def test_edit_is_folded_into_a_macro_only_if_all_uses_agree(macro, body, new_macro, new_body):
    text = "#define {}\nkernel void k(int a, int b) {{ {} }}"
    files = wrap_nodes({"k.cl": text.format(macro, body).encode()}, is_parameter_a, N=4)
    assert files["k.cl"].decode() == text.format(new_macro, new_body)


def is_parameter_a(node):
    return node.op == "a" and node.variable.kind == "parameter"


def test_wraps_nest():
    files = wrap_nodes({"k.cl": b"kernel void k(int a) { a * a + a; }"}, lambda node: node.type.integer)
    assert files["k.cl"] == b"kernel void k(int a) { w(w(w(a) * w(a)) + w(a)); }"


def test_line_endings_encodings_and_headers_are_kept():
    header = b"#pragma once\r\n#define M /* \xe9\xb0 caf\xc3\xa9 */ (1 + a)\r\n"
    main = b'#include "m.h"\r\n#include "m.h" // again\r\nkernel void k(int a) {\r\n M; /* \xb5 */ a; }'
    files = wrap_nodes({"k.cl": main, "m.h": header}, is_parameter_a)
    assert files == {"k.cl": main.replace(b" a;", b" w(a);"), "m.h": header.replace(b"+ a", b"+ w(a)")}
