"""The Python API of `kernelsweep convert`: convert source files, or convert and check a kernel directory."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.errors import InputError, UnsupportedError
from kernelsweep.core.flags import PRESETS, Language
from kernelsweep.core.generated_files import write_generated_files
from kernelsweep.core.precisions import Precision, parse_precision
from kernelsweep.core.row import Row
from kernelsweep.core.sources import Sources, group_by_language, read_sources
from kernelsweep.study.case import Case, Settings, Variant
from kernelsweep.transform import pipeline, summary
from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.host_changes import list_host_changes
from kernelsweep.transform.options import Conversion, ConversionRequest, KeepError
from kernelsweep.transform.signatures import extract_signatures, parse_request, select_kernels

Defines = Mapping[str, int | float | str]


@dataclass
class ConversionResult:
    """The conversion of one language's sources."""

    request: ConversionRequest
    conversion: Conversion
    rows: Sequence[Row] = ()
    """One for each point of a kernel directory's axes."""
    notes: list[str] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row["status"] not in ("ok", "compiled")]

    @property
    def host_changes(self) -> list[str]:
        return list_host_changes(self.request, self.conversion)

    def diff(self) -> Iterator[str]:
        for name, new in self.conversion.sources.files.items():
            old = self.request.sources.files.get(name, b"")
            before, after = (text.decode(errors="replace").splitlines() for text in (old, new))
            yield from difflib.unified_diff(before, after, f"a/{name}", f"b/{name}", lineterm="", n=1)


def convert(
    sources: str | Path | Sequence[str | Path],
    to: str,
    out: str | Path | None = None,
    defines: Defines | None = None,
    include: Sequence[str | Path] = (),
    entries: Sequence[str] = (),
    keep: Sequence[str] = (),
    device: str | None = None,
    pack: int | None = None,
    *,
    keep_interface: bool = False,
) -> list[ConversionResult]:
    """Convert source files, or one kernel directory, to the precision `to`; return one result per language.

    The converted files are written to the directory `out`, unless it is None or a check fails. With
    `keep_interface`, they have the original signatures, layouts and launches, so the host needs no change.
    """
    paths = [Path(source) for source in ([sources] if isinstance(sources, str | Path) else sources)]
    precision = parse_precision(to).with_options(keep=tuple(keep), pack=pack, keep_interface=keep_interface)
    if keep_interface:
        _check_interface_precision(precision)
    base_request = ConversionRequest(
        Sources.from_text("", "opencl"),
        precision,
        defines or {},
        entries=tuple(entries),
        all_branches=True,
    )
    if len(paths) == 1 and (paths[0].is_dir() or paths[0].suffix.lower() in ("", ".yaml", ".yml")):
        if include or entries:
            raise InputError(
                "a kernel directory lists its include directories and entries in its kernel.yaml"
            )
        results, input_paths = _convert_directory(paths[0], base_request, device)
    else:
        results, input_paths = (
            _convert_files(paths, [Path(directory) for directory in include], base_request, device),
            paths,
        )
    if out is not None and not any(result.failures for result in results):
        _write_sources(results, Path(out), input_paths)
    return results


def _check_interface_precision(precision: Precision) -> None:
    """Raise `InputError` unless `precision` can be applied with `keep_interface`."""
    if precision.packed:
        scalar_name = precision.name.removesuffix("-packed")
        reason = f"gives each thread several work-items, which changes the launches; use {scalar_name}"
    elif precision.get_option("bits") == 24:
        reason = "never changes signatures, layouts or launches, so omit the option"
    elif precision.has_pass("integers"):
        reason = "narrows the elements of buffers, which changes their layouts"
    elif not precision.has_pass("floats"):
        reason = "has nothing to convert"
    else:
        return
    raise InputError(f"--keep-interface: {precision.name} {reason}")


