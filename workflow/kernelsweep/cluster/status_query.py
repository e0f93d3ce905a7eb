"""The job status query of profiles/slurm. Snakemake's plugin waits indefinitely for a job that it omits."""

import os
import subprocess

SACCT_TIMEOUT_S = 30


def configure_status_query() -> str:
    """Return the plugin's `status_command`, and set the environment so that `squeue` lists every local job.

    The plugin passes `--clusters all` to `sacct` only. Submitting to another cluster requires the accounting
    database, so `squeue` is sufficient wherever `sacct` fails.
    """
    # A user's defaults, such as SQUEUE_PARTITION or SQUEUE_ACCOUNT, would filter the plugin's query too.
    for name in [name for name in os.environ if name.startswith("SQUEUE_")]:
        del os.environ[name]
    os.environ["SQUEUE_ALL"] = "1"  # includes hidden partitions
    try:
        subprocess.run(
            ["sacct", "--allocations", "--clusters=all", "--name=kernelsweep-probe"],
            capture_output=True,
            check=True,
            timeout=SACCT_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError):
        return "squeue"
    return "sacct"
