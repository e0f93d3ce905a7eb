import re
from pathlib import Path

from kernelsweep.results.schema import COLUMNS


def test_the_page_lists_exactly_the_columns_of_the_schema():
    page = (Path(__file__).parents[2] / "docs" / "results.md").read_text()
    section = page.split("\n## Columns\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)` \| (.*?) \| (.*) \|$", section, re.MULTILINE)
    assert listed == [(name, column.unit or "", column.description) for name, column in COLUMNS.items()]
