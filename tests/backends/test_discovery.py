import pytest

from kernelsweep.backends import nvml
from kernelsweep.backends.discovery import DeviceInventory, _deduplicate_devices, select_devices
from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError

CPU = Device("Some CPU", "opencl", "cpu", uuid="c", index=(2, 0))


def make_gpu(language, number, platform=0):
    index = (number,) if language == "cuda" else (platform, number)
    return Device("Big GPU", language, "gpu", compiler=language, uuid=f"g{number}", index=index)


INVENTORY = DeviceInventory(
    _deduplicate_devices(
        [
            make_gpu("cuda", 0),
            make_gpu("cuda", 1),
            make_gpu("opencl", 0),
            make_gpu("opencl", 1),
            make_gpu("opencl", 0, 1),
            CPU,
        ]
    ),
    {},
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("auto", [("Big GPU", "cuda"), ("Big GPU", "opencl")]),
        ("CUDA:1", [("Big GPU #2", "cuda")]),
        ("opencl:big gpu #2", [("Big GPU #2", "opencl")]),
        ("cpu", [("Some CPU", "opencl")]),
        ("gpus", [(name, language) for language in ("cuda", "opencl") for name in ("Big GPU", "Big GPU #2")]),
    ],
)
def test_selectors_resolve_to_devices(name, expected):
    assert [(device.name, device.language) for device in select_devices(name, INVENTORY)] == expected


def test_a_missing_device_is_explained():
    assert select_devices("auto", DeviceInventory([CPU], {})) == [CPU]
    with pytest.raises(InputError, match="no driver"):
        select_devices("cuda:0", DeviceInventory([CPU], {"cuda": "no driver"}))
    with pytest.raises(InputError, match="present are cuda:0, cuda:1"):
        select_devices("cuda:5", INVENTORY)
    with pytest.raises(InputError, match="PoCL"):
        select_devices("auto", DeviceInventory([], {}))


@pytest.mark.parametrize(
    ("device", "has_nvidia_driver", "expects_warning"),
    [
        (Device("V100", "opencl", "gpu", "sm_70", uuid="v"), False, True),
        (CPU, True, True),
        (CPU, False, False),
    ],
)
def test_auto_logs_why_it_does_not_use_cuda(
    device, has_nvidia_driver, expects_warning, caplog, monkeypatch, tmp_path
):
    monkeypatch.setattr(nvml, "KERNEL_MODULE_VERSION", tmp_path if has_nvidia_driver else tmp_path / "absent")
    assert select_devices("auto", DeviceInventory([device], {"cuda": "the driver is too old"})) == [device]
    assert ("the driver is too old" in caplog.text) == expects_warning
