"""The parts of `capture` that need no program: the trace reader, the history and the build options."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.application.launch_history import merge_overlapping_sets, summarize_events
from kernelsweep.application.program_files import parse_build_options, write_program_files
from kernelsweep.application.replay import compute_error
from kernelsweep.application.trace import TracedProgram, read_events


def write_process(directory, name, records, tail=""):
    path = directory / f"process-{name}"
    path.mkdir()
    (path / "program-1.cl").write_text("kernel void step() {}")
    header = [
        {"event": "program", "id": 1, "options": "", "directory": b"/".hex()},
        {"event": "kernel", "id": 1, "program": 1, "name": b"step".hex()},
    ]
    (path / "events.jsonl").write_text(
        "".join(f"{json.dumps(record)}\n" for record in header + records) + tail
    )


def create_sample(ordinal, slot, state="complete"):
    sample = {"event": "sample", "kernel": 1, "slot": slot, "ordinal": ordinal}
    launch = sample | {"event": "launch", "substituted": 0, "global": [8], "local": [], "offset": []}
    launch["arguments"] = [{"kind": "buffer", "buffer": 1, "offset": 0, "size": 32}]
    return [sample | {"state": "started"}, launch, sample | {"state": state}]


def create_write(buffer_id):
    return [{"event": "write", "buffer": buffer_id, "offset": 0, "size": 4}]


def test_processes_are_merged_and_a_cut_line_is_ignored(tmp_path):
    write_process(tmp_path, "1", create_sample(0, 0), tail='{"event":"launch","ker')
    write_process(tmp_path, "2", create_sample(0, 0))
    history = summarize_events(read_events(tmp_path))
    (entry,) = history.kernels.values()
    assert (entry.launch_count, len(entry.samples), len(history.buffer_users)) == (2, 2, 2)
    assert history.sequences == []


def test_overwritten_and_failed_samples_are_dropped(tmp_path):
    records = create_sample(0, 0) + create_sample(1, 1) + create_sample(2, 1) + create_sample(3, 2, "failed")
    write_process(tmp_path, "1", records)
    history = summarize_events(read_events(tmp_path))
    assert [sample.ordinal for entry in history.kernels.values() for sample in entry.samples] == [0, 2]
    assert history.sequences == []


def test_only_a_write_to_its_buffers_ends_a_sequence(tmp_path):
    records = (
        create_sample(0, 0) + create_write(2) + create_sample(1, 1) + create_write(1) + create_sample(2, 2)
    )
    write_process(tmp_path, "1", records)
    sequences = summarize_events(read_events(tmp_path)).sequences
    assert [[launch.ordinal for launch in sequence] for sequence in sequences] == [[0, 1]]


@given(st.lists(st.frozensets(st.integers(0, 15), min_size=1, max_size=3), max_size=10))
def test_merged_sets_are_the_connected_components(sets):
    components = merge_overlapping_sets(sets)
    assert all(not first & second for first, second in combinations(components, 2))
    assert frozenset().union(*components) == frozenset().union(*sets)
    for component in components:
        reached = {min(component)}
        for _ in sets:
            reached = reached.union(*(members for members in sets if members & reached))
        assert reached == component


def test_build_options_are_split():
    options = parse_build_options(b"-DA -D B=2 -DC='x' -DGONE -UGONE -I \"a b\" -Ic -cl-mad-enable")
    assert options.macros == {"A": "1", "B": "2", "C": "'x'"}
    assert options.include_directories == [Path("a b"), Path("c")]
    assert options.compiler_options == ["-cl-mad-enable"]


def test_headers_are_found_by_absolute_name_and_in_the_working_directory_first(tmp_path):
    for name in ("work/first.h", "work/other/first.h", "library/second.h"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"// from {name}\n")
    text = f'#include "first.h"\n#include "{tmp_path}/library/second.h"\n'.encode()
    program = TracedProgram(text, b"-I other", tmp_path / "work")
    files = write_program_files(program, text, "program_1", tmp_path / "out")
    assert set(files.source.headers) == {"first.h", f"{tmp_path}/library/second.h"}
    assert "from work/first.h" in files.sources.flatten()
    assert "from library/second.h" in files.sources.flatten()


def test_the_error_is_zero_only_for_equal_bits():
    values = np.float32([0, 1, np.nan])
    assert compute_error(values, np.float32([0, 1, -np.nan])) == 0
    assert compute_error(values, np.float32([-0.0, 1, np.nan])) > 0
    assert compute_error(values, np.float32([0, 1, 2])) == np.inf
    assert compute_error(np.uint64([2**63]), np.uint64([2**63 + 1])) > 0
