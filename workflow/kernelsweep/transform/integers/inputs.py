"""The initial ranges of the range analysis, and the text of the assumptions that they imply."""

import math
from collections.abc import Hashable, Iterator, Mapping

from kernelsweep.core.launch import Launch
from kernelsweep.transform.analysis.builtin_ranges import (
    DEFAULT_LAUNCH_BOUNDS,
    make_launch_bounds,
)
from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.escape import IntegerAliasAnalysis, IntegerAliasClass, is_tracked_type
from kernelsweep.transform.analysis.intervals import (
    UNBOUNDED,
    ZERO,
    Interval,
    get_type_range,
    make_unsigned_range,
)
from kernelsweep.transform.analysis.syntax import is_read_only
from kernelsweep.transform.analysis.value_ranges import EntryPoint
from kernelsweep.transform.ast import Function, Variable
from kernelsweep.transform.options import Binding, ConversionRequest, KernelCall

_UNBOUND = Binding(None)
# `Binding.bounds` holds float64 values, which represent integers exactly below this magnitude.
_MAX_EXACT_BOUND = 2**53


def _list_symbols(call_graph: CallGraph) -> list[Variable]:
    return [
        variable
        for variable in call_graph.unit.variables
        if variable.kind == "global" and variable.space != "local"
    ]


def _list_bound_symbols(call_graph: CallGraph, call: KernelCall, kernel: Function) -> list[Variable]:
    names = set(call.bindings) - {parameter.name for parameter in kernel.parameters}
    return [symbol for symbol in _list_symbols(call_graph) if symbol.name in names]


def analyze_aliases(
    call_graph: CallGraph, request: ConversionRequest, kernels: Mapping[str, Function]
) -> IntegerAliasAnalysis:
    """Run the alias analysis, unifying the parameters and symbols that are bound to one host argument.

    The buffers of a kernel that `request` does not launch are marked as escaped.
    """

    def iterate_host_aliases() -> Iterator[tuple[Hashable, Variable]]:
        for call in request.calls:
            buffers = [parameter for parameter in kernels[call.entry].parameters if parameter.type.target]
            for variable in (*buffers, *_list_bound_symbols(call_graph, call, kernels[call.entry])):
                if argument := call.bindings.get(variable.name, _UNBOUND).argument:
                    yield argument, variable

    aliases = IntegerAliasAnalysis(call_graph, iterate_host_aliases())
    launched = {kernels[call.entry] for call in request.calls}
    for kernel in set(call_graph.unit.kernels.values()) - launched:
        for parameter in kernel.parameters:
            if parameter.type.target and parameter.type.target.space != "local":
                aliases.mark_escaped(parameter, "is a buffer with no declared range", parameter.name_offset)
    return aliases


class InputRanges:
    def __init__(
        self,
        aliases: IntegerAliasAnalysis,
        request: ConversionRequest,
        kernels: Mapping[str, Function],
        generalize: bool,
    ) -> None:
        """`generalize` also covers smaller launches and scalars, and any data of the same bit width."""
        self._aliases, self._generalize = aliases, generalize
        self.memory_ranges: dict[IntegerAliasClass, Interval] = {}
        self.entry_points: list[EntryPoint] = []
        self.assumptions: list[str] = []
        unit = aliases.unit
        for call in request.calls:
            self._add_launch(call, kernels[call.entry])
        launched = {entry_point.function for entry_point in self.entry_points}
        unlaunched_kernels = [
            kernel for kernel in dict.fromkeys(unit.kernels.values()) if kernel not in launched
        ]
        self.entry_points += [
            EntryPoint(kernel, [], DEFAULT_LAUNCH_BOUNDS[unit.language]) for kernel in unlaunched_kernels
        ]
        bound_symbols = {
            symbol
            for call in request.calls
            for symbol in _list_bound_symbols(aliases.call_graph, call, kernels[call.entry])
        }
        for symbol in _list_symbols(aliases.call_graph):
            if symbol not in bound_symbols and not is_read_only(symbol) and is_tracked_type(symbol.type):
                if symbol.init and not aliases.call_graph.is_named_by_host(symbol):
                    self.assumptions.append(f"the host does not change {symbol.name}")
                else:
                    self._join_initial_range(symbol, UNBOUNDED)
        if (
            self.memory_ranges
            and len({binding.argument for call in request.calls for binding in call.bindings.values()}) > 1
        ):
            self.assumptions.append("different buffers do not overlap")

    def _add_launch(self, call: KernelCall, kernel: Function) -> None:
        assumptions, values = [_describe_launch(call.launch, self._generalize)], []
        symbols = _list_bound_symbols(self._aliases.call_graph, call, kernel)
        for variable in (*kernel.parameters, *symbols):
            binding, value = call.bindings.get(variable.name, _UNBOUND), UNBOUNDED
            if variable.kind == "parameter" and variable.type.integer:
                value = self._get_binding_range(binding, variable, is_scalar_argument=True)
                assumptions += [f"{variable.name} is {value}"] * (value != get_type_range(variable.type))
            elif is_tracked_type(variable.type) and variable.type.base.space != "local":
                assumptions += self._add_buffer(variable, binding)
            values.append(value)
        self.entry_points.append(
            EntryPoint(kernel, values, make_launch_bounds(call.launch, self._generalize))
        )
        self.assumptions.append(f"{call.entry}: {'; '.join(assumptions)}")

    def _add_buffer(self, variable: Variable, binding: Binding) -> list[str]:
        is_output_only = binding.output and binding.bounds is None
        value = (
            ZERO if is_output_only else self._get_binding_range(binding, variable, is_scalar_argument=False)
        )
        self._join_initial_range(variable, value)
        alias_class = self._aliases[variable]
        if alias_class.escape_reason or value == get_type_range(variable.type.base):
            return []
        if is_output_only:
            return [f"{variable.name} is written before it is read"] if alias_class.reads else []
        return [f"{variable.name} holds {value} at the start"]

    def _join_initial_range(self, variable: Variable, value: Interval) -> None:
        alias_class, value = self._aliases[variable], value.wrap(get_type_range(variable.type.base))
        self.memory_ranges[alias_class] = value.join(self.memory_ranges.get(alias_class, value))

    def _get_binding_range(self, binding: Binding, variable: Variable, is_scalar_argument: bool) -> Interval:
        type_range = get_type_range(variable.type.base)
        if binding.bounds is None or not all(abs(bound) < _MAX_EXACT_BOUND for bound in binding.bounds):
            return type_range
        value = Interval(math.floor(binding.bounds[0]), math.ceil(binding.bounds[1])).wrap(type_range)
        if not self._generalize:
            return value
        if is_scalar_argument:
            return value.join(Interval(1, 1))
        lower_bound = -(1 << (~value.low).bit_length()) if value.low < 0 else 0
        return Interval(lower_bound, make_unsigned_range(max(value.high, 0).bit_length()).high)


def _describe_launch(launch: Launch, include_smaller: bool) -> str:
    def format_shape(sizes: tuple[int, ...]) -> str:
        return " x ".join(map(str, sizes))

    groups = f" in groups of {format_shape(launch.local_size)}" if launch.local_size else ""
    prefix = "at most " if include_smaller else ""
    return f"{prefix}{format_shape(launch.global_size)} work-items{groups}, numbered from 0"
