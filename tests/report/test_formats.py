"""Each format renders any blocks completely, and escapes user input."""

from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from berth.report.blocks import (
    Code,
    Gauge,
    Interval,
    ItemList,
    ListItem,
    Paragraph,
    Report,
    Section,
    Table,
    Timeline,
    TimelineEntry,
    style_bad,
)
from berth.report.escaping import escape_unprintable
from berth.report.formats.html import render_html
from berth.report.formats.markdown import MAX_COMMENT_LENGTH, render_markdown
from berth.report.formats.text import render_text
from berth.report.formatting import format_duration, format_names, format_percent

MARKUP_FRAGMENTS = [
    *"`*_[]()<>|&~#$@\\!-+=:.\"' \n\r\t\x1b\x07\x9b\u202e\u2028a1",
    *("<script>", "</script>", "<img src=x>", "[a](b)", "&amp;", "```", "1. ", "https://example.com", "\x1b[2J"),
]
markup_text = st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1, max_size=8).map("".join).filter(str.strip)


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def build_report_with_text(text):
    """Return a report with `text` in each of the eleven fields that can hold text."""
    blocks = [
        Paragraph(text),
        Section(text, [ItemList([ListItem(style_bad(text), [Paragraph(text), Code(text)])])]),
        Section(text, [Table((text, "n"), [[text, 1]])], collapsed=True),
        Timeline([TimelineEntry(5, text)], [Interval(text, 0, 5)]),
    ]
    return Report("berth test", blocks, text, ok=True)


def parse_markdown(text):
    return ParsedHtml(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def remove_whitespace(text):
    return "".join(text.split())


@given(markup_text)
def test_no_control_character_reaches_a_terminal(text):
    assert render_text(build_report_with_text(text)).replace("\n", "").isprintable()


@given(markup_text)
@example("- a")
@example("1. a")
@example("a|b\\")
def test_text_adds_no_markup_to_markdown_and_loses_nothing(text):
    page, plain = (
        parse_markdown(render_markdown(build_report_with_text(text))),
        parse_markdown(render_markdown(build_report_with_text("x"))),
    )
    assert [tag for tag in page.tags if tag != "code"] == [tag for tag in plain.tags if tag != "code"]
    assert remove_whitespace(page.text).count(remove_whitespace(escape_unprintable(text))) >= 9


@pytest.mark.parametrize("word", ["@octocat", "#12", "https://example.com/x", "www.example.com", ":smile:", "$x$"])
def test_words_that_github_would_link_or_replace_become_code_spans(word):
    assert f"see `{word}` now" in render_markdown(Report("t", [Paragraph(f"see {word} now")], "", ok=True))


@given(markup_text)
def test_text_adds_no_markup_to_html_and_loses_nothing(text):
    page = ParsedHtml(render_html(build_report_with_text(text)))
    assert page.tags == ParsedHtml(render_html(build_report_with_text("x"))).tags
    assert page.text.count(escape_unprintable(text)) >= 10


def test_markdown_of_a_large_report_fits_in_a_comment():
    table = Table(("name",), [["x" * 200]] * 100)
    report = Report("t", [Section(str(number), [table]) for number in range(1000)], "the summary", ok=False)
    comment = render_markdown(report)
    assert len(comment) <= MAX_COMMENT_LENGTH < len(render_markdown(report, show_all=True))
    assert "the summary" in comment
    assert comment.endswith("--all shows it.")


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(1, 20), st.integers(1, 40))
def test_a_table_fits_80_columns_and_breaks_no_name(name_lengths, zone_length, word_count):
    rows = [
        ["n" * length, "z" * zone_length, Gauge(0.5), Gauge(1.2), 110, "word " * word_count] for length in name_lengths
    ]
    table = Table(("Node", "Zone", "CPU", "Memory", "Pods", "New pods"), rows)
    text = render_text(Report("t", [Section("Nodes", [table])], "done", ok=True))
    assert max(map(len, text.splitlines())) <= 80
    assert {"n" * length for length in name_lengths} <= set(text.split())
    assert text.count("word") == word_count * len(rows)


def test_long_lists_are_truncated_unless_show_all_is_set():
    report = Report("t", [ItemList([ListItem(f"pod-{number}") for number in range(100)], "pods")], "done", ok=True)
    assert "and 76 more pods" in render_text(report)
    assert "pod-99" not in render_text(report)
    assert "pod-99" in render_text(report, show_all=True)


def test_empty_sections_are_omitted():
    report = Report("t", [Section("Pending", [ItemList([]), Table(("a",), [])])], "done", ok=True)
    assert render_text(report) == "✓ done"


def test_colour_is_opt_in_and_reset_on_each_line():
    report = Report("t", [Paragraph(style_bad("word " * 30))], "done", ok=False)
    assert "\x1b" not in render_text(report)
    assert all(line.endswith("\x1b[0m") for line in render_text(report, colour=True).splitlines() if line)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (format_duration(0), "0s"),
        (format_duration(350), "5m50s"),
        (format_duration(7200), "2h"),
        pytest.param(format_percent(0.999), "99%", id="never rounds to 100%"),
        pytest.param(format_percent(0.001), "1%", id="never rounds to 0%"),
        (format_percent(1), "100%"),
        pytest.param(format_names(list("abcd")), "a, b, c, d", id="a single extra name is listed"),
        (format_names(list("abcde")), "a, b, c and 2 more"),
    ],
)
def test_value_formatting(actual, expected):
    assert actual == expected
