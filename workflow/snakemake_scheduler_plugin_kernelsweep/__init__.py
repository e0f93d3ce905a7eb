"""Starts all the jobs that need no core at once, in the study's order.

Snakemake's schedulers examine every waiting job whenever one ends, which is quadratic in a sweep.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from snakemake_interface_scheduler_plugins.base import SchedulerBase


class Scheduler(SchedulerBase):
    def select_jobs(
        self,
        selectable_jobs: Sequence[Any],
        remaining_jobs: Sequence[Any],
        available_resources: Mapping[str, int | str],
        input_sizes: Mapping[Any, int],
    ) -> Sequence[Any] | None:
        """None leaves the choice to the greedy scheduler."""
        zero_core_jobs = [job for job in selectable_jobs if not job.scheduler_resources.get("_cores")]
        return sorted(zero_core_jobs, key=lambda job: job.jobid) or None
