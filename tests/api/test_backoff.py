import pytest

from berth.api.backoff import compute_backoff


@pytest.mark.parametrize(
    ("failure_count", "expected_seconds"), [(0, 0), (1, 10), (2, 20), (5, 160), (6, 300), (100_000, 300)]
)
def test_backoff_doubles_up_to_the_maximum(failure_count, expected_seconds):
    assert compute_backoff(failure_count, 10.0, 300) == expected_seconds
