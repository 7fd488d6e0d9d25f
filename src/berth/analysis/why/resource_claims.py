"""Resets the resource claims of a bound pod, so that it can be evaluated as if it were unbound."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from berth.api.meta.objects import make_key
from berth.api.types.devices import EXTENDED_CLAIM_ANNOTATION, ResourceClaim, ResourceClaimStatus
from berth.api.types.pods import Pod, PodResourceClaim
from berth.simulator.apiserver.operations import StatusError
from berth.simulator.cluster import Cluster
lazy from berth.simulator.controllers.devices.pod_claims import create_claim


@contextmanager
def reset_resource_claims(cluster: Cluster, pod: Pod) -> Iterator[Pod]:
    """Yield the pod to evaluate. In the block, the claims that only the bound `pod` reserves are unallocated."""
    if not (pod.node and (pod.spec.resource_claims or pod.status.extended_resource_claim_status)):
        yield pod
        return
    with cluster.rollback_scope():
        _deallocate_exclusive_claims(cluster, pod)
        if pod.finished:
            pod = _regenerate_claims(cluster, pod)
        cluster.dispatch_changes()
        yield pod


def _deallocate_exclusive_claims(cluster: Cluster, pod: Pod) -> None:
    for key in pod.list_resource_claim_keys():
        claim = cluster.store.get(ResourceClaim, key)
        if claim is None or {consumer.uid for consumer in claim.status.reserved_for} != {pod.metadata.uid}:
            continue
        if EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations:  # the scheduler creates it for the selected node
            cluster.store.remove(claim)
        else:
            cluster.store.put(replace(claim, status=ResourceClaimStatus()))


def _regenerate_claims(cluster: Cluster, pod: Pod) -> Pod:
    """Return a copy of the finished `pod` with a new claim for each generated one that the controller has deleted."""
    statuses = {status.name: status for status in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        name = pod.get_resource_claim_name(entry)
        if not entry.resource_claim_template_name or name == "":
            continue
        claim = cluster.store.get(ResourceClaim, make_key(pod.metadata.namespace, name)) if name else None
        if claim is None or claim.metadata.deletion_timestamp:
            statuses.pop(entry.name, None)
            with suppress(StatusError):  # the scheduler then reports that the template has no claim
                statuses[entry.name] = PodResourceClaim(entry.name, create_claim(cluster, pod, entry).metadata.name)
    return replace(pod, status=replace(pod.status, resource_claim_statuses=tuple(statuses.values())))
