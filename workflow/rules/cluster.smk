import sys

from kernelsweep.cluster.rules import ShardJobs

shards = ShardJobs(sweep)


rule assign_shards:
    input:
        sweep.study_stamp,
    output:
        assignment=shards.assignment_pattern,
    log:
        sweep.get_path("logs/assign-{run}.log"),
    localrule: True
    threads: sweep.threads
    run:
        shards.write_assignment(output.assignment)


# One Slurm job. It runs the rules of measure.smk on the GPU that it is given.
rule shard:
    input:
        rules.assign_shards.output.assignment,
    output:
        touch(shards.marker_pattern),
    log:
        sweep.get_path("logs/shard-{run}-{shard}.log"),
    resources:
        gpu=1,
        gpu_model=shards.get_gpu_model,
        slurm_partition=shards.get_partition,
        cpus_per_task=4,
        mem_mb=8000,
        runtime=60,
    run:
        shell(
            "{sys.executable:q} -Pm kernelsweep.cluster.shard_runner {input:q} {wildcards.shard} |& tee {log:q}"
        )
