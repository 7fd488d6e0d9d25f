"""Human-readable counts, lists and durations."""

from collections.abc import Sequence

from berth.api.formatting import format_truncated_list


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Sequence[str], max_count: int = 3) -> str:
    """Return the first `max_count` of `names` and "and N more". A single extra name is listed instead."""
    return format_truncated_list(names, max_count + 1 if len(names) == max_count + 1 else max_count)


def format_duration(seconds: float, *, upper_bound: bool = False) -> str:
    """Return `seconds` in kubectl's format (45s, 5m50s, 2h5m), prefixed with "up to" if `upper_bound`."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    text = "".join(f"{value}{unit}" for value, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if value) or "0s"
    return f"up to {text}" if upper_bound else text


def format_percent(fraction: float) -> str:
    """Return `fraction` as a whole percentage. A value strictly between 0 and 1 never rounds to 0% or 100%."""
    percent = round(fraction * 100)
    return f"{min(max(percent, 1), 99) if 0 < fraction < 1 else percent}%"


def truncate_items[T](items: Sequence[T], max_count: int | None, plural_noun: str) -> tuple[Sequence[T], str]:
    """Return the first `max_count` of `items`, and a truncation notice or "". A single extra item is kept."""
    if max_count is None or len(items) <= max_count + 1:
        return items, ""
    return items[:max_count], f"… and {len(items) - max_count:,} more {plural_noun}".rstrip() + " (--all shows them)"
