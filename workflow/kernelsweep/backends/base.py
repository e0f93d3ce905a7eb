"""The driver interface. A backend is a module that defines `discover_devices` and `open_runtime`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelsweep.compilers.binary import Binary
from kernelsweep.core.device import Device
from kernelsweep.core.flags import Language
from kernelsweep.core.launch import Launch

Bytes = NDArray[np.uint8]
Memory = Any
"""The driver's handle to a buffer. The buffer is freed when the handle is garbage-collected."""
FailureHandler = Callable[[str, str], None]
"""Called by `discover_devices` with the selector of a device that cannot be used, and the reason."""


@dataclass(frozen=True)
class ValueArgument:
    """An argument passed by value."""

    raw: bytes
    align: int

    @classmethod
    def from_scalar(cls, number: np.generic) -> "ValueArgument":
        return cls(number.tobytes(), number.itemsize)


@dataclass(frozen=True)
class LocalArgument:
    """A `__local` pointer argument, with the size of its allocation in bytes."""

    size: int


class Runtime(ABC):
    """One context with one in-order queue. Only reads and timed launches synchronise with the device."""

    timer: str

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def allocate_buffer(self, size: int) -> Memory: ...

    @abstractmethod
    def create_view(self, memory: Memory, offset: int, size: int) -> Memory:
        """Return a kernel argument for `size` bytes of `memory` from `offset`. `memory` must outlive it."""

    @abstractmethod
    def write_buffer(self, memory: Memory, data: Bytes, offset: int = 0) -> None: ...

    @abstractmethod
    def read_buffer(self, memory: Memory, size: int, offset: int = 0) -> Bytes: ...

    @abstractmethod
    def fill_buffer(self, memory: Memory, byte: int, size: int) -> None: ...

    @abstractmethod
    def copy_buffer(self, target: Memory, source: Memory, size: int) -> None: ...

    @abstractmethod
    def load_program(self, binary: Binary) -> Any: ...

    def get_symbol(self, program: Any, name: str) -> tuple[Memory, int]:
        """Return the handle and byte size of the file-scope variable `name`. CUDA only."""
        raise NotImplementedError

    @abstractmethod
    def bind_launch(self, program: Any, name: str, launch: Launch, args: Sequence[Any]) -> Callable[[], Any]:
        """Return a function that enqueues the kernel `name` and returns a handle for timing that launch."""

    @abstractmethod
    def time_launches(self, queue_launches: Callable[[], Sequence[Any]]) -> list[float]:
        """Call `queue_launches` and return the duration in seconds of each launch handle that it returns."""

    @abstractmethod
    def translate_error(self, error: Exception) -> Exception:
        """Return a driver's error as a `VariantError`, and any other error unchanged."""

    @contextmanager
    def translate_driver_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self.translate_error(error) from None


def import_backend(language: Language) -> ModuleType:
    return import_module(f"kernelsweep.backends.{language}")


def open_runtime(device: Device) -> Runtime:
    return import_backend(device.language).open_runtime(device)
