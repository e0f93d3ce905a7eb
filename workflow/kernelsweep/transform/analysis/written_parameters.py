"""Which pointer parameters a kernel may write through. `const` does not decide it: a cast can remove it."""

from kernelsweep.transform.analysis.alias import find_base_operands
from kernelsweep.transform.analysis.call_graph import CallGraph, walk_reachable_nodes
from kernelsweep.transform.analysis.syntax import get_call_arguments, is_write, strip_parentheses
from kernelsweep.transform.ast import Function, Node, TranslationUnit, Variable

_CONTROL_STATEMENTS = ("block", "if", "for", "while", "do")


def find_written_parameters(unit: TranslationUnit, kernel: Function) -> frozenset[int]:
    """Return the indices of the pointer parameters of `kernel` that are not proven to be only read."""
    analysis = _PointerUses(unit, kernel)
    return frozenset(
        index
        for index, parameter in enumerate(kernel.parameters)
        if (target := parameter.type.target) and target.space != "constant"
        if analysis.may_write_through(parameter, set())
    )


class _PointerUses:
    def __init__(self, unit: TranslationUnit, kernel: Function) -> None:
        self._call_graph = CallGraph(unit)
        nodes = list(walk_reachable_nodes([kernel]))
        self._parents = {child: node for node in nodes for child in node.children}
        self._names = [node for node in nodes if node.kind == "name" and node.variable]

    def may_write_through(self, pointer: Variable | None, visited: set[Variable]) -> bool:
        """Return whether the memory at `pointer` may be written. None is a receiver that is not tracked."""
        if pointer is None or pointer.type.kind != "pointer" or pointer.kind not in ("local", "parameter"):
            return True
        if pointer in visited:
            return False
        visited.add(pointer)
        return self._call_graph.has_unparsed_use(pointer) or any(
            self._may_write_at(node, visited) for node in self._names if node.variable is pointer
        )

    def _may_write_at(self, name: Node, visited: set[Variable]) -> bool:
        """Follow the address in `name` upward, until it is stored through, loaded from or passed on."""
        node = name
        while parent := self._parents.get(node):
            is_address = bool(node.type.target)
            if is_write(parent) and node is parent.children[0]:
                if strip_parentheses(node) is not name:
                    return True
            elif parent.kind == "assign" and is_address:
                target = strip_parentheses(parent.children[0])
                if self.may_write_through(target.variable if target.kind == "name" else None, visited):
                    return True
            elif parent.kind == "variable" and is_address:
                return self.may_write_through(parent.variable, visited)
            elif parent.kind == "call" and is_address:
                if not parent.function:
                    return not parent.builtin.is_read_only
                receivers = dict(zip(get_call_arguments(parent), parent.function.parameters, strict=False))
                return self.may_write_through(receivers.get(node), visited)
            elif parent.kind == "unary" and parent.op == "&" and node.type.kind == "pointer":
                return True
            elif parent.kind != "member" and node not in find_base_operands(parent):
                return parent.kind in ("asm", "other") or (is_address and not _discards_address(parent))
            node = parent
        return False


def _discards_address(parent: Node) -> bool:
    """Return whether `parent` only tests, subtracts or ignores its pointer operand."""
    return parent.kind in (*_CONTROL_STATEMENTS, "binary", "ternary", "sizeof") or parent.op == "!"
