"""Command output: the result goes to standard output; notes, progress and errors go to standard error."""

import os
import sys
from collections.abc import Iterable
from time import monotonic
from typing import TextIO

import msgspec

from berth.report.escaping import escape_unprintable
lazy from berth.report.drawing import Result, draw

_PROGRESS_DELAY_SECONDS = 1.5  # before the first progress message
_TERMINAL_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 0.1, 10.0
_PROGRESS_BAR_WIDTH = 24


class _ProgressReporter:
    """A rate-limited callable that writes progress messages to standard error."""

    def __init__(self) -> None:
        self._next_write_time = monotonic() + _PROGRESS_DELAY_SECONDS
        self._line_length = 0  # of the message that is on the terminal

    def __call__(self, message: str) -> None:
        if (now := monotonic()) < self._next_write_time:
            return
        if sys.stderr.isatty():
            line = escape_unprintable(message)[: _get_width(sys.stderr) - 1]
            sys.stderr.write(f"\r{line:<{self._line_length}}")
            self._line_length, self._next_write_time = len(line), now + _TERMINAL_INTERVAL_SECONDS
        else:
            sys.stderr.write(f"{escape_unprintable(message)}\n")
            self._next_write_time = now + _LOG_INTERVAL_SECONDS
        sys.stderr.flush()

    def show_bar(self, label: str, completed_count: int, total_count: int) -> None:
        filled_width = _PROGRESS_BAR_WIDTH * completed_count // max(total_count, 1)
        self(f"{label} [{'#' * filled_width:.<{_PROGRESS_BAR_WIDTH}}] {completed_count:,} of {total_count:,}")

    def clear(self) -> None:
        if self._line_length:
            sys.stderr.write(f"\r{'':<{self._line_length}}\r")
            self._line_length = 0
        sys.stderr.flush()


progress = _ProgressReporter()


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _print_to_stderr(f"note: {note}")


def print_error(message: str) -> None:
    _print_to_stderr(f"error: {message}")


def print_result(result: Result, output_format: str, show_all: bool) -> int:
    """Write `result` and its notes. Return the exit status: 0 if `result.ok`, otherwise 1."""
    if output_format != "text" or not sys.stdout.isatty():  # otherwise the terminal would show each note twice
        print_notes(result.notes)
    progress.clear()
    if output_format == "json":
        print_notes(result.assumptions)  # the other formats have a section for them
        data = msgspec.json.encode(result)
        if sys.stdout.isatty():
            data = msgspec.json.format(data)
    else:
        data = draw(
            result, output_format, width=_get_width(sys.stdout), colour=_is_colour_enabled(), everything=show_all
        ).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.write(b"\n")
    return 0 if result.ok else 1


def _print_to_stderr(message: str) -> None:
    progress.clear()
    print(*map(escape_unprintable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def _get_width(stream: TextIO) -> int:
    """Return the terminal width of `stream`, or 80 if it is redirected, so that piped output is reproducible."""
    return (os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0) or 80


def _is_colour_enabled() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb")
