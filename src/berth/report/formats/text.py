"""Renders a report for a terminal. Names are never truncated or split across lines, so that they can be copied."""

from collections.abc import Iterable, Iterator, Sequence

from berth.report.blocks import (
    Block,
    Cell,
    Code,
    Gauge,
    ItemList,
    NodeMap,
    Paragraph,
    Report,
    Section,
    Span,
    Table,
    Text,
    Timeline,
    drop_empty_blocks,
    find_numeric_columns,
    style_faint,
    to_plain_text,
    to_spans,
)
from berth.report.escaping import escape_unprintable
from berth.report.formatting import truncate_items

_MAX_ITEMS = 24  # per list or table
_MAX_WIDTH = 120
_GAUGE_WIDTH = 7
_COLUMN_GAP = "  "
_SGR_CODES = {"good": "32", "warning": "33", "bad": "31", "faint": "2", "strong": "1"}

type Line = list[Span]


def render_text(report: Report, *, width: int = 80, colour: bool = False, show_all: bool = False) -> str:
    renderer = _BlockRenderer(None if show_all else _MAX_ITEMS)
    width = min(width, _MAX_WIDTH)
    status_symbol = Span("✓ ", "good") if report.ok else Span("✗ ", "bad")
    lines = list(renderer.render_blocks(report.blocks, width, blank_lines=True))
    lines += [[]] if lines else []
    lines += _indent_lines([status_symbol], _wrap_line(_format_bold_text(report.summary), width - 2))
    return "\n".join(_join_spans(line, colour).rstrip() for line in lines)


class _BlockRenderer:
    def __init__(self, max_items: int | None) -> None:
        self.max_items = max_items

    def render_blocks(self, blocks: Sequence[Block], width: int, *, blank_lines: bool) -> Iterator[Line]:
        """Yield the lines of `blocks`, with a blank line between unrelated blocks if `blank_lines` is true."""
        previous = None
        for block in drop_empty_blocks(blocks):
            if blank_lines and previous is not None and not _is_continuation(previous, block):
                yield []
            yield from self._render_block(block, width)
            previous = block

    def _render_block(self, block: Block, width: int) -> Iterator[Line]:
        match block:
            case Paragraph():
                yield from _wrap_line(_escape_spans(block.text), width)
            case Code():
                yield from (_build_padding(2) + _escape_spans(line) for line in block.lines)
            case Section():
                yield from _wrap_line(_format_bold_text(block.title), width)
                yield from _indent_lines(
                    _build_padding(2), self.render_blocks(block.blocks, width - 2, blank_lines=True)
                )
            case ItemList():
                yield from self._render_list(block, width)
            case Table():
                rows, notice = truncate_items(block.rows, self.max_items, block.plural_noun)
                yield from _render_table(block.columns, rows, width)
                yield from _wrap_line([style_faint(notice)], width)
            case Timeline():
                yield from self._render_block(block.to_table(time_style="faint"), width)
            case NodeMap():
                yield from self.render_blocks(block.fallback, width, blank_lines=True)

    def _render_list(self, block: ItemList, width: int) -> Iterator[Line]:
        items, notice = truncate_items(block.items, self.max_items, block.plural_noun)
        for number, item in enumerate(items, 1):
            bullet = f"{number:>{len(str(len(items)))}}. " if block.numbered else "• "
            body_width = width - len(bullet)
            body = _wrap_line(_escape_spans(item.text), body_width)
            body += self.render_blocks(item.details, body_width, blank_lines=False)
            yield from _indent_lines([style_faint(bullet)], body)
            if len(body) > 5 and number < len(items):
                yield []
        yield from _wrap_line([style_faint(notice)], width)


def _is_continuation(previous: Block, block: Block) -> bool:
    """Return whether `block` follows `previous` with no blank line. A paragraph ending in ":" joins the next block."""
    return _ends_with_colon(previous) or (
        isinstance(previous, Paragraph) and isinstance(block, Paragraph | Code) and not _ends_with_colon(block)
    )


def _ends_with_colon(block: Block) -> bool:
    return isinstance(block, Paragraph) and to_plain_text(block.text).endswith(":")


