"""The login node's part of a cluster run: assigns points to shards, then aggregates their results."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.cluster import gpu_inventory
from kernelsweep.cluster.completion import (
    PointCoverage,
    ResultIndex,
    gather_matrices,
    gather_matrix,
    get_point_key,
    get_results,
    is_complete,
    replace_devices,
    select_best_coverage,
)
from kernelsweep.cluster.gpu_inventory import GpuRecord
from kernelsweep.cluster.shard_runner import ASSIGNMENT_DIRECTORY
from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError, KernelsweepError
from kernelsweep.core.files import SHIPPED_DIRECTORY, write_atomic
from kernelsweep.engine.aggregation import Aggregator
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.engine.confirmation import find_pending_pairs, read_final_pairs
from kernelsweep.engine.run_plan import RunPlan, expand_matrices
from kernelsweep.engine.session import Session
from kernelsweep.execution import variant_compilation
from kernelsweep.results.row_cache import RowCache
from kernelsweep.results.snapshot import write_snapshot
from kernelsweep.study.case import Variant
from kernelsweep.study.loader import ClusterDevice, Study
from kernelsweep.study.matrix import Matrix

log = logging.getLogger("kernelsweep")


def open_session(study: Study, output_directory: Path) -> Session:
    has_cluster_device = any(isinstance(device, ClusterDevice) for device in study.devices)
    return (CoordinatorSession if has_cluster_device else Session)(study, output_directory)


@dataclass(frozen=True)
class Shard:
    device: ClusterDevice
    points: list[str]


@dataclass(frozen=True)
class DeviceProgress:
    """The GPU records and results that the output directory holds for one cluster device."""

    gpus: list[GpuRecord]
    coverages: dict[str, PointCoverage]


class CoordinatorSession(Session):
    """Its `plan` covers only the local devices. Cluster devices are measured by its `shards`."""

    def __init__(self, study: Study, output_directory: Path) -> None:
        super().__init__(study, output_directory)
        self.remote = [device for device in study.devices if isinstance(device, ClusterDevice)]
        self.points = list(dict.fromkeys(map(get_point_key, study.cases)))
        self.shards: list[Shard] = []
        if len({device.name for device in self.remote}) < len(self.remote):
            raise InputError("devices: two cluster devices have the same name; give each its own `name`")
        if study.baseline.device:
            raise InputError("baseline.device: on a cluster, a baseline comes from its variant's own GPU")

    def make_plan(self) -> None:
        local_names = [device for device in self.study.devices if isinstance(device, str)]
        self._local_devices = resolve_devices(local_names)
        self.plan, progress_by_device, result_index = self._read_progress(self.engine.pool)
        self.aggregator = _ClusterAggregator(self)
        self.missing_ids, self.retry_ids = self.plan.find_pending_variants()
        self.plan.validate_variants(self.pending_ids, self.engine.pool)
        rounds = {
            device: max((gpu.round for gpu in progress.gpus), default=0)
            for device, progress in progress_by_device.items()
        }
        self._round = max(rounds.values()) + 1
        self.shards = [
            shard
            for device, progress in progress_by_device.items()
            for shard in self._assign_shards(device, progress, result_index)
        ]
        rounds |= {shard.device: self._round for shard in self.shards}
        case_keys = [case.key for case in self.study.cases]
        self.plan.extra_state = (compute_code_fingerprint(), case_keys, list(rounds.values()))

    def _read_progress(
        self, pool: CompilePool
    ) -> tuple[RunPlan, dict[ClusterDevice, DeviceProgress], ResultIndex]:
        row_cache = RowCache(self.output_directory)
        gpus_by_device = {
            device: gpu_inventory.select_current_gpus(
                gpu_inventory.read_gpu_records(self.output_directory, device)
            )
            for device in self.remote
        }
        device_groups = [gpu.views for gpus in gpus_by_device.values() for gpu in gpus]
        matrices = iter(expand_matrices(self.study, [self._local_devices, *device_groups], row_cache, pool))
        plan, result_index = (
            RunPlan(self.study, self._local_devices, next(matrices), row_cache),
            ResultIndex(row_cache),
        )
        progress_by_device = {
            device: DeviceProgress(
                gpus,
                select_best_coverage(
                    gpus, [next(matrices) for _ in gpus], result_index, dict.fromkeys(self.points)
                ),
            )
            for device, gpus in gpus_by_device.items()
        }
        return plan, progress_by_device, result_index

    def _assign_shards(
        self, device: ClusterDevice, progress: DeviceProgress, result_index: ResultIndex
    ) -> list[Shard]:
        """Complete points are assigned too, since a job that finds a new model or driver remeasures them."""
        complete_points = dict.fromkeys(
            point for point, coverage in progress.coverages.items() if is_complete(coverage)
        )
        pending_points = [point for point in self.points if point not in complete_points]
        if (
            not pending_points
            and not gpu_inventory.has_node_restarted(progress.gpus)
            and not self._lacks_pairs(progress, result_index)
        ):
            return []
        self._validate_points(set(pending_points))
        shard_count = min(device.count, len(pending_points) or 1)
        return [
            Shard(device, [*pending_points, *complete_points][index::shard_count])
            for index in range(shard_count)
        ]

    def _lacks_pairs(self, progress: DeviceProgress, result_index: ResultIndex) -> bool:
        """True after a shard was killed between its last variant and its last paired timing."""
        pairs = read_final_pairs(self.output_directory)
        matrices = gather_matrices(progress.gpus, progress.coverages.values()).values()
        return any(find_pending_pairs(matrix, result_index.get_rows(matrix), pairs) for matrix in matrices)

    def _validate_points(self, points: set[str]) -> None:
        """Raise an error in a kernel.yaml now, before any job has waited in the queue."""
        study = self.study
        variants = [
            Variant(
                case,
                study.precisions[0],
                study.flags[0],
                Device("", case.sources.language, "gpu"),
                study.settings,
            )
            for case in study.cases
            if get_point_key(case) in points
        ]
        self.engine.pool.map_chunks(variant_compilation.validate_bindings, variants)

    def get_snakemake_arguments(self) -> list[str]:
        if not self.shards:
            return []
        if not find_spec("snakemake_executor_plugin_slurm"):
            raise InputError("a cluster device needs kernelsweep's `slurm` extra")
        if not shutil.which("sbatch"):
            raise InputError(
                "a cluster device needs Slurm, and there is no `sbatch`; start from a login node"
            )
        # The jobs read the Snakefile again, and must compute the same paths.
        return [
            "--config",
            "out=.",
            "--quiet",
            "host",
            "progress",
            "--profile",
            str(SHIPPED_DIRECTORY / "profiles/slurm"),
        ]

    def write_assignment(self, path: Path) -> None:
        """Write the shards' assignment to `path`. Deleting older ones terminates the jobs of a killed run."""
        for old_directory in set(path.parent.parent.iterdir()) - {path.parent}:
            shutil.rmtree(old_directory, ignore_errors=True)
        assignment = {
            "study_file": write_snapshot(self.study, self.output_directory),
            "kernel_directories": {case.kernel: str(case.directory) for case in self.study.cases},
            "method": compute_code_fingerprint(),
            "round": self._round,
            "shards": [{"device": shard.device.name, "points": shard.points} for shard in self.shards],
        }
        write_atomic(path, json.dumps(assignment).encode())

    def close(self) -> None:
        """Delete the assignment, which terminates any job that Snakemake has failed to cancel."""
        if self._has_directory_lock:
            shutil.rmtree(self.output_directory / ASSIGNMENT_DIRECTORY, ignore_errors=True)
        super().close()

    def create_final_plan(self) -> RunPlan:
        """Return the plan of the whole study, using the GPUs that the jobs have recorded."""
        pool = CompilePool()  # the engine's is closed once the other devices are done
        try:
            plan, progress_by_device, result_index = self._read_progress(pool)
        finally:
            pool.close()
        local_ids = set(plan.variants)
        matrix, devices = plan.matrix, list(plan.devices)
        for device, progress in progress_by_device.items():
            if len(progress.coverages) < len(self.points):
                raise KernelsweepError(f"some variants on {device.name} have no result; run the study again")
            devices += _add_results(matrix, device, progress)
        if not matrix.variants:
            raise InputError("`device_kind` leaves no kernel to run on the devices that the jobs were given")
        plan = RunPlan(self.study, devices, matrix, plan.row_cache)
        for variant_id in plan.variants.keys() - local_ids:
            if entry := result_index.find(variant_id):
                if entry[0] != (target := self.output_directory / plan.get_result_path(variant_id)):
                    write_atomic(target, entry[0].read_bytes())
                plan.row_cache.read_row(variant_id, target)["device"] = plan.variants[variant_id].device.name
        return plan


