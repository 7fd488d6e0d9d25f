"""The resource claims of a pod, and the reasons why they keep it from being attempted on any node."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.api.types.devices import DeviceSubRequest, ResourceClaim
from berth.api.types.pods import Pod
from berth.scheduler.framework.reasons import FailureCause, FailureReason, InsufficientDevices
from berth.scheduler.framework.results import PreFilterFailure
from berth.scheduler.plugins.devices.explanation import PLUGIN_NAME
from berth.scheduler.plugins.devices.lister import DeviceLister


class PodClaims(NamedTuple):
    """The claims that exist. With a `failure`, others may be missing."""

    allocated: list[ResourceClaim]
    unallocated: list[ResourceClaim]
    failure: PreFilterFailure | None


def find_pod_claims(lister: DeviceLister, pod: Pod) -> PodClaims:
    claims: dict[str, ResourceClaim] = {}
    failure = None
    for entry in pod.spec.resource_claims:
        name = pod.get_resource_claim_name(entry)
        if name == "":  # the controller has decided that this entry needs no claim
            continue
        claim = lister.claims.get(f"{pod.metadata.namespace}/{name}")
        owner = claim.metadata.controller if claim else None
        if name is None:
            text = f"no claim has been created from the template {entry.resource_claim_template_name}"
        elif claim is None:
            text = f"the resource claim {name} does not exist"
        elif claim.metadata.deletion_timestamp:
            text = f"the resource claim {name} is being deleted"
        elif entry.resource_claim_template_name and (owner is None or owner.uid != pod.metadata.uid):
            text = f"the resource claim {name} was created for another pod"
        else:
            claims[claim.key] = claim
            continue
        reason = FailureReason(PLUGIN_NAME, text, FailureCause.MISSING_RESOURCE_CLAIM, entry.name)
        failure = failure or PreFilterFailure(text, reason, is_gate=True)
    if lister.extended_claims and (claim := lister.extended_claims.get(pod.metadata.uid)):
        claims[claim.key] = claim  # from an attempt that did not end in a binding
    unallocated = [claim for claim in claims.values() if claim.status.allocation is None]
    allocated = [claim for claim in claims.values() if claim.status.allocation is not None]
    return PodClaims(allocated, unallocated, failure or _find_missing_class(lister, unallocated))


def list_subrequests(claims: list[ResourceClaim]) -> Iterator[tuple[ResourceClaim, str, DeviceSubRequest]]:
    for claim in claims:
        for request in claim.spec.devices.requests:
            for name, subrequest in request.list_alternatives():
                yield claim, name, subrequest


def _find_missing_class(lister: DeviceLister, claims: list[ResourceClaim]) -> PreFilterFailure | None:
    for claim, name, subrequest in list_subrequests(claims):
        if subrequest.device_class_name not in lister.classes:
            message = f"request {name}: device class {subrequest.device_class_name} does not exist"
            subject = InsufficientDevices(claim, name, subrequest.count, 0)
            return PreFilterFailure(
                message, FailureReason(PLUGIN_NAME, message, FailureCause.MISSING_DEVICE_CLASS, subject)
            )
    return None
