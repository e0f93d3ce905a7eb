import json

import pytest
from typer.testing import CliRunner

from kernelsweep.cli import create_application
from support.result_factory import make_row, write_results_directory


@pytest.mark.parametrize("output_format", ["table", "Markdown", "json"])
def test_a_regression_exits_1_in_every_format(tmp_path, output_format):
    write_results_directory(tmp_path / "a", [make_row()])
    write_results_directory(tmp_path / "b", [make_row(time=1.5e-4, driver="2.0")])

    def run_compare(*names):
        return CliRunner().invoke(
            create_application(),
            ["compare", *(str(tmp_path / name) for name in names), "--format", output_format],
        )

    worse, better = run_compare("a", "b"), run_compare("b", "a")
    assert (worse.exit_code, better.exit_code) == (1, 0)
    assert "+50.0%" in worse.output
    assert "driver" in worse.output
    if output_format == "json":
        assert json.loads(worse.output)["changes"][0]["after"] == 1.5e-4
    else:
        assert "No regression" in better.output
