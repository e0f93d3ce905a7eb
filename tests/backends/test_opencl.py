from unittest.mock import MagicMock

from kernelsweep.backends import opencl
from kernelsweep.backends.discovery import DeviceInventory, select_devices
from kernelsweep.backends.opencl import _remap_log_locations


def test_log_locations_follow_line_directives():
    text = '#define A 1\n#line 1 "k.cl"\none\n#line 7 "h.h"\nseven\neight'
    log = "<kernel>:3:1: error\n<kernel>:6:2: note"
    assert _remap_log_locations(log, text) == "k.cl:1:1: error\nh.h:8:2: note"


def test_device_types_and_a_failing_platform(monkeypatch):
    handles = [
        MagicMock(type=getattr(opencl.cl.device_type, name)) for name in ("ACCELERATOR", "CUSTOM", "CPU")
    ]
    broken = MagicMock(**{"get_devices.side_effect": opencl.cl.RuntimeError("out of resources")})
    for handle, name in zip([*handles, broken], ("FPGA", "ISP", "Host", "Broken"), strict=True):
        handle.name = name
    monkeypatch.setattr(opencl, "_get_platforms", lambda: [broken, MagicMock(get_devices=lambda: handles)])
    monkeypatch.setattr(opencl, "_query_gpu_uuid", lambda handle, *_: handle.name)
    failures = {}
    inventory = DeviceInventory(opencl.discover_devices(failures.__setitem__), failures)
    assert list(failures) == ["opencl:Broken", "opencl:ISP"]
    assert [(device.name, device.index) for device in select_devices("auto", inventory)] == [("Host", (1, 2))]
    assert [device.kind for device in select_devices("opencl:fpga", inventory)] == ["accelerator"]
