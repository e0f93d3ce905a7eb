"""The compile pool's tasks: convert and compile a variant, and compute its static columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelsweep.backends import compilation
from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import UnsupportedError, VariantError
from kernelsweep.core.precisions import PRECISIONS, Precision
from kernelsweep.core.row import Row
from kernelsweep.core.signature import Layout, Parameter
from kernelsweep.core.sources import Sources
from kernelsweep.execution import binding, inputs, static_metrics
from kernelsweep.execution.binding import BoundStep
from kernelsweep.execution.program import ArgumentSlot, CompiledVariant, Dispatch
from kernelsweep.study.case import Argument, Case, Variant
from kernelsweep.transform import pipeline
from kernelsweep.transform.frontend.parser import ParseError
from kernelsweep.transform.options import Binding, Conversion, ConversionRequest, KernelCall
from kernelsweep.transform.output_roles import find_label_fields
from kernelsweep.transform.signatures import extract_signatures, parse_request

_bounds_cache: dict[tuple[str, Layout], tuple[float, float]] = {}


@dataclass
class PreparedVariant:
    columns: Row = field(default_factory=Row)
    program: CompiledVariant | None = None
    """None if conversion or compilation failed. `columns` then has the status and message."""
    narrowed: tuple[str, ...] = ()
    """The names of the narrowed values, which are valid in the option `pins`."""


def preload_parser() -> None:
    """Load libclang, so that this overlaps with device discovery."""
    extract_signatures(Sources.from_text("__global__ void k() {}", "cuda"), {})


def _parse_define_options(options: Sequence[str]) -> dict[str, str]:
    """Return the `-D` macros in `options`. Conversion evaluates `#if`, so it needs the compiler's macros."""
    tokens = iter(options)
    macros = [token[2:] or next(tokens, "") for token in tokens if token.startswith("-D")]
    return {
        name: value if equals else "1" for name, equals, value in (macro.partition("=") for macro in macros)
    }


def validate_bindings(variants: Sequence[Variant]) -> None:
    """Raise `InputError` if kernel.yaml and a signature disagree. A parse error becomes a row later."""
    for variant in variants:
        with suppress(VariantError):
            binding.bind_to_source(_add_flag_defines(variant), variant.device.arch)


def _add_flag_defines(variant: Variant) -> Case:
    defines = _parse_define_options(variant.compiler_flags.get_options(variant.device.language))
    return replace(variant.case, defines={**defines, **variant.case.defines})


def detect_source_precisions(cases: Sequence[Case]) -> list[str]:
    """Return, for each case, the precision whose conversion leaves its source unchanged."""
    return [_detect_source_precision(case) for case in cases]


def _detect_source_precision(case: Case) -> str:
    try:
        request = _create_request(
            case, binding.bind_to_source(case), PRECISIONS["original"], DeviceCapabilities()
        )
        original = pipeline.convert(request)
        name = "fp64" if "float64" in original.floats else "fp32"
        is_unchanged = pipeline.convert(replace(request, precision=PRECISIONS[name])).text == original.text
    except VariantError:
        return "original"
    return name if is_unchanged else "original"


def _list_bound_parameters(step: BoundStep) -> tuple[Parameter, ...]:
    return (
        *step.signature.parameters,
        *(symbol for symbol in step.signature.symbols if symbol.name in step.args),
    )


def _create_binding(case: Case, argument: Argument, layout: Layout, needs_ranges: bool) -> Binding:
    if not needs_ranges or not argument.contents:
        return Binding(argument.name, None, argument.output)
    if argument.contents.kind in ("uniform", "integers"):
        # The declared range holds for any seed, and avoids generating the values.
        low, high = argument.contents.value
        return Binding(argument.name, (low, high - (argument.contents.kind == "integers")), argument.output)
    if (key := (argument.key, layout)) not in _bounds_cache:
        _bounds_cache[key] = inputs.compute_bounds(inputs.generate_input(case, argument, layout))
    return Binding(argument.name, _bounds_cache[key], argument.output)


def _create_request(
    case: Case, steps: Sequence[BoundStep], precision: Precision, capabilities: DeviceCapabilities
) -> ConversionRequest:
    precision = precision.with_options(keep=case.keep + precision.get_option("keep", ()))
    needs_ranges = precision.planned or precision.has_pass("integers")
    calls: dict[object, KernelCall] = {}
    for step in steps:
        bindings = {
            parameter.name: _create_binding(case, step.args[parameter.name], parameter.layout, needs_ranges)
            for parameter in _list_bound_parameters(step)
        }
        key = (str(step.step.entry), step.step.launch, tuple(bindings.items()))
        calls[key] = KernelCall(
            key[0], key[1], bindings, repeats=calls[key].repeats + 1 if key in calls else 1
        )
    return ConversionRequest(case.sources, precision, case.defines, tuple(calls.values()), capabilities)


