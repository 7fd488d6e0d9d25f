"""Document separators as kubectl interprets them: it splits a stream by lines before it parses any YAML.

No error quotes the input, because any line may hold a Secret's value.
"""

import re
from codecs import BOM_UTF8
from typing import NoReturn

from berth.api.errors import InputError
from berth.manifests.sources import Origin, Source

_SEPARATOR = re.compile(rb"^---(?P<suffix>.*)(?P<newline>\n?)(?P<bom>(?:\xef\xbb\xbf)?)", re.MULTILINE)
_DIRECTIVE = re.compile(rb"(?:[ \t]*(?:#.*)?\r?\n)*+%")
_LOG_LINE = re.compile(
    rb"^(?:(?P<label>WARNING|Warning|Error|Pulled|Digest): |\w+\.go:\d+: |[IWE]\d{4} \d\d:\d\d:\d\d|level=[A-Z]+ )",
    re.MULTILINE,
)


def normalize_separators(data: bytes) -> bytes:
    """Rewrite `---# comment`, and a byte-order mark after `---`, as standard YAML separators.

    The content of every document keeps its line, column and character index.
    """
    return _SEPARATOR.sub(_normalize_separator, data)


def check_separators(source: Source) -> None:
    """Raise InputError where kubectl cannot split the stream. A lenient `source` need only be valid YAML."""
    data, document_start = source.data, 0
    _check_document_start(source, document_start)
    for separator in _SEPARATOR.finditer(data):
        suffix = separator["suffix"]
        if not (_is_blank_or_comment(suffix) or (source.lenient and suffix[:1].isspace())):
            _raise_at_offset(source, separator.start(), "invalid document separator: only a comment may follow `---`")
        if separator.start() != document_start:
            document_start = separator.end("newline")
            _check_document_start(source, separator.end())
        elif suffix.startswith(b"#") and not source.lenient:  # kubectl passes this line to the YAML parser as it is
            _raise_at_offset(source, separator.start(), "`---#` cannot start a document: put a space before the #")
    for mark in re.finditer(b"\n" + BOM_UTF8, data):
        if not data.startswith(b"---", data.rfind(b"\n", 0, mark.start()) + 1):
            cause = "this line starts with an invisible byte-order mark: remove it, or put a `---` line directly above"
            _raise_at_offset(source, mark.end(), cause)


def check_log_lines(source: Source) -> None:
    """Raise InputError at the first log line of Helm or kubectl. Call it only for a `source` that is invalid."""
    if line := _LOG_LINE.search(source.data):
        label = f"the `{line['label'].decode()}:` line" if line["label"] else "this line"
        _raise_at_offset(
            source,
            line.start(),
            f"{label} is a log message of Helm or kubectl, not part of an object\n"
            "  keep standard error out of the input: remove `2>&1` from the command, or delete the line",
        )


def _normalize_separator(separator: re.Match[bytes]) -> bytes:
    suffix = separator["suffix"]
    if not _is_blank_or_comment(suffix) or b"\r" in suffix[:-1]:
        return separator[0]
    padding = len(suffix.decode(errors="replace")) + bool(separator["bom"])
    return b"---" + b" " * padding + separator["newline"]


def _is_blank_or_comment(text: bytes) -> bool:
    return text.decode(errors="replace").strip()[:1] in ("", "#")


def _check_document_start(source: Source, offset: int) -> None:
    if not source.lenient and (directive := _DIRECTIVE.match(source.data, offset)):
        _raise_at_offset(source, directive.end(), "kubectl does not accept a directive such as %YAML: delete the line")


def _raise_at_offset(source: Source, offset: int, cause: str) -> NoReturn:
    origin = Origin(source.name, source.data.count(b"\n", 0, offset) + 1)
    raise InputError(f"{origin}: {cause}") from None