def _convert_files(
    paths: Sequence[Path], include: Sequence[Path], base_request: ConversionRequest, device: str | None
) -> list[ConversionResult]:
    results = []
    # If no suffix is known, read_sources raises an error that lists the expected ones.
    for language_paths in group_by_language(paths).values() or [list(paths)]:
        sources = read_sources(language_paths, include)
        request = replace(
            base_request,
            sources=sources,
            capabilities=_get_capabilities(device, sources.language),
        )
        parse_request(request)  # `original` alone would pass a source that does not parse
        results.append(ConversionResult(request, _convert_request(request)))
    return results


def _convert_request(request: ConversionRequest) -> Conversion:
    try:
        conversion = pipeline.convert(request)
    except KeepError as error:
        raise InputError(str(error)) from None
    if request.precision.get_option("keep_interface"):
        _require_effect(request, conversion)
    return conversion


def _require_effect(request: ConversionRequest, conversion: Conversion) -> None:
    """Raise `UnsupportedError` if keeping the interface leaves `request.precision` nothing to convert."""
    precision = request.precision
    if conversion.narrowed_fraction if precision.is_narrow else conversion.sources != request.sources:
        return
    causes = summary.format_wide_values(conversion) if precision.is_narrow else []
    if precision.storage != precision.arithmetic:
        causes.insert(0, f"{precision.name} narrows only memory, here static local or shared arrays")
    raise UnsupportedError(
        "\n  ".join(
            [f"with the interface kept, {precision.name} has nothing to convert{':' * bool(causes)}", *causes]
        )
    )


def _get_capabilities(device: str | None, language: Language) -> DeviceCapabilities:
    if device is None:
        return DeviceCapabilities()
    from kernelsweep.backends.compilation import query_capabilities

    if (selected_device := _select_device(device, language)) is None:
        raise InputError(f"{device} does not take {'.cu' if language == 'cuda' else '.cl'} files")
    return query_capabilities(selected_device)


def _select_device(name: str | None, language: Language) -> Device | None:
    """Return the device `name`. The default is a GPU, or else the CPU for OpenCL and sm_90 for CUDA."""
    from kernelsweep.backends.discovery import resolve_devices

    for selector in [name] if name else ["gpus", "cpu" if language == "opencl" else "sm_90"]:
        try:
            if matches := [device for device in resolve_devices([selector]) if device.language == language]:
                return matches[0]
        except InputError:
            if name:
                raise
    return None


def _convert_directory(
    directory: Path, base_request: ConversionRequest, device_name: str | None
) -> tuple[list[ConversionResult], list[Path]]:
    from kernelsweep.study.loader import load_cases

    cases = _filter_by_defines(
        load_cases(directory if directory.exists() else str(directory)), base_request.defines
    )
    results: list[ConversionResult] = []
    # OpenCL first: it can always run, and its range profile is reused if CUDA can only be compiled.
    for language in ("opencl", "cuda"):
        language_cases = [case for case in cases if case.sources.language == language]
        device = _select_device(device_name, language) if language_cases else None
        if device:
            results.append(_convert_cases(language_cases, device, base_request, results))
        elif language_cases and device_name is None:
            entries = tuple(step.entry for step in language_cases[0].steps if step.entry)
            request = replace(
                base_request,
                sources=language_cases[0].sources,
                defines=language_cases[0].defines,
                entries=entries,
            ).with_options(
                keep=base_request.precision.get_option("keep", ()) + language_cases[0].keep,
                pins=_list_kept_names(result.conversion for result in results),
            )
            results.append(
                ConversionResult(
                    request,
                    _convert_request(request),
                    notes=["No available device supports this language, so it was not run."],
                )
            )
    if not results:
        raise InputError(f"{directory} has no source for {device_name}")
    return results, [cases[0].directory / "kernel.yaml"]


def _filter_by_defines(cases: Sequence[Case], defines: Defines) -> list[Case]:
    selected_cases = [
        case
        for case in cases
        if all(str(case.defines.get(name)) == str(value) for name, value in defines.items())
    ]
    if not selected_cases:
        raise InputError(
            "with a kernel directory, -D selects among the `defines` of kernel.yaml; none has those values"
        )
    return selected_cases


