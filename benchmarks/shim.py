"""
What does `exec` add to a launch, with nothing substituted and with a substitute?

    python benchmarks/shim.py [--launches 20000] [--rounds 5]

The program uses the first device of the first OpenCL platform; OCL_ICD_VENDORS selects it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import kernelsweep
from kernelsweep.application.table import write_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.programs import PROGRAM_DIRECTORY, build_c_program
from support.table_factory import make_substitute

TARGET_MICROSECONDS = 5


def run_launches(command: list[str], directory: Path | None) -> tuple[float, float, str]:
    """Return the program's host and total microseconds for each launch, and its result."""
    with tempfile.TemporaryFile() as output:
        if directory is None:
            subprocess.run(command, stdout=output, check=True)
        else:
            run = kernelsweep.exec(directory, command, stdout=output)
            assert run.return_code == 0 and run.run.is_shim_loaded
            assert run.outcomes.get("scale", {"substituted"}) == {"substituted"}
        output.seek(0)
        host_time, total_time, result = output.read().decode().split()
    return float(host_time), float(total_time), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    source = (PROGRAM_DIRECTORY / "coherence.cl").read_text()
    with tempfile.TemporaryDirectory() as name:
        command = build_c_program("launches", name, options.launches)
        # The first table is for a kernel that the program never launches.
        directories = {
            "no shim": None,
            "nothing substituted": Path(name, "add"),
            "substituted": Path(name, "scale"),
        }
        for entry in ("add", "scale"):
            write_table(Path(name, entry, "table"), [make_substitute(source, entry)])
        rounds = [
            {label: run_launches(command, directory) for label, directory in directories.items()}
            for _ in range(options.rounds)
        ]
    print(f"{'µs a launch, least of the rounds':34}{'calling thread':>16}{'added':>8}{'to completion':>16}")
    host_times = {label: min(runs[label][0] for runs in rounds) for label in directories}
    for label, host_time in host_times.items():
        total_time = min(runs[label][1] for runs in rounds)
        print(f"{label:34}{host_time:16.2f}{host_time - host_times['no shim']:8.2f}{total_time:16.2f}")
    is_identical = all(runs["no shim"][2] == runs["nothing substituted"][2] for runs in rounds)
    print(f"output with nothing substituted: {'identical' if is_identical else 'DIFFERENT'}")
    added_time = host_times["nothing substituted"] - host_times["no shim"]
    sys.exit(not is_identical or added_time > TARGET_MICROSECONDS)


if __name__ == "__main__":
    main()
