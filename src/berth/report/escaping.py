"""Escapes user input, so that it cannot send terminal control sequences or reorder a line."""


def escape_unprintable(text: str) -> str:
    """Return `text` with control, format and other unprintable characters escaped, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
