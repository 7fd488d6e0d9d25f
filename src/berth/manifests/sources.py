"""Reads files, directories and standard input as bytes, and identifies locations in them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from io import BytesIO
from json import detect_encoding
from typing import BinaryIO

import msgspec

from berth.api.errors import InputError
from berth.api.formatting import format_truncated_list
from berth.api.limits import MAX_PIPED_BYTES, MIB, OUT_OF_MEMORY, format_limit
lazy from berth.api.suggestions import format_suggestion

type Progress = Callable[[str], None]

_EXTENSIONS = (".yaml", ".yml", ".json")
_MAX_NAMES_IN_NOTE = 5


class Origin(msgspec.Struct, frozen=True):
    file: str
    line: int = 0  # 0 where there are no lines

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Source(msgspec.Struct, frozen=True):
    name: str
    data: bytes  # UTF-8
    from_directory: bool = False  # not named explicitly, so it need not contain Kubernetes objects
    lenient: bool = False  # accept valid YAML that kubectl rejects


def open_sources(path: str | os.PathLike[str], max_bytes: int, skipped: list[str]) -> Iterator[Source]:
    """Yield the file `path`, standard input for `-`, or each YAML and JSON file below a directory.

    Other files are appended to `skipped`. A file larger than `max_bytes` raises InputError.
    """
    name = os.fspath(path)
    if os.path.isdir(name) and name != "-":
        for file in _walk_directory(name, skipped, set()):
            yield Source(file, _read_file(file, max_bytes), from_directory=True)
    else:
        yield Source("<stdin>" if name == "-" else name, _read_file(name, max_bytes))


def format_skipped_notes(skipped: list[str]) -> list[str]:
    if not skipped:
        return []
    return [f"Not read as Kubernetes objects: {format_truncated_list(skipped, _MAX_NAMES_IN_NOTE)}."]


def _walk_directory(directory: str, skipped: list[str], visited: set[str]) -> Iterator[str]:
    visited.add(os.path.realpath(directory))
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from None
    for name in names:
        path = os.path.join(directory, name)
        if name.startswith("."):
            skipped.append(path)
        elif os.path.isdir(path):
            if os.path.realpath(path) not in visited:
                yield from _walk_directory(path, skipped, visited)
        elif name.lower().endswith(_EXTENSIONS) and os.path.isfile(path):
            yield path
        else:
            skipped.append(path)


def _read_file(path: str, max_bytes: int) -> bytes:
    name = "<stdin>" if path == "-" else path
    try:
        if path == "-":
            if sys.stdin is None:
                raise InputError(f"{name}: standard input is closed")
            return _convert_to_utf8(_read_stream(sys.stdin.buffer, name, max_bytes))
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > max_bytes:
                raise InputError(f"{name}: larger than the limit of {format_limit(max_bytes)} for one file")
            return _convert_to_utf8(
                file.read() if stat.S_ISREG(status.st_mode) else _read_stream(file, name, max_bytes)
            )
    except FileNotFoundError:
        raise InputError(f"{name}: no such file or directory{_format_missing_file_hint(path)}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{name}: {OUT_OF_MEMORY}") from None


def _read_stream(stream: BinaryIO, name: str, max_bytes: int) -> bytes:
    max_bytes = min(max_bytes, MAX_PIPED_BYTES)
    buffer = BytesIO()  # getvalue() does not copy
    while chunk := stream.read(MIB):
        buffer.write(chunk)
        if buffer.tell() > max_bytes:
            raise InputError(f"{name}: larger than the limit of {format_limit(max_bytes)} for piped input")
    return buffer.getvalue()


def _convert_to_utf8(data: bytes) -> bytes:
    encoding = detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace").encode()


def _format_missing_file_hint(path: str) -> str:
    if "://" in path:
        return "\n  berth fetches nothing: download it, or pipe it to `-`"
    directory, name = os.path.split(path)
    sibling_names = os.listdir(directory or ".") if os.access(directory or ".", os.R_OK) else []
    hint = format_suggestion(name, sibling_names)
    return f"\n  {hint}" if hint else ""
