"""Removes pods that have ended from a claim's consumers, then deallocates the claim, and deletes a generated one."""

from collections.abc import Container

from msgspec.structs import replace

from berth.api.meta.objects import make_key
from berth.api.types.devices import CLAIM_FINALIZER, ClaimConsumer, ResourceClaim, ResourceClaimStatus
from berth.api.types.pods import Pod
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.devices.pod_claims import is_pod_done


def release_claim(cluster: Cluster, claim: ResourceClaim, missing_uids: Container[str]) -> None:
    """Consumers in `missing_uids` stay. So does an allocation that lacks the scheduler's finalizer."""
    store, metadata = cluster.store, claim.metadata

    def find_pod(name: str, uid: str) -> Pod | None:
        pod = store.get(Pod, make_key(metadata.namespace, name))
        return pod if pod and pod.metadata.uid == uid else None

    def is_active(consumer: ClaimConsumer) -> bool:
        if not consumer.is_pod or consumer.uid in missing_uids:
            return True
        return (pod := find_pod(consumer.name, consumer.uid)) is not None and not is_pod_done(pod)

    consumers = tuple(filter(is_active, claim.status.reserved_for))
    has_changed = len(consumers) < len(claim.status.reserved_for)
    if not consumers and CLAIM_FINALIZER in metadata.finalizers and (has_changed or metadata.deletion_timestamp):
        operations.remove_finalizer(cluster, replace(claim, status=ResourceClaimStatus()), CLAIM_FINALIZER)
    elif has_changed:
        store.put(replace(claim, status=replace(claim.status, reserved_for=consumers)))
    owner = metadata.controller
    pod = find_pod(owner.name, owner.uid) if owner else None  # the garbage collector handles a deleted owner
    if pod and is_pod_done(pod) and not consumers and not metadata.deletion_timestamp:
        operations.delete_object(cluster, claim)
