"""A program on the device, with its arguments bound."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from kernelsweep.backends.base import LocalArgument, Memory, ValueArgument
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.execution.buffers import BufferStore, get_poison_byte
from kernelsweep.execution.output_comparison import BufferIntegrity
from kernelsweep.execution.program import ArgumentSlot, CompiledVariant, Dispatch


class LoadedProgram:
    def __init__(self, program: CompiledVariant, store: BufferStore, *extra_buffers: Memory) -> None:
        self.program, self.store, self.runtime = program, store, store.runtime
        self._check_memory_limit()
        self._module = self.runtime.load_program(program.binary)
        self.buffers = {
            name: store.get_buffer(program.case, slot) for name, slot in program.buffer_slots.items()
        }
        self._symbols = {
            slot.argument.name: self.runtime.get_symbol(self._module, name)
            for dispatch in program.dispatches
            for name, slot in dispatch.symbols.items()
        }
        self._launches = [self._bind_dispatch(dispatch, extra_buffers) for dispatch in program.dispatches]

    def _check_memory_limit(self) -> None:
        sizes = {name: slot.size for name, slot in self.program.buffer_slots.items()}
        required_bytes, device = 2 * sum(sizes.values()), self.runtime.device
        if required_bytes > device.memory_bytes:
            raise UnsupportedError(
                f"out of memory: the buffers and their pristine copies take {required_bytes:,} bytes, "
                f"most of it for '{max(sizes, key=sizes.__getitem__)}', "
                f"and {device.name} has {device.memory_bytes:,}"
            )

    def _bind_dispatch(self, dispatch: Dispatch, extra_buffers: tuple[Memory, ...]) -> Callable[[], Any]:
        args = [
            *map(self._create_argument, dispatch.parameters),
            *(ValueArgument.from_scalar(np.int32(value)) for value in dispatch.extra),
        ]
        return self.runtime.bind_launch(self._module, dispatch.name, dispatch.launch, [*args, *extra_buffers])

    def _create_argument(self, slot: ArgumentSlot) -> Any:
        if slot.argument.kind == "local":
            return LocalArgument(slot.size)
        if slot.argument.kind == "value":
            return self.store.get_value(self.program.case, slot)
        return self.buffers[slot.argument.name].view

    def restore_buffers(self, names: Iterable[str]) -> None:
        for name in names:
            buffer = self.buffers[name]
            self.runtime.copy_buffer(buffer.memory, buffer.pristine.memory, buffer.pristine.size)
            self._copy_symbol(name, self.runtime.copy_buffer)

    def fetch_symbols(self) -> None:
        """Copy the file-scope variables to their buffers, where they are validated."""
        for name in self._symbols:
            self._copy_symbol(name, lambda symbol, view, size: self.runtime.copy_buffer(view, symbol, size))

    def _copy_symbol(self, name: str, copy: Callable[[Memory, Memory, int], None]) -> None:
        if name in self._symbols:
            symbol, size = self._symbols[name]
            copy(symbol, self.buffers[name].view, min(size, self.program.buffer_slots[name].size))

    def run_from_inputs(self, integer_poison: int = 0) -> tuple[dict[str, BufferIntegrity], float]:
        """Run once on the pristine inputs. Return each buffer's integrity result, and the seconds taken.

        `integer_poison` replaces the byte that fills write-only integer buffers.
        """
        self.restore_buffers(self.buffers)
        for name, slot in self.program.buffer_slots.items() if integer_poison else ():
            if not slot.argument.contents and get_poison_byte(slot.layout) != 0xFF:
                self.runtime.fill_buffer(self.buffers[name].view, integer_poison, slot.size)
        (duration_s,) = self.time_runs()
        self.fetch_symbols()
        regions = [buffer.pristine.get_region(buffer.memory) for buffer in self.buffers.values()]
        integrity = self.store.checker.check_buffer_integrity(regions)
        return dict(zip(self.buffers, integrity, strict=True)), duration_s

    def list_changed_inputs(self, integrity: Mapping[str, BufferIntegrity]) -> list[str]:
        """Return the inputs that a run modified in place, which must be restored before the next run."""
        return [name for name in self.program.input_names if integrity[name].body_changed]

    def time_runs(
        self, count: int = 1, restored_names: Collection[str] = (), cold: bool = False
    ) -> list[float]:
        """Return the seconds of each of `count` runs. A run's time is the sum of its launches' durations.

        Before each run, the buffers in `restored_names` are restored, and the cache is flushed if `cold`.
        """

        def enqueue_runs() -> list[Any]:
            launch_handles = []
            for _ in range(count):
                self.restore_buffers(restored_names)
                if cold:
                    self.store.flush_hardware_cache()
                launch_handles += [launch() for launch in self._launches]
            return launch_handles

        return np.reshape(self.runtime.time_launches(enqueue_runs), (count, -1)).sum(axis=1).tolist()
