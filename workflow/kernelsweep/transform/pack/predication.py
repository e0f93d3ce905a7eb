"""Emits statements for all lanes of a thread, predicating divergent control flow.

A branch on the work-item index is nearly always uniform at run time, so it gets unmasked copies with wide
accesses for those cases. A data-dependent branch executes both arms under masks.
"""

from collections.abc import Callable
from dataclasses import replace

from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    Evaluate,
    Expr,
    If,
    IRVariable,
    Statement,
    Verbatim,
    WarpBarrier,
    WhileLoop,
    find_assigned_variables,
    find_declared_variables,
    find_defined_variables,
    get_operands,
    has_synchronization,
    make_integer,
    make_read,
    walk_expressions,
    walk_statements,
)
from kernelsweep.transform.pack.lane_predicates import LanePredicates
from kernelsweep.transform.pack.loops import choose_unroll_pragma, is_register_bound
from kernelsweep.transform.pack.pairing import is_half, needs_guard
from kernelsweep.transform.pack.printer import (
    ATOM,
    UNARY,
    LaneMask,
    LanePrinter,
    SourceText,
    format_infix,
    parenthesize,
)
from kernelsweep.transform.pack.uniformity import UniformityAnalysis
from kernelsweep.transform.pack.vectorize_expressions import ExpressionVectorizer, needs_broadcast
from kernelsweep.transform.pack.vectorize_memory import get_access_span, suggest_lanes_name

# Straight-line code becomes compute-bound at about this many expression nodes.
MIN_COMPUTE_BOUND_NODES = 200


