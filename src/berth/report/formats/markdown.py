"""Renders a report as GitHub-flavoured Markdown that fits in a pull-request comment."""

import re
from collections.abc import Iterator, Sequence
from html import escape

from berth.report.blocks import (
    Block,
    Cell,
    Code,
    ItemList,
    NodeMap,
    Paragraph,
    Report,
    Section,
    Table,
    Timeline,
    drop_empty_blocks,
    find_numeric_columns,
    sort_urgent_first,
    to_plain_text,
    to_spans,
)
from berth.report.escaping import escape_unprintable
from berth.report.formatting import truncate_items

MAX_COMMENT_LENGTH = 65_536  # GitHub's limit, in characters
_ITEM_LIMITS = (30, 10, 3, 1)  # per list or table; the first limit at which the report fits is used

# Matches in a word that GitHub could render as markup, a link, a mention or an emoji. A code span prevents that.
_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|&~#$@]|://|www\.|:[\w+-]+:", re.IGNORECASE)
_BLOCK_MARKER_PATTERN = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")


def render_markdown(report: Report, *, show_all: bool = False) -> str:
    header = f"### {'✅' if report.ok else '❌'} {report.title}\n\n{_render_inline(report.summary)}"
    blocks = sort_urgent_first(report.blocks)
    if show_all:
        return "\n\n".join([header, *_BlockRenderer(None).render_blocks(blocks, 4)])
    for max_items in _ITEM_LIMITS:
        parts = [header, *_BlockRenderer(max_items).render_blocks(blocks, 4)]
        if sum(len(part) + 2 for part in parts) < MAX_COMMENT_LENGTH:
            return "\n\n".join(parts)
    notice = "The rest is too long for a comment; --all shows it."
    while len(parts) > 1 and sum(len(part) + 2 for part in parts) + len(notice) >= MAX_COMMENT_LENGTH:
        parts.pop()
    return "\n\n".join([*parts, notice])


class _BlockRenderer:
    def __init__(self, max_items: int | None) -> None:
        self.max_items = max_items

    def render_blocks(self, blocks: Sequence[Block], heading_level: int) -> Iterator[str]:
        for block in drop_empty_blocks(blocks):
            match block:
                case Paragraph():
                    yield _render_inline(block.text)
                case Code():
                    fence = _build_fence(block.text, 3)
                    lines = (escape_unprintable(line.text) for line in block.lines)
                    yield "\n".join([fence + "diff" * block.is_diff, *lines, fence])
                case Section():
                    yield self._render_section(block, heading_level)
                case ItemList():
                    yield from self._render_list(block, heading_level)
                case Table():
                    yield from self._render_table(block)
                case Timeline():
                    yield from self._render_table(block.to_table(("After", "What happens")))
                case NodeMap():
                    yield from self.render_blocks(block.fallback, heading_level)

    def _render_section(self, section: Section, heading_level: int) -> str:
        body = "\n\n".join(self.render_blocks(section.blocks, min(heading_level + 1, 6)))
        title = to_plain_text(section.title)
        if not section.collapsed:
            return f"{'#' * heading_level} {_render_inline(title)}\n\n{body}"
        summary = escape(escape_unprintable(title))
        summary = f"<code>{summary}</code>" if _MARKUP_PATTERN.search(title) else summary
        return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"

    def _render_list(self, block: ItemList, heading_level: int) -> Iterator[str]:
        max_items = _ITEM_LIMITS[0] if block.essential and self.max_items else self.max_items
        items, notice = truncate_items(block.items, max_items, block.plural_noun)
        lines = []
        for number, item in enumerate(items, 1):
            bullet = f"{number}. " if block.numbered else "- "
            body = "\n\n".join([_render_inline(item.text), *self.render_blocks(item.details, heading_level)])
            lines.append(bullet + re.sub(r"\n(?=.)", "\n" + " " * len(bullet), body))
        yield "\n".join(lines)
        if notice:
            yield notice

    def _render_table(self, table: Table) -> Iterator[str]:
        rows, notice = truncate_items(table.rows, self.max_items, table.plural_noun)
        delimiter_row = ["--:" if is_numeric else "---" for is_numeric in find_numeric_columns(rows)]
        header, *body = (
            [_render_inline(cell).replace("|", "\\|") for cell in row]
            for row in (table.columns or [""] * len(delimiter_row), *rows)
        )
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in (header, delimiter_row, *body))
        if notice:
            yield notice


def _render_inline(cell: Cell) -> str:
    """Return `cell` as inline Markdown. Escaping and emphasis apply to whole words, which may cross spans."""
    plain_text, bold_mask = "", list[bool]()
    for span in to_spans(cell):
        text = escape_unprintable(span.text)
        plain_text += text
        bold_mask += [span.style in ("bad", "strong")] * len(text)
    runs: list[tuple[bool, list[str]]] = []
    for word in re.finditer(r"[^ ]+", plain_text):
        is_bold = any(bold_mask[word.start() : word.end()])
        if not runs or runs[-1][0] != is_bold:
            runs.append((is_bold, []))
        runs[-1][1].append(_escape_word(word[0]))
    line = " ".join(f"**{' '.join(words)}**" if is_bold else " ".join(words) for is_bold, words in runs)
    return _BLOCK_MARKER_PATTERN.sub(r"\1\\\2", line)


def _escape_word(word: str) -> str:
    if not _MARKUP_PATTERN.search(word):
        return word
    fence = _build_fence(word, 1)
    return f"{fence} {word} {fence}" if "`" in word else f"`{word}`"


def _build_fence(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than the longest run of them in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
