import io

from rich.console import Console

from kernelsweep.analysis.headline import Severity
from kernelsweep.report.terminal import SEVERITY_COLOURS, render_summary
from support.result_factory import derive_against_fp32, make_row, make_study


def render_text(rows):
    console = Console(file=io.StringIO(), width=200)
    console.print(render_summary(derive_against_fp32(rows)))
    return console.file.getvalue()


def test_markup_and_control_codes_stay_text():
    failed = make_row("fp16", None, kernel="[/red]:smile:", status="crashed", message="x[i]\x1b[2J")
    text = render_text([failed])
    assert "[/red]:smile: on Some GPU" in text
    assert "x[i] [2J" in text


def test_failure_at_another_size_is_printed_and_is_not_green():
    wrong = make_row(time=None, params={"n": 262144}, status="wrong", message="y is all zeros")
    console = Console(
        file=io.StringIO(), width=200, force_terminal=True, color_system="standard", no_color=False
    )
    console.print(render_summary(derive_against_fp32([make_row(), wrong])))
    assert "\x1b[1;33mKeep fp32." in console.file.getvalue()
    assert "At n=262144, fp32 was wrong: y is all zeros." in console.file.getvalue()
    assert len(set(SEVERITY_COLOURS.values())) == len(Severity)


def test_a_large_study_gives_every_answer_and_few_lines():
    text = render_text(make_study(2000))
    assert text.count("Use fp16-packed BLOCK=256") == 50
    assert len(text.splitlines()) < 200