class StatementEmitter:
    def __init__(self, printer: LanePrinter, body: Block) -> None:
        self.printer, self.uniformity, self.dialect = printer, printer.uniformity, printer.dialect
        self.vectorizer = ExpressionVectorizer(printer)
        self.memory = self.vectorizer.memory
        self.vectorizer.broadcasts = (
            needs_broadcast(body, self.uniformity, self.dialect)
            and len(list(walk_expressions(body))) > MIN_COMPUTE_BOUND_NODES
        )
        self.predicates = LanePredicates(printer, body)

    def emit_block(self, block: Block, mask: LaneMask | None) -> None:
        """Emit `block` under `mask`. The caller guarantees an active lane, unless `mask.may_be_empty`."""
        available_loads, outer_block = self.memory.available_loads, self.memory.current_block
        self.memory.available_loads, self.memory.current_block = dict(available_loads), block
        for statement in block:
            self._emit_statement(statement, mask)
            self.memory.invalidate_loads([statement])
        self.memory.available_loads, self.memory.current_block = available_loads, outer_block

    def declare_mask(self, words: str, *, partial: bool = False, bounds: bool = True) -> LaneMask:
        mask = LaneMask(self.printer.names.allocate_name("on"), partial, bounds)
        self.printer.emit_line(f"kp_mask {mask.name}[{self.printer.width // 2}];")
        self.printer.emit_pair_loop(f"{mask.name}[k] = {words}")
        return mask

    def _emit_statement(self, statement: Statement, mask: LaneMask | None) -> None:
        printer = self.printer
        match statement:
            case Verbatim(text):
                printer.emit_line(text)
            case WarpBarrier(member_mask):
                printer.emit_line(f"__syncwarp(kp_threads({member_mask:#x}u));")
            case Declare(variable, value, zeroed) if not self.uniformity.is_varying(variable):
                start = (
                    printer.format_expression(value)
                    if value
                    else self.dialect.zero_initializer
                    if zeroed
                    else ""
                )
                printer.emit_line(
                    printer.format_declarator(variable.type.unqualified, variable.name)
                    + (f" = {start};" if start else ";")
                )
            case Declare(variable, None, zeroed):
                printer.declare_variable(
                    variable, zeroed=zeroed or variable in printer.paired or variable.type.kind != "array"
                )
            case Declare(variable, Expr("shuffle") as value):
                self._emit_shuffle(variable, value)
            case Declare(variable, Expr() as value):
                self._emit_assignment(make_read(variable), value, mask, declare=True)
            case Assign(target, value) if self.uniformity.get_lane_info(target).stride is not None and (
                target.private_variable or self.uniformity.is_uniform(value)
            ):
                printer.emit_line(f"{self._format_scalar_assignment(statement)};")
            case Assign(target, value) if target.private_variable:
                self._emit_assignment(target, value, mask, guarded=statement in self.uniformity.guarded)
            case Assign(target, value):
                self._emit_store(target, value, mask)
            case Evaluate(value) if printer.width == 1:
                printer.emit_line(f"{printer.format_expression(value)};")
            case Evaluate(value):
                self._emit_effect(value, mask)
            case If():
                self._emit_branch(statement, mask)
            case WhileLoop():
                self._emit_loop(statement, mask)

    def _emit_loop(self, loop: WhileLoop, mask: LaneMask | None) -> None:
        vectorizer = self.vectorizer
        self.memory.invalidate_loads([loop])
        outer = vectorizer.broadcasts, vectorizer.loop_variant_variables
        vectorizer.broadcasts = needs_broadcast(loop.body, self.uniformity, self.dialect)
        vectorizer.loop_variant_variables = None if loop.unroll_key else find_defined_variables([loop])
        if self.uniformity.is_divergent(loop):
            self._emit_divergent_loop(loop, mask)
        else:
            self._emit_uniform_loop(loop, mask)
        vectorizer.broadcasts, vectorizer.loop_variant_variables = outer

    def _format_scalar_assignment(self, assign: Assign) -> str:
        target, operator, value = assign.target, "=", assign.value
        if (
            value.op == "binary"
            and value.args[0] == target
            and value.text in "+-*/"
            and not is_half(target.type, self.dialect)
        ):
            operator, value = f"{value.text}=", value.args[1]
        return f"{self.printer.format_expression(target)} {operator} {self.printer.format_expression(value)}"

    def _emit_assignment(
        self,
        target: Expr,
        value: Expr,
        mask: LaneMask | None,
        *,
        declare: bool = False,
        guarded: bool = False,
    ) -> None:
        printer = self.printer
        paired = target.private_variable in printer.paired
        pair = self.vectorizer.format_pair(value, mask)[0] if paired else ""
        if not paired:
            value, target = (
                self.vectorizer.vectorize_rvalue(value, mask),
                self.vectorizer.vectorize_lvalue(target, mask),
            )
            guarded = guarded or needs_guard(value, self.dialect) or target.may_have_side_effects
        if declare and target.variable:
            printer.declare_variable(target.variable, zeroed=bool(mask and guarded))
        if paired:
            destination = f"{printer.format_pair_array(target)}[k]"
            printer.emit_pair_loop(
                f"{destination} = "
                + (f"kp_blend({mask.name}[k], {pair}, {destination})" if mask and guarded else pair)
            )
        else:
            printer.emit_lane_loop(
                f"{printer.format_expression(target, 'l')} = {printer.format_expression(value, 'l')}",
                mask if guarded else None,
            )

    def _emit_store(self, target: Expr, value: Expr, mask: LaneMask | None) -> None:
        # All lanes are computed before any is stored: the compiler could not move a load past a store.
        if get_access_span(target, self.uniformity) and not (mask and mask.partial):
            value = self.vectorizer.materialize_value(value, mask, suggest_lanes_name(target))
        elif value.may_have_side_effects:
            value = self.vectorizer.materialize_value(value, mask)
        else:
            value = self.vectorizer.vectorize_rvalue(value, mask)
        self.memory.emit_store(self.vectorizer.vectorize_lvalue(target, mask), value, mask)

    def _emit_effect(self, effect: Expr, mask: LaneMask | None) -> None:
        printer, effect = self.printer, self.vectorizer.vectorize_rvalue(effect, mask)
        if not (
            effect.builtin.operation == "atomic_add"
            and effect.type.scalar_kind
            and self.uniformity.is_uniform(effect.args[0])
            and effect.type.size >= 4
        ):
            printer.emit_lane_loop(printer.format_expression(effect, "l"), mask)
            return
        # Sum the lanes first, since atomic additions to one address serialize.
        total = printer.names.create_variable("total", effect.type)
        printer.emit_line(f"{printer.format_declarator(total.type, total.name)} = 0;")
        printer.emit_lane_loop(f"{total.name} += {printer.format_expression(effect.args[1], 'l')}", mask)
        printer.emit_line(
            f"{printer.format_expression(effect.replace_args([effect.args[0], make_read(total)]))};"
        )

    def _emit_shuffle(self, variable: IRVariable, shuffle: Expr) -> None:
        """Emit a shuffle for all lanes, including inactive ones: other threads wait at each shuffle.

        A warp of 32 work-items is a segment of 32 / width threads.
        """
        printer, (value, source) = self.printer, shuffle.args
        sent = printer.declare_temporary("offer", value.type)
        printer.emit_lane_loop(
            f"{printer.format_expression(sent, 'l')} = {printer.format_expression(value, 'l')}"
        )
        # If all threads read the same lane index, the sender can select it: one shuffle per lane suffices.
        same_lane = "true" if shuffle.text == "uniform" else "false"
        printer.paired.discard(variable)
        printer.declare_variable(variable)
        printer.emit_lane_loop(
            f"{variable.name}[l] = kp_shuffle({printer.format_pair_array(sent)}, "
            f"{printer.format_expression(source, 'l')}, {shuffle.number:#x}u, {same_lane})"
        )

    def _emit_branch(self, branch: If, mask: LaneMask | None) -> None:
        printer, condition = self.printer, branch.condition
        if self.uniformity.is_uniform(condition):
            with printer.emit_braces(f"if ({printer.format_expression(condition)})"):
                self.emit_block(branch.then_block, mask)
            if branch.else_block:
                with printer.emit_braces("else"):
                    self.emit_block(branch.else_block, mask)
        elif (
            mask
            or not self._should_duplicate(condition, both_arms := branch.then_block + branch.else_block)
            or self._is_word_maskable(both_arms)
            # A second copy of a register-bound loop would worsen the register allocation of the first.
            or any(
                isinstance(statement, WhileLoop)
                and is_register_bound(statement, self.uniformity, self.dialect)
                for statement in both_arms
            )
        ):
            self._emit_masked_branch(branch, mask, partial=bool(mask and mask.partial))
        else:
            with printer.emit_braces(f"if ({self.predicates.build_all_lanes_test(condition, True)[0]})"):
                self.emit_block(branch.then_block, None)
            if branch.else_block:
                with printer.emit_braces(
                    f"else if ({self.predicates.build_all_lanes_test(condition, False)[0]})"
                ):
                    self.emit_block(branch.else_block, None)
            with printer.emit_braces("else"):
                self._emit_masked_branch(branch, None, partial=True)

    def _emit_masked_branch(self, branch: If, mask: LaneMask | None, *, partial: bool) -> None:
        def emit_arm_mask(words: SourceText) -> LaneMask:
            text = format_infix("&", (f"{mask.name}[k]", ATOM), words)[0] if mask else words[0]
            return self.declare_mask(
                text, partial=partial, bounds=self.predicates.may_check_bounds(branch.condition, mask)
            )

        active = emit_arm_mask(self.vectorizer.format_mask_word(branch.condition, mask))
        self._emit_masked_block(branch.then_block, active)
        if branch.else_block:
            self._emit_masked_block(branch.else_block, emit_arm_mask((f"~{active.name}[k]", UNARY)))

    def _emit_masked_block(self, block: Block, mask: LaneMask) -> None:
        def replace_word_load(value: Expr) -> Expr | None:
            """A word load has its own guard, and the compiler can schedule it early."""
            if value.op != "index" or any(arg.may_have_side_effects for arg in value.args):
                return None
            return (
                make_integer(1) if self.memory.can_load_masked_words(value, mask.may_check_bounds) else None
            )

        # Several loads are faster under one guard, where they can share words.
        has_single_access = (
            sum(node.op == "index" and node.in_memory for node in walk_expressions(block)) <= 1
        )
        may_be_empty = (
            _is_speculatable(block, self.dialect, replace_word_load) if has_single_access else False
        )
        with self.printer.emit_braces("" if may_be_empty else f"if (KP_ANY({mask.name}))"):
            self.emit_block(block, replace(mask, may_be_empty=may_be_empty))

    def _emit_uniform_loop(self, loop: WhileLoop, mask: LaneMask | None) -> None:
        printer, step, start = self.printer, loop.step, ""
        head = f"while ({printer.format_expression(loop.condition)})"
        single_step = step[0] if len(step) == 1 else None
        if (
            isinstance(single_step, Assign)
            and single_step.target.private_variable
            and not self.uniformity.is_varying(single_step.target.private_variable)
        ):
            if loop.counter and not self.uniformity.is_varying(loop.counter):
                start = printer.lines.pop().strip()
            head, step = (
                f"for ({start or ';'} {printer.format_expression(loop.condition)}; "
                f"{self._format_scalar_assignment(single_step)})",
                [],
            )
        register_bound = (
            not (mask and mask.partial)
            and self.dialect.has_register_hints
            and is_register_bound(loop, self.uniformity, self.dialect)
        )
        live_in_pairs = self._find_live_in_pairs(loop) if register_bound else []
        self._emit_register_copies(live_in_pairs)
        self._emit_unroll_pragma(loop, mask)
        stop: Block = (
            [Verbatim(f"if ({loop.break_flag.name}) break;", location=loop.location)]
            if loop.break_flag
            else []
        )
        with printer.emit_braces(head):
            self.emit_block(loop.body + stop + step, mask)
        self._emit_register_copies(
            [variable for variable in live_in_pairs if variable in find_assigned_variables(loop.body)]
        )

    def _find_live_in_pairs(self, loop: WhileLoop) -> list[IRVariable]:
        """Return the paired variables that `loop` uses and does not declare."""
        body_locals = find_declared_variables(loop.body)
        used = dict.fromkeys(node.variable for node in walk_expressions(loop.body) if node.variable)
        return [
            variable
            for variable in used
            if variable in self.printer.paired
            and variable not in body_locals
            and is_half(variable.type, self.dialect)
        ]

    def _emit_register_copies(self, variables: list[IRVariable]) -> None:
        for variable in variables:
            self.printer.emit_pair_loop(f"{variable.name}[k] = kp_apart({variable.name}[k])")

    def _emit_unroll_pragma(self, loop: WhileLoop, mask: LaneMask | None) -> None:
        if line := choose_unroll_pragma(loop, self.uniformity, self.dialect, mask):
            self.printer.emit_line(line)

    def _emit_divergent_loop(self, loop: WhileLoop, mask: LaneMask | None) -> None:
        printer, partial = self.printer, bool(mask and mask.partial)
        if not mask and not loop.break_flag and self._should_duplicate(loop.condition, loop.body + loop.step):
            self._emit_unroll_pragma(loop, mask)
            with printer.emit_braces(
                f"while ({self.predicates.build_all_lanes_test(loop.condition, True)[0]})"
            ):
                self.emit_block(loop.body + loop.step, None)
            partial = True
        active = self.declare_mask(f"{mask.name}[k]" if mask else "~0u", partial=partial)
        available_loads = dict(self.memory.available_loads)
        with printer.emit_braces("while (true)"):
            if not loop.condition.constant:
                printer.emit_pair_loop(
                    f"{active.name}[k] &= {self.vectorizer.format_mask_word(loop.condition, active)[0]}"
                )
                printer.emit_line(f"if (!KP_ANY({active.name})) break;")
            self.emit_block(loop.body, active)
            self.memory.invalidate_loads(loop.body)
            if loop.break_flag:
                exited = self.vectorizer.format_mask_word(make_read(loop.break_flag), active)
                printer.emit_pair_loop(f"{active.name}[k] &= ~{parenthesize(exited, ATOM)}")
                printer.emit_line(f"if (!KP_ANY({active.name})) break;")
            self.emit_block(loop.step, active)
        self.memory.available_loads = available_loads

    def _should_duplicate(self, condition: Expr, block: Block) -> bool:
        # Threads that took different copies would wait at different barriers.
        return (
            not self.predicates.is_data_dependent(condition)
            and not _is_speculatable(block, self.dialect)
            and not has_synchronization(block)
        )

    def _is_word_maskable(self, block: Block) -> bool:
        """Return whether all accesses of `block` stay wide under a mask, as at the edge of a stencil."""
        if any(isinstance(statement, WhileLoop) for statement in walk_statements(block)):
            return False
        accesses = [
            node
            for node in walk_expressions(block)
            if node.op == "index" and node.in_memory and not self.uniformity.is_uniform(node)
        ]
        return bool(accesses) and all(self.memory.can_load_masked_words(access, True) for access in accesses)


