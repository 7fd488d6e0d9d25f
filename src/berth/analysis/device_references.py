"""Looks up the claims, templates and device classes that a pod names, and what a missing name may have meant."""

from collections.abc import Iterable

from msgspec.structs import replace

from berth.api.meta.objects import Object, make_key
from berth.api.suggestions import format_suggestion
from berth.api.types.devices import DeviceClass, DeviceSubRequest, ResourceClaim, ResourceClaimTemplate
from berth.api.types.pods import Pod, PodResourceClaim
from berth.scheduler.framework.reasons import FailureCause, FailureReason, InsufficientDevices
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.devices.controller import WAITING_PODS


def get_reference(entry: PodResourceClaim) -> tuple[type[Object], str]:
    """Return the kind and the name of the object that `entry` refers to."""
    if entry.resource_claim_name:
        return ResourceClaim, entry.resource_claim_name
    return ResourceClaimTemplate, entry.resource_claim_template_name


def list_shared_names(cluster: Cluster, kind: type[Object], namespace: str) -> list[str]:
    """Return the names of the objects of `kind` in `namespace`, except those that were generated for a pod."""
    metadata = (obj.metadata for obj in cluster.store.get_all(kind).values())
    in_namespace = (item for item in metadata if item.namespace == namespace)
    return [item.name for item in in_namespace if not (item.controller and item.controller.kind == Pod.kind)]


def find_subrequest(insufficient_devices: InsufficientDevices) -> DeviceSubRequest | None:
    """Return the request or alternative that `insufficient_devices` names, or None if it concerns the whole claim."""
    alternatives = (
        item for request in insufficient_devices.claim.spec.devices.requests for item in request.list_alternatives()
    )
    return next((subrequest for name, subrequest in alternatives if name == insufficient_devices.request_name), None)


def add_reference_hint(cluster: Cluster, pod: Pod, reason: FailureReason) -> FailureReason:
    """Return `reason`, with a suggestion in its text if it is about a missing claim, template or device class."""
    subject = reason.subject
    if reason.cause is FailureCause.MISSING_DEVICE_CLASS and isinstance(subject, InsufficientDevices):
        subrequest = find_subrequest(subject)
        assert subrequest is not None
        hint = _format_hint(subrequest.device_class_name, cluster.store.get_all(DeviceClass))
        return replace(reason, text=reason.text + hint)
    if reason.cause is not FailureCause.MISSING_RESOURCE_CLAIM:
        return reason
    entry = next(entry for entry in pod.spec.resource_claims if entry.name == subject)
    kind, name = get_reference(entry)
    namespace = pod.metadata.namespace
    if cluster.store.get(kind, make_key(namespace, name)):
        if kind is ResourceClaimTemplate and (denial := cluster.state[WAITING_PODS].get(pod.key)):
            return replace(reason, text=f"{reason.text}: {denial.detail}")
        if pod.get_resource_claim_name(entry) is None:  # the controller has not run
            return replace(reason, text=f"{reason.text}; `why` creates none from -c, so give the pod with -f")
        return reason
    other_kind = ResourceClaimTemplate if kind is ResourceClaim else ResourceClaim
    hint = _format_hint(name, list_shared_names(cluster, kind, namespace))
    if cluster.store.get(other_kind, make_key(namespace, name)):
        hint = f"; {name} is a {other_kind.kind}"
    noun = "resource claim" if kind is ResourceClaim else "resource claim template"
    return replace(reason, text=f"the {noun} {name} does not exist{hint}")


def _format_hint(name: str, candidates: Iterable[str]) -> str:
    return f"; {suggestion}" if (suggestion := format_suggestion(name, candidates)) else ""
