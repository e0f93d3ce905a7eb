"""Compiled programs, kept from measurement so that paired timing need not compile them again."""

import threading
from dataclasses import replace

from kernelsweep.execution.program import CompiledVariant

BUDGET_BYTES = 32 * 2**20
_OVERHEAD_BYTES = 4096
"""The approximate size of a program without its image."""


class ProgramCache:
    """By variant id. Past `BUDGET_BYTES`, the oldest entries are evicted."""

    def __init__(self) -> None:
        self._programs: dict[str, CompiledVariant] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, variant_id: str) -> CompiledVariant | None:
        return self._programs.get(variant_id)

    def add(self, variant_id: str, program: CompiledVariant) -> None:
        with self._lock:
            self._remove(variant_id)
            self._programs[variant_id] = replace(program, binary=replace(program.binary, text="", log=""))
            self._size += len(program.binary.image) + _OVERHEAD_BYTES
            while self._size > BUDGET_BYTES:
                self._remove(next(iter(self._programs)))

    def _remove(self, variant_id: str) -> None:
        if program := self._programs.pop(variant_id, None):
            self._size -= len(program.binary.image) + _OVERHEAD_BYTES
