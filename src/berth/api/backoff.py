"""Exponential backoff."""

_MAX_EXPONENT = 64  # keeps the power representable as a float


def compute_backoff(failure_count: int, initial_seconds: float, max_seconds: float) -> float:
    """Return the delay after `failure_count` consecutive failures.

    It is 0 for no failure and `initial_seconds` for one, and doubles with each further one up to `max_seconds`.
    """
    if failure_count < 1:
        return 0
    return min(initial_seconds * (1 << min(failure_count - 1, _MAX_EXPONENT)), max_seconds)