def _convert_cases(
    cases: Sequence[Case],
    device: Device,
    base_request: ConversionRequest,
    earlier_results: Sequence[ConversionResult],
) -> ConversionResult:
    """Convert `cases` to one source, which keeps in fp32 every value that any of them requires."""
    from kernelsweep.engine import shared_engine

    precision = base_request.precision
    variants = [Variant(case, precision, PRESETS["default"], device, Settings()) for case in cases]
    requests = [shared_engine.get_conversion_options(variant) for variant in variants]
    unpinned_conversions = [_convert_request(request) for request in requests]
    pinned_names = _list_kept_names(
        [*unpinned_conversions, *(other.conversion for other in earlier_results if device.kind == "target")]
    )
    pack = unpinned_conversions[0].pack
    requests = [request.with_options(pins=pinned_names, pack=pack) for request in requests]
    first = replace(requests[0], all_branches=True)
    result, matching_variants = ConversionResult(first, _convert_request(first)), []
    for variant, request, unpinned in zip(variants, requests, unpinned_conversions, strict=True):
        conversion = _convert_request(request)
        if _normalize_code(conversion, request) == _normalize_code(result.conversion, request):
            added_names = set(_list_kept_names([conversion])) - set(_list_kept_names([unpinned]))
            keep = (*precision.get_option("keep", ()), *added_names)
            matching_variants.append(replace(variant, precision=precision.with_options(keep=keep, pack=pack)))
    result.rows = shared_engine.measure_variants(matching_variants)
    if len(matching_variants) < len(cases):
        point = ", ".join(
            f"{name}={value}" for name, value in {**cases[0].params, **cases[0].defines}.items()
        )
        result.notes.append(
            f"This is the source for {point}. "
            f"{len(cases) - len(matching_variants)} other points of the axes need another; -D picks one."
        )
    return result


def _list_kept_names(conversions: Iterable[Conversion]) -> tuple[str, ...]:
    return tuple(
        decision.name for conversion in conversions for decision in conversion.plan if not decision.narrowed
    )


def _normalize_code(conversion: Conversion, request: ConversionRequest) -> object:
    """Return a comparable form of the converted code under `request.defines`, excluding unused helpers."""
    names = [signature.entry for signature in conversion.signatures.values()]
    unit = parse(conversion.sources, request.defines, names, request.capabilities.arch)
    if unit.errors:
        return unit
    functions = find_reachable_functions(select_kernels(unit, names).values())
    layouts = [
        [parameter.layout for parameter in (*signature.parameters, *signature.symbols)]
        for signature in extract_signatures(
            conversion.sources, request.defines, names, request.capabilities.arch
        ).values()
    ]
    return [unit.code[function.start : function.end].split() for function in functions], layouts


def _write_sources(results: Sequence[ConversionResult], out: Path, input_paths: Sequence[Path]) -> None:
    files: dict[str, bytes] = {}
    for result in results:
        for name, text in result.conversion.sources.files.items():
            if files.setdefault(name, text) != text:
                raise InputError(
                    f"{name} differs between OpenCL and CUDA once converted; pick one with --device"
                )
    inputs = [path for result in results for path in _find_input_files(result.request.sources, input_paths)]
    for path in (out / name for name in files):
        if path.exists() and any(map(path.samefile, inputs)):
            raise InputError(f"{path} is an input, and is never overwritten; choose another --out")
    write_generated_files(out, files)
    for result in results:
        result.written = [out / name for name in result.conversion.sources.files]


def _find_input_files(sources: Sources, input_paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that `sources` was read from. Its root directory is an ancestor of `input_paths`."""
    for root_directory in {directory for path in input_paths for directory in path.absolute().parents}:
        if all(
            (root_directory / root).is_file()
            and (root_directory / root).read_bytes().endswith(sources.files[root])
            for root in sources.roots
        ):
            yield from (
                root_directory / name
                for name in sources.files
                if (root_directory / name).is_file() and not name.startswith("kernelsweep/")
            )
