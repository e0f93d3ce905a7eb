"""Infer the params, arguments and launches of a kernel.yaml, and format it."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.signature import Field, Parameter, Signature
from kernelsweep.kernel_spec.access_analysis import KernelUsage
from kernelsweep.kernel_spec.polynomial import Polynomial

_BLOCKS = {
    1: {"BLOCK": 256},
    2: {"BLOCK_X": 16, "BLOCK_Y": 16},
    3: {"BLOCK_X": 8, "BLOCK_Y": 8, "BLOCK_Z": 4},
}
_LOG2_OPERATION_COUNT = 21
_MAX_LENGTHS = {"buffer": 2**24, "local": 2**12}
_FOOTER = """\
# Without a reference, outputs are checked against the kernel itself in fp64. To state one:
# reference:
#   {output}: a NumPy expression of the arguments, or file.py:function
# work: {{flops: {items}}}"""


@dataclass(frozen=True)
class AnalyzedKernel:
    signature: Signature
    usage: KernelUsage
    has_guessed_template_arguments: bool
    """Whether it is a template whose arguments the user did not give."""


def _format_scalar(text: object) -> str:
    """Format `text` as a YAML scalar, quoted unless it is certainly safe as a plain scalar."""
    plain = re.fullmatch(r"[\w.(][\w.()/*+ -]*", str(text)) and not re.fullmatch(
        r"0\d+|null|true|false", str(text)
    )
    return str(text) if plain else json.dumps(str(text), ensure_ascii=False)


def _format_list(items: Sequence[object]) -> str:
    return _format_scalar(items[0]) if len(items) == 1 else f"[{', '.join(map(_format_scalar, items))}]"


def _format_line(text: str, comment: str = "") -> str:
    return f"{text:<59} # {comment}" if comment else text


