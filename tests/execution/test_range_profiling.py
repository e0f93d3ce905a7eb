import pytest

from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine import shared_engine
from kernelsweep.execution import worker
from kernelsweep.execution.range_profiling import prepare_probe
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases
from support.kernel_factory import IN, OUT, write_kernel
from support.kernel_runner import get_cached_capabilities

pytestmark = pytest.mark.slow

GROWTH = "float v = x[i]; for (int t = 0; t < ITERATIONS; t++) v = v * 4 + SHIFT;"


@pytest.mark.parametrize(
    ("last", "programs"),
    [
        ("y[i] = v;", 1),
        ("float kept[ITERATIONS]; kept[i % ITERATIONS] = v; y[i] = kept[i % ITERATIONS];", 2),
        ("\n#if SHIFT < 0\nv *= v;\n#endif\ny[i] = v;", 2),
    ],
)
def test_cases_share_a_probe_where_they_can_and_each_sees_its_own_ranges(tmp_path, device, last, programs):
    config = {"args": {"y": OUT, "x": IN}, "defines": {"ITERATIONS": [2, 9], "SHIFT": [-2, 5]}}
    kernel_directory = write_kernel(
        tmp_path, "@float* y, @float* x", GROWTH + last, device.language, **config
    )
    variants = [
        Variant(case, PRECISIONS["fp16"], PRESETS["default"], device, Settings())
        for case in load_cases(kernel_directory)
    ]
    shared, separate = (
        [prepare_probe(variant, get_cached_capabilities(device), varying) for variant in variants]
        for varying in (["SHIFT", "ITERATIONS"], [])
    )
    assert len({id(probe.binary) for probe in shared}) == programs
    records = (
        shared_engine.get_shared_engine()
        .get_executor(device)
        .run_calls(worker.profile_ranges, [(probe,) for probe in shared + separate], 60)
    )
    assert records[:4] == records[4:]
    assert len(set(records)) == 4
