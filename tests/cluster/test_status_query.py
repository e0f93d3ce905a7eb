import os
import subprocess
import sys

import pytest
from snakemake.profiles import ProfileConfigFileParser

from kernelsweep.core.files import SHIPPED_DIRECTORY

pytestmark = pytest.mark.slow

# Slurm shows hidden partitions to root, so the query runs as another user, with access to the test's files.
HIDDEN_JOB_SCRIPT = """
import shlex, subprocess, sys
from snakemake.profiles import ProfileConfigFileParser
from snakemake_executor_plugin_slurm.job_status_query import query_job_status_squeue

def print_job_states():
    user = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    capabilities = "--inh-caps=+dac_override --ambient-caps=+dac_override"
    command = shlex.split(f"{user} {capabilities} {query_job_status_squeue('shard')}")
    print(subprocess.check_output(command, text=True).split())

subprocess.check_output("scontrol create PartitionName=private Nodes=n1 Hidden=YES".split())
subprocess.check_output("sbatch --hold --partition=private --job-name=shard --wrap=true".split())
print_job_states()
print(ProfileConfigFileParser().parse(open(sys.argv[1]))["slurm-status-command"])
print_job_states()
"""
PROFILE = SHIPPED_DIRECTORY / "profiles/slurm/config.yaml"


@pytest.mark.parametrize(("sacct_exit_code", "expected"), [(0, "sacct"), (1, "squeue"), (None, "squeue")])
def test_profile_uses_sacct_where_accounting_works(sacct_exit_code, expected, tmp_path, monkeypatch):
    if sacct_exit_code is not None:
        (tmp_path / "sacct").write_text(f"#!/bin/sh\nexit {sacct_exit_code}\n")
        (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_ALL", "")  # restored after the test
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    with PROFILE.open() as stream:
        assert ProfileConfigFileParser().parse(stream)["slurm-status-command"] == expected
    assert "SQUEUE_PARTITION" not in os.environ


def test_query_lists_job_in_hidden_partition(tmp_path):
    pytest.importorskip("snakemake_executor_plugin_slurm", reason="needs the `slurm` extra")
    script = SHIPPED_DIRECTORY / ".ci/slurm"
    if (check := subprocess.run([script, "check"], capture_output=True, text=True)).returncode:
        pytest.skip(check.stderr.strip())
    command = [script, "run", tmp_path / "slurm", sys.executable, "-c", HIDDEN_JOB_SCRIPT, PROFILE]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.splitlines() == ["[]", "squeue", "['1|PENDING']"]
