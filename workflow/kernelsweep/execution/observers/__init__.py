"""The registry of observers."""

from collections.abc import Callable

from kernelsweep.core.device import Device
from kernelsweep.execution.observers.base import Observer
from kernelsweep.execution.observers.clock import ClockObserver

OBSERVERS: list[Callable[[Device], Observer]] = [ClockObserver]
"""Each worker creates one of each, and calls them in this order after it times a variant.

The clock is first, because an observer that runs the kernel changes it.
"""
