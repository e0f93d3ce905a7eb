"""The magnitudes of a kernel's sampled buffers, which bound the inputs that its substitute accepts."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kernelsweep.application.sample_spec import KernelInterface, view_fields
from kernelsweep.application.trace import BufferRange, LaunchEvent
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.signature import Layout


def measure_magnitudes(
    samples: Iterable[LaunchEvent], interface: KernelInterface
) -> dict[str, tuple[float, ...]]:
    """Return `CapturedKernel.magnitudes`. A buffer that is only written has none: its contents are unused."""
    magnitudes: dict[str, list[float]] = defaultdict(list)
    for sample in samples:
        assert sample.sample_files
        arguments = zip(interface.signature.parameters, sample.arguments, strict=False)
        for index, (parameter, argument) in enumerate(arguments):
            if isinstance(argument, BufferRange) and parameter.name in interface.read_names:
                paths = [sample.sample_files.get_path(index, "before")]
                paths += [sample.sample_files.get_path(index, "after")] * (not parameter.const)
                magnitudes[parameter.name] += [_measure_file(path, parameter.layout) for path in paths]
    return {name: tuple(values) for name, values in magnitudes.items()}


def _measure_file(path: Path, layout: Layout) -> float:
    if not any(member.scalar in FLOAT_TYPES for member in layout.fields):
        return 0.0
    fields = zip(view_fields(np.fromfile(path, np.uint8), layout), layout.fields, strict=True)
    with np.errstate(invalid="ignore"):
        return max(
            float(np.abs(values).max(initial=0, where=np.isfinite(values)))
            for values, member in fields
            if member.scalar in FLOAT_TYPES
        )
