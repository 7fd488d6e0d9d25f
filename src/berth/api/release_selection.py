"""Selects the Kubernetes release to model, from the user's choice and from the versions that a cluster reports."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from berth.api.errors import InputError
from berth.api.releases import (
    LATEST_RELEASE,
    OLDEST_RELEASE,
    KubernetesRelease,
    find_nearest_release,
    get_release,
    parse_minor_version,
)

VERSION_VARIABLE = "BERTH_KUBERNETES_VERSION"


class ReleaseSelection(NamedTuple):
    release: KubernetesRelease
    notes: tuple[str, ...] = ()  # set if the cluster reports a different minor version


def find_explicit_release(version: str | None) -> KubernetesRelease | None:
    """Return the release of `version`, or else of VERSION_VARIABLE, or None if neither is set."""
    if version is not None:
        if not isinstance(version, str):  # the float 1.40 would be read as 1.4
            raise InputError(f"kubernetes_version: expected a string, but found {type(version).__name__}")
        return get_release(version)
    if not (variable_value := os.environ.get(VERSION_VARIABLE)):
        return None
    try:
        return get_release(variable_value)
    except InputError as error:
        raise InputError(f"{VERSION_VARIABLE}: {error}") from None


def select_release(
    explicit_release: KubernetesRelease | None, server_versions: Iterable[str], kubelet_versions: Iterable[str] = ()
) -> ReleaseSelection:
    """Select `explicit_release`, else the newest server version, else the newest kubelet version, else the latest.

    A version that cannot be parsed is ignored. One outside the modelled range selects the nearest release.
    """
    for subject, versions in ("the cluster runs", server_versions), ("the newest kubelet is", kubelet_versions):
        if (numbers := max(filter(None, map(parse_minor_version, set(versions))), default=None)) is None:
            continue
        release, version = explicit_release or find_nearest_release(numbers), f"{numbers[0]}.{numbers[1]}"
        if version == release.version:
            return ReleaseSelection(release)
        reason = (
            "as requested"
            if explicit_release
            else f"the nearest of {OLDEST_RELEASE.version} to {LATEST_RELEASE.version}"
        )
        return ReleaseSelection(release, (f"{subject} Kubernetes {version}; berth models {release.version}, {reason}",))
    return ReleaseSelection(explicit_release or LATEST_RELEASE)
