"""The page of each command's report, and of stored results."""

import json
import shutil
from pathlib import Path
from urllib.request import url2pathname

import pytest

import kernelsweep
from kernelsweep.api.report import report
from kernelsweep.report.html import write_html
from kernelsweep.results.reader import read_results
from support.page_checks import assert_page_is_legible
from support.result_factory import make_row, write_results_directory

pytestmark = pytest.mark.slow

STORED_DIRECTORIES = sorted(Path(__file__).parents[1].glob("results/stored/*/"))
RACE_MESSAGE = "not repeatable: two runs of the kernel as written differ by 0.3 (repeat_error)"
SOURCE = """\
// A weighted sum of neighbours.
kernel void smooth(int n, global const float *x, global float *y)
{
    int i = get_global_id(0);
    if (i >= n) return;
    float sum = 0.0f;
    for (int k = 0; k < 64; k++)
        sum += x[(i + k) % n];
    y[i] = sum;
}
"""


def make_failed_row(kernel, status, precision="fp32", message="the cause", **columns):
    return make_row(precision, None, kernel=kernel, status=status, message=message, **columns)


def get_card_colours(browser):
    return browser.run(
        "[...document.querySelectorAll('.answer')].map((node) => getComputedStyle(node).color)"
    )


@pytest.mark.parametrize("passing_count", [1, 6], ids=["cards", "lines"])
def test_merged_report_gives_each_failure_a_colour_and_a_label(browser, tmp_path, passing_count):
    parts = {
        "first": [
            *(make_row(kernel=f"passing{index}") for index in range(passing_count)),
            make_row(kernel="partial"),
            make_failed_row("partial", "crashed", "fp16", "SIGSEGV"),
            make_failed_row("partial", "timeout", "bf16", "no result after 5 s"),
            make_failed_row("wrong", "wrong"),
        ],
        "second": [
            make_failed_row("unchecked", "unverified"),
            make_failed_row("race", "wrong", message=RACE_MESSAGE),
        ],
    }
    for name, rows in parts.items():
        (tmp_path / name).mkdir()
        write_results_directory(tmp_path / name, rows, name)
    kernelsweep.merge([tmp_path / name for name in parts], tmp_path / "merged")
    browser.open(tmp_path / "merged/report.html")

    expected = [
        "Keep fp32 partial failure",
        "No correct variant",
        "Not verified unverified",
        "Not repeatable",
    ]
    assert browser.get_texts(".headline p:has(.answer)") == expected + ["Keep fp32"] * passing_count
    assert len(set(get_card_colours(browser))) == len(expected) + 1
    visible_text = browser.run_on_element(".headline", "node.innerText")
    assert "fp16 crashed: SIGSEGV" in visible_text
    assert "bf16 timed out: no result after 5 s" in visible_text
    assert browser.get_texts("#choice-answer .severity") == []
    browser.click(".headline h3 a")
    assert browser.get_texts("#choice-answer .severity") == ["partial failure"]
    assert {"crashed", "timeout", "unverified"} < set(browser.get_texts("#failures [data-title=status]"))
    assert_page_is_legible(browser)


@pytest.mark.parametrize("stored_directory", STORED_DIRECTORIES, ids=lambda path: path.name)
def test_stored_results_open_whole(browser, tmp_path, stored_directory):
    directory = shutil.copytree(stored_directory, tmp_path / "stored")
    report(directory)
    rows = read_results(directory).rows
    converted = next(row for row in rows if row["status"] == "ok" and row["precision"].startswith("fp16"))
    browser.open(directory / "report.html", f"#{converted['id']}")

    assert browser.get_texts("#variants [role=status]")[0].endswith(f" of {len(rows)}")
    assert browser.get_texts("#figure-pareto .point")
    assert converted["id"] in browser.get_texts("#variant td")
    if converted["source_file"] and (directory / converted["source_file"]).exists():
        changes = browser.get_texts("#variant .source :is(.added, .removed)")
        assert any("float" in line for line in changes[:5])
        assert not any("#line" in line or "KS_ONCE" in line for line in changes)
    assert_page_is_legible(browser)


def test_diff_opens_at_the_first_change_below_annotated_lines(browser, tmp_path):
    declarations = ['#line 1 "k.cl"', *(f"float value{index};" for index in range(80))]
    value_types = [
        json.dumps(
            {"name": f"<{line}>", "type": "fp32", "reason": "kept", "file": "k.cl"}
            | {"line": line, "source_line": line + 1}
        )
        for line in range(1, 81)
    ]
    rows = [make_row(source_file="a.cl"), make_row("fp16", source_file="b.cl", value_types=value_types)]
    for name, last_line in (("a.cl", "float last;"), ("b.cl", "half last;")):
        (tmp_path / name).write_text("\n".join([*declarations, last_line]))
    write_html(*write_results_directory(tmp_path, rows), tmp_path)
    browser.open(tmp_path / "report.html")
    assert browser.get_texts(".annotation") == [f"  ↳ <{line}>: fp32 (kept)" for line in range(1, 81)]
    offset = browser.run_on_element(".added", "node.offsetTop - node.parentElement.scrollTop")
    assert 0 < offset < browser.run_on_element(".source pre", "node.clientHeight")


@pytest.mark.slow
def test_tuning_report_opens_with_the_winner_and_annotates_its_source(browser, tmp_path):
    kernel = tmp_path / "smooth"
    kernel.mkdir()
    (kernel / "smooth #1.cl").write_text(SOURCE)
    config = {
        "source": "smooth #1.cl",
        "params": {"n": 256},
        "args": {"x": {"shape": "n", "uniform": [1, 2]}, "y": {"shape": "n", "output": True}},
        "launch": {"global": "n", "local": 64},
    }
    (kernel / "kernel.yaml").write_text(json.dumps(config))
    output_directory = tmp_path / "tuning"
    options = {"precisions": ["fp16"], "flags": ["default"], "objective": "narrowest", "progress": False}
    result = kernelsweep.tune(kernel, 5e-4, output_directory, "cpu", **options)
    browser.open(output_directory / "report.html")

    assert browser.get_texts(".answer") == [result.answer]
    assert "0.0005" in browser.get_texts("#opening > p")[0]
    assert "smooth.sum" in browser.get_texts("#opening td")
    assert browser.get_texts("#opening figure .point")
    paths = browser.run("[...document.querySelectorAll('#opening .links a')].map((link) => link.pathname)")
    assert output_directory / "tuned/smooth #1.cl" in [Path(url2pathname(path)) for path in paths]

    assert "half *x" in browser.get_texts(".source .added")[0]
    assert any("smooth.sum: fp32" in text for text in browser.get_texts(".source .annotation"))
    assert "#line" not in browser.get_texts(".source > pre")[0]
    browser.click(".source summary")
    assert any(line.startswith("#line") for line in browser.get_texts(".source details span"))
    assert_page_is_legible(browser)
