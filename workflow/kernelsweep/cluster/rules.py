"""The paths, resources and bodies of the rules in cluster.smk."""

import uuid
from pathlib import Path
from typing import Any

from kernelsweep.cluster.coordinator import CoordinatorSession
from kernelsweep.cluster.shard_runner import ASSIGNMENT_DIRECTORY
from kernelsweep.snakemake_adapter.rules import SweepJobs


class ShardJobs:
    def __init__(self, sweep: SweepJobs) -> None:
        session = sweep.session if sweep.state.is_main_process else None
        self._coordinator = session if isinstance(session, CoordinatorSession) else None
        self._shards = self._coordinator.shards if self._coordinator else []
        directory = sweep.get_path(ASSIGNMENT_DIRECTORY)
        self.assignment_pattern = f"{directory}/{{run,[0-9a-f]+}}/assignment.json"
        self.marker_pattern = f"{directory}/{{run,[0-9a-f]+}}/{{shard,[0-9]+}}.done"
        # The rows have decided which shards are pending, so a marker of an earlier run must not count.
        run_id = uuid.uuid4().hex[:8]
        self.markers = [f"{directory}/{run_id}/{index}.done" for index in range(len(self._shards))]

    def get_partition(self, wildcards: Any) -> str | None:
        return self._shards[int(wildcards.shard)].device.partition if self._shards else None

    def get_gpu_model(self, wildcards: Any) -> str | None:
        return self._shards[int(wildcards.shard)].device.gpu_model if self._shards else None

    def write_assignment(self, output: str) -> None:
        assert self._coordinator
        self._coordinator.write_assignment(Path(output))
