import json
import random

import pytest

from kernelsweep.report.html import write_html
from support.result_factory import make_row, make_study, write_results_directory

pytestmark = pytest.mark.slow


def open_report(browser, directory, rows, name="study", **options):
    write_html(*write_results_directory(directory, rows, name), directory, **options)
    browser.open(directory / "report.html")


def add_code_files(directory, rows):
    for row in rows:
        for column, suffix in (("source_file", "cu"), ("listing_file", "s")):
            row[column] = f"{row['precision']}.{suffix}"
            (directory / row[column]).write_text(f"shared\n{row['precision']} in {suffix}")
    return rows


def test_small_study_renders_every_section(browser, tmp_path):
    failed = make_row("bf16", None, kernel="kernel0", status="compile_error", message="k.cu(3): error: no")
    open_report(browser, tmp_path, add_code_files(tmp_path, [*make_study(4), failed]))
    assert browser.get_texts(".answer") == ["Use fp16-packed"]
    assert browser.get_texts("#variant .removed") == ["- fp32 in cu", "- fp32 in s"]
    assert browser.get_texts("#variant .added") == ["+ fp16-packed in cu", "+ fp16-packed in s"]
    assert "Pareto front" in browser.get_texts("#figure-pareto .legendtext")
    assert len(browser.get_texts("#figure-speedups .point")) == 4
    assert "float16 peak" in browser.get_texts("#figure-roofline .legendtext")
    assert "k.cu(3): error: no" in browser.get_texts("#failures td")
    assert "Remedy" in browser.get_texts("#finding-memory-bound")[0]
    assert browser.get_page_errors() == []


def test_two_thousand_variants_are_paged_sorted_and_filtered(browser, tmp_path):
    rows = make_study(2000)
    rows[1234].update(time_s=5.0, time_low_s=5.0, time_high_s=5.0)
    open_report(browser, tmp_path, add_code_files(tmp_path, rows), code_budget=0)
    assert len(browser.get_texts(".answer")) == 50
    assert len(browser.get_texts("#plots .js-plotly-plot")) == 5
    assert browser.get_texts("#variants .note") == ["1–25 of 2000"]
    assert "Left out of this page" in browser.get_texts("#variant")[0]

    for _ in range(2):
        browser.click("#variants th:nth-child(5) button")
    assert "5 s" in browser.get_texts("#variants tbody tr:first-child td")
    browser.replace_text("#variants input", "KERNEL49 fp64")
    assert browser.get_texts("#variants .note") == ["1–10 of 10"]
    browser.select_option("#section", "kernel49 on Some GPU (cuda)")
    browser.select_option("#choice", "n=65536")
    assert browser.get_texts("#variant h3")[0].startswith(
        "kernel49 fp16-packed BLOCK=256 on Some GPU (cuda) n=65536"
    )
    assert browser.get_page_errors() == []


def test_names_messages_and_code_stay_text(browser, tmp_path):
    text = "</script><!--<script><img src=x><a href='y'>z</a>&amp;{{7*7}}"
    (tmp_path / "private").write_text("outside")
    directory = tmp_path / "run"
    directory.mkdir()
    (directory / "k.cu").write_text(text)
    columns = {
        "kernel": text,
        "device": text,
        "source_file": "k.cu",
        "listing_file": "../private",
        "plan": [text],
    }
    wrong = make_row("fp16", None, status="wrong", message=text, rel_error=float("nan"), **columns)
    open_report(browser, directory, [make_row(flags=text, ulp_histogram=[1], **columns), wrong], text)
    assert browser.get_texts("img, a[href='y'], svg a") == []
    assert browser.get_texts("h1") == [text]
    assert browser.get_texts("#variant pre") == [text, text]
    assert browser.get_texts("#figure-errors .legendtext") == [f"fp32 {text}"]
    assert text in browser.get_texts("#failures td")
    assert "NaN" in browser.get_texts("#variants td")
    browser.click(".headline h3 a")
    assert browser.run("parseHash(location.hash).kernel") == text
    saved_path = browser.download("#figure-errors button", tmp_path)
    assert saved_path.name.startswith("errors-script-script-img-src-x")
    assert "<script" not in saved_path.read_text()
    assert browser.get_page_errors() == []


def compute_lcs_length(before, after):
    lengths = [0] * (len(after) + 1)
    for line in before:
        previous = lengths[:]
        for j, other in enumerate(after):
            lengths[j + 1] = previous[j] + 1 if line == other else max(previous[j + 1], lengths[j])
    return lengths[-1]


def test_diffs_are_complete_and_shortest(browser, tmp_path):
    open_report(browser, tmp_path, [make_row(time=None, status="compiled")])
    assert browser.get_texts(".headline.compiled-only .answer")
    rng = random.Random(0)
    pairs = [[rng.choices("abcd", k=rng.randrange(12)) for _ in "ab"] for _ in range(300)]
    diffs = browser.run(f"{json.dumps(pairs)}.map((pair) => diffLines(...pair))")
    for (before, after), diff in zip(pairs, diffs, strict=True):
        assert [line for mark, line in diff if mark != "+"] == before
        assert [line for mark, line in diff if mark != "-"] == after
        assert sum(mark == " " for mark, _ in diff) == compute_lcs_length(before, after)
    assert browser.get_page_errors() == []
