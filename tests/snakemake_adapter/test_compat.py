"""What compat.py assumes about Snakemake's internals, checked on a small workflow without the engine."""

import json
import signal
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.snakemake_adapter.compat import run_snakemake

SNAKEFILE = """\
import json, signal
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from kernelsweep.snakemake_adapter import compat

state, events = compat.WorkflowState(workflow), {}

def record(**values):
    events.update(values)
    Path("events.json").write_text(json.dumps(events, default=str))

class Executor(compat.LocalExecutor):
    def __post_init__(self):
        super().__post_init__()
        record(pending=sorted(job.name for job in state.list_pending_jobs()))
        compat.call_after_scheduler_creation(
            lambda: record(sigterm_handler=signal.getsignal(signal.SIGTERM).__name__)
        )

    def run_job(self, job):
        assert compat.get_rule_function(job) in state.list_rule_functions()
        record(**{f"{job.name}_is_local": compat.is_local_rule(job)})
        compat.prepare_job(job)
        compat.run_job(job)
        self.report_job_success(SubmittedJobInfo(job))

def get_input(wildcards):
    names = [name for name, value in vars(compat.WorkflowState).items() if isinstance(value, property)]
    record(**{name: getattr(state, name) for name in names})
    return "sub/7.txt"

rule all:
    input: get_input, "other.txt"

rule write:
    output: text="sub/{number}.txt"
    log: "logs/{number}.log"
    localrule: True
    run:
        assert not Path(output.text).exists()
        Path(output.text).write_text(wildcards.number)
        Path(log[0]).touch()

rule other:
    output: touch("other.txt")
    run:
        pass

compat.replace_local_executor(Executor)
"""


@pytest.fixture
def run_workflow(tmp_path, monkeypatch):
    """Restores the executor registry and the SIGTERM handler, which a run changes."""
    registry, handler = ExecutorPluginRegistry(), signal.getsignal(signal.SIGTERM)
    monkeypatch.setitem(registry.plugins, "local", registry.plugins["local"])

    def run(*arguments, snakefile=SNAKEFILE):
        (tmp_path / "Snakefile").write_text(snakefile)
        fixed = ["--snakefile", tmp_path / "Snakefile", "--directory", tmp_path, "--cores", "2"]
        return run_snakemake(list(map(str, [*fixed, "--scheduler", "greedy", *arguments])))

    yield run
    signal.signal(signal.SIGTERM, handler)


def read_events(directory):
    return json.loads((directory / "events.json").read_text())


def test_version_bound_admits_only_the_tested_minor_release():
    dependencies = tomllib.loads((SHIPPED_DIRECTORY / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]
    (bound,) = (item.specifier for item in map(Requirement, dependencies) if item.name == "snakemake")
    installed = Version(version("snakemake"))
    assert installed in bound
    assert f"{installed.major}.{installed.minor + 1}" not in bound


def test_replaced_executor_runs_jobs_in_this_process(run_workflow, tmp_path):
    (config_file := tmp_path / "config.yaml").write_text("size: 1")
    arguments = ["--configfile", config_file, "--config", "seed=2", "--rerun-triggers", "mtime"]
    assert run_workflow(*arguments, "--force-use-threads", "--quiet", "all") is None
    assert read_events(tmp_path) == {
        "is_main_process": True,
        "is_cluster_job": False,
        "is_dry_run": False,
        "is_quiet": True,
        "config_files": [str(config_file)],
        "config_overrides": {"seed": 2},
        "command_line_config": {"size": 1, "seed": 2},
        "core_count": 2,
        "uses_threads": True,
        "needs_complete_graph": False,
        "pending": ["all", "other", "write"],
        "sigterm_handler": "exit_gracefully",
        "all_is_local": True,
        "write_is_local": True,
        "other_is_local": False,
    }
    (tmp_path / "sub/7.txt").write_text("stale")
    assert run_workflow(*arguments, "--forceall") is None
    assert (tmp_path / "sub/7.txt").read_text() == "7"
    assert read_events(tmp_path)["needs_complete_graph"]


@pytest.mark.parametrize("option", ["--dry-run", "--dag", "--touch", "--rerun-triggers=input"])
def test_option_needs_the_complete_graph(run_workflow, tmp_path, option):
    assert run_workflow("--rerun-triggers", "mtime", option) is None
    events = read_events(tmp_path)
    assert events["needs_complete_graph"]
    assert events["is_dry_run"] == (option == "--dry-run")


def test_quiet_failure_reports_its_cause(run_workflow):
    failure = run_workflow("--quiet", "all", snakefile='rule all:\n    input: "absent.txt"\n')
    assert "absent.txt" in str(failure)


def test_printed_failure_is_not_repeated(run_workflow, capfd):
    failure = run_workflow(snakefile='rule all:\n    input: "absent.txt"\n')
    assert str(failure) == "Snakemake failed; see its messages above"
    assert "absent.txt" in capfd.readouterr().err
