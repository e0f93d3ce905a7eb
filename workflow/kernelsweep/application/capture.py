"""Runs a program, and writes the launches that replay correctly as kernel directories and a study."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import IO, Any

from ruamel.yaml import YAML

from kernelsweep.application import launch_history
from kernelsweep.application.captured import Capture, CapturedKernel
from kernelsweep.application.launch_history import LaunchHistory
from kernelsweep.application.magnitudes import measure_magnitudes
from kernelsweep.application.process import (
    DEFAULT_DISK_LIMIT,
    ProgramRun,
    Recording,
    create_trace_directory,
    run_program,
)
from kernelsweep.application.program_files import ProgramFiles, write_program_files
from kernelsweep.application.replay import open_executor, replay_directories
from kernelsweep.application.sample_spec import (
    KernelInterface,
    SampleSpec,
    analyze_interface,
    describe_samples,
)
from kernelsweep.application.trace import LaunchEvent, TracedKernel, TracedProgram, read_events
from kernelsweep.backends.discovery import format_selector, query_inventory
from kernelsweep.core.device import Device
from kernelsweep.core.directory_lock import lock_directory
from kernelsweep.core.errors import InputError, KernelsweepError, UnsupportedError, VariantError
from kernelsweep.core.files import write_atomic
from kernelsweep.core.generated_files import require_unmodified, write_generated_files
from kernelsweep.engine.device_executor import DeviceExecutor
from kernelsweep.study.case import Settings
from kernelsweep.study.loader import DEFAULT_KERNEL_PRECISIONS

STUDY_FILENAME = "study.yaml"
_NOTICES = {
    "truncated": "only the first 1,000,000 launches and transfers were recorded; later ones were still timed",
    "command_buffers": "launches in command buffers cannot be seen",
    "second_loader": "the program has a second OpenCL loader, whose launches cannot be seen",
}
_STAGE_NAMES = {1: ("",), 2: ("_early", "_late"), 3: ("_early", "_middle", "_late")}


class ShimNotLoadedError(KernelsweepError):
    def __init__(self, command: Sequence[str], return_code: int) -> None:
        ending = f"{command[0]} ended with status {return_code}, and " if return_code else ""
        super().__init__(
            f"{ending}the shim was never loaded. Only OpenCL programs are supported, not CUDA. The program "
            "must call OpenCL through a loader that supports layers (ocl-icd 2.3 or later, or Khronos's), "
            "and must keep OPENCL_LAYERS in its environment"
        )
        self.return_code = return_code


def capture_program(
    command: Sequence[str],
    output_directory: Path,
    kernel_glob: str = "*",
    disk_limit: int = DEFAULT_DISK_LIMIT,
    stdin: IO[bytes] | int | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
) -> Capture:
    """Run `command`, and replace the earlier capture in `output_directory`, if any, with this one.

    Only the kernels whose entry matches `kernel_glob` get directories. The streams are as in `run_program`.
    """
    output_directory = Path(os.path.normpath(output_directory.absolute()))
    require_unmodified(output_directory, [STUDY_FILENAME])
    with _open_work_directory(output_directory) as parent, create_trace_directory(parent) as trace_directory:
        recording = Recording.LAUNCHES | Recording.SAMPLES
        run = run_program(
            command,
            trace_directory,
            recording,
            disk_limit=disk_limit,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            sample_glob=kernel_glob,
        )
        if not run.is_shim_loaded:
            raise ShimNotLoadedError(command, run.return_code)
        history = launch_history.summarize_events(read_events(trace_directory))
        writer = _CaptureWriter(history, trace_directory / "capture", kernel_glob, run.wall_time_s)
        writer.write_directories()
        capture = writer.create_capture(command, run, output_directory)
        writer.publish_files(capture, output_directory)
        return capture


@contextmanager
def _open_work_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a locked directory for the trace, after removing any trace that a killed capture left in it."""
    directory, is_new = output_directory / ".kernelsweep-trace", not output_directory.exists()
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_directory(directory))
        except BlockingIOError:
            raise InputError(
                f"another capture is writing to {output_directory}; choose another --out"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {output_directory}: {error.strerror}") from None
        try:
            for path in directory.glob("*/"):
                shutil.rmtree(path, ignore_errors=True)
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    output_directory.rmdir()


@dataclass
class _Candidate:
    """A sample, or a sequence of samples, that becomes a kernel directory if its replay is correct."""

    directory: Path
    launches: Sequence[LaunchEvent]
    spec: SampleSpec | None = None
    failure: str | None = None


@dataclass
class _CaptureWriter:
    """Writes a capture in `directory`, from which it is published when it is complete."""

    history: LaunchHistory
    directory: Path
    kernel_glob: str
    wall_time_s: float
    names: dict[TracedKernel, str] = field(default_factory=dict)
    programs: dict[TracedProgram, ProgramFiles] = field(default_factory=dict)
    interfaces: dict[TracedKernel, KernelInterface] = field(default_factory=dict)
    skip_reasons: dict[TracedKernel, str] = field(default_factory=dict)
    candidates: list[_Candidate] = field(default_factory=list)
    devices: dict[str, Device] = field(default_factory=dict)
    """By the name in the trace."""

    @property
    def timeout(self) -> float:
        return max(Settings.timeout, round(4 * self.wall_time_s))

    def write_directories(self) -> None:
        for kernel in self.history.kernels:
            self.names[kernel] = _find_unused_name(kernel.entry, self.names.values())
        if self.names:
            available = {device.name: device for device in query_inventory(["opencl"]).devices[::-1]}
            names = self.history.device_launch_counts
            self.devices = {name: available[name.strip()] for name in names if name.strip() in available}
        for kernel in self.history.kernels:
            try:
                self._add_kernel(kernel)
            except (InputError, VariantError) as error:
                self.skip_reasons[kernel] = str(error)
        sequences = (
            sequence
            for sequence in self.history.sequences
            if all(launch.kernel in self.interfaces for launch in sequence)
        )
        for sequence in launch_history.select_sequences(sequences):
            self._add_candidate(f"{self.names[sequence[0].kernel]}_steps", sequence)
        for name, device in self.devices.items():
            if candidates := [entry for entry in self.candidates if entry.launches[0].device_name == name]:
                with open_executor(device) as executor:
                    self._replay_candidates(executor, candidates)

    def _add_kernel(self, kernel: TracedKernel) -> None:
        entry, program = self.history.kernels[kernel], kernel.program
        if not program:
            raise UnsupportedError("it has no source: its program is a binary, IL or linked from parts")
        if program.text is None:
            raise UnsupportedError("its source is over the disk limit; raise --disk-limit")
        if program not in self.programs:
            name = f"program_{list(dict.fromkeys(other.program for other in self.names)).index(program) + 1}"
            self.programs[program] = write_program_files(program, program.text, name, self.directory)
        if not fnmatchcase(kernel.entry, self.kernel_glob):
            raise UnsupportedError(f"it does not match --kernel {self.kernel_glob}")
        if not entry.samples:
            raise UnsupportedError(
                "its buffers are over the disk limit, or the driver refused to read them; raise --disk-limit"
                if entry.has_failed_sample
                else "no launch was sampled: a user event was pending, or the program ended during the launch"
            )
        samples = [sample for sample in entry.samples if sample.device_name in self.devices]
        if not samples:
            raise UnsupportedError(
                f"its device, {entry.samples[0].device_name}, is not available for a replay"
            )
        arch = self.devices[samples[0].device_name].arch
        self.interfaces[kernel] = analyze_interface(self.programs[program], kernel.entry, arch)
        samples = [sample for sample in samples if not any(sample.global_offset)] or samples[:1]
        middle = min(
            samples[1:-1] or samples, key=lambda sample: abs(2 * sample.ordinal - entry.launch_count)
        )
        selected = list(dict.fromkeys([samples[0], middle, samples[-1]]))
        for suffix, sample in zip(_STAGE_NAMES[len(selected)], selected, strict=True):
            self._add_candidate(self.names[kernel] + suffix, [sample])

    def _add_candidate(self, name: str, launches: Sequence[LaunchEvent]) -> None:
        name = _find_unused_name(name, (candidate.directory.name for candidate in self.candidates))
        self.candidates.append(_Candidate(self.directory / "kernels" / name, launches))

    def _replay_candidates(self, executor: DeviceExecutor, candidates: list[_Candidate]) -> None:
        """Replay with unused contents cleared, then retry the failures with the exact contents."""
        for clears_unused_contents in (True, False):
            pending = [entry for entry in candidates if self._write_spec(entry, clears_unused_contents)]
            recordings = {entry.directory: entry.spec.buffers for entry in pending if entry.spec}
            failures = replay_directories(executor, recordings, self.timeout)
            for candidate in pending:
                candidate.failure = failures.get(candidate.directory)
            candidates = [candidate for candidate in pending if candidate.failure]

    def _write_spec(self, candidate: _Candidate, clears_unused_contents: bool) -> bool:
        """Return whether a new kernel.yaml was written."""
        launches = candidate.launches
        interfaces = {launch.kernel.entry: self.interfaces[launch.kernel] for launch in launches}
        try:
            spec = describe_samples(launches, interfaces, self.directory, clears_unused_contents)
        except UnsupportedError as error:
            candidate.failure = str(error)
            return False
        if candidate.spec and repr(spec.keys) == repr(candidate.spec.keys):
            return False
        candidate.spec = spec
        first = launches[0]
        assert first.kernel.program
        comment = f"Launch {first.ordinal + 1:,} of {self.history.kernels[first.kernel].launch_count:,}"
        comment += f" of {first.kernel.entry}" + f", and the next {len(launches) - 1}" * (len(launches) > 1)
        keys = self.programs[first.kernel.program].keys | spec.keys
        write_atomic(candidate.directory / "kernel.yaml", _format_yaml(f"{comment}, as captured.", keys))
        return True

    def create_capture(self, command: Sequence[str], run: ProgramRun, output_directory: Path) -> Capture:
        def list_directories(candidates: Iterable[_Candidate]) -> tuple[Path, ...]:
            paths = (candidate.directory for candidate in candidates if not candidate.failure)
            return tuple(output_directory / path.relative_to(self.directory) for path in paths)

        kernels, notes = [], [text for kind, text in _NOTICES.items() if kind in self.history.notices]
        sequences = [candidate for candidate in self.candidates if len(candidate.launches) > 1]
        omitted = [candidate for candidate in sequences if candidate.failure]
        for kernel, entry in sorted(self.history.kernels.items(), key=lambda pair: -pair[1].device_time_s):
            candidates = [
                candidate
                for candidate in self.candidates
                if [launch.kernel for launch in candidate.launches] == [kernel]
            ]
            directories = list_directories(candidates)
            omitted += [candidate for candidate in candidates if candidate.failure and directories]
            if directories and any(any(sample.global_offset) for sample in entry.samples):
                notes.append(f"the launches of {self.names[kernel]} that have a global offset are omitted")
            reason = None if directories else self.skip_reasons.get(kernel) or candidates[0].failure
            program = self.programs.get(kernel.program) if kernel.program else None
            kernels.append(
                CapturedKernel(
                    self.names[kernel],
                    kernel.entry,
                    program.source if program else None,
                    entry.launch_count,
                    entry.device_time_s,
                    frozenset(entry.launches),
                    {index: frozenset(values) for index, values in entry.values.items()},
                    directories,
                    reason and self._shorten_message(reason),
                    measure_magnitudes(entry.samples, self.interfaces[kernel]) if directories else {},
                )
            )
        notes += [
            self._shorten_message(f"{entry.directory.name} is omitted: {entry.failure}") for entry in omitted
        ]
        users = (
            [(self.names[kernel], index) for kernel, index in arguments]
            for arguments in self.history.buffer_users.values()
        )
        device_name = "".join(name for name, _ in self.history.device_launch_counts.most_common(1))
        return Capture(
            tuple(command),
            run.return_code,
            run.wall_time_s,
            device_name.strip(),
            format_selector(self.devices[device_name]) if device_name in self.devices else "auto",
            tuple(kernels),
            tuple(launch_history.merge_overlapping_sets(users)),
            tuple(notes),
            list_directories(sequences),
        )

    def _shorten_message(self, message: str) -> str:
        """Return `message` on one line, without the temporary directory."""
        return " ".join(message.replace(f"{self.directory}/", "").split())[:500]

    def publish_files(self, capture: Capture, output_directory: Path) -> None:
        """Move the correct directories, the files that they use and the study to `output_directory`."""
        used_files: set[str] = set()
        for candidate in self.candidates:
            if candidate.failure:
                shutil.rmtree(candidate.directory, ignore_errors=True)
            else:
                used_files.update(re.findall(r"\w+\.npy", (candidate.directory / "kernel.yaml").read_text()))
        for path in self.directory.glob("data/*.npy"):
            if path.name not in used_files:
                path.unlink()
        directories = [
            *(path for kernel in capture.kernels for path in kernel.directories),
            *capture.sequences,
        ]
        if directories:
            study = {
                "name": re.sub(r"[^\w.-]", "_", output_directory.name, flags=re.ASCII)[:100] or "capture",
                "kernels": [f"kernels/{path.name}" for path in directories],
                "precisions": list(DEFAULT_KERNEL_PRECISIONS),
                "devices": [capture.device],
                "timeout": self.timeout,
            }
            write_atomic(self.directory / STUDY_FILENAME, _format_yaml("The captured launches.", study))
        else:
            shutil.rmtree(self.directory, ignore_errors=True)
        files = {
            str(path.relative_to(self.directory)): path
            for path in self.directory.rglob("*")
            if path.is_file()
        }
        if files or (output_directory / STUDY_FILENAME).exists():
            write_generated_files(output_directory, files, prune=True)


def _find_unused_name(name: str, used_names: Iterable[str]) -> str:
    """Return `name` as a directory's name, with a suffix if it is in `used_names` in any letter case."""
    name, used = re.sub(r"\W", "_", name, flags=re.ASCII)[:100], {other.lower() for other in used_names}
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate.lower() not in used)


def _format_yaml(comment: str, keys: dict[str, Any]) -> bytes:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width = 110
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(keys, stream)
    return f"# {comment}\n{stream.getvalue()}".encode(errors="replace")