def _add_results(matrix: Matrix, device: ClusterDevice, progress: DeviceProgress) -> list[Device]:
    """Add the measured variants of `progress` to `matrix`, and return their devices."""
    measured = gather_matrix(get_results(progress.coverages.values()))
    used_devices = {variant.device for variant in measured.variants.values()}
    names = _name_devices([gpu for gpu in progress.gpus if used_devices.intersection(gpu.views)], device)
    named = replace_devices(measured, names)
    matrix.variants.update(named.variants)
    matrix.unlisted_baselines.update(named.unlisted_baselines)
    matrix.baselines.update(named.baselines)
    for variant_id in matrix.unlisted_baselines.keys() & matrix.variants.keys():
        del matrix.unlisted_baselines[variant_id]
    return list(names.values())


def _name_devices(gpus: Sequence[GpuRecord], device: ClusterDevice) -> dict[Device, Device]:
    """Map each view to its reported device. Configurations get distinct names, even for one model."""
    configurations = sorted({gpu.configuration_hash for gpu in gpus})
    if len(configurations) > 1:
        descriptions = sorted({f"{gpu.views[0].name} with driver {gpu.views[0].driver}" for gpu in gpus})
        log.warning(
            "%s: the jobs ran on %s, which are reported apart; see `gpu_model`",
            device.name,
            " and ".join(descriptions),
        )
    if any(view.kind == "cpu" for gpu in gpus for view in gpu.views) and device.device == "auto":
        log.warning("%s: a job found no GPU, and measured its node's CPU", device.name)
    names: dict[Device, Device] = {}
    for gpu in gpus:
        same_model = sorted(
            {other.configuration_hash for other in gpus if other.views[0].name == gpu.views[0].name}
        )
        suffix = f" #{same_model.index(gpu.configuration_hash) + 1}" if len(same_model) > 1 else ""
        names |= {view: replace(view, name=view.name + suffix) for view in gpu.views}
    return names


class _ClusterAggregator(Aggregator):
    def __init__(self, session: CoordinatorSession) -> None:
        super().__init__(session.plan)
        self.session = session

    def collect_results(self) -> None:
        aggregator = Aggregator(self.session.create_final_plan())
        aggregator.collect_results()
        self.results = aggregator.results
