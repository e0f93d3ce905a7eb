"""Measure, after a probe's run, the distance from each output to its nearest input."""

import math
from collections.abc import Iterator

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.update_detection import is_candidate_input
from kernelsweep.transform.floats.record import encode_statistics
from kernelsweep.transform.options import OutputStatistics


def measure_output_statistics(loaded: LoadedProgram) -> bytes:
    """Return the bytes to append to the probe's record."""
    loaded.fetch_symbols()
    return encode_statistics(
        [statistics for name in loaded.program.writable for statistics in _measure_buffer(loaded, name)]
    )


def _measure_buffer(loaded: LoadedProgram, name: str) -> Iterator[OutputStatistics]:
    output, buffer = loaded.program.buffer_slots[name], loaded.buffers[name]
    if not output.argument.output:
        (integrity,) = loaded.store.checker.check_buffer_integrity(
            [buffer.pristine.get_region(buffer.memory)]
        )
        if not integrity.body_changed:
            return
    result = buffer.pristine.array._replace(memory=buffer.memory)
    errors_by_input = {
        input_name: loaded.store.checker.compare_arrays(
            result, loaded.buffers[input_name].pristine.array, output.element_count
        )
        for input_name, slot in loaded.program.buffer_slots.items()
        if is_candidate_input(slot, output)
    }
    for index, field in enumerate(output.layout.fields):
        is_floating = field.scalar in FLOAT_TYPES
        changes = [(errors[index].rel_error, input_name) for input_name, errors in errors_by_input.items()]
        change, nearest = min(
            (pair for pair in changes if is_floating and pair[0] < 1), default=(math.inf, "")
        )
        value_count = output.element_count * field.count
        yield OutputStatistics(name, field.name, value_count, is_floating, nearest, float(f"{change:.2g}"))
