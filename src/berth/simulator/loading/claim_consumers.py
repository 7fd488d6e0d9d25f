"""Relates the resource claims of a dump to its pods, either of which may be incomplete or hand-written."""

from collections.abc import Iterable

from msgspec.structs import replace

from berth.api.meta.objects import make_key
from berth.api.types.devices import ClaimConsumer, ResourceClaim, ResourceSlice
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.devices.controller import HAS_RUNNING_CONSUMERS, MISSING_CONSUMERS
from berth.simulator.controllers.devices.pod_claims import POD_CLAIM_ANNOTATION


def resolve_claim_consumers(cluster: Cluster, pods: Iterable[Pod], input_uids: set[str]) -> None:
    """Complete the `reservedFor` of each claim in place. `pods` are the input pods that have claims."""
    store = cluster.store
    for claim in store.get_all(ResourceClaim).values():
        claim.status.reserved_for = tuple(
            _resolve_consumer(cluster, claim, consumer, input_uids) for consumer in claim.status.reserved_for
        )
    running_pods = [pod for pod in pods if pod.node and not pod.finished and pod.status.phase != "Pending"]
    if running_pods:
        cluster.state.set(HAS_RUNNING_CONSUMERS, "", None)
    keys = [pod.key for pod in running_pods if not _has_allocated_claims(cluster, pod)]
    if keys and store.get_all(ResourceSlice):
        subject = f"{keys[0]} and {len(keys) - 1:,} more running pods" if len(keys) > 1 else f"running pod {keys[0]}"
        cluster.record_assumption(
            f"The input lists no allocation for the resource claims of {subject}: their devices count as free. "
            "Add the output of `kubectl get resourceclaims -A -o json` with another -c."
        )


def _resolve_consumer(
    cluster: Cluster, claim: ResourceClaim, consumer: ClaimConsumer, input_uids: set[str]
) -> ClaimConsumer:
    if not consumer.is_pod:
        return consumer
    if (pod := cluster.store.get(Pod, make_key(claim.metadata.namespace, consumer.name))) is None:
        cluster.state.set(MISSING_CONSUMERS, consumer.uid, None)
    elif not consumer.uid or pod.metadata.uid not in input_uids:
        return replace(consumer, uid=pod.metadata.uid)
    return consumer


def _has_allocated_claims(cluster: Cluster, pod: Pod) -> bool:
    store = cluster.store
    generated = {
        claim.metadata.annotations.get(POD_CLAIM_ANNOTATION): claim
        for claim in store.list_owned(ResourceClaim, pod.metadata.uid)
    }
    for entry in pod.spec.resource_claims:
        name = pod.get_resource_claim_name(entry)
        claim = store.get(ResourceClaim, make_key(pod.metadata.namespace, name)) if name else generated.get(entry.name)
        if name != "" and (claim is None or claim.status.allocation is None):
            return False
    return True
