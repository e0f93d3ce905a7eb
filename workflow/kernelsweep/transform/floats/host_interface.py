"""The declarations that `keep_interface` must leave as written, because unconverted code depends on them.

The host's files are not available, so every declaration that they could include counts as visible.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from kernelsweep.core.errors import VariantError
from kernelsweep.core.sources import is_source_file
from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.graphs import find_reachable
from kernelsweep.transform.ast import Function, Record, TranslationUnit, Variable
from kernelsweep.transform.builtins.predefined import HOST_MACROS
from kernelsweep.transform.floats.expression_graph import FloatDataflow
from kernelsweep.transform.floats.program_analysis import find_overload_groups
from kernelsweep.transform.floats.slots import FloatAliasClass, get_type_parameters
from kernelsweep.transform.frontend.hostcode import OPENCL_KEYWORD
from kernelsweep.transform.frontend.preprocessor import Span, preprocess

_HOST_CALLABLE = "is in a function that host code can compile"
_OTHER_INSTANTIATIONS = "is in a template whose instantiations cannot share one conversion"
_UNPARSED_CALLER = "is in a function whose callers are not all known"


@dataclass(frozen=True)
class HostInterface:
    fixed_classes: set[FloatAliasClass] = field(default_factory=set)
    """The classes whose storage type must not change. Expressions may still round their values."""
    frozen_functions: dict[Function, str] = field(default_factory=dict)
    """The functions whose text must not change, each with the reason for its values."""
    copied_functions: list[Function] = field(default_factory=list)
    """The `__host__ __device__` functions of which only a copy may be converted."""


def find_host_interface(dataflow: FloatDataflow, renamed_kernels: Collection[Function] = ()) -> HostInterface:
    """Return the interface of `dataflow`. `renamed_kernels` would need a new name, so they are frozen."""
    alias_classes, graph = dataflow.alias_classes, CallGraph(dataflow.alias_classes.unit)
    unit = alias_classes.unit
    host_functions = _find_host_functions(dataflow, graph)
    copied = [function for function in host_functions if _is_copyable(unit, function)]
    roots = {function: _HOST_CALLABLE for function in host_functions if function not in copied}
    roots |= {function: _UNPARSED_CALLER for function in graph.open_functions if not function.record}
    roots |= dict.fromkeys((*renamed_kernels, *_find_open_templates(dataflow)), _OTHER_INSTANTIATIONS)
    frozen = _extend_frozen_functions(dataflow, roots)
    entities = [
        *_iterate_floating_variables(_list_visible_variables(dataflow, graph)),
        *(entity for entity, function in alias_classes.functions.items() if function in frozen),
        *(
            entity
            for expression in dataflow.expressions
            if expression.function in frozen
            for entity in (*expression.entities, expression.sink)
            if entity
        ),
    ]
    return HostInterface(
        {alias_classes[entity] for entity in entities if entity in alias_classes.functions},
        frozen,
        [function for function in copied if function not in frozen],
    )


def create_partial_interface(dataflow: FloatDataflow, paths: Collection[str]) -> HostInterface:
    """Return the interface that fixes only the variables whose qualified names are in `paths`."""
    return HostInterface(
        {
            alias_class
            for alias_class in (dataflow.alias_classes if paths else ())
            if any(variable.path in paths for variable in alias_class.variables)
        }
    )


def is_includable_by_host(unit: TranslationUnit, source_offset: int) -> bool:
    """Return whether the host may compile the file at `source_offset`: any file but a `.cl` one."""
    return unit.language == "cuda" or not is_source_file(unit.expanded.locate(source_offset)[0])


def _get_file_name(unit: TranslationUnit, offset: int) -> str:
    return unit.expanded.locate(unit.expanded.to_source_offset(offset))[0]


def _list_visible_variables(dataflow: FloatDataflow, graph: CallGraph) -> list[Variable]:
    unit = dataflow.alias_classes.unit

    def is_includable(offset: int) -> bool:
        return offset >= 0 and is_includable_by_host(unit, unit.expanded.to_source_offset(offset))

    def is_visible(variable: Variable) -> bool:
        if variable.kind == "typedef":
            return is_includable(variable.name_offset)
        return variable.space != "local" or variable.storage == "extern" or graph.has_unparsed_use(variable)

    return [
        *filter(is_visible, unit.variables),
        *(member for record in unit.records if is_includable(record.start) for member in record.fields),
        *(
            variable
            for function in dataflow.functions
            for variable in (*(function.parameters if function.kernel else ()), *function.locals)
            if variable.kind == "parameter" or variable.storage == "extern"
        ),
    ]


def _iterate_floating_variables(variables: list[Variable]) -> Iterator[Variable]:
    """Yield the floating ones of `variables` and of the fields that they reach, inherited fields included."""

    def get_fields(variable: Variable) -> list[Variable]:
        record: Record | None = variable.type.base.record
        return record.all_fields if record else []

    return (variable for variable in find_reachable(variables, get_fields) if variable.type.base.floating)


def _find_host_functions(dataflow: FloatDataflow, graph: CallGraph) -> list[Function]:
    """Return the functions that a host compiler may compile."""
    unit = dataflow.alias_classes.unit
    if unit.language == "cuda":
        return list(filter(graph.is_host_function, dataflow.functions))
    in_headers = [
        (function, offset)
        for function in dataflow.functions
        for declaration in (function, *function.prototypes)
        if not function.kernel
        and is_includable_by_host(unit, offset := unit.expanded.to_source_offset(declaration.name_offset))
    ]
    host_views = [_preprocess_for_host(unit, macros) for macros in HOST_MACROS["opencl"] if in_headers]
    return [
        function
        for function, offset in in_headers
        if any(
            unit.expanded.locate(offset)[0] not in device_files and not _contains_offset(inactive, offset)
            for inactive, device_files in host_views
        )
    ]


def _preprocess_for_host(unit: TranslationUnit, macros: dict[str, str]) -> tuple[list[Span], set[str]]:
    """Return the spans that a host compiler with `macros` skips, and the files that it would reject."""
    try:
        view = preprocess(unit.expanded.source, macros, ())
    except VariantError:
        return [], set()
    keywords = (
        view.to_source_offset(match.start())
        for match in OPENCL_KEYWORD.finditer(view.code)
        if not view.find_expansion_at(match.start())
    )
    # `local` and `private:` are legal in a branch that only the host takes.
    device_files = {
        view.locate(offset)[0] for offset in keywords if not _contains_offset(unit.expanded.inactive, offset)
    }
    return view.inactive, device_files


def _contains_offset(spans: Iterable[Span], offset: int) -> bool:
    return any(start <= offset < end for start, end in spans)


def _is_copyable(unit: TranslationUnit, function: Function) -> bool:
    """Return whether a renamed device copy of `function` can be added without changing a header."""
    return (
        function.name.isidentifier()
        and not (function.record or function.template_arguments)
        and "constexpr" not in unit.code[function.start : function.name_offset]
        and unit.language == "cuda"
        and all(
            is_source_file(_get_file_name(unit, declaration.name_offset))
            for declaration in (function, *function.prototypes)
        )
    )


def _find_open_templates(dataflow: FloatDataflow) -> Iterator[Function]:
    """Yield the kernels with a floating type parameter that host code names with unknown arguments."""
    unit = dataflow.alias_classes.unit
    entries = {"".join(entry.split()) for entry in unit.kernels}
    for kernel in dataflow.functions:
        if kernel.kernel and get_type_parameters(unit.code, kernel):
            mention = re.compile(rf"\b{re.escape(kernel.name)}\b(?:\s*<(?!<)[^<>;]*>)?")
            mentions = {
                "".join(match[0].split())
                for span in unit.host_spans
                for match in mention.finditer(unit.expanded.code, *span)
            }
            if not mentions <= {entry.rpartition("::")[2] for entry in entries}:
                yield kernel


def _extend_frozen_functions(dataflow: FloatDataflow, roots: dict[Function, str]) -> dict[Function, str]:
    """Add to `roots` their callees, overloads and other instantiations, which could otherwise be renamed."""
    overloads = {function: group for group in find_overload_groups(dataflow) for function in group}

    def get_dependents(function: Function) -> list[Function]:
        instantiations = (other for other in dataflow.functions if other.name_offset == function.name_offset)
        return [*function.callees, *instantiations, *(() if function.kernel else overloads.get(function, ()))]

    frozen: dict[Function, str] = {}
    for root, reason in roots.items():
        if root not in frozen:
            frozen = dict.fromkeys(find_reachable([root], get_dependents), reason) | frozen
    return frozen
