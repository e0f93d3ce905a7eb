"""Replaces `return`, `break` and `continue` with flags and structured branches."""

from dataclasses import dataclass, field
from typing import Literal

from kernelsweep.transform.ir.nodes import (
    BOOL,
    Assign,
    Block,
    Declare,
    If,
    IRVariable,
    Jump,
    NameAllocator,
    SourceLocation,
    make_integer,
    make_negation,
    make_read,
)


@dataclass(eq=False)
class _JumpScope:
    """A function body, one loop iteration, or a switch."""

    kind: Literal["function", "loop", "switch"]
    location: SourceLocation
    break_flag: IRVariable | None = None
    """Set to end a loop after the current iteration."""
    exit_flag: IRVariable | None = None
    """Set when a jump in a nested scope exits this one."""
    outer_targets: list["_JumpScope"] = field(default_factory=list)


class JumpStructurizer:
    def __init__(self, names: NameAllocator) -> None:
        self.names = names
        self.stack: list[_JumpScope] = []

    def push_scope(self, kind: Literal["function", "loop", "switch"], location: SourceLocation) -> _JumpScope:
        self.stack.append(_JumpScope(kind, location))
        return self.stack[-1]

    def lower_jump(self, keyword: str, location: SourceLocation) -> Block:
        """Return the statements for `keyword`, which is `return`, `break` or `continue`."""
        kinds = {"return": ("function",), "break": ("loop", "switch"), "continue": ("loop",)}[keyword]
        target = next(scope for scope in reversed(self.stack) if scope.kind in kinds)
        flags = self._set_break_flag(target, location) if keyword == "break" else []
        return flags + self._exit_scope(target, location)

    def pop_scope(self, block: Block) -> tuple[Block, Block]:
        """Pop the innermost scope; return `block` without jumps, and the code to follow the construct."""
        scope = self.stack.pop()
        flags: Block = [
            Declare(flag, make_integer(0, BOOL), location=scope.location)
            for flag in (scope.break_flag, scope.exit_flag)
            if flag
        ]
        after: Block = [
            If(make_read(target.exit_flag), self._exit_scope(target, scope.location), location=scope.location)
            for target in scope.outer_targets
            if target.exit_flag
        ]
        return flags + self._eliminate_jumps(block, None), after

    def _set_break_flag(self, scope: _JumpScope, location: SourceLocation) -> Block:
        if scope.kind != "loop":
            return []
        scope.break_flag = scope.break_flag or self.names.create_variable("stop", BOOL)
        return [_set_flag(scope.break_flag, location)]

    def _exit_scope(self, target: _JumpScope, location: SourceLocation) -> Block:
        innermost = self.stack[-1]
        if innermost is target:
            return [Jump(location=location)]
        target.exit_flag = target.exit_flag or self.names.create_variable("left", BOOL)
        if target not in innermost.outer_targets:
            innermost.outer_targets.append(target)
        return [
            _set_flag(target.exit_flag, location),
            *self._set_break_flag(innermost, location),
            Jump(location=location),
        ]

    def _eliminate_jumps(self, block: Block, jump_flag: IRVariable | None) -> Block:
        """Return `block` without `Jump`s. Each jump sets `jump_flag`, if given, for the following code."""
        index = next((index for index, statement in enumerate(block) if _may_jump([statement])), None)
        if index is None:
            return block
        prefix, branch, rest = block[:index], block[index], block[index + 1 :]
        location = branch.location
        if not isinstance(branch, If):
            return [*prefix, _set_flag(jump_flag, location)] if jump_flag else prefix
        then_block, else_block, after = branch.then_block, branch.else_block, Block()
        if always_jumps(then_block):
            else_block = else_block + rest
        elif always_jumps(else_block):
            then_block = then_block + rest
        elif rest:
            if not jump_flag:
                jump_flag = self.names.create_variable("skip", BOOL)
                prefix.append(Declare(jump_flag, make_integer(0, BOOL), location=location))
            after = [
                If(
                    make_negation(make_read(jump_flag)),
                    self._eliminate_jumps(rest, jump_flag),
                    location=location,
                )
            ]
        then_block, else_block = (
            self._eliminate_jumps(then_block, jump_flag),
            self._eliminate_jumps(else_block, jump_flag),
        )
        branch = (
            If(branch.condition, then_block, else_block, location=location)
            if then_block
            else If(make_negation(branch.condition), else_block, location=location)
        )
        return [*prefix, *([branch] if branch.then_block else []), *after]


def _set_flag(flag: IRVariable, location: SourceLocation) -> Assign:
    return Assign(make_read(flag), make_integer(1, BOOL), location=location)


def _may_jump(block: Block) -> bool:
    return any(
        isinstance(statement, Jump)
        or (isinstance(statement, If) and _may_jump(statement.then_block + statement.else_block))
        for statement in block
    )


def always_jumps(block: Block) -> bool:
    return any(
        isinstance(statement, Jump)
        or (
            isinstance(statement, If)
            and always_jumps(statement.then_block)
            and always_jumps(statement.else_block)
        )
        for statement in block
    )
