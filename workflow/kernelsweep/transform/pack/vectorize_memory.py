"""Vectorizes contiguous memory accesses into aligned words of up to 16 bytes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd

from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    Evaluate,
    Expr,
    IRVariable,
    find_assigned_variables,
    has_synchronization,
    make_address,
    make_dereference,
    make_read,
    walk_expressions,
    walk_statements,
)
from kernelsweep.transform.pack.pairing import is_half
from kernelsweep.transform.pack.printer import LaneMask, LanePrinter, format_address_space
from kernelsweep.transform.pack.uniformity import MAX_WORD_BYTES, LaneInfo, UniformityAnalysis


@dataclass(frozen=True)
class _AccessSpan:
    """The byte range of all lanes, relative to the aligned word that contains the first lane."""

    word: int
    start: int
    end: int

    def split_into_words(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the fewest aligned `(offset, size)` words that exactly cover the bytes `start` to `end`."""
        while start < end:
            size = min(gcd(start, self.word), 1 << (end - start).bit_length() - 1)
            yield start, size
            start += size


def get_access_span(lvalue: Expr, uniformity: UniformityAnalysis) -> _AccessSpan | None:
    """Return the span of `lvalue`; None unless its lanes are contiguous and a wider word is aligned."""
    info, size = uniformity.get_address_info(lvalue), lvalue.type.size
    word = gcd(info.modulus, size * uniformity.width, MAX_WORD_BYTES)
    if not size or info.stride != size or lvalue.type.volatile or lvalue.type.kind == "array":
        return None
    if info.residue % word % size:
        word = gcd(word, info.residue)
    if word <= gcd(size, MAX_WORD_BYTES) and word < MAX_WORD_BYTES:
        return None
    return _AccessSpan(word, info.residue % word, info.residue % word + size * uniformity.width)


