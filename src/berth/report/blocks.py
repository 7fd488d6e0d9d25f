"""The format-independent document model of a report. Each module of `formats` renders these blocks.

To add a result type, write its `build_..._report` function in `sections` and add a case to `drawing.build_report`.
Blocks hold plain strings. The formats escape and wrap them, and truncate long lists and tables, so put the most
important rows first.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.report.formatting import format_duration, format_percent

type Style = Literal["plain", "good", "warning", "bad", "faint", "strong"]  # also the CSS class names


class Span(Struct, frozen=True, gc=False):
    text: str
    style: Style


type Text = str | Span | tuple[str | Span, ...]  # the parts of a tuple are concatenated without a separator


class Gauge(Struct, frozen=True, gc=False):
    """A table cell that shows a utilization, where a `fraction` of 1 is 100%."""

    fraction: float

    @property
    def style(self) -> Style:
        return "bad" if self.fraction > 1 else "warning" if self.fraction >= 0.9 else "plain"


type Cell = Text | Gauge | int  # gauges and integers are right-aligned


class Paragraph(Struct):
    text: Text


class Code(Struct):
    """A command or a patch to copy. It is never wrapped."""

    text: str

    @property
    def is_diff(self) -> bool:
        return self.text.startswith("--- ")

    @property
    def lines(self) -> list[Span]:
        styles: dict[str, Style] = {"+": "good", "-": "bad", "@": "faint"} if self.is_diff else {}
        return [Span(line, styles.get(line[:1], "plain")) for line in self.text.split("\n")]


class Table(Struct):
    """A table whose last column wraps in a terminal."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    plural_noun: str = "rows"  # for the truncation notice: "and 12 more rows"


class ListItem(Struct):
    text: Text
    details: Sequence[Block] = ()


class ItemList(Struct):
    items: Sequence[ListItem]
    plural_noun: str = ""  # for the truncation notice: "and 12 more pods"
    numbered: bool = False
    essential: bool = False  # exempt from the extra truncation that fits Markdown into a comment


class TimelineEntry(Struct):
    seconds: float
    text: Text


class Interval(Struct):
    """A time range on a timeline, such as an outage. Intervals with the same `label` share a chart row."""

    label: str
    start: float
    end: float | None  # None if it never ends
    style: Style = "bad"
    upper_bound: bool = False  # it may end before `end`


class Timeline(Struct):
    entries: Sequence[TimelineEntry]
    intervals: Sequence[Interval] = ()  # rendered in HTML only

    def to_table(self, columns: Sequence[str] = (), time_style: Style = "plain") -> Table:
        rows = [(Span(format_duration(entry.seconds), time_style), entry.text) for entry in self.entries]
        return Table(columns, rows, "events")


class NodeMap(Struct):
    """The interactive map of zones, nodes and pods in HTML. The other formats render `fallback`."""

    snapshot: PlacementSnapshot
    fallback: Sequence[Block] = ()


class Section(Struct):
    """Titled blocks. Like a list or a table, it is omitted if it is empty."""

    title: Text
    blocks: Sequence[Block]
    collapsed: bool = False  # a <details> element in HTML and Markdown
    urgent: bool = False  # moves to the top in HTML and Markdown; terminal output is read from the bottom


type Block = Paragraph | Code | Table | ItemList | Timeline | NodeMap | Section


class Report(Struct):
    title: str  # such as "berth plan"
    blocks: Sequence[Block]
    summary: Text  # last in a terminal, first in the other formats
    ok: bool


def to_spans(cell: Cell) -> list[Span]:
    """Return the spans of `cell`. A gauge becomes its percentage."""
    if isinstance(cell, Gauge):
        return [Span(format_percent(cell.fraction), cell.style)]
    if isinstance(cell, int):
        return [Span(f"{cell:,}", "plain")]
    parts = cell if isinstance(cell, tuple) else (cell,)
    return [Span(part, "plain") if isinstance(part, str) else part for part in parts]


def to_plain_text(text: Text) -> str:
    return "".join(span.text for span in to_spans(text))


def find_numeric_columns(rows: Sequence[Sequence[Cell]]) -> list[bool]:
    """Return, for each column of `rows`, whether it has an integer or a gauge."""
    return [any(isinstance(cell, int | Gauge) for cell in column) for column in zip(*rows, strict=True)]


def drop_empty_blocks(blocks: Sequence[Block], *, supports_maps: bool = False) -> list[Block]:
    """Return the non-empty `blocks`. Unless `supports_maps`, a NodeMap is empty if its fallback is."""
    return [block for block in blocks if not _is_empty(block, supports_maps)]


def sort_urgent_first(blocks: Sequence[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: not (isinstance(block, Section) and block.urgent))


def _is_empty(block: Block, supports_maps: bool) -> bool:
    match block:
        case Section():
            return not drop_empty_blocks(block.blocks, supports_maps=supports_maps)
        case NodeMap():
            return not supports_maps and not drop_empty_blocks(block.fallback)
        case Table():
            return not block.rows
        case ItemList():
            return not block.items
        case Timeline():
            return not block.entries
    return False


def style_good(text: str) -> Span:
    return Span(text, "good")


def style_warning(text: str) -> Span:
    return Span(text, "warning")


def style_bad(text: str) -> Span:
    return Span(text, "bad")


def style_faint(text: str) -> Span:
    return Span(text, "faint")


def style_strong(text: str) -> Span:
    return Span(text, "strong")
