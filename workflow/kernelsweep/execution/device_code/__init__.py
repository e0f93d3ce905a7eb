"""The sources of kernelsweep's internal kernels."""

from pathlib import Path


def read_device_source(*names: str) -> str:
    return "".join(Path(__file__).with_name(name).read_text() for name in ("dialect.h", *names))
