"""Kind-independent access to workloads: their pods, and the objects of applied manifests."""

from collections.abc import Iterable, Iterator

from berth.api.codec import get_object_type
from berth.api.meta.objects import Object, Unstructured, make_key
from berth.api.types.pods import Pod
from berth.api.types.workloads import (
    Job,
    ReplicaSet,
)
from berth.manifests.loader import Manifest
from berth.simulator.cluster import Cluster


def list_active_pods(cluster: Cluster, workload: Object) -> list[Pod]:
    """Return the pods of `workload` that are neither finished nor terminating."""
    store, uid = cluster.store, workload.metadata.uid
    owners: list[Object] = [workload, *store.list_owned(ReplicaSet, uid), *store.list_owned(Job, uid)]
    return [pod for owner in owners for pod in store.list_owned(Pod, owner.metadata.uid) if pod.is_active]


def iter_applied_objects(cluster: Cluster, manifests: Iterable[Manifest]) -> Iterator[tuple[Manifest, Object]]:
    """Yield each manifest of a modelled kind with its stored object. The last manifest for an object wins."""
    manifests_by_object = {}
    for manifest in manifests:
        document, metadata = manifest.document, manifest.document["metadata"]
        if get_object_type(document["apiVersion"], document["kind"]) is not Unstructured:
            manifests_by_object[
                document["kind"], make_key(metadata.get("namespace") or "", metadata.get("name") or "")
            ] = manifest
    for (kind, key), manifest in manifests_by_object.items():
        if (obj := cluster.store.tables[kind].get(key)) is not None:
            yield manifest, obj
