"""Polling for state that another thread or process changes."""

import time


def wait_until(get_value, expected=True, timeout=60, *, interval=0.02, stable_poll_count=1, description=""):
    """Poll `get_value` until it returns `expected` on `stable_poll_count` consecutive polls.

    After `timeout` seconds, fail with the last value and `description`.
    """
    match_count, deadline = 0, time.monotonic() + timeout
    while True:
        actual = get_value()
        match_count = match_count + 1 if actual == expected else 0
        if match_count >= stable_poll_count:
            return
        assert time.monotonic() < deadline, f"got {actual!r} after {timeout} s, expected {expected!r}. {description}"
        time.sleep(interval)
