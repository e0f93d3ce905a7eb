"""The CUDA backend against mocks of pycuda, cupti-python and pynvml."""

import importlib.util
import random
import sys
import uuid
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from kernelsweep.backends import discovery, nvml
from kernelsweep.backends.base import ValueArgument
from kernelsweep.compilers import nvrtc, toolkits
from kernelsweep.core.device import Device
from kernelsweep.core.errors import TransientError, UnsupportedError
from kernelsweep.core.launch import Launch
from support.compiled_rows import needs_nvidia

UUID = uuid.UUID(int=7)


class MockError(Exception):
    pass


def import_private_copy(name):
    """Import a backend module without caching it, so that no other test sees the mocks that it imports."""
    spec = importlib.util.find_spec(f"kernelsweep.backends.{name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(autouse=True)
def pynvml(monkeypatch, tmp_path):
    library = MagicMock(NVMLError=MockError)
    library.nvmlInit.side_effect = MockError("NVML Shared Library Not Found")
    monkeypatch.setitem(sys.modules, "pynvml", library)
    monkeypatch.setattr(nvml, "_load_library", nvml._load_library.__wrapped__)
    monkeypatch.setattr(nvml, "KERNEL_MODULE_VERSION", tmp_path / "version")
    return library


@pytest.fixture
def create_backend(monkeypatch):
    def create_module(driver_version, *capabilities):
        cu = MagicMock(Error=MockError, get_driver_version=lambda: driver_version)
        handles = [MagicMock(clock_rate=1000) for _ in capabilities]
        for handle, capability in zip(handles, capabilities, strict=True):
            handle.compute_capability.return_value = capability
            handle.name.return_value = f"GPU {capability}"
        cu.Device = MagicMock(side_effect=handles.__getitem__, count=lambda: len(handles))
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=cu))
        monkeypatch.setitem(sys.modules, "pycuda.driver", cu)
        monkeypatch.setitem(sys.modules, "cupti", None)
        monkeypatch.setitem(sys.modules, "kernelsweep.backends.cupti", None)
        monkeypatch.setitem(
            sys.modules, "kernelsweep.backends.cuda_events", import_private_copy("cuda_events")
        )
        backend = import_private_copy("cuda")
        backend.driver = SimpleNamespace(cuDeviceGetUuid=lambda ordinal: (0, uuid.UUID(int=ordinal)))
        monkeypatch.setattr(discovery, "import_backend", lambda language: backend)
        return backend

    return create_module


@needs_nvidia
def test_an_unsupported_gpu_does_not_remove_the_others(create_backend, caplog):
    create_backend(13000, (3, 7), (9, 0))
    inventory = discovery._query_driver("cuda")
    assert [device.index for device in discovery.select_devices("auto", inventory)] == [(1,)]
    assert list(inventory.missing) == ["cuda:0"]
    assert "does not compile for sm_37" in caplog.text


@needs_nvidia
@pytest.mark.parametrize(("driver_version", "capability"), [(12040, (9, 0)), (13000, (7, 0))])
def test_nvrtc_12_compiles_for_an_old_driver_or_gpu(create_backend, driver_version, capability):
    if not any(toolkit.version[0] == 12 for toolkit in toolkits.list_other_toolkits()):
        pytest.skip("needs NVRTC 12")
    (device,) = create_backend(driver_version, capability).discover_devices()
    assert device.compiler.startswith("NVRTC 12.")
    toolkit = nvrtc.get_device_toolkit(device)
    binary = nvrtc.compile_program("__global__ void k() {}", toolkit, device.arch, (), ["k"])
    assert f"release {device.compiler.removeprefix('NVRTC ')}," in binary.text


@needs_nvidia
def test_an_old_driver_without_nvrtc_12_gives_the_install_command(create_backend, monkeypatch):
    create_backend(12040, (9, 0))
    monkeypatch.setattr(toolkits, "list_other_toolkits", tuple)
    assert "nvidia-cuda-nvrtc-cu12" in discovery._query_driver("cuda").missing["cuda:0"]


@needs_nvidia
def test_nvrtc_12_is_the_default_when_the_bindings_load_none(monkeypatch):
    if not (installed := [toolkit for toolkit in toolkits.list_other_toolkits() if toolkit.version[0] == 12]):
        pytest.skip("needs NVRTC 12")
    monkeypatch.setattr("cuda.pathfinder.load_nvidia_dynamic_lib", MagicMock(side_effect=RuntimeError))
    monkeypatch.setattr(toolkits, "_find_toolkits", lambda: installed)
    toolkit = toolkits.get_default_toolkit.__wrapped__()
    assert "release 12." in nvrtc.compile_program("__global__ void k() {}", toolkit, "sm_90", (), ["k"]).text


@needs_nvidia
@pytest.mark.parametrize(
    ("driver_version", "arch", "cupti_error", "expected_timer", "expected_attempts"),
    [
        (13000, "sm_90", None, "cupti", 1),
        (13000, "sm_90", MockError, "cuda-events", 1),
        (13000, "sm_70", None, "cuda-events", 0),
        (12080, "sm_90", None, "cuda-events", 0),
    ],
)
def test_cupti_is_used_only_where_it_works(
    create_backend, monkeypatch, driver_version, arch, cupti_error, expected_timer, expected_attempts
):
    backend, device = create_backend(driver_version), Device("GPU", "cuda", "gpu", arch)
    assert backend._create_clock(device).name == "cuda-events"  # cupti-python is not installed.
    clock_class = MagicMock(return_value=SimpleNamespace(name="cupti"), side_effect=cupti_error)
    monkeypatch.setitem(sys.modules, "kernelsweep.backends.cupti", SimpleNamespace(KernelClock=clock_class))
    assert backend._create_clock(device).name == expected_timer
    assert clock_class.call_count == expected_attempts


