"""Text formatting that several layers share."""

from collections.abc import Sequence


def format_truncated_list(names: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `names`, comma-separated, and a count of the others: `a, b and 4 more`."""
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
