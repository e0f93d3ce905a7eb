import json

import pytest

from kernelsweep.analysis.dataset import open_dataset
from kernelsweep.api.merge import merge
from kernelsweep.core.errors import InputError
from support.result_factory import make_row, write_results_directory


def write_machine_results(directory, speed=1.0, text="", **columns):
    rows = [
        make_row(name, time * speed, source_file="k.cu", **columns)
        for name, time in (("fp32", 2), ("fp16", 1))
    ]
    write_results_directory(directory, rows)
    (directory / "k.cu").write_text(text)
    return directory


def test_identical_device_models_keep_separate_rows_and_code(tmp_path):
    first = write_machine_results(tmp_path / "a" / "run", text="one")
    second = write_machine_results(tmp_path / "b" / "run", 3.0, "two", device_uuid="two")
    out, manifest, rows = merge([first, second], tmp_path / "all")
    dataset = open_dataset(out).sel(precision="fp16").squeeze()
    assert dataset.device.values.tolist() == ["Some GPU [a/run]", "Some GPU [b/run]"]
    assert (dataset.time_s.values.tolist(), dataset.speedup.values.tolist()) == ([1, 3], [2, 2])
    assert [(out / row["baseline_source_file"]).read_text() for row in rows] == ["one", "one", "two", "two"]
    assert list(manifest["merged"]) == ["a/run", "b/run"]
    assert {"report.html", "report.md", "dataset.nc"} < {path.name for path in out.iterdir()}
    assert (
        len(merge([out, write_machine_results(tmp_path / "c", device="Third")], tmp_path / "more").rows) == 6
    )


def test_hosts_that_give_the_same_ids_both_keep_their_rows(tmp_path):
    first, second = write_machine_results(tmp_path / "a"), write_machine_results(tmp_path / "b", 3.0)
    manifest = json.loads((second / "manifest.json").read_text())
    manifest["host"]["name"] += "-2"
    (second / "manifest.json").write_text(json.dumps(manifest))
    rows = merge([first, second], tmp_path / "all").rows
    assert [row["time_s"] for row in rows] == [2, 1, 6, 3]
    assert rows[3]["baseline_id"] == rows[2]["id"] != rows[0]["id"]


def test_the_latest_duplicate_wins_and_an_edited_kernel_is_kept_separately(tmp_path):
    later, earlier = (
        write_machine_results(tmp_path / "a", 5.0, measured_at=2.0),
        write_machine_results(tmp_path / "b", measured_at=1.0),
    )
    assert [row["time_s"] for row in merge([later, earlier], tmp_path / "all").rows] == [10, 5]
    write_results_directory(tmp_path / "edited", [make_row(id="new")])
    rows = merge([later, tmp_path / "edited"], tmp_path / "all").rows
    assert [row["kernel"] for row in rows] == ["scale", "scale", "scale [edited]"]


def test_existing_results_are_never_overwritten(tmp_path):
    first, second = write_machine_results(tmp_path / "a"), write_machine_results(tmp_path / "b")
    before = (second / "results.parquet").read_bytes()
    for directories in ([first], [first, second]):
        with pytest.raises(InputError, match="new"):
            merge(directories, second)
    assert (second / "results.parquet").read_bytes() == before


def test_saved_outputs_are_copied(tmp_path):
    names = ["outputs/id/y.npy", "outputs/id/deleted.npy"]
    parts = [write_machine_results(tmp_path / name, device=name, output_files=names) for name in "ab"]
    for part in parts:
        (part / "outputs/id").mkdir(parents=True)
        (part / names[0]).write_text(part.name)
    out, _, rows = merge(parts, tmp_path / "all")
    copies = [[out / name for name in row["output_files"]] for row in rows]
    assert [(path.name, path.read_text()) for (path,) in copies] == [("y.npy", text) for text in "aabb"]
