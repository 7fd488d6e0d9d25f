"""Enforces MAX_NESTING on JSON text before it is decoded, so that the limit does not depend on the stack size."""

import re
from collections.abc import Iterator

lazy import numpy as np

from berth.api.limits import MAX_NESTING, MIB

_CHUNK_BYTES = MIB
_NOT_BACKSLASH = re.compile(rb"[^\\]|\Z")
_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def exceeds_nesting_limit(text: bytes) -> bool:
    """Return whether `text`, which need not be valid JSON, nests arrays and objects deeper than MAX_NESTING."""
    if text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return False
    depth = quote_count = 0
    for chunk in _split_unescaped_chunks(text):
        tokens = np.frombuffer(chunk.translate(_BRACES_TO_BRACKETS, _NON_STRUCTURAL_BYTES), np.uint8)
        bracket_indexes = np.flatnonzero(tokens != ord('"'))
        preceding_quote_counts = quote_count + bracket_indexes - np.arange(len(bracket_indexes))
        brackets_outside_strings = tokens[bracket_indexes[preceding_quote_counts & 1 == 0]]
        depth_changes = np.where(brackets_outside_strings == ord("["), 1, -1)
        if depth + depth_changes.cumsum().max(initial=0) > MAX_NESTING:
            return True
        depth += int(depth_changes.sum())
        quote_count += len(tokens) - len(bracket_indexes)
    return False


def _split_unescaped_chunks(text: bytes) -> Iterator[bytes]:
    """Yield chunks of `text` with escaped backslashes and quotes removed. No chunk ends inside such an escape."""
    start = 0
    while start < len(text):
        end = next(_NOT_BACKSLASH.finditer(text, start + _CHUNK_BYTES)).end()
        chunk, start = text[start:end], end
        yield chunk.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in chunk else chunk
