"""Compares every result recorded from kube-scheduler: feasible nodes, scores, message, victims and devices."""

import sys
from pathlib import Path

import pytest

from reference import parity
from tests.scheduler.recordings import iter_result_pairs

CASE_DIRECTORY = Path(parity.__file__).parent / "cases"
CASE_FILES = sorted(CASE_DIRECTORY.rglob("*.jsonl.gz"))


@pytest.mark.parametrize("file", CASE_FILES, ids=lambda file: file.name.removesuffix(".jsonl.gz"))
def test_results_agree_with_kube_scheduler(file):
    cases = parity.read_cases(file)
    assert cases
    for case in cases:
        for key, actual, expected in iter_result_pairs(case):
            assert actual == expected, f"{case['name']} {key}"


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("victims", "victims-0"),
        ("plugins", "plugins-0"),
        ("claims", "claims-0"),
        ("corners", "gated-pod"),
        ("releases/1.37", "device-rules-2000"),
    ],
)
def test_the_command_gives_the_same_results(family, name, monkeypatch):
    monkeypatch.setenv("BERTH", f"'{sys.executable}' -m berth")
    case = next(case for case in parity.read_cases(CASE_DIRECTORY / f"{family}.jsonl.gz") if case["name"] == name)
    assert parity.find_differences(case) == []
