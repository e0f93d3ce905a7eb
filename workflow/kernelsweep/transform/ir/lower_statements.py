"""Lowers a kernel's statements, and inlines its helpers."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace

from kernelsweep.transform import ast
from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.analysis.induction import has_uniform_counter
from kernelsweep.transform.analysis.syntax import contains_jump
from kernelsweep.transform.ast import Node
from kernelsweep.transform.ir.counters import get_counter_values
from kernelsweep.transform.ir.lower_calls import NO_VALUE, is_inlinable, is_thread_block, lower_call
from kernelsweep.transform.ir.lower_expressions import ExpressionLowering
from kernelsweep.transform.ir.nodes import (
    BOOL,
    Assign,
    Block,
    Declare,
    Expr,
    If,
    IRVariable,
    NameAllocator,
    SourceLocation,
    Verbatim,
    WhileLoop,
    find_assigned_variables,
    make_address,
    make_binary,
    make_cast,
    make_dereference,
    make_element,
    make_integer,
    make_read,
)
from kernelsweep.transform.ir.structurize import JumpStructurizer, always_jumps

MAX_STATEMENTS = 10_000
_INTEGER_EXPRESSION = re.compile(r"[-( ]*\d[-+*/()<\d ]*")
_COMMENT = re.compile(r"^[ \t]*(//[^\n\\]*$|/\*(?:(?!\*/).)*\*/)", re.MULTILINE)
_UNROLL = re.compile(r"#\s*(pragma\s+unroll)[ \t]*\(?(\w*)\)?[ \t]*\n\s*\Z")


class StatementLowering(ExpressionLowering):
    def __init__(
        self,
        unit: ast.TranslationUnit,
        names: NameAllocator,
        kernel: ast.Function,
        unrolled: Container[object],
    ) -> None:
        super().__init__(unit, names, kernel)
        self.scopes, self.unrolled = JumpStructurizer(self.names), unrolled
        self.initializers: dict[IRVariable, Expr] = {}
        self.function, self.result = kernel, NO_VALUE
        self.inlinable: dict[ast.Function, bool] = {}
        self.statement_count = 0

    def lower_function_body(self, function: ast.Function, result: Expr | None) -> Block:
        outer, (self.function, self.result) = (self.function, self.result), (function, result or NO_VALUE)
        self.scopes.push_scope("function", self.location)
        body, _ = self.scopes.pop_scope(self.lower_block(function.body))
        self.function, self.result = outer
        return body

    def lower_call_node(self, node: Node, used: bool) -> Expr:
        function = node.function
        if function and function not in self.inlinable:
            self.inlinable[function] = is_inlinable(function)
        if not function or not self.inlinable[function]:
            return lower_call(self, node, used)
        arguments = [
            *node.children,
            *(parameter.init for parameter in function.parameters[len(node.children) :] if parameter.init),
        ]
        self.bindings |= {
            parameter: self._bind_variable(parameter, arg)
            for parameter, arg in zip(function.parameters, arguments, strict=True)
        }
        if not used or function.result.type.kind == "void":
            self.block += self.lower_function_body(function, None)
            return NO_VALUE
        type, returns_reference = (
            self.lower_type(function.result.type),
            function.result.type.kind == "reference",
        )
        name_hint = f"{function.name}_result" if function.name.isidentifier() else "result"
        result = self.names.create_variable(
            name_hint, make_address(replace(NO_VALUE, type=type)).type if returns_reference else type
        )
        body = self.lower_function_body(function, make_read(result))
        last = body[-1] if body else None
        if (
            isinstance(last, Assign)
            and last.target.variable is result
            and result not in find_assigned_variables(body[:-1])
        ):
            self.block += [*body[:-1], Declare(result, last.value, location=last.location)]
        else:
            self.block += [Declare(result, location=self.location), *body]
        return make_dereference(make_read(result)) if returns_reference else make_read(result)

    def _bind_variable(self, variable: ast.Variable, node: Node) -> Expr:
        name = variable.name or "unnamed"
        if is_thread_block(variable.type):
            return self.lower_rvalue(node)
        if variable.type.kind == "reference":
            return self.lower_reference(node, name, not (variable.type.target and variable.type.target.const))
        value = self.lower_rvalue(node)
        # An image or a sampler cannot be copied.
        return (
            value
            if variable.type.kind == "other"
            else self.declare_temporary(name, value, self.lower_type(variable.type))
        )

    def find_integer_macros(self) -> dict[str, str]:
        functions, expanded = find_reachable_functions([self.kernel]), self.unit.expanded
        macro_values = {
            expansion.name: self.unit.text[expansion.start : expansion.end].strip()
            for expansion in expanded.expansions
            if expansion.source[1] - expansion.source[0] == len(expansion.name)
            and any(function.start <= expansion.start < function.end for function in functions)
        }
        return {
            name: text
            for name, text in macro_values.items()
            if _INTEGER_EXPRESSION.fullmatch(text) and self.is_stable_macro(name)
        }

    def lower_block(self, node: Node) -> Block:
        with self.collect_statements() as block:
            self.lower_statement(node)
        return block

    def lower_statement(self, node: Node) -> None:
        self.statement_count += 1
        if self.statement_count > MAX_STATEMENTS:
            raise self.make_error(
                self.kernel.body, f"with its helpers inlined it has over {MAX_STATEMENTS:,} statements"
            )
        if node.kind in ("goto", "asm"):
            raise self.make_error(
                node, f"{'inline assembly' if node.kind == 'asm' else 'goto'} is not supported"
            )
        if node.kind in ("case", "default"):
            raise self.make_error(node, "this case label is nested in another statement of its switch")
        outer_location, self.location = self.location, SourceLocation(self.unit, node.start)
        if node.kind in ("break", "continue"):
            self.block += self.scopes.lower_jump(node.kind, self.location)
        elif node.kind == "label" or (
            node.kind == "other" and node.children and node.children[-1].kind in ast.LOOPS
        ):
            self.lower_statement(node.children[-1])
        else:
            getattr(self, f"_lower_{node.kind}_statement", self.lower_side_effects)(node)
        self.location = outer_location

    def _lower_empty_statement(self, node: Node) -> None:
        return

    def _lower_block_statement(self, node: Node) -> None:
        position = node.start
        for child in node.children:
            gap = self.unit.text[position : child.start].partition("\n")[2]
            if "#if" not in gap and "#e" not in gap:
                self.block += [
                    Verbatim(comment, location=SourceLocation(self.unit, child.start))
                    for comment in _COMMENT.findall(gap)
                ]
            self.lower_statement(child)
            position = child.end

    def _lower_declare_statement(self, node: Node) -> None:
        for source in (child.variable for child in node.children if child.variable):
            if source.kind == "typedef":
                continue
            if source.space != "private" or source.storage or source.type.kind == "other":
                self._declare_memory_variable(source)
            elif source.init and source.type.kind != "array":
                self.bindings[source] = self._bind_variable(source, source.init)
            else:
                variable = self.names.create_variable(source.name, self.lower_type(source.type))
                self.bindings[source] = make_read(variable)
                self._declare_array(variable, source)

    def _declare_memory_variable(self, source: ast.Variable) -> None:
        if source not in self.bindings:
            type = self.lower_type(source.type)
            type = replace(type, distinct_name="sampler_t") if source.type.kind == "other" else type
            variable = IRVariable(
                source.name if source.storage == "extern" else self.names.allocate_name(source.name),
                type,
                "memory",
            )
            self.names.used_names.add(variable.name)
            self.memory_variables[variable], self.bindings[source] = source, make_read(variable)
            if source.init:
                self.initializers[variable] = (
                    self.lower_initializer_list(source.init)
                    if source.init.kind == "list"
                    else self.lower_rvalue(source.init)
                )

    def _declare_array(self, variable: IRVariable, source: ast.Variable) -> None:
        self.block.append(Declare(variable, zeroed=source.init is not None, location=self.location))
        if source.init and source.init.kind != "call":
            self._initialize_array(make_read(variable), source.init)

    def _initialize_array(self, array: Expr, items: Node) -> None:
        is_multidimensional = array.type.target is not None and array.type.target.kind == "array"
        if items.kind != "list" or (
            is_multidimensional
            and any(item.kind != "list" and item.unwrapped.value != 0 for item in items.children)
        ):
            raise self.make_error(items, "this array's initialiser needs a pair of braces for each dimension")
        for index, item in enumerate(items.children):
            if not is_multidimensional:
                self.block.append(
                    Assign(
                        make_element(array, make_integer(index)),
                        self.lower_rvalue(item),
                        location=self.location,
                    )
                )
            elif item.kind == "list":
                self._initialize_array(make_element(array, make_integer(index)), item)

    def _lower_return_statement(self, node: Node) -> None:
        for value in node.children:
            if self.result is NO_VALUE:
                self.lower_side_effects(value)
            elif self.function.result.type.kind == "reference":
                self.block.append(
                    Assign(self.result, make_address(self.lower_lvalue(value)), location=self.location)
                )
            else:
                self.block.append(Assign(self.result, self.lower_rvalue(value), location=self.location))
        self.block += self.scopes.lower_jump("return", self.location)

    def _lower_if_statement(self, node: Node) -> None:
        test, then_node, *else_nodes = node.children
        if len(else_nodes) > 1 or test.kind == "declare":
            raise self.make_error(
                node, "a declaration in a condition is not supported; move it before the if"
            )
        condition = self.lower_rvalue(test)
        if condition.constant is not None:
            for branch in [then_node] if condition.constant else else_nodes:
                self.lower_statement(branch)
        else:
            self.block.append(
                If(
                    condition,
                    self.lower_block(then_node),
                    self.lower_block(else_nodes[0]) if else_nodes else [],
                    location=self.location,
                )
            )

    def _lower_for_statement(self, node: Node) -> None:
        start, test, step, body = node.children
        self.lower_statement(start)
        initializer = self.block[-1] if self.block and start.kind != "empty" else None
        if (
            isinstance(initializer, Declare)
            and start.kind == "declare"
            and has_uniform_counter(start, step, body)
        ):
            self.uniform_counters.add(initializer.variable)
        loop = self._lower_loop(node, test, step, body) if node not in self.unrolled else None
        if loop and isinstance(initializer, Declare) and start.kind == "declare":
            previous = self.block[self.block.index(loop) - 1]
            loop.counter = initializer.variable if previous is initializer else None
        if loop:
            loop.unroll_key = (
                node if get_counter_values(initializer, loop) and not contains_jump(body) else None
            )
            return
        with self.collect_statements():
            counter_values = get_counter_values(
                initializer, rolled_loop := self._lower_loop(node, test, step, body)
            )
        counter = rolled_loop.condition.args[0]
        source = next(
            variable for variable, bound in self.bindings.items() if bound.variable is counter.variable
        )
        for counter_value in counter_values:
            self.bindings[source] = make_integer(counter_value, counter.type)
            self.lower_statement(body)
        self.bindings[source] = counter
        self.block.append(
            Assign(
                counter,
                make_integer(counter_values[-1] + counter_values.step, counter.type),
                location=self.location,
            )
        )

    def _lower_while_statement(self, node: Node) -> None:
        self._lower_loop(node, node.children[0], None, node.children[-1])

    def _lower_do_statement(self, node: Node) -> None:
        self._lower_loop(node, node.children[1], None, node.children[0])

    def _lower_loop(self, node: Node, test: Node, step: Node | None, body: Node) -> WhileLoop:
        with self.collect_statements() as preheader:
            condition = make_integer(1, BOOL) if test.kind == "empty" else self.lower_rvalue(test)
        scope = self.scopes.push_scope("loop", self.location)
        body_block, after = self.scopes.pop_scope(self.lower_block(body))
        steps = self.lower_block(step) if step else []
        if preheader or node.kind == "do":
            if node.kind == "do":
                preheader, condition = [], make_integer(1, BOOL)
            self.block += preheader
            condition = self.declare_temporary("again", make_cast(condition, BOOL))
            with self.collect_statements() as retest:
                retest.append(
                    Assign(condition, make_cast(self.lower_rvalue(test), BOOL), location=self.location)
                )
            steps += retest
        loop = WhileLoop(
            condition,
            body_block,
            steps,
            scope.break_flag,
            self._find_unroll_pragma(node),
            location=self.location,
        )
        self.block += [loop, *after]
        return loop

    def _find_unroll_pragma(self, node: Node) -> str:
        match = _UNROLL.search(self.unit.text, max(node.start - 200, 0), node.start)
        if match and (not match[2] or match[2].isdigit() or match[2] in self.unit.expanded.macros):
            return f"#pragma unroll {match[2]}".strip()
        return ""

    def _lower_switch_statement(self, node: Node) -> None:
        selector = self.declare_temporary("subject", self.lower_rvalue(node.children[0]))
        entries: list[tuple[Node | None, int]] = []
        body: list[Node] = []
        for child in node.children[-1].children if node.children[-1].kind == "block" else node.children[-1:]:
            while child.kind in ("case", "default"):
                entries.append((child.children[0] if child.kind == "case" else None, len(body)))
                child = child.children[-1]
            body.append(child)
        for declaration in body:
            if declaration.kind == "declare":
                raise self.make_error(
                    declaration,
                    "a declaration directly in a switch is not supported; enclose its case in braces",
                )
        self.scopes.push_scope("switch", self.location)
        chain = next((self._lower_fallthrough(body[index:]) for label, index in entries if label is None), [])
        for label, index in reversed(entries):
            if label:
                chain = [
                    If(
                        make_binary("==", selector, self.lower_rvalue(label), BOOL),
                        self._lower_fallthrough(body[index:]),
                        chain,
                        location=self.location,
                    )
                ]
        chain, after = self.scopes.pop_scope(chain)
        self.block += chain + after

    def _lower_fallthrough(self, nodes: Sequence[Node]) -> Block:
        with self.collect_statements() as block:
            for node in nodes:
                if not always_jumps(block):
                    self.lower_statement(node)
        return block
