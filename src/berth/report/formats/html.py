"""Renders a report as a self-contained HTML file. The lab's web page uses the same functions."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files

import msgspec

from berth.report.blocks import (
    Block,
    Cell,
    Code,
    Gauge,
    Interval,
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
    to_spans,
)
from berth.report.escaping import escape_unprintable
from berth.report.formats.placement_map import build_placement_map
from berth.report.formatting import format_duration, truncate_items

_MAX_ITEMS = 300  # per list or table
_MAX_CHART_ROWS = 30
_MAX_AXIS_TICKS = 14


def render_html(report: Report, *, show_all: bool = False) -> str:
    summary = f'<p class="summary {"ok" if report.ok else "finding"}">{_render_inline(report.summary)}</p>'
    header = f"<header><h1>{_escape_text(report.title)}</h1>{summary}</header>"
    body = _BlockRenderer(None if show_all else _MAX_ITEMS).render_blocks(sort_urgent_first(report.blocks), 2)
    return render_document(report.title, f"{header}<main>{body}</main>", script="renderEmbeddedMaps();")


def render_fragment(blocks: Sequence[Block]) -> str:
    """Return `blocks` as HTML to embed in another page."""
    return _BlockRenderer(_MAX_ITEMS).render_blocks(blocks, 2)


def render_document(title: str, body: str, *, style: str = "", script: str = "", allow_fetch: bool = False) -> str:
    """Return a complete page, with `style` and `script` appended to the shared CSS and JavaScript.

    Its Content Security Policy allows no other script, and same-origin requests only if `allow_fetch` is true.
    """
    static_directory = files(__package__) / "static"
    style = "".join((static_directory / name).read_text("utf-8") for name in ("report.css", "map.css")) + style
    script = (static_directory / "map.js").read_text("utf-8") + script
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    policy += "; connect-src 'self'" if allow_fetch else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<link rel="icon" href="data:,">'
        f"<title>{_escape_text(title)}</title>\n<style>{style}</style></head>\n"
        f"<body>{body}\n<script>{script}</script></body></html>"
    )


class _BlockRenderer:
    def __init__(self, max_items: int | None) -> None:
        self.max_items = max_items

    def render_blocks(self, blocks: Sequence[Block], heading_level: int) -> str:
        return "\n".join(
            self._render_block(block, heading_level) for block in drop_empty_blocks(blocks, supports_maps=True)
        )

    def _render_block(self, block: Block, heading_level: int) -> str:
        match block:
            case Paragraph():
                return f"<p>{_render_inline(block.text)}</p>"
            case Code():
                return "<pre>{}</pre>".format("\n".join(map(_render_inline, block.lines)))
            case Section():
                heading = f"<h{heading_level}>{_render_inline(block.title)}</h{heading_level}>"
                body = self.render_blocks(block.blocks, min(heading_level + 1, 6))
                if block.collapsed:
                    return f"<details><summary>{heading}</summary>{body}</details>"
                return f"<section>{heading}{body}</section>"
            case ItemList():
                items, notice = truncate_items(block.items, self.max_items, block.plural_noun)
                tag = "ol" if block.numbered else "ul"
                body = "".join(
                    f"<li>{_render_inline(item.text)}{self.render_blocks(item.details, heading_level)}</li>"
                    for item in items
                )
                return f"<{tag}>{body}</{tag}>{_render_notice(notice)}"
            case Table():
                return self._render_table(block)
            case Timeline():
                return _render_chart(block) + self._render_table(block.to_table())
            case NodeMap():
                map_json = msgspec.json.encode(build_placement_map(block.snapshot)).decode().replace("<", "\\u003c")
                fallback = self.render_blocks([Section("As a table", block.fallback, collapsed=True)], heading_level)
                return f'<div class="map"><script type="application/json">{map_json}</script></div>{fallback}'

    def _render_table(self, table: Table) -> str:
        rows, notice = truncate_items(table.rows, self.max_items, table.plural_noun)
        attributes = [' class="number"' if is_numeric else "" for is_numeric in find_numeric_columns(rows)]
        header = "".join(
            f"<th{attributes[index]}>{_escape_text(name)}</th>" for index, name in enumerate(table.columns)
        )
        body = "\n".join(
            "<tr>{}</tr>".format(
                "".join(f"<td{attributes[index]}>{_render_cell(cell)}</td>" for index, cell in enumerate(row))
            )
            for row in rows
        )
        header = f"<thead><tr>{header}</tr></thead>" if header else ""
        return f'<div class="table"><table>{header}<tbody>{body}</tbody></table></div>{_render_notice(notice)}'


def _render_chart(timeline: Timeline) -> str:
    """Return one row of bars for each interval label, above a time axis with ticks at the timeline's entries."""
    intervals_by_label: dict[str, list[Interval]] = {}
    for interval in timeline.intervals:
        intervals_by_label.setdefault(interval.label, []).append(interval)
    if not intervals_by_label:
        return ""
    entry_times = sorted({entry.seconds for entry in timeline.entries})
    axis_seconds = 1.1 * max([1.0, *entry_times, *(interval.end or interval.start for interval in timeline.intervals)])
    labels, notice = truncate_items(list(intervals_by_label), _MAX_CHART_ROWS, "")
    rows = ""
    for label in labels:
        bars = "".join(_render_bar(interval, axis_seconds) for interval in intervals_by_label[label])
        rows += f'<span>{_escape_text(label)}</span><div class="track">{bars}</div>'
    ticks, next_tick_time = "", 0.0
    for seconds in entry_times:
        if seconds >= next_tick_time:  # a closer tick would overlap the previous tick's label
            ticks += f'<span style="left:{seconds / axis_seconds:.2%}">{format_duration(seconds)}</span>'
            next_tick_time = seconds + axis_seconds / _MAX_AXIS_TICKS
    return f'<div class="chart">{rows}<span></span><div class="axis">{ticks}</div></div>{_render_notice(notice)}'


def _render_bar(interval: Interval, axis_seconds: float) -> str:
    seconds = (axis_seconds if interval.end is None else interval.end) - interval.start
    label = "does not end" if interval.end is None else format_duration(seconds, upper_bound=interval.upper_bound)
    position = f"left:{interval.start / axis_seconds:.2%};width:{seconds / axis_seconds:.2%}"
    return f'<span class="interval {interval.style}" style="{position}" title="{label}">{label}</span>'


def _render_cell(cell: Cell) -> str:
    if not isinstance(cell, Gauge):
        return _render_inline(cell)
    bar = f'<span class="gauge {cell.style}"><span style="width:{min(cell.fraction, 1):.0%}"></span></span>'
    return f'<span class="gauge-cell">{bar}{_render_inline(cell)}</span>'


def _render_inline(cell: Cell) -> str:
    return "".join(
        _escape_text(span.text)
        if span.style == "plain"
        else f'<span class="{span.style}">{_escape_text(span.text)}</span>'
        for span in to_spans(cell)
    )


def _render_notice(notice: str) -> str:
    return f'<p class="faint">{_escape_text(notice)}</p>' if notice else ""


def _escape_text(text: str) -> str:
    return escape(escape_unprintable(text))