def create_request(
    variant: Variant, capabilities: DeviceCapabilities, observed: bytes | None
) -> ConversionRequest:
    return bind_request(variant, capabilities, observed)[1]


def bind_request(
    variant: Variant, capabilities: DeviceCapabilities, observed: bytes | None
) -> tuple[tuple[BoundStep, ...], ConversionRequest]:
    case, device = _add_flag_defines(variant), variant.device
    if case.sources.language != device.language:
        suffix = ".cu" if device.language == "cuda" else ".cl"
        hint = "; with no GPU, the device `sm_90` compiles and inspects it" * (device.kind == "cpu")
        raise UnsupportedError(f"{device.name} needs a {suffix} source, and {case.kernel} lists none{hint}")
    steps = binding.bind_to_source(case, capabilities.arch)
    request = _create_request(case, steps, variant.precision, capabilities)
    if variant.precision.name != "original":
        _require_parsed(variant, steps, request)
    return steps, replace(request, observed=observed)


def _require_parsed(variant: Variant, steps: Sequence[BoundStep], request: ConversionRequest) -> None:
    """For a source that the parser rejects, raise the compiler's error, or else `UnsupportedError`."""
    try:
        parse_request(request)
    except ParseError as error:
        compile_program(variant, steps, pipeline.convert(replace(request, precision=PRECISIONS["original"])))
        raise UnsupportedError(
            f"{error}; the compiler accepts this code, but the conversion cannot parse it"
        ) from None


def prepare_variant(
    variant: Variant,
    capabilities: DeviceCapabilities,
    observed: bytes | None,
    output_directory: Path | None,
) -> PreparedVariant:
    """Convert and compile `variant`. A `VariantError` is returned in the columns, not raised.

    `observed` is the probe's record, and `output_directory` receives the converted source.
    """
    prepared = PreparedVariant()
    try:
        steps, request = bind_request(variant, capabilities, observed)
        conversion = pipeline.convert(request)
        prepared.columns = static_metrics.get_conversion_columns(variant, conversion, output_directory)
        choices = (decision.choice for decision in conversion.plan if decision.narrowed and decision.choice)
        prepared.narrowed = tuple(dict.fromkeys(choices))
        prepared.program = _mark_labels(compile_program(variant, steps, conversion), request)
        prepared.columns |= static_metrics.get_program_columns(prepared.program)
    except VariantError as error:
        prepared.columns |= static_metrics.get_failure_columns(error)
    return prepared


def _mark_labels(program: CompiledVariant, request: ConversionRequest) -> CompiledVariant:
    labels = find_label_fields(request)
    if labels is None:
        return program
    # A kernel that zeroes some elements of a floating input stores only literals, but the field is data.
    data_fields = {
        (name, member.name)
        for name, slot in program.buffer_slots.items()
        if slot.argument.contents and slot.argument.contents.kind != "constant"
        for member in slot.source_layout.fields
        if member.scalar in FLOAT_TYPES
    }
    return replace(program, labels=labels - data_fields)


def prepare_program(variant: Variant, capabilities: DeviceCapabilities) -> CompiledVariant:
    steps, request = bind_request(variant, capabilities, None)
    return compile_program(variant, steps, pipeline.convert(request))


def compile_program(variant: Variant, steps: Sequence[BoundStep], conversion: Conversion) -> CompiledVariant:
    converted = {str(step.step.entry): conversion.signatures[str(step.step.entry)] for step in steps}
    names = [signature.entry for signature in converted.values()]
    names += [symbol.name for step in steps for symbol in step.signature.symbols if symbol.name in step.args]
    binary = compilation.build_binary(
        conversion.text,
        variant.device,
        list(dict.fromkeys(names)),
        variant.compiler_flags,
        variant.case.defines,
    )
    dispatches = tuple(create_dispatch(step, conversion, binary.names) for step in steps)
    return CompiledVariant(variant.case, variant.precision.name, binary, dispatches)


def create_dispatch(step: BoundStep, conversion: Conversion, names: Mapping[str, str]) -> Dispatch:
    entry = str(step.step.entry)
    before, after = step.signature, conversion.signatures[entry]
    layouts = {symbol.name: symbol.layout for symbol in after.symbols}
    shared = step.step.shared * after.shared.size if after.shared else 0
    launch, extra = conversion.map_launch(entry, replace(step.step.launch, shared_bytes=shared))
    # Packing appends parameters, whose values are in `extra`.
    pairs = zip(before.parameters, after.parameters, strict=False)
    parameters = tuple(
        ArgumentSlot(step.args[old.name], old.layout, new.layout, old.const) for old, new in pairs
    )
    symbols = {
        names[old.name]: ArgumentSlot(step.args[old.name], old.layout, layouts[old.name], old.const)
        for old in before.symbols
        if old.name in step.args
    }
    return Dispatch(names[after.entry], launch, parameters, symbols, extra)
