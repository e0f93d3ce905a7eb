"""Backward liveness analysis at branches and loops."""

from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    If,
    IRVariable,
    Statement,
    WhileLoop,
    get_operands,
)

LiveSet = frozenset[IRVariable]


class Liveness:
    def __init__(self, block: Block) -> None:
        self.live_out: dict[Statement, LiveSet] = {}
        """The variables that are live after each branch or loop."""
        self.else_live_in: dict[If, LiveSet] = {}
        """The variables that are live on entry to each branch's else block."""
        self._upward_exposed: dict[WhileLoop, LiveSet] = {}
        self._compute_live_in(block, frozenset())

    def _compute_live_in(self, block: Block, live: LiveSet) -> LiveSet:
        for statement in reversed(block):
            reads = get_operands(statement)
            match statement:
                case Declare(variable):
                    live -= {variable}
                case Assign(target) if target.variable:
                    live, reads = live - {target.variable}, reads[1:]
                case If(_, then_block, else_block):
                    self.live_out[statement] = live
                    self.else_live_in[statement] = self._compute_live_in(else_block, live)
                    live = self.else_live_in[statement] | self._compute_live_in(then_block, live)
                case WhileLoop():
                    self.live_out[statement] = live
                    if statement not in self._upward_exposed:
                        self._upward_exposed[statement] = (
                            self._compute_iteration_live_in(statement, frozenset())
                            | statement.condition.variables
                        )
                    live |= self._upward_exposed[statement]
                    self._compute_iteration_live_in(statement, live)
            live = live.union(*(operand.variables for operand in reads))
        return live

    def _compute_iteration_live_in(self, loop: WhileLoop, live: LiveSet) -> LiveSet:
        live = self._compute_live_in(loop.step, live)
        return self._compute_live_in(
            loop.body, live | self.live_out[loop] | ({loop.break_flag} if loop.break_flag else set())
        )
