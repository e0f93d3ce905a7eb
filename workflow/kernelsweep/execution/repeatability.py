"""Rerun the original kernel to measure `repeat_error`, which detects races and random results."""

import math
import time
from collections.abc import Iterable, Sequence

from kernelsweep.execution.buffers import GuardedBuffer
from kernelsweep.execution.field_errors import FieldErrors, FieldKey, compare_buffer, compute_verify_error
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.execution.verdict import OriginalResult, OutputComparison, ToleranceCheck

_MIN_REPEAT_COUNT, _MAX_REPEAT_COUNT, _REPEAT_BUDGET_S = 3, 1024, 0.2
"""Limits on the runs that search for a race."""
_EXTENDED_REPEAT_COUNT, _EXTENDED_BUDGET_S, _EXTENDED_PAUSE_S = 4096, 4.0, 0.5e-3
"""A busy CPU may run a short kernel's groups on one thread for a while. A pause lets the others run."""


class RepeatabilitySearch:
    def __init__(self) -> None:
        self._searched_sources: set[tuple[str, bool]] = set()
        """Sources in which a long search found no race. Their other cases get a short one."""

    def measure_repeat_error(
        self, result: OriginalResult, loaded: LoadedProgram, names: Sequence[str], deadline: float
    ) -> None:
        """Set `result.repeat` and `result.repeat_error` to the largest difference between runs of `loaded`.

        The buffers in `names` must hold the outputs that `result` describes. No run starts after `deadline`.
        A race often gives the same result twice, so a kernel that failed its check or may share elements runs
        many times. Any other runs once more, and its outputs are copied only if their hashes then differ.
        """

        def copy_outputs() -> dict[str, GuardedBuffer]:
            return {name: loaded.store.copy_buffer(loaded.buffers[name]) for name in names}

        faults = ToleranceCheck(result.task, result.comparison, result).faults
        is_suspect = bool(faults) or _may_share_elements(loaded.program, names)
        snapshot, snapshot_integrity = copy_outputs() if is_suspect else None, result.comparison.integrity
        is_extended = loaded.runtime.device.kind == "cpu" and _may_race_between_groups(loaded.program, names)
        soft_deadline = time.monotonic() + (_EXTENDED_BUDGET_S if is_extended else _REPEAT_BUDGET_S)
        repeat_count = _EXTENDED_REPEAT_COUNT if is_extended else _MAX_REPEAT_COUNT
        search_key = (loaded.program.case.sources.key, result.comparison.error > result.task.tolerance)
        for _ in range(_MIN_REPEAT_COUNT if search_key in self._searched_sources else repeat_count):
            if time.monotonic() > deadline:
                return
            integrity, _ = loaded.run_from_inputs()
            result.repeat_error = result.repeat_error or 0.0
            if any(integrity[name].hash != snapshot_integrity[name].hash for name in names):
                if snapshot is None:
                    snapshot, snapshot_integrity = copy_outputs(), integrity
                    continue
                fields: dict[FieldKey, FieldErrors] = {}
                for name, stored in snapshot.items():
                    fields |= compare_buffer(loaded, name, stored.array)
                repeat = OutputComparison(integrity, fields, compute_verify_error(loaded, snapshot))
                if repeat.error >= result.repeat_error:
                    result.repeat, result.repeat_error = repeat, repeat.error
            is_conclusive = not is_suspect and (snapshot is None or result.repeat is not None)
            if is_conclusive or not result.is_repeatable or time.monotonic() > soft_deadline:
                break
            if is_extended:
                time.sleep(_EXTENDED_PAUSE_S)
        if is_suspect and result.is_repeatable:
            self._searched_sources.add(search_key)


def _may_race_between_groups(program: CompiledVariant, names: Iterable[str]) -> bool:
    """Return whether a source without atomics updates a buffer that has fewer elements than work-groups."""
    if any(b"atom" in text for text in program.case.sources.files.values()):
        return False
    launches = (dispatch.launch for dispatch in program.dispatches)
    group_count = max(
        math.prod(launch.global_size) // math.prod(launch.local_size or (64,)) for launch in launches
    )
    slots = (program.buffer_slots[name] for name in names)
    return any(slot.argument.contents and slot.element_count < group_count for slot in slots)


def _may_share_elements(program: CompiledVariant, names: Iterable[str]) -> bool:
    """Return whether a buffer that is updated in place has at most one element per two work-items."""
    work_item_count = max(math.prod(dispatch.launch.global_size) for dispatch in program.dispatches)
    slots = (program.buffer_slots[name] for name in names)
    return any(slot.argument.contents and 2 * slot.element_count <= work_item_count for slot in slots)
