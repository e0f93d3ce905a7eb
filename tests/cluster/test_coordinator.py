"""Shard assignment and aggregation, with fake GPUs that write their rows without running anything."""

import itertools
import json
import random
from collections import Counter
from contextlib import closing

import pytest

from kernelsweep.cluster import gpu_inventory, shard_runner
from kernelsweep.cluster.coordinator import CoordinatorSession
from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.results.parquet import write_rows
from kernelsweep.results.row_cache import SPOOL
from kernelsweep.study.loader import load_study
from support.cli_process import CliProcess, read_result_rows, write_study
from support.result_factory import make_row

PRECISIONS = ["fp16", "original", "fp64"]


def make_gpu(uuid, model="A100", driver="1"):
    return Device(model, "opencl", "gpu", driver=driver, uuid=uuid, index=(0, 0))


class FakeCluster:
    def __init__(self, directory, monkeypatch):
        self.directory, self.output_directory, self.monkeypatch = directory, directory / "out", monkeypatch
        self.clock = itertools.count(1)
        self.measured = []
        monkeypatch.setattr(CompilePool, "map_chunks", lambda _, function, items: [function(items)])
        monkeypatch.setattr(gpu_inventory, "has_node_restarted", lambda _: False)
        self.edit()

    def edit(self, factors=range(1, 5), count=2, **study):
        study = {"devices": [{"name": "big", "count": count}], "precisions": PRECISIONS} | study
        self.study = write_study(self.directory, factors, **study)

    def run(self, gpus, limit=lambda: None):
        """Return the aggregated rows, or None if `limit` interrupted a shard."""
        self.measured, gpus = [], itertools.cycle(gpus)
        with closing(CoordinatorSession(load_study(self.study), self.output_directory)) as coordinator:
            coordinator.make_plan()
            self.job_count = len(coordinator.shards)
            (
                assignment := self.output_directory / shard_runner.ASSIGNMENT_DIRECTORY / "0" / "order.json"
            ).parent.mkdir(parents=True, exist_ok=True)
            coordinator.write_assignment(assignment)
            assignment = json.loads(assignment.read_bytes())
            if all([self.shard(assignment, index, next(gpus), limit()) for index in range(self.job_count)]):  # noqa: C419
                coordinator.aggregator.collect_results()
                return read_result_rows(self.output_directory)
        return None

    def shard(self, assignment, index, device, limit):
        self.monkeypatch.setattr(shard_runner, "resolve_devices", lambda _: [device])
        with closing(shard_runner.ShardSession(self.output_directory, assignment, index)) as session:
            session.make_plan()
            for variant_id in session.missing_ids[:limit]:
                variant = session.plan.variants[variant_id]
                columns = {"device": variant.device.name, "device_uuid": device.uuid, "driver": device.driver}
                row = make_row(
                    variant.precision.name, defines=variant.case.defines, language="opencl", **columns
                )
                row |= {"id": variant_id, "transient": False, "measured_at": next(self.clock)}
                path = (
                    session.plan.get_result_path(variant_id)
                    if limit is None
                    else f"{SPOOL}/{variant_id}.parquet"
                )
                write_rows(self.output_directory / path, [row])
                self.measured.append((row["FACTOR"], row["precision"]))
            return len(session.missing_ids[:limit]) == len(session.missing_ids)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return FakeCluster(tmp_path, monkeypatch)


def assert_complete(rows, factors=range(1, 5), precisions=PRECISIONS):
    assert [(row["FACTOR"], row["precision"]) for row in rows] == list(itertools.product(factors, precisions))
    assert all(row["speedup"] for row in rows)  # only a baseline from the same GPU gives one