class MemoryVectorizer:
    def __init__(self, printer: LanePrinter) -> None:
        self.printer, self.uniformity = printer, printer.uniformity
        self.available_loads: dict[Expr, Expr] = {}
        """The available loads: the temporary that holds each lvalue's current value."""
        self._unmasked_loads: set[Expr] = set()
        self.current_block: Block = []
        """The block being emitted, whose accesses prove which bytes are in bounds."""

    def invalidate_loads(self, block: Block) -> None:
        """Invalidate the available loads that `block` may overwrite or whose address it may change."""
        if not self.available_loads:
            return
        stores = any(
            isinstance(statement, Assign) and statement.target.in_memory
            for statement in walk_statements(block)
        )
        if (
            stores
            or has_synchronization(block)
            or any(node.op == "effect" for node in walk_expressions(block))
        ):
            self.available_loads = {}
        changed = find_assigned_variables(block)
        self.available_loads = {
            lvalue: temporary
            for lvalue, temporary in self.available_loads.items()
            if not lvalue.variables & changed
        }

    def emit_load(self, lvalue: Expr, mask: LaneMask | None) -> Expr | None:
        """Return a temporary with the lanes of `lvalue`, or None if they cannot be loaded together."""
        if lvalue in self.available_loads:
            return self.available_loads[lvalue]
        span = get_access_span(lvalue, self.uniformity)
        by_word = mask is not None and self.can_load_masked_words(lvalue, mask.may_check_bounds)
        if span is None or (mask and mask.partial and not by_word):
            return None
        # All of the first word is readable, since an aligned buffer starts at a word boundary.
        start = span.start if span.word - span.start == 2 else 0
        end = span.end + -span.end % span.word
        tail_is_accessed = self._is_known_accessed(
            lvalue, end - span.word - span.start, span.word, mask if by_word else None
        )
        if not tail_is_accessed and not (
            self.uniformity.get_address_info(lvalue).has_row_offset
            and span.end % span.word > lvalue.type.size
        ):
            end = span.end
        paired = is_half(lvalue.type, self.printer.dialect)
        window = self._declare_window(lvalue, span, end, paired=paired, zeroed=bool(mask or span.start))
        if mask and not by_word:
            with self.printer.emit_braces(f"if (KP_ALL({mask.name}))"):
                self._emit_word_transfers("KP_LOAD", window, lvalue, span, start, end)
            with self.printer.emit_braces("else"):
                self._load_lanes(window, lvalue, mask, span.start // lvalue.type.size)
        else:
            self._emit_word_transfers("KP_LOAD", window, lvalue, span, start, end, mask)
        self.available_loads[lvalue] = window
        (self._unmasked_loads.discard if mask else self._unmasked_loads.add)(lvalue)
        return window

    def can_load_masked_words(self, lvalue: Expr, bounds: bool) -> bool:
        """Return whether inactive lanes may be loaded together with an active lane of the same word.

        That cannot fault, but is avoided if `bounds` says that the mask may mark the end of the buffer.
        """
        span = get_access_span(lvalue, self.uniformity)
        if span is None or span.word % lvalue.type.size or lvalue.op != "index":
            return False
        index = self.uniformity.get_lane_info(lvalue.args[1])
        # An unsigned index wraps around at a word boundary, unless the pointer has an offset.
        wraps = not lvalue.args[1].type.signed and (index.residue * lvalue.type.size - span.start) % span.word
        return (self.uniformity.get_address_info(lvalue).has_row_offset or not bounds) and not wraps

    def rebase_to_first_lane(self, lvalue: Expr) -> Expr:
        """Return `lvalue` addressed through a pointer to lane 0, which avoids per-lane address arithmetic."""
        info, size = self.uniformity.get_address_info(lvalue), lvalue.type.size
        if lvalue.op != "index" or not size or not info.stride or info.stride % size or lvalue.type.target:
            return lvalue
        if not all(
            self.uniformity.is_wrap_free(self.uniformity.get_lane_info(node), node.type)
            for node in lvalue.walk()
            if node.type.scalar_kind == "int"
        ):
            return lvalue
        if lvalue.args[0].variable and lvalue.args[1].constant == 0:
            return lvalue
        first = self.printer.names.create_variable(
            suggest_lanes_name(lvalue).replace("lanes", "first"), make_address(lvalue).type
        )
        declarator = self.printer.format_declarator(first.type, first.name)
        self.printer.emit_line(f"{declarator} = &{self.printer.format_expression(lvalue)};")
        self.uniformity.variables[first] = LaneInfo(info.stride)
        return make_dereference(make_read(first))

    def emit_store(self, lvalue: Expr, value: Expr, mask: LaneMask | None) -> None:
        """Store `value`, which must be safe to evaluate in every lane, to the active lanes of `lvalue`."""
        printer, span = self.printer, get_access_span(lvalue, self.uniformity)
        if span is None or (mask and mask.partial):
            self._store_lanes(lvalue, value, mask)
            return
        window = value
        if span.start or value.variable not in printer.aligned or value.variable in printer.shifts:
            window = self._declare_window(lvalue, span, span.end, paired=False, zeroed=False)
            printer.emit_lane_loop(
                f"{printer.format_expression(window, 'l')} = {printer.format_expression(value, 'l')}"
            )
        if mask:
            with printer.emit_braces(f"if (KP_ALL({mask.name}))"):
                self._emit_word_transfers("KP_STORE", window, lvalue, span, span.start, span.end)
            with printer.emit_braces("else"):
                self._store_lanes(lvalue, value, mask)
        else:
            self._emit_word_transfers("KP_STORE", window, lvalue, span, span.start, span.end)

    def _store_lanes(self, lvalue: Expr, value: Expr, mask: LaneMask | None) -> None:
        lvalue = self.rebase_to_first_lane(lvalue) if mask else lvalue
        self.printer.emit_lane_loop(
            f"{self.printer.format_expression(lvalue, 'l')} = {self.printer.format_expression(value, 'l')}",
            mask,
        )

    def _declare_window(
        self, lvalue: Expr, span: _AccessSpan, end: int, *, paired: bool, zeroed: bool
    ) -> Expr:
        count = -(-end // lvalue.type.size)
        window = self.printer.declare_temporary(
            suggest_lanes_name(lvalue), lvalue.type, paired=paired, zeroed=zeroed, aligned_lanes=count
        )
        if span.start and window.variable:
            self.printer.shifts[window.variable] = span.start // lvalue.type.size
        return window

    def _load_lanes(self, window: Expr, lvalue: Expr, mask: LaneMask, shift: int) -> None:
        printer, lvalue = self.printer, self.rebase_to_first_lane(lvalue)
        if window.variable in printer.paired:
            lane = f"l + {shift}" if shift else "l"
            printer.emit_lane_loop(
                f"KP_SET_LANE({printer.format_pair_array(window)}, {lane}, "
                f"{printer.format_expression(lvalue, 'l')})",
                mask,
            )
        else:
            printer.emit_lane_loop(
                f"{printer.format_expression(window, 'l')} = {printer.format_expression(lvalue, 'l')}", mask
            )

    def _emit_word_transfers(
        self,
        macro: str,
        window: Expr,
        lvalue: Expr,
        span: _AccessSpan,
        start: int,
        end: int,
        mask: LaneMask | None = None,
    ) -> None:
        """Emit `macro` for each word from `start` to `end`; with `mask`, only those with an active lane."""
        printer, element_size = self.printer, lvalue.type.size
        self.uniformity.used_assumptions |= self.uniformity.get_address_info(lvalue).assumptions
        space = f"{format_address_space(lvalue.type)}, " if printer.dialect.language == "opencl" else ""
        # NVIDIA's OpenCL cannot build a word from eight separate halves, which small structs may hold.
        limit_word_size = printer.dialect.hides_alignment and not lvalue.type.scalar_kind and element_size < 8
        for offset, size in replace(
            span, word=min(span.word, 8 if limit_word_size else MAX_WORD_BYTES)
        ).split_into_words(start, end):
            first, last = (
                max(offset - span.start, 0) // element_size,
                min((offset + size - span.start) // element_size, printer.width),
            )
            # The address is relative to a lane in this word, since an unsigned index may wrap before it.
            lane = first if span.start else 0
            back_offset = span.start // element_size + lane
            base = f"&{printer.format_expression(lvalue, str(lane))}" + (
                f" - {back_offset}" if back_offset else ""
            )
            line = f"{macro}({printer.format_pair_array(window)}, {space}{base}, {offset}, {size});"
            if mask and not self._is_known_accessed(lvalue, offset - span.start, size, mask):
                line = f"if (KP_SOME({mask.name}, {first}, {last})) {line}"
            printer.emit_line(line)

    def _is_known_accessed(self, lvalue: Expr, start: int, size: int, mask: LaneMask | None) -> bool:
        """Return whether an unconditional access covers `size` bytes at `start` from lane 0 of `lvalue`."""
        others = [load for load in self.available_loads if load in self._unmasked_loads]
        pack_bytes = lvalue.type.size * self.uniformity.width
        # Under a mask, an adjacent access proves a word in bounds only if all its lanes are in that word.
        if not mask or (size == pack_bytes and not mask.may_be_empty):
            simple: Block = [
                statement
                for statement in self.current_block
                if isinstance(statement, Declare | Assign | Evaluate)
            ]
            others += [
                lvalue,
                *(node for node in walk_expressions(simple) if node.op == "index" and node.in_memory),
            ]
        terms, offset = _linearize_address(lvalue)
        return any(
            other_terms == terms and 0 <= offset + start - other_offset <= pack_bytes - size
            for other_terms, other_offset in (
                _linearize_address(access) for access in others if access.type.size == lvalue.type.size
            )
        )


def suggest_lanes_name(lvalue: Expr) -> str:
    source: IRVariable | None = None
    while lvalue.args and not source:
        lvalue = lvalue.args[0]
        source = lvalue.variable
    return f"{source.name.rpartition(':')[2]}_lanes" if source else "lanes"


def _linearize_address(lvalue: Expr) -> tuple[Counter[Expr], int]:
    """Return the address of `lvalue` as symbolic terms with coefficients, and a byte offset."""
    terms: Counter[Expr] = Counter()

    def collect_terms(value: Expr, scale: int) -> int:
        if value.op == "const" and value.number is not None:
            return scale * value.number
        if value.op == "binary" and value.type.scalar_kind == "int" and value.text in ("+", "-"):
            return collect_terms(value.args[0], scale) + collect_terms(
                value.args[1], scale if value.text == "+" else -scale
            )
        if value.op == "cast" and value.args[0].type.scalar_kind == "int" and value.type.size >= 4:
            return collect_terms(value.args[0], scale)
        terms[value] += scale
        return 0

    if lvalue.op != "index":
        return Counter([lvalue]), 0
    terms[lvalue.args[0]] += 1
    return terms, collect_terms(lvalue.args[1], lvalue.type.size)