class KernelSpecGenerator:
    """A generated kernel.yaml. `missing` lists undefined macros; `identifiers` has the source's names."""

    def __init__(
        self,
        kernels: Sequence[AnalyzedKernel],
        defines: Mapping[str, int | str],
        missing: Sequence[str],
        identifiers: set[str],
    ) -> None:
        self.kernels, self.missing, self.identifiers = kernels, missing, identifiers
        self.defines = dict(defines)
        self._fractions = itertools.cycle((0.75, 0.875, 1.125, 1.25))
        self.params = {
            parameter.name: 1
            for kernel in kernels
            for parameter in _list_parameters(kernel)
            if _is_count(parameter)
        }
        self.default_extent: str | None = None
        self.launches = [self._infer_launch(kernel) for kernel in kernels]
        self._choose_sizes()
        self.names = self._name_arguments()

    def _make_unused_name(self, name: str) -> str:
        return self._make_unused_name(f"{name}_") if name in self.identifiers else name

    def _infer_launch(self, kernel: AnalyzedKernel) -> dict[str, Polynomial]:
        usage = kernel.usage
        sizes: dict[str, Polynomial] = {}
        assumed = [name for name in self.missing if re.search("(?i:block|local|group|wg)|TILE|Tile", name)]
        for axis, (name, size) in enumerate(_BLOCKS[usage.dimensions].items()):
            axis_macros = [macro for macro in assumed if macro.lower().endswith(f"_{'xyz'[axis]}")]
            block = usage.blocks.get(axis) or Polynomial.from_atom(
                [*axis_macros, *assumed, self._make_unused_name(name)][0]
            )
            if block.names & self.params.keys():
                self.params |= dict.fromkeys(block.names & self.params.keys(), size)
            self.defines |= dict.fromkeys(block.names - self.defines.keys() - self.params.keys(), size)
            items = usage.extents.get(axis)
            if not items or sum(sign for names, sign in items.terms if names) < 0 or not items.terms:
                items = self._get_default_extent()
            sizes |= {f"@items{axis}": items, f"@locals{axis}": block}
            sizes[f"@groups{axis}"] = Polynomial.from_atom(
                f"ceil({_parenthesize(items)} / {_parenthesize(block)})"
            )
        return sizes

    def _get_default_extent(self) -> Polynomial:
        """Return the extent for a kernel with no bounds check: its parameter `n`, or else a new param."""
        if not self.default_extent:
            counts = [name for name in self.params if name.lower() == "n"]
            used_names = {
                parameter.name for kernel in self.kernels for parameter in _list_parameters(kernel)
            } | self.defines.keys()
            self.default_extent = (
                counts[0] if counts else next(name for name in ("n", "items", "n_") if name not in used_names)
            )
            self.params.setdefault(self.default_extent, 1)
        return Polynomial.from_atom(self.default_extent)

    def _choose_sizes(self) -> None:
        """Give all size params one value, for about two million operations, within `_MAX_LENGTHS`."""
        bounds = [term for kernel in self.kernels for size in kernel.usage.sizes for term in size.terms]
        sizes = {self.default_extent, *(name for names, sign in bounds if sign > 0 for name in names)}
        # A name that is subtracted from a bound, as in `size - t`, is an offset.
        sizes -= {names[0] for names, sign in bounds if sign < 0 and len(names) == 1}
        degree = 1
        for kernel, launch in zip(self.kernels, self.launches, strict=True):
            lengths = [length for group in kernel.usage.lengths.values() for length in group if length]
            products = [names for length in lengths for names, _ in length.substitute(launch).terms]
            counts = [sum(name in sizes and name in self.params for name in names) for names in products]
            degree = max(degree, kernel.usage.dimensions + kernel.usage.loop_depth, *counts)
        free = [name for name in self.params if name in sizes and self.params[name] == 1]
        for bits in range(max(min(_LOG2_OPERATION_COUNT // degree, 20), 4), 3, -1):
            self._set_sizes(dict.fromkeys(free, 2**bits))
            if all(
                self._infer_length([(index, parameter)])[0].evaluate(self.values)
                <= _MAX_LENGTHS[parameter.kind]
                for index, kernel in enumerate(self.kernels)
                for parameter in kernel.signature.parameters
                if parameter.kind in _MAX_LENGTHS
            ):
                break

    def _set_sizes(self, sizes: Mapping[str, int]) -> None:
        self.params |= sizes
        self.values = {
            name: value for name, value in (self.params | self.defines).items() if isinstance(value, int)
        }
        for launch in self.launches:
            for axis in range(len(launch) // 3):
                items, block = (
                    launch[f"@{kind}{axis}"].evaluate(self.values) for kind in ("items", "locals")
                )
                self.values[str(launch[f"@groups{axis}"])] = -(-items // max(block, 1))

    def _name_arguments(self) -> list[dict[str, str]]:
        """Kernels share an argument where their parameters agree in name and type."""
        first: dict[str, Parameter] = {}
        names = []
        for kernel in self.kernels:
            argument_names = {}
            for parameter in _list_parameters(kernel):
                other = first.setdefault(parameter.name, parameter)
                same = (other.kind, other.layout) == (
                    parameter.kind,
                    parameter.layout,
                ) and parameter.name not in self.params
                prefix = re.sub(r"\W+", "_", kernel.signature.entry)
                argument_names[parameter.name] = (
                    parameter.name if same or _is_count(parameter) else f"{prefix}_{parameter.name}"
                )
            names.append(argument_names)
        return names

    def format_yaml(self, sources: Sequence[str], include: Sequence[str]) -> str:
        lines = ["# A draft. Check each line that is marked GUESS.", f"source: {_format_list(sources)}"]
        lines += [f"include: {_format_list(include)}"] if include else []
        lines += [self._format_entry(0, "")] if len(self.kernels) == 1 else []
        lines += [_format_line("params:", "run-time numbers; a list is an axis")] if self.params else []
        for name, value in self.params.items():
            size = f"2**{value.bit_length() - 1}" if value > 4096 else value
            lines.append(_format_line(f"  {name}: {size}", "GUESS: a size" if value > 1 else "GUESS"))
        lines += [_format_line("defines:", "-D macros; a list is an axis")] if self.defines else []
        for name, define_value in self.defines.items():
            note = "GUESS: the source needs it" if name in self.missing else ""
            lines.append(_format_line(f"  {name}: {_format_scalar(define_value)}", note))
        uses: dict[str, list[tuple[int, Parameter]]] = {}
        for index, kernel in enumerate(self.kernels):
            for parameter in _list_parameters(kernel):
                if not _is_count(parameter):
                    uses.setdefault(self.names[index][parameter.name], []).append((index, parameter))
        lines += [
            "args:",
            *(self._format_argument(name, users) for name, users in uses.items()),
            *self._format_steps(),
        ]
        written = (
            self.names[index][name]
            for index, kernel in enumerate(self.kernels)
            for name in sorted(kernel.usage.written)
        )
        ending = _FOOTER.format(output=next(written, "OUTPUT"), items=self._count_work_items(0))
        return "\n".join([*lines, ending, ""])

    def _format_entry(self, index: int, indent: str) -> str:
        kernel = self.kernels[index]
        note = "GUESS: the template's arguments" * kernel.has_guessed_template_arguments
        return _format_line(f"{indent}entry: {_format_scalar(kernel.signature.entry)}", note)

    def _count_work_items(self, index: int, kind: str = "items") -> Polynomial:
        total = Polynomial.from_atom(1)
        for name, size in self.launches[index].items():
            total *= size if name.startswith(f"@{kind}") else Polynomial.from_atom(1)
        return total

    def _format_steps(self) -> Iterator[str]:
        has_several_kernels = len(self.kernels) > 1
        if has_several_kernels:
            yield _format_line("steps:", "GUESS: each kernel once, in this order")
        for index, (kernel, launch) in enumerate(zip(self.kernels, self.launches, strict=True)):
            axes = range(kernel.usage.dimensions)
            outer, local = (
                _format_list([launch[f"@{kind}{axis}"] for axis in axes]) for kind in ("items", "locals")
            )
            shared = f", shared: {self._count_work_items(index, 'locals')}" if kernel.signature.shared else ""
            is_certain = len(kernel.usage.extents) == len(axes) and not shared
            note = "work-items, from the kernel's bounds check" if is_certain else "GUESS: work-items"
            if has_several_kernels:
                yield self._format_entry(index, "  - ")
            yield _format_line(
                f"{'    ' * has_several_kernels}launch: {{global: {outer}, local: {local}{shared}}}", note
            )
            if renamed := [
                f"{parameter_name}: {name}"
                for parameter_name, name in self.names[index].items()
                if parameter_name != name
            ]:
                yield f"{'    ' * has_several_kernels}args: {{{', '.join(renamed)}}}"

    def _format_argument(self, name: str, users: Sequence[tuple[int, Parameter]]) -> str:
        parameter = users[0][1]
        usages = [(self.kernels[index].usage, user.name) for index, user in users]
        contents = _format_contents(parameter, any(kernel.usage.needs_positive for kernel in self.kernels))
        if parameter.kind == "value" or (parameter.kind == "symbol" and parameter.count == 1):
            # Equal guesses would make `high - low` zero.
            value = _format_value(parameter.layout.fields, next(self._fractions))
            return _format_line(f"  {name}: {value}", f"{parameter.spelling}; GUESS")
        length, is_certain = self._infer_length(users)
        if parameter.kind == "local":
            return _format_line(f"  {name}: {{local: {length}}}", f"{parameter.spelling}; GUESS: count")
        parts, guesses = [f"shape: {length}"], [] if is_certain else ["shape"]
        usage, parameter_name = usages[0]
        if parameter_name in usage.read or parameter_name not in usage.written:
            parts, guesses = [*parts, contents], [*guesses, "contents"]
        elif not (
            parameter_name in usage.filled
            and usage.dimensions == 1
            and length == self._count_work_items(users[0][0])
        ):
            parts, guesses = [*parts, "constant: 0"], [*guesses, "not all of it is written"]
        if any(parameter_name in usage.written for usage, parameter_name in usages) and not parameter.const:
            parts.append("output: true")
        note = f"; GUESS: {', '.join(guesses)}" if guesses else ""
        return _format_line(f"  {name}: {{{', '.join(parts)}}}", parameter.spelling + note)

    def _infer_length(self, users: Sequence[tuple[int, Parameter]]) -> tuple[Polynomial, bool]:
        """Return the largest length that an access requires, and whether that length is certain."""
        candidates, is_certain = [], True
        for index, parameter in users:
            if parameter.kind == "symbol":
                return Polynomial.from_atom(parameter.count), True
            accesses = self.kernels[index].usage.lengths[parameter.name]
            lengths = [length.substitute(self.launches[index]).positive_part for length in accesses if length]
            lengths = [
                length
                for length in lengths
                if length.names <= self.values.keys() and length.evaluate(self.values) > 0
            ]
            candidates += lengths
            if not accesses or len(lengths) < len(accesses):
                candidates.append(
                    self._count_work_items(index, "locals" if parameter.kind == "local" else "items")
                )
                is_certain = False
        longest = max(candidates, key=lambda length: length.evaluate(self.values))
        return longest, is_certain and len(longest.terms) == 1 and len(set(candidates)) == 1


def _parenthesize(size: Polynomial) -> str:
    return f"({size})" if " " in str(size) else str(size)


def _list_parameters(kernel: AnalyzedKernel) -> tuple[Parameter, ...]:
    return (*kernel.signature.parameters, *kernel.signature.symbols)


def _is_count(parameter: Parameter) -> bool:
    first = parameter.layout.fields[0]
    single = parameter.kind in ("value", "symbol") and parameter.count == 1
    return single and not first.name and first.count == 1 and first.scalar not in FLOAT_TYPES


def _format_value(fields: Sequence[Field], fraction: float) -> str:
    members = {
        _get_member_name(field): _format_list([fraction if field.scalar in FLOAT_TYPES else 1] * field.count)
        for field in fields
    }
    return (
        members.get("")
        or "{fields: {" + ", ".join(f"{name}: {text}" for name, text in members.items()) + "}}"
    )


def _get_member_name(field: Field) -> str:
    """Return the member's name without array indices, so that it denotes every element."""
    return re.sub(r"\[\d+\]", "", field.name)


def _format_contents(parameter: Parameter, positive: bool) -> str:
    def format_distribution(field: Field) -> str:
        if field.scalar in FLOAT_TYPES:
            return "uniform: [0.5, 1.5]" if positive else "uniform: [-1, 1]"
        return "integers: [0, 2]" if "bool" in parameter.spelling else f"integers: [{int(positive)}, 16]"

    fields = parameter.layout.fields
    if len({format_distribution(field) for field in fields}) == 1:
        return format_distribution(fields[0])
    members = {_get_member_name(field): format_distribution(field) for field in fields}
    return "fields: {" + ", ".join(f"{name}: {{{text}}}" for name, text in members.items()) + "}"
