from markdown_it import MarkdownIt

from kernelsweep.analysis.findings import FINDINGS
from kernelsweep.report.markdown import write_markdown
from support.result_factory import make_row, make_study, write_results_directory


def render_markdown(directory, rows, name="study"):
    write_markdown(*write_results_directory(directory, rows, name), directory)
    return (directory / "report.md").read_text()


def test_the_answer_comes_first_and_findings_are_explained(tmp_path):
    text = render_markdown(tmp_path, [make_row(), make_row("fp16", 0.5e-4, spill_bytes=8)])
    assert text.index("| Use fp16 | 2.00× faster") < text.index("## Why the others")
    assert FINDINGS["spills"].remedy in text


def test_names_and_messages_stay_text(tmp_path):
    name = r"<img src=x> *a* _b_ | `c` [d](e) \| &lt; ~~f~~ @g $h$ #"
    rows = [make_row(kernel=name, flags=name), make_row(kernel=name, status="wrong", message=f"{name}\n# x")]
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(render_markdown(tmp_path, rows, name))
    )
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    texts = [child.content.replace("\u2060", "") for child in inline]
    assert {name, f"Study {name}", f"Kernel {name} on Some GPU (cuda), n=1024"} < set(texts)


def test_a_large_study_fits_in_a_comment(tmp_path):
    rows = [
        row | {"kernel": f"k{i // 2}", "status": ("ok", "crashed")[i % 2]}
        for i, row in enumerate(make_study(2000))
    ]
    text = render_markdown(tmp_path, rows)
    assert len(text) < 65_536
    assert "Cut short: there are 1,000 rows" in text
