"""Creates a pod's claims from their templates, and reserves allocated claims for a pod that bypassed the scheduler."""

from functools import lru_cache
from typing import cast

from msgspec.structs import replace

from berth.api.codec import decode_object
from berth.api.meta.objects import ObjectMeta, make_key
from berth.api.types.devices import MAX_CLAIM_CONSUMERS, ClaimConsumer, ResourceClaim, ResourceClaimTemplate
from berth.api.types.pods import Pod, PodResourceClaim
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.denials import Denial
from berth.simulator.apiserver.names import derive_name
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.templates import build_controller_reference
from berth.simulator.history import Event

POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
_MAX_PREFIX_LENGTH = 57


def is_pod_done(pod: Pod) -> bool:
    """Return whether `pod` can no longer run containers. A bound pod that is terminating still can."""
    return pod.finished or (pod.terminating and not pod.node)


def reconcile_pod_claims(cluster: Cluster, pod: Pod) -> list[Denial | None]:
    """Return an item for each step that must be retried: its denial, or None if it lacks a template or allocation."""
    failures: list[Denial | None] = []
    if not pod.is_active:
        return failures
    statuses = {status.name: status for status in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        name = pod.get_resource_claim_name(entry)
        if not entry.resource_claim_template_name or name == "":
            continue
        if name and cluster.store.get(ResourceClaim, make_key(pod.metadata.namespace, name)):
            continue
        try:
            claim = _find_generated_claim(cluster, pod, entry) or create_claim(cluster, pod, entry)
            statuses[entry.name] = PodResourceClaim(entry.name, claim.metadata.name)
        except operations.StatusError as error:
            failures.append(error.denial)
            message = f"PodResourceClaim {entry.name}: {error.message}"
            event = Event(cluster.now, pod, "FailedResourceClaimCreation", message, "resource_claim", True)
            cluster.history.append(event)
    if (new_statuses := tuple(statuses.values())) != pod.status.resource_claim_statuses:
        pod = cluster.store.put(replace(pod, status=replace(pod.status, resource_claim_statuses=new_statuses)))
    if pod.node and not _reserve_claims(cluster, pod):
        failures.append(None)
    return failures


def _find_generated_claim(cluster: Cluster, pod: Pod, entry: PodResourceClaim) -> ResourceClaim | None:
    for claim in cluster.store.list_owned(ResourceClaim, pod.metadata.uid):
        if claim.metadata.annotations.get(POD_CLAIM_ANNOTATION) == entry.name:
            return claim
    return None


def create_claim(cluster: Cluster, pod: Pod, entry: PodResourceClaim) -> ResourceClaim:
    """Return the new claim for `entry`, or raise StatusError."""
    namespace, template_name = pod.metadata.namespace, entry.resource_claim_template_name
    if (template := cluster.store.get(ResourceClaimTemplate, make_key(namespace, template_name))) is None:
        not_found = f'resourceclaimtemplate.resource.k8s.io "{template_name}" not found'
        raise operations.StatusError(404, f'resource claim template "{template_name}": {not_found}')
    claim, prefix = _decode_claim(bytes(template.spec), entry.name), _format_name_prefix(pod, entry)
    seed = f"{pod.metadata.uid}/{entry.name}"
    while cluster.store.get(ResourceClaim, make_key(namespace, name := derive_name(prefix, seed))):
        seed += "/"
    owners = (build_controller_reference(pod),)
    metadata = ObjectMeta(name, namespace, "", claim.metadata.labels, claim.metadata.annotations, owners, prefix)
    return operations.create_object(cluster, replace(claim, metadata=metadata))


@lru_cache(maxsize=1 << 10)
def _decode_claim(template_spec: bytes, entry_name: str) -> ResourceClaim:
    claim = cast(ResourceClaim, decode_object(template_spec, ResourceClaim.group_version, ResourceClaim.kind))
    claim.metadata.annotations |= {POD_CLAIM_ANNOTATION: entry_name}
    return claim


def _format_name_prefix(pod: Pod, entry: PodResourceClaim) -> str:
    prefix = f"{pod.metadata.name}-{entry.name}-"
    if len(prefix) <= _MAX_PREFIX_LENGTH:
        return prefix
    return "-".join(name[: len(name) * _MAX_PREFIX_LENGTH // len(prefix)] for name in (pod.metadata.name, entry.name))


def _reserve_claims(cluster: Cluster, pod: Pod) -> bool:
    """Add the bound `pod` to the consumers of its allocated claims. Return whether all its claims now have it."""
    is_complete = True
    for key in pod.list_resource_claim_keys():
        if (claim := cluster.store.get(ResourceClaim, key)) is None or claim.status.allocation is None:
            is_complete = False
            continue
        consumers = claim.status.reserved_for
        if len(consumers) < MAX_CLAIM_CONSUMERS and all(consumer.uid != pod.metadata.uid for consumer in consumers):
            consumers += (ClaimConsumer("", "pods", pod.metadata.name, pod.metadata.uid),)
            cluster.store.put(replace(claim, status=replace(claim.status, reserved_for=consumers)))
    return is_complete
