"""Runs a variant once and checks it against its references and against the kernel as written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.execution import dependencies
from kernelsweep.execution.buffers import BufferStore, GuardedBuffer, KernelBuffer, get_poison_byte
from kernelsweep.execution.field_errors import FieldErrors, FieldKey, compare_buffer, compute_verify_error
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.output_comparison import BufferIntegrity, DeviceArray
from kernelsweep.execution.program import CompiledVariant, MeasurementTask
from kernelsweep.execution.repeatability import RepeatabilitySearch
from kernelsweep.execution.sketch import Sketcher
from kernelsweep.execution.update_detection import FieldUpdate, UpdateDetector
from kernelsweep.execution.verdict import OriginalResult, OutputComparison, ToleranceCheck

_REFERENCE_POISON = 0x5A
"""Differs from the variants' poison byte, so that an integer that neither run writes does not match."""


@dataclass(frozen=True)
class CheckedRun:
    loaded: LoadedProgram
    columns: Row
    references: dict[str, GuardedBuffer]
    changed_inputs: list[str]
    duration_s: float
    is_original_correct: bool


class Validator:
    """Keeps the last case's `OriginalResult`, since the variants of a case are measured consecutively."""

    def __init__(self, store: BufferStore) -> None:
        self.store = store
        self._detector = UpdateDetector(store)
        self._sketcher = Sketcher(store.checker)
        self._repeatability = RepeatabilitySearch()
        self._original: OriginalResult | None = None
        self._updates: dict[str, dict[int, FieldUpdate]] = {}
        """By checked buffer of the original."""

    def get_run_reference(self, program: CompiledVariant) -> dict[str, GuardedBuffer]:
        """Return the outputs of `program`, and the other buffers that it changes."""

        def run_program() -> dict[str, KernelBuffer]:
            loaded = LoadedProgram(program, self.store)
            integrity, _ = loaded.run_from_inputs(_REFERENCE_POISON)
            return {name: loaded.buffers[name] for name in list_checked_buffers(program, integrity)}

        return self.store.get_run_reference(program, run_program)

    def check_variant(self, task: MeasurementTask, deadline: float) -> CheckedRun:
        """Run `task` and return its verdict. No optional run starts that would end after `deadline`."""
        dependencies.refresh_dependencies(task.program.case)
        run = self._run_and_validate(task, deadline)
        stored = [*run.references.values(), *(buffer.pristine for buffer in run.loaded.buffers.values())]
        if run.columns["status"] == "ok" or self.store.verify_hashes(stored):
            return run
        # An earlier kernel's stray write has corrupted the cached inputs or references.
        self._original = None
        return self._run_and_validate(task, deadline)

    def _run_and_validate(self, task: MeasurementTask, deadline: float) -> CheckedRun:
        if task.original and not (self._original and _is_same_check(self._original.task, task.original)):
            try:
                with self.store.runtime.translate_driver_errors():
                    self.check_variant(task.original, deadline)
            except UnsupportedError:
                task = replace(task, original=None)
        loaded = LoadedProgram(task.program, self.store)
        # A reference run shares the variant's buffers where their types are equal, so it runs first.
        run_references = self.get_run_reference(task.reference) if task.reference else {}
        if task.original:
            assert self._original
            original = self._original
            original_outputs = self._get_original_outputs(task, original.comparison.fields.values())
            integrity, duration_s = loaded.run_from_inputs()
            names = dict.fromkeys([*self._updates, *list_checked_buffers(task.program, integrity)])
            references = self._get_references(task, names, run_references or original_outputs)
            comparison = self._compare_outputs(task, loaded, integrity, references, original_outputs)
        else:
            self._original = None
            integrity, duration_s = loaded.run_from_inputs()
            original, references = self._examine_original(
                task, loaded, integrity, run_references, duration_s, deadline
            )
            self._original, comparison = original, original.comparison
        columns = ToleranceCheck(task, comparison, original).get_columns() | {
            "input_hash": compute_hash(
                [loaded.buffers[name].pristine.hash for name in task.program.input_names]
            ),
            "output_hash": compute_hash([comparison.integrity[name].hash for name in task.program.outputs]),
        }
        case_references = {name: references[name] for name in self._updates}
        columns["reference_fingerprint"] = self._sketcher.compute_fingerprint(task.program, case_references)
        changed_inputs = loaded.list_changed_inputs(integrity)
        return CheckedRun(loaded, columns, references, changed_inputs, duration_s, not original.faults)

    def _examine_original(
        self,
        task: MeasurementTask,
        loaded: LoadedProgram,
        integrity: dict[str, BufferIntegrity],
        run_references: dict[str, GuardedBuffer],
        duration_s: float,
        deadline: float,
    ) -> tuple[OriginalResult, dict[str, GuardedBuffer]]:
        """Compare the run that `integrity` describes with the references, then with further runs."""
        program = task.program
        names = list_checked_buffers(program, integrity)
        if not run_references and not program.case.reference.keys() >= set(names):
            run_references = {name: self.store.copy_buffer(loaded.buffers[name]) for name in names}
        references = self._get_references(task, names, run_references)
        self._updates = {
            name: self._detector.find_updates(loaded, name, stored, _get_reference_program(task, name))
            for name, stored in references.items()
        }
        original_outputs = {name: loaded.buffers[name] for name in names}
        result = OriginalResult(
            task, self._compare_outputs(task, loaded, integrity, references, original_outputs)
        )
        self._repeatability.measure_repeat_error(result, loaded, names, deadline - 2 * duration_s)
        result.faults = ToleranceCheck(task, result.comparison, result).faults
        return result, references

    def _get_original_outputs(
        self, task: MeasurementTask, fields: Iterable[FieldErrors]
    ) -> dict[str, GuardedBuffer]:
        assert task.original
        if any(
            not result.has_stated_reference and (result.is_label or not task.reference) for result in fields
        ):
            return self.get_run_reference(task.original.program)
        return {}

    def _get_references(
        self, task: MeasurementTask, names: Iterable[str], run_references: Mapping[str, GuardedBuffer]
    ) -> dict[str, GuardedBuffer]:
        """A buffer that the reference run leaves unchanged has its input as its reference."""
        program, references = task.program, {}
        for name in names:
            if reference_program := _get_reference_program(task, name):
                slot = reference_program.buffer_slots[name]
                references[name] = (
                    run_references.get(name) or self.store.get_buffer(program.case, slot).pristine
                )
            else:
                references[name] = self.store.get_stated_reference(program, name)
        return references

    def _compare_outputs(
        self,
        task: MeasurementTask,
        loaded: LoadedProgram,
        integrity: Mapping[str, BufferIntegrity],
        references: Mapping[str, GuardedBuffer],
        original_outputs: Mapping[str, GuardedBuffer | KernelBuffer],
    ) -> OutputComparison:
        program, fields = task.program, dict[FieldKey, FieldErrors]()
        for name, stored in references.items():
            updates = self._updates.get(name, {})
            bases = {index: self._get_bases(task, loaded, name, update) for index, update in updates.items()}
            slot = program.buffer_slots[name]
            poison_byte = 0 if slot.argument.contents else get_poison_byte(slot.layout)
            results = compare_buffer(loaded, name, stored.array, poison_byte, bases)
            if any(result.errors.unwritten for result in results.values()) and self._is_written(loaded, name):
                results = compare_buffer(loaded, name, stored.array, 0, bases)
            fields |= {key: replace(result, update=updates.get(key[1])) for key, result in results.items()}
            # Rounding can flip a close comparison, so labels that match the original's are also correct.
            labels = [key for key, result in results.items() if result.is_label and result.primary_error]
            if labels and name in original_outputs and name not in program.case.reference:
                against_original = compare_buffer(loaded, name, original_outputs[name].array)
                for key in labels:
                    if (
                        not fields[key].errors.unwritten
                        and against_original[key].primary_error < fields[key].primary_error
                    ):
                        fields[key] = against_original[key]
        return OutputComparison(integrity, fields, compute_verify_error(loaded, references))

    def _is_written(self, loaded: LoadedProgram, name: str) -> bool:
        """Return whether values that equal the poison byte are written, by rerunning with another byte."""
        slot, buffer = loaded.program.buffer_slots[name], loaded.buffers[name]
        if get_poison_byte(slot.layout) == 0xFF:
            return False
        previous = self.store.copy_buffer(buffer)
        loaded.run_from_inputs(_REFERENCE_POISON)
        errors = self.store.checker.compare_arrays(
            buffer.array, previous.array, slot.element_count, _REFERENCE_POISON
        )
        return not any(field_errors.unwritten for field_errors in errors)

    def _get_bases(
        self, task: MeasurementTask, loaded: LoadedProgram, name: str, update: FieldUpdate
    ) -> tuple[DeviceArray, DeviceArray]:
        slot, reference_program = (
            task.program.buffer_slots[update.input_name],
            _get_reference_program(task, name),
        )
        exact_input = self.store.get_reference_input(task.program.case, slot, reference_program)
        return loaded.buffers[update.input_name].pristine.array, exact_input.array


def list_checked_buffers(program: CompiledVariant, integrity: Mapping[str, BufferIntegrity]) -> list[str]:
    """Return the outputs, and the other buffers that the run has changed and that are not `scratch`."""
    return [
        name
        for name, slot in program.buffer_slots.items()
        if slot.argument.output or (integrity[name].body_changed and not slot.argument.scratch)
    ]


def _get_reference_program(task: MeasurementTask, name: str) -> CompiledVariant | None:
    """Return the program whose run is the reference of the buffer `name`, or None if one is stated."""
    if name in task.program.case.reference:
        return None
    return task.reference or (task.original or task).program


def _is_same_check(first: MeasurementTask, second: MeasurementTask) -> bool:
    def get_identity(task: MeasurementTask) -> tuple[object, ...]:
        programs = filter(None, (task.program, task.reference))
        return tuple((program.case.key, program.precision, program.binary.image) for program in programs)

    return get_identity(first) == get_identity(second)
