"""Fixtures for the devices present. With no GPU, `device` is each CPU OpenCL runtime."""

import os
from functools import cache

import pytest
from hypothesis import settings

from kernelsweep.backends import icd
from kernelsweep.backends.base import import_backend
from support.chromium import CHROMIUM, Browser

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_device_locks(tmp_path_factory):
    """No test asserts a time, so none needs to wait for another process's device lock."""
    os.environ["KERNELSWEEP_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))


@cache
def list_devices():
    try:
        cuda = import_backend("cuda").discover_devices()
    except ImportError:
        cuda = []
    return cuda + import_backend("opencl").discover_devices()


def pytest_generate_tests(metafunc):
    parametrized_names = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "device" in metafunc.fixturenames and not any("device" in names for names in parametrized_names):
        devices = [
            pytest.param(
                device, marks=[pytest.mark.gpu] * (device.kind == "gpu") + [pytest.mark.slow] * (index > 0)
            )
            for index, device in enumerate(list_devices())
        ]
        metafunc.parametrize("device", devices, ids=lambda device: f"{device.language}-{device.name[:12]}")


@pytest.fixture(scope="session")
def runtimes():
    cpu_devices = [device for device in list_devices() if device.kind == "cpu"]
    assert cpu_devices, icd.NO_CPU_RUNTIME
    return cpu_devices


@pytest.fixture(scope="session")
def cpu(runtimes):
    return runtimes[0]


@pytest.fixture(scope="session")
def shared_browser(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(shared_browser):
    """The session's one browser, at a desktop's size and in the light theme."""
    shared_browser.resize(1440, 900)
    shared_browser.emulate_media()
    return shared_browser