def test_an_edit_reruns_what_it_affects_and_no_more(cluster):
    first = cluster.run([make_gpu("a"), make_gpu("b")])
    assert_complete(first)
    assert Counter(row["device_uuid"] for row in first) == {"a": 6, "b": 6}
    assert {row["device"] for row in first} == {"A100 [big]"}
    assert (cluster.run([make_gpu("c")]), cluster.job_count) == (first, 0)

    cluster.edit(range(1, 6), count=8)
    assert_complete(cluster.run([make_gpu("c")]), range(1, 6))
    assert (cluster.job_count, sorted(cluster.measured)) == (
        1,
        [(5, precision) for precision in sorted(PRECISIONS)],
    )

    cluster.edit([1], precisions=[*PRECISIONS, "bf16"])
    assert_complete(cluster.run([make_gpu("d")]), [1], [*PRECISIONS, "bf16"])
    assert cluster.measured == [(1, "original"), (1, "bf16")]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_interrupted_shards_repeat_only_baselines(cluster, seed):
    rng, measured = random.Random(seed), Counter()
    while True:
        rows = cluster.run(map(make_gpu, rng.choices("abcd", k=2)), lambda: rng.randint(0, 4))
        measured.update(item for item in cluster.measured if item[1] != "original")
        if rows:
            break
    assert_complete(rows)
    assert set(measured.values()) == {1}
    assert all((cluster.output_directory / f"variants/{row['id']}.parquet").exists() for row in rows)
    assert (cluster.run([make_gpu("e")]), cluster.job_count) == (rows, 0)


@pytest.mark.parametrize("new", [make_gpu("a", driver="2"), make_gpu("c", model="H100")])
@pytest.mark.slow
def test_another_driver_or_model_invalidates_results(cluster, monkeypatch, new):
    old = cluster.run([make_gpu("a"), make_gpu("b")])
    monkeypatch.setattr(gpu_inventory, "has_node_restarted", lambda _: True)
    assert (cluster.run([make_gpu("b")]), cluster.job_count) == (old, 1)
    rows = cluster.run([new])
    assert_complete(rows)
    assert {(row["device"], row["driver"]) for row in rows} == {(f"{new.name} [big]", new.driver)}
    assert not {row["id"] for row in rows} & {row["id"] for row in old}


def test_two_drivers_at_once_are_two_devices(cluster, caplog):
    rows = cluster.run([make_gpu("a"), make_gpu("b", driver="2")])
    assert_complete(rows)
    assert len({row["device"] for row in rows}) == len({(row["device"], row["driver"]) for row in rows}) == 2
    assert "reported apart" in caplog.text


def test_a_damaged_variant_is_reported_and_measured_again(cluster, caplog):
    row = cluster.run([make_gpu("a")])[0]
    (cluster.output_directory / f"variants/{row['id']}.parquet").write_bytes(b"PAR1")
    assert_complete(cluster.run([make_gpu("a")]))
    assert cluster.measured == [(1, "fp16")]
    assert row["id"] in caplog.text


def test_a_kernel_for_another_kind_of_device_is_not_waited_for(cluster):
    cluster.edit(kernels=["./scale", {"name": "axpy", "device_kind": "cpu"}])
    assert_complete(rows := cluster.run([make_gpu("a")]))
    assert (cluster.run([make_gpu("a")]), cluster.job_count) == (rows, 0)


def test_invalid_input_is_refused_before_any_job(cluster):
    source = cluster.directory / "scale/scale.cl"
    source.write_text(source.read_text().replace("int n", "int n, float gain"))
    with pytest.raises(InputError, match="gain"):
        cluster.run([])
    cluster.edit(devices=[{"partition": "gpu"}, {"partition": "gpu", "count": 2}])
    with pytest.raises(InputError, match="same name"):
        cluster.run([])


@pytest.mark.slow
def test_the_login_node_is_never_measured_instead(tmp_path):
    run = CliProcess.start_study(
        write_study(tmp_path, [1], devices=[{"gpu_model": "a100"}]), tmp_path / "out", "snakemake"
    )
    assert run.wait() == 1
    assert "--profile profiles/slurm" in run.output_text
    assert not (tmp_path / "out/variants").exists()
