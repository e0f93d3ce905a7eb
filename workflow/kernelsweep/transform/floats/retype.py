"""Respell the floating types of declarations, casts and the built-ins that move memory."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from kernelsweep.transform.analysis.alias import TypedEntity
from kernelsweep.transform.ast import Function, Node, Variable
from kernelsweep.transform.codegen.cuda import CudaDialect
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.floats.slots import TypeNameSpan, is_plain_typedef
from kernelsweep.transform.floats.specialization import FunctionSpecializer
from kernelsweep.transform.floats.type_assignment import TypeAssignment
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.signatures import is_host_visible
from kernelsweep.transform.source_rewriter import SourceRewriter

_DECLARATOR = re.compile(r"[*&(]|\Z")


def _is_interface(variable: Variable) -> bool:
    is_argument = (
        variable.kind == "parameter" and isinstance(variable.owner, Function) and variable.owner.kernel
    )
    return is_argument or is_host_visible(variable)


class TypeRewriter:
    def __init__(self, plan: TypeAssignment, dialect: Dialect, specializer: FunctionSpecializer) -> None:
        self.plan, self.dialect, self.specializer = plan, dialect, specializer
        self.alias_classes, self.unit = plan.dataflow.alias_classes, plan.dataflow.alias_classes.unit
        # Each use of a typedef with its new form, deferred until `rewrite_typedefs` has decided the typedef.
        self._typedef_uses: list[tuple[SourceRewriter, TypeNameSpan, str, str, int]] = []

    def get_form(self, entity: TypedEntity) -> str:
        stored = self.plan.get_storage_type(entity)
        return (
            self.dialect.storage_form
            if stored == self.plan.storage and not self.plan.has_fixed_type(entity)
            else stored
        )

    def respell_cast(self, cast: Node, form: str, edits: SourceRewriter) -> bool:
        """Respell the type of `cast` as `form`; return False if it is not spelled by one identifier."""
        name = self.alias_classes.find_type_name(
            cast.start, cast.children[0].start if cast.children else cast.end
        )
        if name is None or name.text in ("decltype", "typename", "typeof"):
            return False
        self._respell_type(
            edits, name, cast.type.scalar, "float32" if form == "rounded" else form, cast.type.lanes
        )
        return True

    def _respell_type(
        self, edits: SourceRewriter, name: TypeNameSpan, original_type: str, form: str, lanes: int
    ) -> None:
        if name.text in self.alias_classes.typedefs:
            self._typedef_uses.append((edits, name, original_type, form, lanes))
        elif form != original_type:
            edits.replace(name.start, name.end, self.dialect.spell_type(form, lanes))

    def rewrite_declarations(self) -> None:
        entities_by_name: dict[tuple[SourceRewriter, TypeNameSpan], list[TypedEntity]] = defaultdict(list)
        for entity, name in self.alias_classes.names.items():
            if not (
                isinstance(entity, Variable)
                and entity.kind == "typedef"
                and entity.name
                and is_plain_typedef(entity)
            ):
                entities_by_name[
                    self.specializer.get_edits(self.alias_classes.functions[entity]), name
                ].append(entity)
        for (edits, name), entities in entities_by_name.items():
            base = entities[0].type.base
            self._respell_type(edits, name, base.scalar, self.get_form(entities[0]), base.lanes)
            self._split_declaration(
                edits, name, [entity for entity in entities if isinstance(entity, Variable)]
            )

    def _split_declaration(
        self, edits: SourceRewriter, name: TypeNameSpan, variables: list[Variable]
    ) -> None:
        """Split `float a, b;` into separate declarations where `variables` have different types."""
        code = self.unit.code
        for previous, variable in itertools.pairwise(variables):
            if self.get_form(previous) != self.get_form(variable):
                first = variables[0]
                qualifiers = _DECLARATOR.split(code[name.end : first.name_offset])[0].rstrip()
                type_name = self.dialect.spell_type(self.get_form(variable), variable.type.base.lanes)
                comma = code.index(",", previous.end)
                space = " " * (not code[comma + 1].isspace())
                edits.replace(
                    comma,
                    comma + 1,
                    f"; {' '.join((code[first.start : name.start] + type_name + qualifiers).split())}{space}",
                )

    def rewrite_typedefs(self) -> None:
        """Change a typedef to the majority form if all its uses are known, and respell the other uses."""
        mentions = Counter(WORD.findall(self.unit.expanded.code)) if self._typedef_uses else Counter[str]()
        uses_by_name = defaultdict(list)
        for use in self._typedef_uses:
            uses_by_name[use[1].text].append(use)
        for text, uses in uses_by_name.items():
            typedef = self.alias_classes.typedefs[text]
            typedef_form = typedef.type.scalar
            if (
                mentions[text] == len({name for _, name, *_ in uses}) + 1
                and typedef in self.alias_classes.names
                and not self.plan.precision.get_option("keep_interface")
            ):
                form = Counter(form for *_, form, _ in uses).most_common(1)[0][0]
                if form != typedef_form and self._collect_interface_forms(text) <= {form}:
                    typedef_form, name = form, self.alias_classes.names[typedef]
                    # `typedef float v4 __attribute__((ext_vector_type(4)))` spells one lane.
                    declaration = self.unit.code[
                        typedef.start : self.unit.code.index(";", typedef.name_offset)
                    ]
                    lanes = 1 if "vector_" in declaration else typedef.type.lanes
                    edits = self.specializer.get_edits(self.alias_classes.functions[typedef])
                    edits.replace(name.start, name.end, self.dialect.spell_type(form, lanes))
            for edits, name, original_type, form, lanes in uses:
                if form != (original_type if typedef_form == typedef.type.scalar else typedef_form):
                    edits.replace(name.start, name.end, self.dialect.spell_type(form, lanes))

    def _collect_interface_forms(self, typedef_name: str) -> set[str]:
        """Return the forms of the typedef's uses that a host in another file may size with `sizeof`."""
        return {
            self.get_form(entity)
            for entity, name in self.alias_classes.names.items()
            if name.text == typedef_name and isinstance(entity, Variable) and _is_interface(entity)
        }

    def is_accessed_as_float(self, node: Node, form: str) -> bool:
        """Whether this is a `vload4` of halves on a device that has only `vload_half4`."""
        vector_call = node.builtin.operation in ("vector_load", "vector_store")
        return vector_call and form == "float16" and self.dialect.half_support != "full"

    def rewrite_transfers(self) -> None:
        """Adapt the built-ins that load, store or copy memory, which are not declared for every type."""
        if isinstance(self.dialect, CudaDialect):
            for expression in self.plan.expressions:
                call = expression.target
                if (
                    call
                    and expression.sink
                    and call.builtin.operation == "atomic_add"
                    and call.type.lanes > 1
                ):
                    self.dialect.define_vector_atomic(
                        call.op, self.get_form(expression.sink), call.type.lanes
                    )
        for node, memory, function in self.plan.dataflow.transfers:
            if memory is None or (form := self.get_form(memory)) == self.alias_classes[memory].original_type:
                continue
            edits = self.specializer.get_edits(function)
            if self.dialect.is_cuda and node.type.lanes > 1:
                edits.replace(node.start, self.unit.code.index("(", node.start), "*")
                edits.wrap(node, "(", ")")
            elif self.is_accessed_as_float(node, form):
                edits.replace(node.start, node.start + len(node.op), re.sub(r"(\d+)", r"_half\1", node.op))
                self._cast_pointers(edits, node.children, "half")
            elif form == "float16" and self.dialect.half_support != "full":
                self._cast_pointers(edits, node.children, "ushort{}")

    @staticmethod
    def _cast_pointers(edits: SourceRewriter, arguments: Iterable[Node], name: str) -> None:
        for argument in arguments:
            if argument.type.target:
                base = argument.type.base
                edits.wrap(
                    argument, f"(__{base.space} {name.format(str(base.lanes) * (base.lanes > 1))} *)(", ")"
                )
