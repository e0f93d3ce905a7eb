"""The entry point of the floating-point pass."""

from dataclasses import replace

from kernelsweep.core.device import get_native_types, parse_sm_number
from kernelsweep.core.dtypes import get_short_name
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.transform.codegen import create_dialect
from kernelsweep.transform.codegen.dialects import ROUNDED, Dialect
from kernelsweep.transform.floats.edit_set import build_edit_set
from kernelsweep.transform.floats.inactive_branches import convert_inactive_branches
from kernelsweep.transform.floats.type_assignment import SHARED_BUFFER
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.signatures import build_conversion, get_entries, select_kernels


def convert_floats(request: ConversionRequest, previous: Conversion | None) -> Conversion:
    """The `floats` pass: convert to the storage and arithmetic types of `request.precision`.

    Its first four options are tuples of value names:

    - `keep`: values that stay in fp32. It applies only if the precision is `planned`.
    - `narrow`: accumulators that are exempt from the rule that accumulators stay in fp32.
    - `pins`: like `keep`, but derived from another conversion, so a name that this source lacks is ignored.
      It also applies to `fp16-naive` and `fp32`, where a pinned value keeps its written type.
    - `fixed`: qualified names whose declarations keep their types, and that are converted at each use.
    - `keep_interface`: whether every declaration that the host can see keeps its type and name.
    """
    assert previous is None, "the floats pass edits the original sources, so it must be first"
    if request.precision.storage == "float64" and not request.capabilities.fp64:
        raise UnsupportedError("this device has no fp64")
    if not request.precision.planned:
        request = request.with_options(keep=())
    keep_interface = request.precision.get_option("keep_interface")
    dialect = create_dialect(request.sources.language, request.capabilities, request.precision)
    edit_set = build_edit_set(request, dialect)
    plan, dataflow, unit = edit_set.plan, edit_set.plan.dataflow, edit_set.edits.unit
    changes, rejected_locations = (
        convert_inactive_branches(request, edit_set, dialect)
        if request.all_branches
        else (edit_set.changes, [])
    )
    sources = edit_set.edits.apply_source_edits(changes) if changes else request.sources
    conversion = build_conversion(
        request, sources, dialect.prelude if changes else "", edit_set.renamed, verify=True
    )
    emulated = edit_set.computes_narrow and _is_emulated(request, dialect)
    notes = [*conversion.notes, *(f"The kernel {old} is now {new}." for old, new in edit_set.renamed.items())]
    if rejected_locations:
        notes.append(
            f"The #if branches at {', '.join(rejected_locations)} need a conversion of their own, "
            "and now stop with #error. "
            "Convert the original again with the defines that take them."
        )
    if emulated:
        notes.append(
            f"This device has no {get_short_name(plan.storage)} arithmetic: each operation is done in "
            "fp32 and rounded, so the error is right but the time is not the hardware's."
        )
    if not dataflow.expressions and not dataflow.transfers:
        notes.append("There are no floating values to convert.")
    elif request.precision.planned and request.observed is None:
        notes.append(
            "Ranges were not checked: a value that overflows or underflows on your inputs would go unnoticed."
        )
    requested_kernels = (
        list(select_kernels(unit, get_entries(request)).values()) if get_entries(request) else []
    )
    decisions = plan.list_decisions(requested_kernels)
    if not keep_interface and any(decision.reason.startswith(SHARED_BUFFER) for decision in decisions):
        notes.append(
            "Buffers that the host may pass to several kernels have one type. To narrow more, give each "
            "buffer the same descriptive name in every kernel, or convert a kernel directory with `steps`."
        )
    fraction = plan.compute_narrowed_fraction(requested_kernels)
    return replace(
        conversion, plan=decisions, notes=tuple(notes), emulated=emulated, narrowed_fraction=fraction
    )


def _is_emulated(request: ConversionRequest, dialect: Dialect) -> bool:
    if dialect.is_cuda and parse_sm_number(arch := request.capabilities.arch):
        return dialect.storage not in get_native_types(arch)
    return dialect.compute_form == ROUNDED