def _render_table(columns: Sequence[str], rows: Sequence[Sequence[Cell]], width: int) -> Iterator[Line]:
    """Yield the lines of a table.

    To fit `width`, first the gauge bars are dropped, then the last column moves below its row, then the first above.
    """
    is_numeric = find_numeric_columns(rows)
    for show_bars, min_last_width in ((True, 24), (False, 12)):
        rendered_rows = [[[style_faint(escape_unprintable(name))] for name in columns]] if columns else []
        rendered_rows += [[_render_cell(cell, show_bars) for cell in row] for row in rows]
        column_widths = [max(map(_measure_width, column)) for column in zip(*rendered_rows, strict=True)]
        last_width = width - sum(column_widths[:-1]) - len(_COLUMN_GAP) * (len(column_widths) - 1)
        max_word_width = max(_measure_width(word) for row in rendered_rows for word in _wrap_line(row[-1], 0) or [[]])
        if last_column_fits := last_width >= max(max_word_width, min(column_widths[-1], min_last_width)):
            break
    last_column_wraps = not is_numeric[-1]
    first_column_above = last_width + len(_COLUMN_GAP) < 0 if last_column_wraps else not last_column_fits
    for row in rendered_rows:
        cells = list(map(_pad_cell, row, column_widths, is_numeric, strict=True))
        if first_column_above:
            yield row[0]
            cells[0] = _build_padding(2)
        if not last_column_wraps:
            yield [span for cell in cells for span in cell]
            continue
        prefix = [span for cell in cells[:-1] for span in cell]
        if last_column_fits:
            yield from _indent_lines(prefix, _wrap_line(row[-1], last_width) or [[]])
            continue
        if len(cells) > 2 or not first_column_above:
            yield prefix
        if not columns or row is not rendered_rows[0]:
            yield from _indent_lines(_build_padding(4), _wrap_line(row[-1], width - 4))


def _render_cell(cell: Cell, show_bars: bool) -> Line:
    spans = _escape_spans(cell)
    if not isinstance(cell, Gauge):
        return spans
    percentage = Span(f"{spans[0].text:>4}", cell.style)
    if not show_bars:
        return [percentage]
    filled_width = min(round(cell.fraction * _GAUGE_WIDTH), _GAUGE_WIDTH)
    return [Span("█" * filled_width, cell.style), style_faint("░" * (_GAUGE_WIDTH - filled_width) + " "), percentage]


def _pad_cell(cell: Line, width: int, align_right: bool) -> Line:
    padding = _build_padding(width - _measure_width(cell))
    return [*(padding + cell if align_right else cell + padding), Span(_COLUMN_GAP, "plain")]


def _wrap_line(line: Line, width: int) -> list[Line]:
    words: list[Line] = [[]]
    for span in line:
        for index, fragment in enumerate(span.text.split(" ")):
            if index:
                words.append([])
            if fragment:
                words[-1].append(Span(fragment, span.style))
    lines: list[Line] = []
    line_width = 0
    for word in filter(None, words):
        word_width = _measure_width(word)
        if lines and line_width + 1 + word_width <= width:
            lines[-1] += [Span(" ", word[0].style if lines[-1][-1].style == word[0].style else "plain"), *word]
            line_width += 1 + word_width
        else:
            lines.append(word)
            line_width = word_width
    return lines


def _indent_lines(prefix: Line, lines: Iterable[Line]) -> Iterator[Line]:
    """Yield `lines` with `prefix` before the first, and padding of the same width before the others."""
    padding = _build_padding(_measure_width(prefix))
    for line in lines:
        yield prefix + line
        prefix = padding


def _format_bold_text(text: Text) -> Line:
    return [Span(span.text, "strong") if span.style == "plain" else span for span in _escape_spans(text)]


def _escape_spans(cell: Cell) -> Line:
    return [Span(escape_unprintable(span.text), span.style) for span in to_spans(cell)]


def _build_padding(width: int) -> Line:
    return [Span(" " * width, "plain")]


def _measure_width(line: Line) -> int:
    return sum(len(span.text) for span in line)


def _join_spans(line: Line, colour: bool) -> str:
    """Return the text of `line`, with ANSI escape sequences for its styles if `colour` is true."""
    parts, style = [], "plain"
    for span in [*line, Span("", "plain")]:
        if colour and span.style != style:
            style = span.style
            parts.append(f"\x1b[0;{_SGR_CODES[style]}m" if style in _SGR_CODES else "\x1b[0m")
        parts.append(span.text)
    return "".join(parts)
