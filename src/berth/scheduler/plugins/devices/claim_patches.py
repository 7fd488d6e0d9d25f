"""The patches that `berth run` sends for resource claims. Each function takes the object's latest version last."""

from collections.abc import Iterator

import msgspec

from berth.api.meta.objects import Json, find_condition
from berth.api.types.devices import CLAIM_FINALIZER, ClaimConsumer, DeviceResult, ResourceClaim
from berth.api.types.pods import ExtendedClaimStatus, Pod
from berth.scheduler.framework.results import Patch, PreBindError

DEALLOCATION_PATCH = Patch({"status": {"allocation": None, "reservedFor": None, "devices": None}}, "status")
_TIMESTAMP_PATH = ("status", "allocation", "allocationTimestamp")


def generate_reservation_patches(
    expected: ResourceClaim, consumer: ClaimConsumer, claim: ResourceClaim, *, allocates: bool
) -> Iterator[Patch]:
    """Add `consumer` to `claim`, which must have the devices of `expected` unless `allocates` is true."""
    if claim.metadata.deletion_timestamp:
        raise PreBindError(f"claim {claim.key} got deleted in the meantime")
    if not expected.metadata.uid and (claim.metadata.controller, claim.spec) != (
        expected.metadata.controller,
        expected.spec,
    ):
        raise PreBindError(f"claim {claim.key} already exists, with another owner or spec")
    status: Json = {}
    if claim.status.allocation is not None:
        if _list_devices(claim) != _list_devices(expected):
            raise PreBindError(f"claim {claim.key} got allocated elsewhere in the meantime")
    elif allocates and expected.status.allocation is not None:
        if CLAIM_FINALIZER not in claim.metadata.finalizers:
            yield Patch({"metadata": {"finalizers": (*claim.metadata.finalizers, CLAIM_FINALIZER)}})
        status["allocation"] = msgspec.to_builtins(expected.status.allocation)
    else:
        raise PreBindError(f"claim {claim.key} got deallocated elsewhere in the meantime")
    if not is_reserved_for(claim, consumer.uid):
        status["reservedFor"] = (*claim.status.reserved_for, consumer)
    if status:
        yield Patch({"status": status}, "status", _TIMESTAMP_PATH if "allocation" in status else ())


def generate_rollback_patches(pod_uid: str, claim: ResourceClaim, *, was_allocated: bool) -> Iterator[Patch]:
    """Remove the pod from `claim`. With no consumer left, only a ready allocation from before the attempt is kept."""
    if not is_reserved_for(claim, pod_uid):
        return
    consumers = [consumer for consumer in claim.status.reserved_for if consumer.uid != pod_uid]
    if consumers or (was_allocated and has_ready_devices(claim)):
        yield Patch({"status": {"reservedFor": consumers or None}}, "status")
    else:
        yield DEALLOCATION_PATCH


def generate_pod_status_patches(claim_status: ExtendedClaimStatus, pod: Pod) -> Iterator[Patch]:
    if pod.status.extended_resource_claim_status != claim_status:
        yield Patch({"status": {"extendedResourceClaimStatus": claim_status}}, "status")


def is_reserved_for(claim: ResourceClaim, pod_uid: str) -> bool:
    return any(consumer.uid == pod_uid for consumer in claim.status.reserved_for)


def has_ready_devices(claim: ResourceClaim) -> bool:
    """Return whether every binding condition of the devices of `claim` is True."""
    return all(is_condition_true(claim, result, name) for result in claim.results for name in result.binding_conditions)


def is_condition_true(claim: ResourceClaim, result: DeviceResult, condition_type: str) -> bool:
    return any(
        (status.driver, status.pool, status.device) == (result.driver, result.pool, result.device)
        and (condition := find_condition(status.conditions, condition_type)) is not None
        and condition.status == "True"
        for status in claim.status.devices
    )


def _list_devices(claim: ResourceClaim) -> list[tuple[str, ...]]:
    """The API server may default or drop the other fields of a result."""
    return [(result.request, result.driver, result.pool, result.device) for result in claim.results]
