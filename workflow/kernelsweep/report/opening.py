"""The section that opens a tuning or optimization report, as blocks that HTML and Markdown both render."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from kernelsweep.analysis.headline import Headline
from kernelsweep.report.figures import Figure
from kernelsweep.report.tables import TextTable


class Link(NamedTuple):
    label: str
    href: str

    @classmethod
    def from_path(cls, label: str, relative_path: str) -> "Link":
        return cls(label, quote(relative_path, errors="surrogateescape"))


@dataclass(frozen=True)
class HeadingBlock:
    kind: ClassVar[str] = "heading"
    text: str


@dataclass(frozen=True)
class TextBlock:
    kind: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True)
class CommandBlock:
    kind: ClassVar[str] = "command"
    text: str


@dataclass(frozen=True)
class LinksBlock:
    kind: ClassVar[str] = "links"
    links: Sequence[Link]


@dataclass(frozen=True)
class TableBlock:
    kind: ClassVar[str] = "table"
    table: TextTable


@dataclass(frozen=True)
class FigureBlock:
    """Markdown omits it, so a table must give the same values."""

    kind: ClassVar[str] = "figure"
    name: str
    figure: Figure


Block = HeadingBlock | TextBlock | CommandBlock | LinksBlock | TableBlock | FigureBlock


@dataclass(frozen=True)
class Opening:
    title: str
    headline: Headline
    blocks: Sequence[Block]

    @property
    def figures(self) -> dict[str, Figure]:
        return {block.name: block.figure for block in self.blocks if isinstance(block, FigureBlock)}