def find_paired_variables(body: Block, uniformity: UniformityAnalysis, dialect: Dialect) -> set[IRVariable]:
    """Return the varying halves, and uniformly indexed arrays of them, whose address is not taken."""
    halves = {
        variable
        for variable in find_declared_variables(body)
        if is_half(variable.type.element_type, dialect) and uniformity.is_varying(variable)
    }
    indexed_per_lane = {
        node.private_variable
        for node in walk_expressions(body)
        if node.op == "index" and not uniformity.is_uniform(node.args[1])
    }
    return halves - indexed_per_lane - uniformity.escaped


def _is_speculatable(
    block: Block, dialect: Dialect, exempt: Callable[[Expr], Expr | None] = lambda _: None
) -> bool:
    """Return whether `block` is pure arithmetic, which is cheaper to execute than to test its mask.

    `exempt` replaces the subexpressions that need no guard.
    """
    for statement in walk_statements(block):
        comment = isinstance(statement, Verbatim) and statement.text.startswith("/")
        private = isinstance(statement, Declare | If) or (
            isinstance(statement, Assign) and not statement.target.in_memory
        )
        if not (comment or private) or any(
            needs_guard(operand.rewrite_nodes(exempt), dialect) for operand in get_operands(statement)
        ):
            return False
    return True
