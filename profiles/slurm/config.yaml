# Use it as `snakemake --profile profiles/slurm`, so that profiles/default applies too.
__use_yte__: true
__definitions__:
  - from kernelsweep.cluster.status_query import configure_status_query

executor: slurm
jobs: unlimited # a cluster device's `count` is the limit

# A job that is cancelled or times out is resubmitted, and resumes where it stopped.
# One that is pre-empted, or whose node fails, is requeued by Slurm.
retries: 2
keep-going: true
slurm-requeue: true

# sacct where accounting works, otherwise squeue. The plugin's default is sacct even where accounting is off.
slurm-status-command: ?configure_status_query()
slurm-init-seconds-before-status-checks: 10
latency-wait: 60
show-failed-logs: true

# As a command line, the job would pass through one more shell, which would expand a `$` in a path.
slurm-pass-command-as-script: true
