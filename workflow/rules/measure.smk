# One job per variant. A variant that fails is a row too, so the job succeeds.
# `baselines` holds those that speed-ups refer to but the study does not list.
rule measure:
    input:
        sweep.measure_input,
    output:
        row=sweep.get_path("{group,variants|baselines}/{id,[0-9a-f]+}.parquet"),
    log:
        errors=sweep.get_path("logs/{group}/{id}.log"),
    localrule: True
    threads: sweep.threads
    run:
        sweep.measure_variant(wildcards.id, output.row, log.errors)


# Every variant's file, without aggregation: the target of a cluster's shard.
rule measured:
    input:
        sweep.get_variant_files,


rule stamp:
    output:
        stamp=sweep.get_path(".work/{stamp}.stamp"),
    log:
        sweep.get_path("logs/{stamp}.log"),
    localrule: True
    threads: sweep.threads
    run:
        sweep.write_stamp(output.stamp)
