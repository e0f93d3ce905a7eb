"""Runs one shard in a Slurm job: `python -m kernelsweep.cluster.shard_runner ASSIGNMENT INDEX`."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.cluster import gpu_inventory
from kernelsweep.cluster.completion import (
    ResultIndex,
    compute_coverage,
    gather_matrices,
    get_point_key,
    get_variant_key,
    replace_devices,
    select_best_coverage,
)
from kernelsweep.core.errors import KernelsweepError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.engine.aggregation import Aggregator
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.confirmation import confirm_matrix
from kernelsweep.engine.run_plan import RunPlan, expand_matrices
from kernelsweep.engine.session import Session
from kernelsweep.results.row_cache import WORK_DIRECTORY, RowCache
from kernelsweep.results.snapshot import use_original_directories
from kernelsweep.snakemake_adapter.launcher import run_workflow
from kernelsweep.study.case import Case
from kernelsweep.study.loader import ClusterDevice, load_study
from kernelsweep.study.matrix import Matrix

ASSIGNMENT_DIRECTORY = f"{WORK_DIRECTORY}/shards"
POLL_INTERVAL_S = 2.0


class ShardSession(Session):
    """Measures a shard from the study's snapshot, so edits made while the job is queued have no effect."""

    def __init__(self, output_directory: Path, assignment: Mapping[str, Any], index: int) -> None:
        if assignment["method"] != compute_code_fingerprint():
            raise KernelsweepError("this node has another version of kernelsweep than the one that submitted")
        study = load_study(output_directory / assignment["study_file"])
        super().__init__(use_original_directories(study, assignment["kernel_directories"]), output_directory)
        self.round, shard = assignment["round"], assignment["shards"][index]
        self.points = set(shard["points"])
        (self.device,) = (
            device
            for device in self.study.devices
            if isinstance(device, ClusterDevice) and device.name == shard["device"]
        )

    def lock_output_directory(self) -> None:
        """Do nothing: the coordinator holds the lock for all its shards, whose variants are disjoint."""

    def get_snakemake_arguments(self) -> list[str]:
        return ["measured", "--profile", "none", "--quiet", "all"]

    def make_plan(self) -> None:
        gpu = self.gpu = gpu_inventory.record_gpu(
            self.output_directory, self.device, resolve_devices([self.device.device]), self.round
        )
        same_configuration = [
            other_gpu
            for other_gpu in gpu_inventory.read_gpu_records(self.output_directory, self.device)
            if other_gpu.configuration_hash == gpu.configuration_hash
        ]
        row_cache = RowCache(self.output_directory)
        device_groups = [
            gpu.views,
            *(other_gpu.views for other_gpu in same_configuration if other_gpu.key != gpu.key),
        ]
        matrix, *other_matrices = expand_matrices(self.study, device_groups, row_cache, self.engine.pool)
        result_index = ResultIndex(row_cache)
        coverages = compute_coverage([matrix, *other_matrices], result_index, self.points).values()
        pending_keys = {
            variant_key
            for coverage in coverages
            for variant_key, result in coverage.items()
            if not result or result.transient
        }
        variants = {
            variant_id: variant
            for variant_id, variant in matrix.variants.items()
            if get_variant_key(variant) in pending_keys
        }
        baselines = {variant_id: matrix.baselines[variant_id] for variant_id in variants}
        extra = {
            variant_id: matrix.variants.get(variant_id) or matrix.unlisted_baselines[variant_id]
            for variant_id in baselines.values()
            if variant_id not in variants
        }
        self.plan = RunPlan(self.study, gpu.views, Matrix(variants, extra, baselines), row_cache)
        self.plan.variants = {
            variant_id: variant
            for variant_id, variant in self.plan.variants.items()
            if not result_index.has_valid_result(variant_id)
        }
        self.aggregator = Aggregator(self.plan)
        self.missing_ids, self.retry_ids = list(self.plan.variants), []
        for path in (
            path for variant_id in self.missing_ids for path in result_index.files.get(variant_id, ())
        ):
            path.unlink(missing_ok=True)

    def confirm_verdicts(self) -> None:
        """Time the pairs of every problem whose rows are complete, so the last shard to end leaves none.

        A problem's defines may be spread over several GPUs. Any GPU of their configuration can time a pair.
        """
        gpus, row_cache = (
            gpu_inventory.select_current_gpus(
                gpu_inventory.read_gpu_records(self.output_directory, self.device)
            ),
            RowCache(self.output_directory),
        )
        matrices = expand_matrices(self.study, [gpu.views for gpu in gpus], row_cache, self.engine.pool)
        size_keys = {get_point_key(case): _get_size_key(case) for case in self.study.cases}
        result_index = ResultIndex(row_cache)
        coverages = select_best_coverage(gpus, matrices, result_index, size_keys)
        incomplete = {size_key for point, size_key in size_keys.items() if point not in coverages}
        complete = [coverage for point, coverage in coverages.items() if size_keys[point] not in incomplete]
        if matrix := gather_matrices(gpus, complete).get(self.gpu.configuration_hash):
            view_by_language = {view.language: view for view in self.gpu.views}
            views = {
                view: view_by_language[view.language]
                for gpu in gpus
                if gpu.configuration_hash == self.gpu.configuration_hash
                for view in gpu.views
            }
            confirm_matrix(
                self.engine,
                replace_devices(matrix, views),
                result_index.get_rows(matrix),
                self.output_directory,
            )


def _get_size_key(case: Case) -> str:
    """Equal for all cases that may belong to one problem. A derived param may follow a define."""
    return compute_hash(
        case.kernel, {name: value for name, value in case.params.items() if name not in case.derived_names}
    )


def _terminate_when_deleted(assignment_path: Path) -> None:
    while assignment_path.exists():
        time.sleep(POLL_INTERVAL_S)
    os.kill(os.getpid(), signal.SIGTERM)


def run_shard(assignment_path: Path, index: int) -> None:
    output_directory = assignment_path.absolute().parents[ASSIGNMENT_DIRECTORY.count("/") + 2]
    with closing(ShardSession(output_directory, json.loads(assignment_path.read_bytes()), index)) as session:
        run_workflow(session)
        session.confirm_verdicts()


def main() -> None:
    if "SLURM_JOB_ID" not in os.environ:
        sys.exit(
            "kernelsweep: a cluster device's variants must run in a Slurm job; add `--profile profiles/slurm`"
        )
    assignment_path = Path(sys.argv[1]).absolute()
    threading.Thread(target=_terminate_when_deleted, args=(assignment_path,), daemon=True).start()
    try:
        run_shard(assignment_path, int(sys.argv[2]))
    except (KernelsweepError, OSError) as error:
        sys.exit(f"kernelsweep: {error}")
    except KeyboardInterrupt:
        sys.exit("kernelsweep: the shard was stopped")


if __name__ == "__main__":
    main()
