"""Rewrite each expression in its assigned type, with conversions at its leaves and root."""

import re

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.transform.analysis.alias import TypedEntity
from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.constants import CONSTANTS
from kernelsweep.transform.codegen.cuda import CudaDialect
from kernelsweep.transform.codegen.dialects import BITS, NARROW_FORMS, ROUNDED, Dialect, Wrap
from kernelsweep.transform.floats.expression_graph import ExpressionLeaf, FloatExpression, FloatOperation
from kernelsweep.transform.floats.retype import TypeRewriter
from kernelsweep.transform.floats.slots import is_packed_pair
from kernelsweep.transform.floats.type_assignment import TypeAssignment
from kernelsweep.transform.source_rewriter import SourceRewriter

_INTEGER = "integer"
_FLOAT_LIMITS = (1.175494351e-38, 3.402823466e38)


class ExpressionRewriter:
    """Add to `edits` the changes that make `expression` compute in the type that `plan` assigns."""

    def __init__(
        self,
        expression: FloatExpression,
        plan: TypeAssignment,
        type_rewriter: TypeRewriter,
        edits: SourceRewriter,
    ) -> None:
        self.expression, self.plan, self.type_rewriter, self.edits = expression, plan, type_rewriter, edits
        self.dialect: Dialect = type_rewriter.dialect
        self.code = edits.unit.code
        computed = plan.get_compute_type(expression)
        self.form = self.dialect.compute_form if computed == plan.storage else computed

    def rewrite_expression(self) -> None:
        expression, root = self.expression, self.expression.root
        for node in expression.operations if self.form not in NARROW_FORMS else ():
            if (
                node.kind in ("unary", "binary", "assign")
                and node.op != ","
                and is_packed_pair(node.type, self.edits.unit)
            ):
                assert isinstance(self.dialect, CudaDialect)
                self.dialect.define_pair_operator(node.op[0], self.form, node.kind == "unary")
        if root.kind == "assign" and root in expression.operations:
            self._emit_compound_assignment(root)
        elif expression.use == "test":
            self._emit_comparison(root)
        elif expression.sink:
            stored = self._get_storage_form(expression.sink)
            self._emit_stored_value(
                root,
                "float32"
                if expression.target and self.type_rewriter.is_accessed_as_float(expression.target, stored)
                else stored,
            )
            self._wrap_node(root, self._get_volatile_store_wraps())
        else:
            self._emit_node(
                root,
                expression.required_type or ("float64" if self.form == "float64" else self.plan.wide_type),
            )

    def _emit_stored_value(self, node: Node, stored_form: str) -> None:
        """Like `_emit_node`, but an emulated result is rounded even if `stored_form` is wide."""
        is_widened = self.form == ROUNDED and stored_form != BITS
        self._emit_node(node, ROUNDED if is_widened else stored_form)
        if is_widened:
            self._wrap_node(node, self.dialect.get_conversion_wraps(ROUNDED, stored_form, node.type.lanes))

    def _get_storage_form(self, entity: TypedEntity) -> str:
        return self.type_rewriter.get_form(entity)

    def _emit_node(self, node: Node, target_form: str, exact: bool = False) -> None:
        """Rewrite `node` to yield `target_form`. Unless `exact`, an integer may be left to convert
        implicitly.
        """
        if leaf := self.expression.leaves.get(node):
            form = self._emit_leaf(node, leaf, target_form)
        else:
            form = self._emit_operation(node, self.expression.operations[node], target_form)
        if form != _INTEGER:
            self._wrap_node(node, self.dialect.get_conversion_wraps(form, target_form, node.type.lanes))
        elif target_form in (BITS, ROUNDED):
            self._wrap_node(node, self.dialect.get_conversion_wraps("float32", target_form, 1))
        elif target_form in NARROW_FORMS:
            # CUDA's 16-bit types cannot be made from every integer type.
            via_float = self.dialect.is_cuda and node.type.scalar not in ("int32", "uint32")
            self._wrap_node(
                node, [("(float)", "")] * via_float + [(f"({self.dialect.spell_type(target_form)})", "")]
            )
        elif exact:
            self._wrap_node(node, [(f"({self.dialect.spell_type(target_form)})", "")])

    def _wrap_node(self, node: Node, wraps: list[Wrap]) -> None:
        is_primary = not _needs_parentheses(source_node := node.unconverted)
        if wraps and source_node.op == ",":
            wraps = [("(", ")"), *wraps]
        for before, after in wraps:
            self.edits.wrap(node, *((before, after) if is_primary or after else (before + "(", ")")))
            is_primary = True

    def _emit_leaf(self, node: Node, leaf: ExpressionLeaf, target_form: str) -> str:
        if leaf.kind == "integer":
            return _INTEGER
        if leaf.kind == "constant":
            return self._emit_constant(
                node, target_form if target_form in ("float32", "float64") else "float32"
            )
        if leaf.entity is None:
            if node.op.startswith("operator ") and node.type.floating and not node.function:
                # A __half_raw converts only to its own 16-bit type.
                self.edits.wrap(
                    node, f"({self.dialect.spell_type(node.type.scalar)}{'2' * (node.type.lanes > 1)})(", ")"
                )
            return node.type.scalar if node.type.floating else target_form
        form = self._get_storage_form(leaf.entity)
        if node.function and node.op.startswith("operator ") and form != target_form:
            # A conversion operator is called only by a cast to its own type.
            self.edits.wrap(node, f"({self.dialect.spell_type(form, node.type.lanes)})(", ")")
        if (
            self.dialect.is_cuda
            and form in NARROW_FORMS
            and (node.type.volatile or (node.kind == "assign" and node.children[0].type.volatile))
        ):
            name = self.dialect.spell_type(form)
            self._wrap_node(node, [(f"({name})({name}_raw)", "")])
        return "float32" if self.type_rewriter.is_accessed_as_float(node, form) else form

    def _emit_constant(self, node: Node, scalar: str) -> str:
        """Respell the literals of the constant expression `node` as `scalar`; return its resulting type."""
        if not node.type.floating:
            return ""
        if node.kind == "name":
            return self._emit_named_constant(node, scalar)
        if node.kind == "literal":
            if node.type.scalar != scalar:
                self.edits.replace(
                    node.start,
                    node.end,
                    _respell_literal(self.code[node.start : node.end], node.value or 0, scalar),
                )
            return scalar
        child_types = [self._emit_constant(child, scalar) for child in node.children]
        if node.kind == "cast":
            return scalar if self.type_rewriter.respell_cast(node, scalar, self.edits) else node.type.scalar
        return max(child_types)

    def _emit_named_constant(self, node: Node, scalar: str) -> str:
        name = node.op
        if node.type.scalar == scalar:
            return scalar
        if name.startswith("M_") and not self.dialect.is_cuda:
            self.edits.replace(node.start, node.end, name.removesuffix("_F") + "_F" * (scalar == "float32"))
        elif name.startswith("DBL_") and name in CONSTANTS:
            self.edits.replace(node.start, node.end, CONSTANTS[name.replace("DBL", "FLT")][1])
        else:
            self.edits.wrap(node, f"({self.dialect.spell_type(scalar)})")
        return scalar

    def _emit_operation(self, node: Node, operation: FloatOperation, target_form: str) -> str:
        if operation.builtin:
            return self._emit_call(node, operation)
        form, operands = self.form, operation.operands
        if node.kind == "paren":
            self._emit_node(operands[0], target_form)
            return target_form
        if node.kind in ("cast", "vector"):
            if not self.type_rewriter.respell_cast(node, form, self.edits):
                form = node.type.scalar
            if node.kind == "cast" and operands[0].type.integer:
                return "float32" if form == ROUNDED else form
        for operand in operands:
            self._emit_node(operand, form)
        if node.kind == "ternary" and node.children[0].type.lanes > 1:
            self._convert_mask(node.children[0], node.type.scalar, form)
        return "float32" if form == ROUNDED and self.expression.is_arithmetic(node) else form

    def _emit_call(self, node: Node, operation: FloatOperation) -> str:
        assert operation.builtin
        role, form, dialect = operation.builtin.float_role, self.form, self.dialect
        lanes = max(operand.type.lanes for operand in operation.operands)
        original_type = node.type.scalar if node.type.floating else operation.operands[0].type.scalar
        if operation.family in ("low", "high", "both"):
            original_type = ""
        text: str | None = node.op
        if role == "make" and isinstance(dialect, CudaDialect):
            text = node.op if form == node.type.scalar else dialect.spell_constructor(form, node.type.lanes)
        elif role == "cast":
            return self._emit_conversion_call(node, operation.operands[0])
        elif operation.family == "select":
            form = form if form not in NARROW_FORMS or dialect.half_support == "full" else "float32"
            self._convert_mask(node.children[2], original_type, form)
        elif (
            role == "math"
            and not operation.family.startswith("group")
            and original_type != form.replace(ROUNDED, "float32")
        ):
            unfused = node.op.endswith("_rn") and lanes == 1 and operation.family in ("add", "sub", "mul")
            text = (
                f"__{FLOAT_TYPES[form].cuda.intrinsic_prefix}{operation.family}_rn"
                if unfused
                else dialect.spell_call(operation.family, form, lanes)
            )
        if text is None or (operation.family.startswith("group") and form in NARROW_FORMS):
            form = "float32"
            text = node.op if original_type == form else dialect.spell_call(operation.family, form, lanes)
        for operand in operation.operands:
            self._emit_node(operand, form, exact=form != original_type)
        self._rename_call(node, text or node.op)
        return "float32" if form == ROUNDED and role == "math" else form

    def _emit_conversion_call(self, node: Node, operand: Node) -> str:
        """Retarget a call such as `convert_float4(x)` or `__half2float(x)` to the expression's type."""
        lanes, dialect = node.type.lanes, self.dialect
        if operand.type.floating:
            unchanged = self.form == node.type.scalar and self._has_original_type(operand)
            self._emit_node(operand, operand.type.scalar if unchanged else self.form)
            self._rename_call(node, node.op if unchanged else "({})")
            return self.form
        form = "float64" if self.form == "float64" else "float32"
        if form != node.type.scalar:
            self._rename_call(
                node,
                f"({dialect.spell_type(form)})({{}})"
                if dialect.is_cuda
                else f"convert_{dialect.spell_type(form, lanes)}",
            )
        return form

    def _has_original_type(self, operand: Node) -> bool:
        leaf = self.expression.leaves.get(operand)
        return (
            self._get_storage_form(leaf.entity) if leaf and leaf.entity else self.form
        ) == operand.type.scalar

    def _rename_call(self, call: Node, text: str) -> None:
        if text == call.op:
            return
        opening = self.code.index("(", call.start)
        if "{}" not in text:
            self.edits.replace(call.start, opening, text)
            return
        first, *separators, last = text.split("{}")
        self.edits.replace(call.start, opening + 1, first)
        for left, right, separator in zip(call.children, call.children[1:], separators, strict=False):
            self.edits.replace(self.code.index(",", left.end), right.start, separator)
        self.edits.replace(call.end - 1, call.end, last)

    def _convert_mask(self, mask: Node, original_type: str, form: str) -> None:
        """Resize an OpenCL `mask` for `form`. A vector selects by its top bit, a scalar by any."""
        lanes = mask.type.lanes
        source_mask, target_mask = (
            self.dialect.spell_mask_type(original_type, lanes),
            self.dialect.spell_mask_type(form, lanes),
        )
        if source_mask != target_mask:
            self.edits.wrap(
                mask,
                *(
                    (f"convert_{target_mask}(as_{source_mask}(", ") < 0)")
                    if lanes > 1
                    else (f"({target_mask})((", ") != 0)")
                ),
            )

    def _emit_comparison(self, node: Node) -> None:
        operation = self.expression.operations[node]
        form = self._emit_operation(node, operation, self.form)
        if (lanes := node.type.lanes) > 1:
            source_mask = self.dialect.spell_mask_type(
                max(child.type.scalar for child in node.children if child.type.floating), lanes
            )
            if source_mask != self.dialect.spell_mask_type(form, lanes):
                self.edits.wrap(node, f"convert_{source_mask}(", ")")

    def _get_volatile_store_wraps(self) -> list[Wrap]:
        target, sink = self.expression.target, self.expression.sink
        if (
            self.dialect.is_cuda
            and target
            and sink
            and target.type.volatile
            and self._get_storage_form(sink) in NARROW_FORMS
        ):
            return [(f"({self.dialect.spell_type(self._get_storage_form(sink))}_raw)", "")]
        return []

    def _emit_compound_assignment(self, node: Node) -> None:
        """Rewrite `x += y`, expanding it to `x = x + y` if `x` is narrow and the operator does not apply."""
        left, right = self.expression.operations[node].operands
        assert self.expression.sink
        stored, lanes, form = self._get_storage_form(self.expression.sink), left.type.lanes, self.form
        volatile = self._get_volatile_store_wraps()
        if stored not in NARROW_FORMS or (stored == form and not volatile):
            # CUDA has no `float += __half`.
            self._emit_stored_value(right, stored if lanes > 1 or form in NARROW_FORMS else form)
            return
        edited = any(
            not descendant.type.floating and any(child.type.floating for child in descendant.children)
            for descendant in left.walk()
        )
        left_text = (
            self.edits.render(left.start, left.end) if edited else self.edits.unit.get_source_text(left)
        )
        reads = [(f"({self.dialect.spell_type(stored)}){volatile[0][0]}", "")] if volatile else []
        for before, after in reads + self.dialect.get_conversion_wraps(stored, form, lanes):
            left_text = before + left_text + after
        self._emit_node(right, form)
        operator_offset = self.code.index(node.op, left.end)
        self.edits.replace(operator_offset, operator_offset + 2, "=")
        parenthesize = _needs_parentheses(source_node := right.unconverted) and not (
            source_node.op in ("*", "/") and node.op in ("+=", "-=")
        )
        self.edits.wrap(right, f"{left_text} {node.op[0]} " + "(" * parenthesize, ")" * parenthesize)
        stores = self.dialect.get_conversion_wraps(form, stored, lanes) + volatile
        for index, (before, after) in enumerate(stores):
            self.edits.wrap(right, *((before, after) if after or index else (before + "(", ")")))


def _needs_parentheses(node: Node) -> bool:
    """Whether a cast or a multiplication before `node` would bind to its first operand only."""
    return node.kind in ("binary", "assign", "ternary") or node.op.startswith("operator")


def _respell_literal(text: str, value: float, scalar: str) -> str:
    mantissa = re.sub(r"(?:[fFhHlL]|f16)\Z", "", text)
    if scalar == "float64":
        return mantissa
    # Clamp a sentinel or an epsilon outside float's range to the nearest finite, non-zero float.
    nearest = min(max(value, _FLOAT_LIMITS[0]), _FLOAT_LIMITS[1])
    return (mantissa if value == 0 or 1e-45 < value <= nearest else repr(nearest)) + "f"
