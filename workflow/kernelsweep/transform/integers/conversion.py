"""The int24 and int16 passes: narrow a multiply or a buffer only if range analysis proves it bit-exact."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.value_ranges import RangeAnalysis
from kernelsweep.transform.integers.inputs import InputRanges, analyze_aliases
from kernelsweep.transform.integers.multiplies import MultiplyNarrowing
from kernelsweep.transform.integers.storage import StorageNarrowing
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.signatures import build_conversion, get_entries, parse_request, select_kernels
from kernelsweep.transform.source_rewriter import SourceRewriter


def convert_integers(request: ConversionRequest, previous: Conversion | None) -> Conversion:
    """The `integers` pass. The ranges that it assumes go in a header comment and the notes.

    Its option `bits` is 24 to narrow multiplies or 16 to narrow buffers, except those named in `keep`.
    """
    assert previous is None, "the integers pass edits the original sources, so it must be first"
    unit, precision_name = parse_request(request), request.precision.name
    call_graph, entries = CallGraph(unit), select_kernels(unit, get_entries(request))
    aliases = analyze_aliases(call_graph, request, entries)

    def make_plan(generalize: bool) -> tuple[MultiplyNarrowing | StorageNarrowing, InputRanges]:
        inputs = InputRanges(aliases, request, entries, generalize)
        analysis = RangeAnalysis(aliases, inputs.entry_points, inputs.memory_ranges)
        if request.precision.get_option("bits") == 24:
            return MultiplyNarrowing(analysis), inputs
        return StorageNarrowing(analysis, request.precision.get_option("keep")), inputs

    # Prefer generalised ranges, which cover more inputs, unless the exact ranges narrow more.
    plan, inputs = make_plan(generalize=True)
    if request.calls and plan.has_unproved_targets:
        exact_plan, exact_inputs = make_plan(generalize=False)
        if not plan.narrowed_targets or exact_plan.narrowed_targets - plan.narrowed_targets:
            plan, inputs = exact_plan, exact_inputs
    if not plan.narrowed_targets:
        hint = "" if request.calls else "; a kernel.yaml would give the launch and the ranges of the inputs"
        notes = (f"{precision_name} found nothing that it could narrow{hint}",)
        return replace(
            build_conversion(request, request.sources), plan=tuple(plan.list_decisions()), notes=notes
        )
    edits = SourceRewriter(unit)
    plan.write_edits(edits)
    assumptions = list(
        dict.fromkeys([*inputs.assumptions, *_describe_build_assumptions(request, call_graph)])
    )
    conversion = build_conversion(
        request, edits.apply(), _format_header_comment(precision_name, assumptions), verify=True
    )
    assumption_notes = tuple(f"assumed: {assumption}" for assumption in assumptions)
    return replace(conversion, plan=tuple(plan.list_decisions()), notes=conversion.notes + assumption_notes)


def _describe_build_assumptions(request: ConversionRequest, call_graph: CallGraph) -> list[str]:
    defines = ", ".join(f"{name}={value}" for name, value in request.defines.items())
    instances = ", ".join(
        function.entry for function in call_graph.nodes if function.template_arguments is not None
    )
    return [
        *([f"the defines are {defines}"] if defines else []),
        *([f"templates are used only as {instances}"] if instances else []),
    ]


def _format_header_comment(name: str, assumptions: Sequence[str]) -> str:
    lines = [
        f"{name}: results are bit-exact" + (", assuming these ranges." if assumptions else " for all inputs.")
    ]
    for assumption in assumptions:
        # A define's value must not end the comment.
        lines += textwrap.wrap(
            assumption.replace("*/", "* /"), 100, initial_indent="- ", subsequent_indent="  "
        )
    return "/* " + "\n * ".join(lines) + "\n */\n"
