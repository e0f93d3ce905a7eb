"""Kernel directories and rows for tests that run the pipeline."""

import json

from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine import shared_engine
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases
from support.languages import SUFFIXES, format_kernel

OUT = {"shape": "n", "output": True}
IN = {"shape": "n", "uniform": [1, 2]}


def write_kernel(kernel_directory, parameters, body, language="opencl", head="", **config):
    """The body has the work-item in `i`. `@` in `parameters` stands for the global address space."""
    name = f"k{SUFFIXES[language]}"
    kernel_directory.mkdir(parents=True, exist_ok=True)
    text = head + "\n" + format_kernel(language, "k", parameters.replace("@", "global "), body)
    (kernel_directory / name).write_text(text)
    defaults = {"source": name, "params": {"n": 1024}, "launch": {"global": "n", "local": 64}}
    (kernel_directory / "kernel.yaml").write_text(json.dumps(defaults | config))
    return kernel_directory


def measure_kernel(kernel_directory, device, precisions=("original",), **settings):
    return shared_engine.measure_variants(
        [
            Variant(case, PRECISIONS[name], PRESETS["default"], device, Settings(**settings))
            for case in load_cases(kernel_directory)
            for name in precisions
        ]
    )
