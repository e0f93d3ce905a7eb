"""The page's URL, keyboard access, filters, printing, themes and saved figures."""

from xml.etree import ElementTree

import pytest

from kernelsweep.report.export import write_figures
from kernelsweep.report.figures import CACHE_COLOUR, COLOURS, GREY
from kernelsweep.report.html import write_html
from support.page_checks import assert_page_is_legible, compute_contrast
from support.result_factory import make_row, write_results_directory

pytestmark = pytest.mark.slow

KERNELS = ("axpy", "nbody")
SIZES = (102400, 10240, 1024)
ROW_COUNT = 32


def make_rows():
    """Per kernel and size: the baseline, one slower, one faster, and two that are not measurably faster."""
    rows = [
        make_row(precision, n * 1e-8 * ratio, kernel=kernel, params={"n": n}, flags=flags, spread=spread)
        for kernel in KERNELS
        for n in SIZES
        for precision, flags, ratio, spread in (
            ("fp32", "default", 1, 0.002),
            ("fp32", "fast", 1, 0.3),
            ("fp64", "default", 2, 0.002),
            ("fp16", "default", 1, 0.002),
            ("fp16-packed", "default", 0.5 if kernel == "axpy" else 1, 0.002),
        )
    ]
    message = f"{'/long_directory_name' * 8}/kernel.cu: no result"
    failed_rows = [
        make_row(precision, None, kernel="nbody", status=status, message=message)
        for precision, status in (("bf16", "crashed"), ("bf16-packed", "timeout"))
    ]
    return rows + failed_rows


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_html(*write_results_directory(directory, make_rows()), directory)
    return directory / "report.html"


@pytest.fixture
def page(browser, report_path):
    """The report in its initial state. It is loaded again only after another page."""
    if not browser.run("location.href").startswith(report_path.as_uri()):
        browser.open(report_path)
    enter_fragment(browser, "#view=answers")
    yield browser
    assert browser.get_page_errors() == []


def enter_fragment(browser, fragment):
    """Edits the fragment as in the address bar. Chromium dispatches `popstate` during the assignment."""
    browser.run(f"location.hash = {fragment!r}; ready")


def get_cells(page, title, section="variants"):
    return page.get_texts(f"#{section} td[data-title='{title}']")


def get_shown_state(page):
    return {
        "kernel": page.run_on_element("#section", "node.value"),
        "size": page.run_on_element("#choice", "node.value"),
        "variant": page.get_texts("#variant h3")[0],
        "controls": page.run(
            "[...getElement('variants').querySelectorAll('input, select')].map((n) => n.value)"
        ),
        "rows": page.get_texts("#variants tbody tr"),
    }


def is_in_viewport(page, selector):
    return page.run_on_element(selector, "Math.abs(node.getBoundingClientRect().top - 440) < 460")


def test_reload_and_back_restore_each_state(page):
    states = [get_shown_state(page)]
    for action, *arguments in (
        (page.click, ".headline h3 a[href*=nbody]"),
        (page.select_option, "#choice", "n=10240"),
        (page.select_option, "#variants [name=precision]", "fp64"),
        (page.replace_text, "#variants input", "axpy"),
        (page.click, "#variants tbody tr:last-child td"),
    ):
        action(*arguments)
        states.append(get_shown_state(page))
        assert states[-1] != states[-2]
    assert states[1]["kernel"] == "nbody on Some GPU (cuda)"
    assert states[-1]["variant"] == "axpy fp64 on Some GPU (cuda) n=1024"
    assert len(states[-1]["rows"]) == 3

    page.reload()
    assert get_shown_state(page) == states.pop()
    assert is_in_viewport(page, "#code")
    for expected in reversed(states):
        page.go_back()
        assert get_shown_state(page) == expected


def test_typing_adds_one_history_entry(page):
    for text in ("n", "nb", "nbody"):
        page.replace_text("#variants input", text)
    assert set(get_cells(page, "kernel")) == {"nbody"}
    page.go_back()
    assert page.get_texts("#variants [role=status]") == [f"1–25 of {ROW_COUNT}"]


def test_variant_id_and_kernel_name_are_links(page):
    variant_id = next(row["id"] for row in make_rows() if row["status"] == "timeout")
    enter_fragment(page, f"#{variant_id}")
    assert get_shown_state(page)["variant"] == "nbody bf16-packed on Some GPU (cuda) n=1024"
    assert get_shown_state(page)["size"] == "n=1024"
    assert is_in_viewport(page, "#code")
    page.replace_text("#variants input", variant_id[:8])
    assert get_cells(page, "verdict") == ["timeout"]

    enter_fragment(page, "#nbody")
    assert get_shown_state(page)["size"] == "n=102400"
    assert is_in_viewport(page, "#figures")
    assert page.get_texts("#figures [role=alert]") == [""]


def test_point_opens_its_variant(page):
    page.click_with_mouse("#figure-speedups .trace:last-child .point")
    assert get_shown_state(page)["variant"] == "axpy fp64 on Some GPU (cuda) n=102400"
    assert "variant=" in page.run("location.hash")


