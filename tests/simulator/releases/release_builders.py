"""Helpers for tests that run on both sides of a feature gate."""

import pytest

from berth.api.releases import RELEASES
from berth.simulator.cluster import Settings
from tests.simulator.workload_builders import ClusterHarness


def parametrize_gate(first_version):
    """Run a test with `release` and `is_enabled`, for the release `first_version` and for its predecessor."""
    versions = list(RELEASES)
    previous_version = versions[versions.index(first_version) - 1]
    cases = [(RELEASES[previous_version], False), (RELEASES[first_version], True)]
    return pytest.mark.parametrize(("release", "is_enabled"), cases, ids=[previous_version, first_version])


def build_harness(release, *documents):
    return ClusterHarness(*documents, settings=Settings(release=release))
