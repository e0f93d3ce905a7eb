rule collect:
    input:
        sweep.study_stamp,
        sweep.pair_retry_stamp,
        sweep.get_variant_files,
        shards.markers,
    output:
        sweep.get_path("results.parquet"),
        sweep.get_path("manifest.json"),
    log:
        sweep.get_path("logs/collect.log"),
    localrule: True
    threads: sweep.threads
    run:
        sweep.session.start_confirmation().result()
        sweep.session.aggregator.collect_results()


rule dataset:
    input:
        rules.collect.output,
    output:
        sweep.get_path("dataset.nc"),
    log:
        sweep.get_path("logs/dataset.log"),
    localrule: True
    threads: sweep.threads
    run:
        sweep.session.aggregator.write_dataset()


rule report:
    input:
        rules.collect.output,
    output:
        report(sweep.get_path("report.html"), category="kernelsweep"),
        report(sweep.get_path("report.md"), category="kernelsweep"),
    log:
        sweep.get_path("logs/report.log"),
    localrule: True
    threads: sweep.threads
    run:
        sweep.session.aggregator.write_reports()
