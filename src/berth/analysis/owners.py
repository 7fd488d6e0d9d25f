"""Queries on pods: the workload that owns a pod, and the pods that have no node."""

from collections.abc import Mapping

from berth.analysis.results import Workload
from berth.api.meta.objects import Object, make_key
from berth.api.types.pods import Pod
from berth.simulator.store import Store

INTERMEDIATE_OWNER_KINDS = ("ReplicaSet", "Job")  # these own pods on behalf of a Deployment or a CronJob


def get_workload(pod: Pod, tables: Mapping[str, Mapping[str, Object]]) -> Workload:
    """Return the top-level owner of `pod`. `tables` is `store.tables`, or a copy of its INTERMEDIATE_OWNER_KINDS."""
    metadata = pod.metadata
    owner = metadata.controller
    if owner is None or owner.kind == "Node":  # a static pod
        return Workload(metadata.namespace, metadata.name, Pod.kind)
    if owner.kind in INTERMEDIATE_OWNER_KINDS:
        intermediate_owner = tables[owner.kind].get(make_key(metadata.namespace, owner.name))
        if intermediate_owner is not None:
            owner = intermediate_owner.metadata.controller or owner
    return Workload(metadata.namespace, owner.name, owner.kind)


def list_unbound_pods(store: Store) -> list[Pod]:
    """Return the pods that have no node and are neither finished nor terminating."""
    return [pod for pod in store.list_node_pods("") if pod.is_active]
