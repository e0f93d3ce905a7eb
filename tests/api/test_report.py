import csv
from xml.etree import ElementTree

import pytest

from kernelsweep.api.report import report
from kernelsweep.core.errors import InputError
from support.result_factory import make_row, make_study, write_results_directory


def test_csv_preserves_numbers_and_escapes_formulas(tmp_path):
    message = '=1+1, "quoted"\nsecond line'
    write_results_directory(
        tmp_path, [make_row(kernel="@é", message=message, params={"n": -3}, instructions={"FFMA": 2})]
    )
    (path,) = report(tmp_path, csv=tmp_path / "rows.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["kernel"], row["message"], row["n"]) == ("'@é", f"'{message}", "-3")
    assert (float(row["time_s"]), row["instructions"]) == (1e-4, "FFMA=2")


@pytest.mark.slow
def test_figure_file_names_are_sanitized(tmp_path):
    rows = [row | {"kernel": "../$\\x^$ " + "é" * 300} for row in make_study(16)]
    write_results_directory(tmp_path, [*rows, make_row(kernel="a b"), make_row(kernel="A/b")])
    paths = report(tmp_path, figures=tmp_path / "figures", figure_format="SVG")
    assert sorted(paths) == sorted((tmp_path / "figures").iterdir())
    assert len({path.name.lower() for path in paths}) == 9
    assert {path.name.split("-")[0] for path in paths} == {
        "pareto",
        "speedups",
        "errors",
        "scaling",
        "roofline",
    }
    assert all(ElementTree.parse(path).getroot().tag.endswith("svg") for path in paths)


def test_error_messages_name_the_invalid_input(tmp_path):
    with pytest.raises(InputError, match=r"no manifest\.json"):
        report(tmp_path)
    write_results_directory(tmp_path, [make_row()])
    with pytest.raises(InputError, match="did you mean 'svg'"):
        report(tmp_path, figure_format="svgz")
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="taken: Is a directory"):
        report(tmp_path, csv=tmp_path / "taken")
