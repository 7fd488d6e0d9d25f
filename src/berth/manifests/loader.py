"""Reads the current cluster state (`-c`) and the manifests to apply (`-f`).

An input is a file, a directory, `-` for standard input, or a parsed dict. The skipped files of a directory are reported
in `notes`.
"""

import gc
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from berth.api.errors import InputError
from berth.api.limits import MAX_CLUSTER_FILE_BYTES, MAX_MANIFEST_FILE_BYTES
from berth.api.meta.objects import Object
from berth.api.releases import LATEST_RELEASE, KubernetesRelease
from berth.manifests.documents import Batch, Input, Manifest, read_batches
from berth.manifests.dumps import decode_dumps
from berth.manifests.sources import Progress
lazy from berth.api.validation.field_errors import quote_json
lazy from berth.api.validation.formats import validate_dns_label
lazy from berth.manifests.validation import check_manifests

__all__ = ["Input", "Manifest", "read_cluster", "read_manifests"]

# A line of a snapshot's notes annotation. Format 1 records missing kinds nowhere else, so this is part of the format.
_MISSING_KINDS = re.compile(r"missing, because (?P<cause>[^:]+): (?P<plurals>.+)")


def read_cluster(
    paths: Iterable[Input],
    progress: Progress | None = None,
    notes: list[str] | None = None,
    namespace: str = "default",
    server_versions: list[str] | None = None,
) -> list[Object]:
    """Return the objects in `paths`, which hold `kubectl get` output of any version. Unknown fields are ignored.

    `namespace` is set on the objects that specify none. The versions that snapshots recorded are appended to
    `server_versions`.
    """

    def check_batch(batch: Batch) -> Batch:
        if server_versions is not None and batch.server_version:
            server_versions.append(batch.server_version)
        return _require_complete_snapshot(batch)

    _check_namespace(namespace)
    with _pause_garbage_collector():
        batches = read_batches(paths, MAX_CLUSTER_FILE_BYTES, notes, progress, lenient=True)
        return decode_dumps(map(check_batch, batches), namespace)


def read_manifests(
    paths: Iterable[Input],
    namespace: str = "default",
    notes: list[str] | None = None,
    progress: Progress | None = None,
    release: KubernetesRelease = LATEST_RELEASE,
) -> list[Manifest]:
    """Return the objects in `paths`, in order. Raises an InputError that lists their validation errors in `release`."""
    _check_namespace(namespace)
    with _pause_garbage_collector():
        batches = read_batches(paths, MAX_MANIFEST_FILE_BYTES, notes, progress)
        return check_manifests(batches, namespace, release)


def _check_namespace(namespace: str) -> None:
    if namespace != "default" and (messages := validate_dns_label(namespace)):
        raise InputError(f"namespace {quote_json(namespace)}: {messages[0]}")


def _require_complete_snapshot(batch: Batch) -> Batch:
    """Return `batch`, or raise InputError if it lacks nodes or pods, which would misrepresent free capacity."""
    for match in filter(None, map(_MISSING_KINDS.search, batch.notes)):
        if plurals := [plural for plural in ("nodes", "pods") if plural in match["plurals"].split(", ")]:
            source = f"{batch.locate(0, ()).file}: " if batch.items else ""
            raise InputError(
                f"{source}a snapshot needs the cluster's {' and '.join(plurals)}, and when it was taken, "
                f"{match['cause']}\n  create a new snapshot as a user with list permission on {' and '.join(plurals)}"
            )
    return batch


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Disable the cyclic collector: decoding creates many objects and no cycles, and would take twice as long."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
