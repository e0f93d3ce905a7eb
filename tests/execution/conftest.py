import pytest

from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.execution.output_comparison import build_checker
from kernelsweep.execution.program import MeasurementTask
from kernelsweep.execution.variant_compilation import prepare_program
from kernelsweep.execution.worker import DeviceWorker
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases
from support.kernel_factory import measure_kernel, write_kernel
from support.kernel_runner import get_cached_capabilities


@pytest.fixture
def sweep(tmp_path, device):
    def measure_sweep(parameters, body, precisions=("original",), settings=None, **config):
        kernel_directory = write_kernel(tmp_path / "k", parameters, body, device.language, **config)
        return measure_kernel(kernel_directory, device, precisions, **(settings or {}))

    return measure_sweep


@pytest.fixture
def measure_in_process(tmp_path, cpu):
    """Return a function that measures a kernel with a new worker in this process, where patches apply."""

    def measure_columns(parameters, body, timed=True, **config):
        (case,) = load_cases(write_kernel(tmp_path / "k", parameters, body, **config))
        variant = Variant(case, PRECISIONS["original"], PRESETS["default"], cpu, Settings())
        capabilities = get_cached_capabilities(cpu)
        task = MeasurementTask(
            prepare_program(variant, capabilities), None, None, 1e-4, None, False, 600, timed
        )
        return DeviceWorker(cpu, capabilities, build_checker(cpu, capabilities)).measure_variant(task).columns

    return measure_columns
