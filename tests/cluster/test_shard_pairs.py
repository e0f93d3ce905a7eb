"""A problem whose defines are spread over shards is confirmed by the shard that ends last."""

import json
from contextlib import closing

from kernelsweep.analysis.recommendation import build_recommendations
from kernelsweep.cluster import gpu_inventory, shard_runner
from kernelsweep.cluster.coordinator import CoordinatorSession
from kernelsweep.core.device import Device
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.engine.confirmation import PairTimer
from kernelsweep.results.parquet import write_rows
from kernelsweep.study.loader import load_study
from support.cli_process import read_result_rows
from support.fingerprint_factory import make_fingerprint
from support.kernel_factory import IN, OUT, write_kernel
from support.pair_factory import make_pair
from support.result_factory import make_row

TIMES = {("original", 64): 1.0, ("original", 128): 2.0, ("fp16", 64): 0.9, ("fp16", 128): 0.5}


def test_pairs_span_shards_and_resume_after_a_kill(tmp_path, monkeypatch):
    kernel = write_kernel(
        tmp_path / "k",
        "@float* y, @const float* x",
        "y[i] = x[i];",
        args={"y": OUT, "x": IN},
        defines={"B": [64, 128]},
    )
    devices = [{"name": "big", "count": 2}]
    study = load_study({"kernels": [str(kernel)], "precisions": ["original", "fp16"], "devices": devices})
    output_directory, timed_on = tmp_path / "out", []

    def time_batch(timer, device, keys):
        for key in keys:
            variant, baseline = (timer.rows[variant_id] for variant_id in key)
            timed_on.append(device.uuid)
            timer._store_result(
                key, make_pair(variant, baseline, baseline["time_s"] / variant["time_s"]).samples
            )

    def run_shard(assignment, index, uuid, is_killed):
        monkeypatch.setattr(
            shard_runner,
            "resolve_devices",
            lambda _: [Device("A100", "opencl", "gpu", uuid=uuid, index=(0, 0))],
        )
        with closing(shard_runner.ShardSession(output_directory, assignment, index)) as session:
            session.make_plan()
            for key, variant in session.plan.variants.items():
                precision, defines = variant.precision.name, variant.case.defines
                row = make_row(precision, TIMES[precision, defines["B"]], defines=defines, language="opencl")
                row |= {
                    "id": key,
                    "run_id": uuid,
                    "device_uuid": uuid,
                    "transient": False,
                    "measured_at": 1.0,
                }
                row["reference_fingerprint"] = make_fingerprint(1.0)
                write_rows(output_directory / session.plan.get_result_path(key), [row])
            if not is_killed:
                session.confirm_verdicts()

    def run_study(uuids, is_killed=False):
        """Return the number of shards."""
        with closing(CoordinatorSession(study, output_directory)) as coordinator:
            coordinator.make_plan()
            coordinator.write_assignment(path)
            for index in range(len(coordinator.shards)):
                run_shard(json.loads(path.read_bytes()), index, uuids[index], is_killed)
            coordinator.aggregator.collect_results()
            return len(coordinator.shards)

    monkeypatch.setattr(CompilePool, "map_chunks", lambda _, function, items: [function(items)])
    monkeypatch.setattr(gpu_inventory, "has_node_restarted", lambda _: False)
    monkeypatch.setattr(PairTimer, "_time_batch", time_batch)
    (path := output_directory / shard_runner.ASSIGNMENT_DIRECTORY / "0" / "order.json").parent.mkdir(
        parents=True
    )

    assert run_study("ab", is_killed=True) == 2
    assert (
        build_recommendations(read_result_rows(output_directory))[0]
        .recommendations[0]
        .answer.startswith("Keep")
    )
    assert (run_study("c"), set(timed_on)) == (1, {"c"})
    (choice,) = build_recommendations(read_result_rows(output_directory))[0].recommendations
    assert choice.answer == "Use fp16 B=128"
    assert choice.detail.startswith("2.00× faster (1.98–2.02) than the original B=64")
    assert run_study("d") == 0
