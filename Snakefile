from kernelsweep.core import fork_server
from kernelsweep.snakemake_adapter.compat import WorkflowState

# First, so that its imports overlap these. A process that is spawned for one job needs no helpers.
if WorkflowState(workflow).is_main_process:
    fork_server.start_server()

from kernelsweep.cluster.coordinator import open_session
from kernelsweep.snakemake_adapter.rules import SweepJobs

# The study comes from --configfile, a module's config, or config/config.yaml.
sweep = SweepJobs(workflow, config, open_session)


rule all:
    default_target: True
    input:
        sweep.study_stamp,
        sweep.variant_retry_stamp,
        sweep.pair_retry_stamp,
        sweep.get_variant_files,
        sweep.get_path("results.parquet"),
        sweep.get_path("manifest.json"),
        sweep.get_path("dataset.nc"),
        sweep.get_path("report.html"),
        sweep.get_path("report.md"),


include: "workflow/rules/measure.smk"
include: "workflow/rules/cluster.smk"
include: "workflow/rules/aggregate.smk"


sweep.register_rules()
