"""CUDA source to cubin and PTX, always for the device's own architecture."""

import ctypes
import os
import re
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from kernelsweep.compilers import toolkits
from kernelsweep.compilers.binary import Binary, extract_errors
from kernelsweep.compilers.nvrtc_ctypes import CtypesNvrtc
from kernelsweep.compilers.toolkits import Toolkit
from kernelsweep.core.device import MIN_SUFFIX_SM, Device, parse_sm_number
from kernelsweep.core.errors import CompileError, InputError, UnsupportedError

MIN_SM_NUMBER = 50
# The last release that compiles for Maxwell, Pascal and Volta.
LAST_LEGACY_VERSION = "12.9"

_HEADER = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](cuda_(?:fp|bf)16\.h)[>"]', re.MULTILINE)
# A source that configures or tests for those headers depends on the position of its `#include`.
_HEADER_MACRO = re.compile(r"CUDA_(?:NO_|FP16|BF16)")
# A source that tests these macros has code that a baseline target such as sm_90 would silently leave out.
_SPECIFIC_MACRO = re.compile(r"\b__CUDA_ARCH_(?:FEAT_SM\d+_ALL|(?:FAMILY_)?SPECIFIC__|HAS_FEATURE__)\b")
# How ptxas and `cuda::ptx` reject an instruction such as `wgmma` on a baseline target.
_SPECIFIC_ERROR = re.compile(r"(?:not supported|cannot be compiled) (?:on|for) \S+ 'sm_|_SM_\d+[af]_")
_ARCH_FLAG = re.compile(r"(?:-arch|--gpu-architecture)[= ]?(.*)")
# Precompiling costs about as much as it then saves in this many programs.
_USES_BEFORE_PRECOMPILING = 3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def _load_api(toolkit: Toolkit) -> Any:
    # Each compilation allocates and frees several MB. Retaining them removes two thirds of the page faults.
    # glibc's dynamic thresholds reach these values once a process has freed one large block.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    if not toolkit.uses_bindings:
        return CtypesNvrtc(toolkit)
    from cuda.bindings import nvrtc

    return nvrtc


@cache
def _get_architectures(toolkit: Toolkit) -> list[int]:
    return [number for number in _load_api(toolkit).nvrtcGetSupportedArchs()[1] if number >= MIN_SM_NUMBER]


def list_installed_architectures() -> list[int]:
    try:
        installed = (toolkits.get_default_toolkit(), *toolkits.list_other_toolkits())
    except InputError:
        return []
    return sorted({number for toolkit in installed for number in _get_architectures(toolkit)})


@cache
def find_toolkit(arch: str, version: str = "") -> Toolkit:
    """Return the toolkit of `version`; without one, the default or else the newest that supports `arch`."""
    number = int(arch.removeprefix("sm_").rstrip("af"))
    if number < (first := MIN_SUFFIX_SM.get(arch[-1], 0)):
        raise InputError(f"there is no target {arch}; the suffix '{arch[-1]}' starts at sm_{first}")
    if not version and number in _get_architectures(toolkits.get_default_toolkit()):
        return toolkits.get_default_toolkit()
    candidates = (
        toolkits.find_by_version(version)
        if version
        else [toolkits.get_default_toolkit(), *toolkits.list_other_toolkits()]
    )
    if supporting := next((toolkit for toolkit in candidates if number in _get_architectures(toolkit)), None):
        return supporting
    supported = _get_architectures(candidates[0])
    remedy = "it knows " + ", ".join(f"sm_{sm}" for sm in supported)
    if MIN_SM_NUMBER <= number < supported[0]:
        remedy = f"NVRTC {LAST_LEGACY_VERSION} does: {toolkits.format_install_command(LAST_LEGACY_VERSION)}"
    elif number > supported[-1]:
        remedy += "; a newer one may: pip install --upgrade nvidia-cuda-nvrtc nvidia-cuda-runtime"
    raise InputError(f"{candidates[0].label} does not compile for {arch}; {remedy}")


def select_toolkit(arch: str, driver_major: int) -> Toolkit:
    """Return the toolkit for a GPU whose driver supports CUDA `driver_major`.x.

    A driver loads the cubins of every minor version of its own major version, and of earlier majors.
    """
    if (toolkit := find_toolkit(arch)).version[0] <= driver_major:
        return toolkit
    for toolkit in toolkits.list_other_toolkits():
        if toolkit.version[0] <= driver_major and parse_sm_number(arch) in _get_architectures(toolkit):
            return toolkit
    raise InputError(
        f"the driver supports CUDA {driver_major}, and no NVRTC {driver_major} for {arch} is installed; "
        f"update the driver, or run: {toolkits.format_install_command(LAST_LEGACY_VERSION)}"
    )


def get_device_toolkit(device: Device) -> Toolkit:
    """Return the toolkit that `device.compiler` names, which discovery selected for the device's driver."""
    if (toolkit := find_toolkit(device.arch)).label == device.compiler:
        return toolkit
    return next(
        (other for other in toolkits.list_other_toolkits() if other.label == device.compiler), toolkit
    )


def compile_program(
    text: str, toolkit: Toolkit, arch: str, flags: Sequence[str], names: Sequence[str]
) -> Binary:
    """Compile for `arch`, or for its architecture-specific form (sm_90a for sm_90) if `text` needs that."""
    can_specialize = arch[-1].isdigit() and (parse_sm_number(arch) or 0) >= MIN_SUFFIX_SM["a"]
    specific_arch = f"{arch}a" if can_specialize else arch
    requested_archs = {match[1] for flag in flags if (match := _ARCH_FLAG.match(flag))}
    if requested_archs - {arch, specific_arch}:
        raise UnsupportedError(
            "flags cannot choose the architecture, which is always the device's own; "
            "name another one under `devices`, as a compile-only target"
        )
    flags = [flag for flag in flags if not _ARCH_FLAG.match(flag)]
    if specific_arch not in requested_archs and not _SPECIFIC_MACRO.search(text):
        try:
            return _compile_for_arch(text, toolkit, arch, flags, names)
        except CompileError as error:
            if not (can_specialize and _SPECIFIC_ERROR.search(str(error))):
                raise
    return _compile_for_arch(text, toolkit, specific_arch, flags, names)


def _compile_for_arch(
    text: str, toolkit: Toolkit, arch: str, flags: Sequence[str], names: Sequence[str]
) -> Binary:
    # A program's structs may have methods, and its constants helpers, that are not marked `__device__`.
    options = [
        f"--gpu-architecture={arch}",
        "-default-device",
        *(f"-I{path}" for path in toolkit.include_directories),
    ]
    # The verbose log gives registers and spills. A hit in NVRTC's own cache would leave it empty.
    options += ["--ptxas-options=-v", *(["--no-cache"] if toolkit.version >= (12, 9) else []), *flags]
    if toolkit.version >= (12, 4):
        # `--minimal` omits textures and the runtime's types. A source that needs them is recompiled below.
        try:
            return _run_nvrtc(
                *_headers.rewrite_inputs(text, toolkit, (*options, "--minimal")), toolkit, arch, names
            )
        except CompileError:
            pass
    return _run_nvrtc(text, options, toolkit, arch, names)


def _run_nvrtc(
    text: str, options: Sequence[str], toolkit: Toolkit, arch: str, names: Sequence[str]
) -> Binary:
    api = _load_api(toolkit)
    _, program = api.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])

    def read_output(part: str) -> bytes:
        content = bytearray(getattr(api, f"nvrtcGet{part}Size")(program)[1])
        getattr(api, f"nvrtcGet{part}")(program, content)
        return bytes(content)

    try:
        expressions = {name: f"&{name}".encode() for name in names}
        for expression in expressions.values():
            api.nvrtcAddNameExpression(program, expression)
        (status,) = api.nvrtcCompileProgram(
            program, len(options), [os.fsencode(option) for option in options]
        )
        log = read_output("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(extract_errors(log))
        lowered_names = {
            name: api.nvrtcGetLoweredName(program, expression)[1].decode()
            for name, expression in expressions.items()
        }
        ptx = read_output("PTX").rstrip(b"\0").decode(errors="replace")
        return Binary("cubin", read_output("CUBIN"), lowered_names, arch, log, ptx)
    finally:
        api.nvrtcDestroyProgram(program)


class _PrecompiledHeaders:
    """The 16-bit headers, precompiled once per set of options. Valid only in the creating process."""

    def __init__(self) -> None:
        self.clear_cache()
        os.register_at_fork(after_in_child=self.clear_cache)

    def clear_cache(self) -> None:
        self._use_counts: Counter[tuple[object, ...]] = Counter()
        self._files: dict[tuple[object, ...], BinaryIO] = {}
        self._lock = threading.Lock()

    def rewrite_inputs(
        self, text: str, toolkit: Toolkit, options: tuple[str, ...]
    ) -> tuple[str, tuple[str, ...]]:
        """Return equivalent `(text, options)` that use a precompiled header if one exists."""
        prefix = "".join(f"#include <{name}>\n" for name in sorted(set(_HEADER.findall(text))))
        if not prefix or _HEADER_MACRO.search(text):
            return text, options
        key = (toolkit, prefix, options)
        with self._lock:
            self._use_counts[key] += 1
            if self._use_counts[key] == _USES_BEFORE_PRECOMPILING and toolkit.version >= (12, 8):
                self._files[key] = self._create_header_file(prefix, toolkit, options)
        # Hoist the includes in both cases, so that the result does not depend on the use count.
        text = f"{prefix}#pragma nv_hdrstop\n#line 1\n{text}"
        if key not in self._files:
            return text, options
        return text, (*options, f"--use-pch=/proc/self/fd/{self._files[key].fileno()}")

    @staticmethod
    def _create_header_file(prefix: str, toolkit: Toolkit, options: tuple[str, ...]) -> BinaryIO:
        """Return the precompiled header as an open, unlinked file, which cannot outlive the process."""
        with tempfile.TemporaryDirectory(prefix="kernelsweep-") as directory:
            path = Path(directory, "headers.pch")
            _run_nvrtc(prefix, (*options, f"--create-pch={path}"), toolkit, "", ())
            path.touch()  # If the disk was full, NVRTC ignores the empty file.
            return path.open("rb")


_headers = _PrecompiledHeaders()
