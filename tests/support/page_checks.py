"""Assertions on the layout and colours of the report that a `Browser` has open."""

# The elements that scroll sideways, or that extend past the viewport. Plotly clips its own drawing.
FIND_OVERFLOW = """
[...document.querySelectorAll("html, body *:not(figure *)")]
  .filter((node) => node.checkVisibility() && (
    node.getBoundingClientRect().right > document.documentElement.clientWidth + 1
    || (node.matches("html, .scroll, .lines, pre") && node.scrollWidth > node.clientWidth + 1)))
  .map((node) => node.outerHTML.slice(0, 80))
"""
# Each distinct pair of a text's colour and its nearest opaque background, as sRGB bytes.
LIST_TEXT_COLOURS = """{
  const context = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const readBytes = (colour) => {
    context.clearRect(0, 0, 1, 1);
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    return [...context.getImageData(0, 0, 1, 1).data];
  };
  const getBackground = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? getBackground(node.parentElement) : colour;
  };
  const pairs = new Map();
  for (const node of document.querySelectorAll("body *:not(:disabled)")) {
    const hasText = [...node.childNodes].some((child) => child.nodeValue?.trim());
    if (!hasText || !node.checkVisibility() || node.closest("#js-plotly-tester")) continue;
    const property = node instanceof SVGElement ? "fill" : "color";
    const colours = [getComputedStyle(node)[property], getBackground(node)];
    pairs.set(colours.join(), [node.textContent.slice(0, 40), colours]);
  }
  [...pairs.values()].map(([text, colours]) => [text, ...colours.map(readBytes)]);
}"""
# The printable width of A4 paper within the page's margins.
PAPER_WIDTH = 703


def compute_luminance(colour):
    """WCAG 2 relative luminance of sRGB bytes."""
    channels = [byte / 255 for byte in colour[:3]]
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def compute_contrast(first_colour, second_colour):
    darker, lighter = sorted(map(compute_luminance, (first_colour, second_colour)))
    return (lighter + 0.05) / (darker + 0.05)


def assert_text_contrast(browser):
    for color_scheme in ("dark", "light"):
        browser.emulate_media(color_scheme=color_scheme)
        pairs = browser.run(LIST_TEXT_COLOURS)
        assert pairs
        assert [pair for pair in pairs if compute_contrast(*pair[1:]) < 4.5] == [], color_scheme


def assert_fits_phone_and_paper(browser):
    browser.resize(390, 844)
    assert browser.run(FIND_OVERFLOW) == []
    browser.resize(PAPER_WIDTH, 1000)
    browser.emulate_media("print")
    browser.run("dispatchEvent(new Event('beforeprint'))")
    assert browser.run(FIND_OVERFLOW) == []
    browser.run("dispatchEvent(new Event('afterprint'))")
    browser.emulate_media()
    browser.resize(1440, 900)


def assert_page_is_legible(browser):
    assert_text_contrast(browser)
    assert_fits_phone_and_paper(browser)
    assert browser.get_page_errors() == []