def test_a_launch_is_packed_limited_and_timed_with_events(create_backend):
    backend, program = create_backend(12080, (9, 0)), MagicMock()
    runtime = backend.open_runtime(Device("GPU", "cuda", "gpu", "sm_90", index=(0,)))
    function = program.get_function()
    limits = ("max_block_dim_z", "max_grid_dim_x", "max_grid_dim_y", "max_shared_memory_per_block_optin")
    runtime.handle.configure_mock(**dict.fromkeys(limits, 2**16))
    function.configure_mock(shared_size_bytes=0, max_threads_per_block=64)
    backend.cu.Event().time_since.return_value = 2.0
    args = [ValueArgument(b"\7", 1), runtime.create_view(16, 8, 4)]
    enqueue = runtime.bind_launch(program, "k", Launch((256, 2), (64, 1)), args)
    assert runtime.time_launches(lambda: [enqueue()]) == [2e-3]
    parameter_block = (7).to_bytes(8, "little") + (24).to_bytes(8, "little")
    function.prepared_call.assert_called_once_with((4, 2, 1), (64, 1, 1), parameter_block, shared_size=0)
    with pytest.raises(UnsupportedError, match="128 threads in a block; the limit is 64"):
        runtime.bind_launch(program, "k", Launch((256,), (128,)), args)


@pytest.fixture
def cupti_clock(monkeypatch):
    """Return a `KernelClock`, and the list of `(start, end)` records that its next flush delivers."""
    api, spans = MagicMock(), []
    monkeypatch.setitem(sys.modules, "cupti", SimpleNamespace(cupti=api))
    clock = import_private_copy("cupti").KernelClock()
    deliver_buffer = api.activity_register_callbacks.call_args.args[1]

    def flush_records(flag):
        while spans:
            start, end = spans.pop()
            deliver_buffer([SimpleNamespace(start=start, end=end)])

    api.activity_flush_all = flush_records
    return clock, spans


def test_durations_do_not_depend_on_record_order(cupti_clock):
    (clock, spans), generator = cupti_clock, random.Random(1)
    launch = clock.wrap_launch(lambda: None)
    for _ in range(50):
        foreign_count, launch_count = generator.randrange(3), generator.randint(1, 20)
        durations = [generator.randint(1, 99) for _ in range(foreign_count + launch_count)]
        spans += [(100 * index, 100 * index + duration) for index, duration in enumerate(durations, 1)]
        generator.shuffle(spans)
        launches = [(launch(), duration) for duration in durations[foreign_count:]]
        timed = [pair for pair in launches if generator.random() < 0.7]
        expected = [duration * 1e-9 for _, duration in timed]
        assert clock.get_durations([handle for handle, _ in timed]) == expected


@pytest.mark.parametrize("records", [[(10, 20)], [(10, 20), (0, 0)], [(10, 20), (30, 0)]])
def test_a_lost_record_is_not_replaced_by_an_untimed_launch(cupti_clock, records):
    clock, spans = cupti_clock
    launch = clock.wrap_launch(lambda: None)
    launch()
    spans += records
    with pytest.raises(TransientError, match="lost"):
        clock.get_durations([launch()])


@pytest.mark.parametrize("missing", ["library", "package"])
def test_nvml_is_optional(monkeypatch, missing):
    if missing == "package":
        monkeypatch.setitem(sys.modules, "pynvml", None)
    assert nvml.get_driver_version() == "unknown"
    nvml.KERNEL_MODULE_VERSION.write_text("580.65.06\n")
    assert nvml.get_driver_version() == "580.65.06"
    assert nvml.create_clock_reader(Device("GPU", "cuda", "gpu", "sm_90"))() is None
    assert nvml.format_uuid(UUID.bytes, "NVIDIA H100") == f"GPU-{UUID}"
    assert nvml.format_uuid(UUID.bytes, "NVIDIA H100 MIG 1g.10gb") == f"MIG-{UUID}"


@pytest.mark.parametrize("prefix", ["GPU", "MIG"])
def test_uuid_and_clock_of_a_gpu_or_mig_instance(pynvml, prefix):
    def get_handle(text):
        if text != f"{prefix}-{UUID}":
            raise MockError("Not Found")
        return prefix

    pynvml.nvmlInit.side_effect = None
    pynvml.nvmlDeviceGetHandleByUUID = get_handle
    pynvml.nvmlDeviceGetUUID = lambda handle: f"{handle}-{UUID}"
    pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle = {"MIG": "GPU"}.get
    pynvml.nvmlDeviceGetClockInfo = lambda handle, clock: {"GPU": 1980}[handle]
    device = Device("H100", "cuda", "gpu", "sm_90", uuid=nvml.format_uuid(UUID.bytes, "H100"))
    assert device.uuid == f"{prefix}-{UUID}"
    assert nvml.create_clock_reader(device)() == 1980
