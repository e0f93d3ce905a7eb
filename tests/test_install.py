"""The package metadata, and the Makefile's handling of an existing .venv."""

import shutil
import subprocess
import sys
import tomllib
import venv

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from kernelsweep.core.files import SHIPPED_DIRECTORY

PROJECT = tomllib.loads((SHIPPED_DIRECTORY / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (SHIPPED_DIRECTORY / ".python-version").read_text().strip()


def get_extra_packages(extra):
    names = set()
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        names.add(requirement.name)
        if requirement.name == PROJECT["name"]:
            names = names.union(*map(get_extra_packages, requirement.extras))
    return names


def test_lower_bounds_are_the_tested_minor_releases():
    pins = map(Requirement, (SHIPPED_DIRECTORY / "constraints.txt").read_text().splitlines())
    pinned = {pin.name: Version(next(iter(pin.specifier)).version) for pin in pins}
    for requirement in map(Requirement, PROJECT["dependencies"]):
        major, minor = pinned[canonicalize_name(requirement.name)].release[:2]
        assert f">={major}.{minor}" in map(str, requirement.specifier), requirement


@pytest.mark.parametrize("extra", ["cuda", "targets"])
def test_extra_has_nvrtc_and_headers_for_volta(extra):
    expected = {f"nvidia-cuda-{name}-cu12" for name in ("nvrtc", "runtime", "cccl", "nvcc")}
    assert expected <= get_extra_packages(extra)


def test_python_versions_agree():
    specifier = SpecifierSet(PROJECT["requires-python"])
    major, minor = Version(PYTHON_VERSION).release
    assert list(specifier.filter(["3.11.9", "3.12.0", f"{major}.{minor}.30", f"{major}.{minor + 1}.0"])) == [
        "3.12.0",
        f"{major}.{minor}.30",
    ]
    assert PYTHON_VERSION in PROJECT["requires-python"]
    assert f"- python={PYTHON_VERSION}\n" in (SHIPPED_DIRECTORY / "environment.yml").read_text()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("state", ["valid", "absent", "other_version", "broken", "moved", "copied"])
def test_make_reuses_only_a_valid_venv(state, tmp_path):
    checkout = tmp_path / "a checkout"
    venv.create(checkout / ".venv", symlinks=True)
    shutil.copy(SHIPPED_DIRECTORY / "Makefile", checkout)
    version = "3.99" if state == "other_version" else f"{sys.version_info.major}.{sys.version_info.minor}"
    (checkout / ".python-version").write_text(f"{version}\n")
    match state:
        case "absent":
            shutil.rmtree(checkout / ".venv")
        case "broken":
            (checkout / ".venv/bin/python").unlink()
            (checkout / ".venv/bin/python").symlink_to(tmp_path / "uninstalled")
        case "moved":
            checkout = checkout.rename(tmp_path / "moved")
        case "copied":
            checkout = shutil.copytree(checkout, tmp_path / "copy", symlinks=True)
    # An outer make passes its command-line variables on through MAKEFLAGS.
    command = ["env", "-u", "MAKEFLAGS", "make", "venv", "UV=echo"]
    output = subprocess.check_output(command, cwd=checkout, text=True)
    assert (f"--python {version} .venv" in output) == (state != "valid")
