"""The physical GPUs that jobs have been given. Each job records its own, since only it can see it."""

import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kernelsweep.core.device import Device
from kernelsweep.core.files import write_atomic
from kernelsweep.core.hashing import compute_hash
from kernelsweep.study.loader import ClusterDevice


@dataclass(frozen=True)
class GpuRecord:
    views: tuple[Device, ...]
    node: str
    round: int
    """The number of the run that recorded it, among the runs of this directory that submitted jobs."""
    seen_at: float

    @property
    def key(self) -> str:
        return compute_hash([view.identity for view in self.views])

    @property
    def configuration_hash(self) -> str:
        """Equal for GPUs of one model, driver and compiler, whose results are reported as one device."""
        return compute_hash([replace(view, uuid="").identity for view in self.views])


def _get_record_directory(output_directory: Path, device: ClusterDevice) -> Path:
    return output_directory / "gpus" / compute_hash(device.model_dump(exclude={"count"}))


def record_gpu(
    output_directory: Path, device: ClusterDevice, views: Sequence[Device], round_number: int
) -> GpuRecord:
    """Store this node's GPU. `device.name` is appended to its name, to distinguish devices of one model."""
    named_views = tuple(replace(view, name=f"{view.name} [{device.name}]") for view in views)
    gpu = GpuRecord(
        named_views, os.environ.get("SLURMD_NODENAME", platform.node()), round_number, time.time()
    )
    write_atomic(
        _get_record_directory(output_directory, device) / f"{round_number}-{gpu.key}.json",
        json.dumps(asdict(gpu)).encode(),
    )
    return gpu


def read_gpu_records(output_directory: Path, device: ClusterDevice) -> list[GpuRecord]:
    """Return the latest record of each GPU of `device`, newest first."""
    gpus = []
    for path in _get_record_directory(output_directory, device).glob("*.json"):
        # A GPU whose record is corrupt is unknown, so its variants are measured again.
        with suppress(ValueError, TypeError, KeyError):
            data = json.loads(path.read_bytes())
            views = tuple(Device(**view | {"index": tuple(view["index"])}) for view in data["views"])
            gpus.append(GpuRecord(**data | {"views": views}))
    latest = {gpu.key: gpu for gpu in sorted(gpus, key=lambda gpu: gpu.round)}
    return sorted(latest.values(), key=lambda gpu: (-gpu.round, gpu.key))


def select_current_gpus(gpus: Sequence[GpuRecord]) -> list[GpuRecord]:
    """Return the `gpus`, given newest first, whose configuration occurred in the latest round."""
    configurations = {gpu.configuration_hash for gpu in gpus if gpu.round == gpus[0].round}
    return [gpu for gpu in gpus if gpu.configuration_hash in configurations]


def has_node_restarted(gpus: Sequence[GpuRecord]) -> bool:
    """Return whether slurmd has restarted on a node of the latest round, which may mean a new driver."""
    seen_at_by_node = {gpu.node: gpu.seen_at for gpu in gpus if gpu.round == gpus[0].round}
    if not seen_at_by_node:
        return False
    try:
        listing = subprocess.run(
            ["scontrol", "--oneliner", "show", "node", ",".join(seen_at_by_node)],
            env={**os.environ, "SLURM_TIME_FORMAT": "%s"},
            capture_output=True,
            text=True,
        ).stdout
    except FileNotFoundError:
        return False
    start_times = re.findall(r"^NodeName=(\S+).*\bSlurmdStartTime=(\d+)", listing, re.MULTILINE)
    return any(int(start_time) > seen_at_by_node[node] for node, start_time in start_times)