def test_link_to_a_missing_result_says_so(page):
    enter_fragment(page, "#kernel=nbody&variant=0123456789&variants.page=99&variants.sort=%E0&view=%3Cb%3E")
    assert "0123456789" in page.get_texts("#figures [role=alert]")[0]
    assert get_shown_state(page)["kernel"].startswith("nbody")
    assert page.get_texts("#variants [role=status]") == [f"26–{ROW_COUNT} of {ROW_COUNT}"]
    enter_fragment(page, "#variants.precision=fp4")
    assert page.get_texts("#variants [role=status]") == ["No row matches."]
    page.click("#variants [name=clear]")
    assert len(get_cells(page, "kernel")) == 25


@pytest.mark.parametrize(
    ("query", "title", "expected"),
    [
        ("faster", "verdict", ["faster"] * 3),
        ("nbody faster", "verdict", []),
        ("fp32 default", "variant", ["fp32"] * 6),
        ("fast", "variant", ["fp32 fast"] * 6),
        ("fp16 axpy", "variant", ["fp16"] * 3),
        ("n=1024 fp64", "size", ["n=1024"] * 2),
        ("packed NBO n=10240", "variant", ["fp16-packed"]),
        ("crashed", "variant", ["bf16"]),
    ],
)
def test_search_matches_fields(page, query, title, expected):
    assert any("measurably faster" in reason for reason in get_cells(page, "why not"))
    page.replace_text("#variants input", query)
    assert get_cells(page, title) == expected


def test_default_flag_set_can_be_selected(page):
    page.select_option("#variants [name=flags]", "default")
    assert page.get_texts("#variants [role=status]") == [f"1–25 of {ROW_COUNT - 6}"]
    assert "fp32 fast" not in get_cells(page, "variant")


def test_finding_link_resets_the_other_filters(page):
    page.select_option("#variants [name=precision]", "fp64")
    page.replace_text("#variants input", "nbody")
    page.click("#finding-noisy a")
    assert get_cells(page, "variant") == ["fp32 fast"] * 6
    assert page.run_on_element("#variants input", "node.value") == ""
    assert is_in_viewport(page, "#variants")


def test_ranking_filters_last_until_another_choice(page):
    page.select_option("#choice-table [name=verdict]", "faster")
    page.click("#choice-table .row-link a")
    assert get_cells(page, "verdict", "choice-table") == ["faster"]
    page.select_option("#section", "nbody on Some GPU (cuda)")
    assert len(get_cells(page, "verdict", "choice-table")) == 5


def test_headings_and_rows_work_by_keyboard(page):
    page.run_on_element("#failures th button", "node.focus()")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter", " "):
        page.press_key(key)
    assert page.get_texts("#failures [aria-sort=descending]") == ["status"]
    assert get_cells(page, "status", "failures") == ["timeout", "crashed"]
    for key in ("Tab", "Tab", "ArrowDown"):
        page.press_key(key)
    assert page.get_texts(":focus-visible") == ["bf16"]
    assert page.run("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    page.press_key("Enter")
    assert get_shown_state(page)["variant"].startswith("nbody bf16 on")
    assert page.run("document.activeElement.id") == "code"
    page.go_back()
    assert page.get_texts(":focus") == ["bf16"]


def test_printing_includes_every_row(page, tmp_path):
    count_rows = "document.querySelectorAll('#variants tbody tr').length"
    page.run(f"addEventListener('beforeprint', () => window.printedRowCount = {count_rows}, {{once: true}})")
    page.print_to_pdf(tmp_path / "report.pdf")
    assert page.run("printedRowCount") == ROW_COUNT
    assert page.run(count_rows) == 25


def test_page_is_legible_on_a_phone_on_paper_and_in_both_themes(page):
    page.click("#failures .row-link a")
    assert_page_is_legible(page)


def test_series_colours_contrast_with_both_backgrounds(page):
    backgrounds = []
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        backgrounds.append(
            page.run("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)")
        )
    assert compute_contrast(*backgrounds) > 15
    for colour in (*COLOURS.values(), GREY, CACHE_COLOUR):
        assert min(compute_contrast(bytes.fromhex(colour[1:]), other) for other in backgrounds) >= 3, colour


def test_saved_figures_have_a_title_and_the_name_of_the_export(page, tmp_path):
    rows, _ = write_results_directory(tmp_path, make_rows()[:5])
    exported_paths = {path.name: path for path in write_figures(tmp_path / "exported", rows, "svg")}
    page.emulate_media(color_scheme="dark")
    for name, title in (("pareto", "Time against error"), ("speedups", "Speed-up with interval")):
        saved_path = page.download(f"#figure-{name} button", tmp_path)
        assert saved_path.name == f"{name}-axpy-on-Some-GPU-cuda-n-102400.svg"
        texts = list(ElementTree.parse(saved_path).getroot().itertext())
        for expected in (title, "axpy on Some GPU (cuda), n=102400"):
            assert expected in texts
            assert expected in exported_paths[saved_path.name].read_text()
    page.select_option("#section", "nbody on Some GPU (cuda)")
    assert page.download("#figure-pareto button", tmp_path).name.startswith("pareto-nbody-")
