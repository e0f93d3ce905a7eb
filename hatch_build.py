"""Enforces the upper bound of `requires-python`, which uv ignores before it fails to compile h5py."""

import platform
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PythonVersionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        running = platform.python_version()
        if not self.metadata.core.python_constraint.contains(running.rstrip("+"), prereleases=True):
            supported = Path(self.root, ".python-version").read_text().strip()
            raise SystemExit(
                f"kernelsweep does not support Python {running}. Use Python {supported}: "
                "`make run` and `make wheel` obtain it."
            )
