"""Convert a kernel's text and run the result on plain numbers."""

from dataclasses import fields, replace

import numpy as np

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.execution.inputs import decode_values, encode_values
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import Binding, ConversionRequest, KernelCall
from support import kernel_runner
from support.languages import translate_source


def build_request(sources, precision, **options):
    """Each of `options` is a field of the request, or else an option of its passes."""
    field_names = {field.name for field in fields(ConversionRequest)}
    request_fields = {name: options.pop(name) for name in field_names.intersection(options)}
    return ConversionRequest(sources, PRECISIONS[precision].with_options(**options), **request_fields)


def create_request(text, precision, language="opencl", half="full", **options):
    sources = Sources.from_text(text, language)
    return build_request(sources, precision, capabilities=DeviceCapabilities(half), **options)


def convert_text(text, precision, language="opencl", half="full", **options):
    return pipeline.convert(create_request(text, precision, language, half, **options))


def get_converted_file(conversion):
    """Return the first converted file without its generated prelude."""
    text = conversion.sources.files[conversion.sources.roots[0]].decode()
    return text.partition("\n\n")[2] if "<kernelsweep>" in conversion.text else text


def get_decisions(conversion):
    return {decision.name.rpartition(".")[2]: decision for decision in conversion.plan}


def execute_conversion(device, conversion, entry, args, launch, extra=()):
    """Encode `args` in the converted layouts, run `entry`, and return each buffer's contents by name."""
    signature, bound_arguments = conversion.signatures[entry], []
    for parameter in signature.parameters:
        layout, value = parameter.layout, args[parameter.name]
        if parameter.kind == "local":
            bound_arguments.append(kernel_runner.LocalArgument(value * layout.size))
            continue
        columns = np.cumsum([field.count for field in layout.fields])
        raw = encode_values(
            np.split(np.reshape(value, (-1, columns[-1])).astype(float), columns[:-1], axis=1), layout
        )
        bound_arguments.append(raw if parameter.kind == "buffer" else raw.view(layout.fields[0].scalar)[0])
    kernel_runner.run_kernel(device, conversion.text, signature.entry, launch, [*bound_arguments, *extra])
    return {
        parameter.name: np.hstack(decode_values(raw, parameter.layout)).ravel()
        for parameter, raw in zip(signature.parameters, bound_arguments, strict=True)
        if parameter.kind == "buffer"
    }


def convert_and_run(
    device, text, precision, args, size=1, local=None, half=None, observe=True, repeats=1, **options
):
    """Probe, convert and run the kernel `k`, as a sweep would. Return the buffers and the conversion."""
    launch = Launch((size,), (local or 1,))
    bindings = {name: Binding(name, (np.min(value), np.max(value))) for name, value in args.items()}
    abilities = kernel_runner.get_cached_capabilities(device)
    conversion_request = create_request(
        text, precision, device.language, calls=(KernelCall("k", launch, bindings, repeats),), **options
    )
    conversion_request = replace(
        conversion_request, capabilities=replace(abilities, half=half or abilities.half)
    )
    if observe and conversion_request.precision.planned:
        probe = pipeline.build_probe(conversion_request)
        record = np.zeros(probe.record_bytes, np.uint8)
        execute_conversion(device, probe.conversion, "k", args, launch, [record])
        conversion_request = replace(conversion_request, observed=record.tobytes())
    conversion = pipeline.convert(conversion_request)
    launch, extra = conversion.map_launch("k", launch)
    return execute_conversion(device, conversion, "k", args, launch, map(np.int32, extra)), conversion


def translate_kernel(text, device):
    """A kernel in the common subset of the two languages, spelled for a device."""
    return translate_source(text, device.language)


def compute_relative_error(result, reference):
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)
