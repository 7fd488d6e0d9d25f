"""What another scheduler wrote between its decision and the binding. A comparison must not see those writes."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from berth.api.meta.objects import Object, find_condition
from berth.api.releases import Feature
from berth.api.types.devices import EXTENDED_CLAIM_ANNOTATION, ResourceClaim, ResourceClaimStatus
from berth.api.types.pods import Pod
from berth.scheduler.scheduler import Scheduler


class PreBindHistory:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._nominates = Feature.NOMINATE_BEFORE_PRE_BIND in scheduler.cache.release
        # Both are by the UID of an unbound pod.
        self._allocated_claims: dict[str, dict[str, ResourceClaim]] = {}  # then by claim key
        self._previous_nominations: dict[str, str] = {}

    def observe_change(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, ResourceClaim):
            self._update_claim(old, new if isinstance(new, ResourceClaim) else None)
        elif isinstance(old, Pod):
            self._update_pod(old, new if isinstance(new, Pod) else None)

    def has_allocation(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._allocated_claims

    @contextmanager
    def revert_writes(self, pod: Pod) -> Iterator[Pod]:
        """Hide the allocations that were made for `pod` from the scheduler, and yield `pod` as it was scheduled."""
        claims = self._allocated_claims.get(pod.metadata.uid, {}).values()
        for claim in claims:
            is_new = EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations
            self._scheduler.observe_change(claim, None if is_new else replace(claim, status=ResourceClaimStatus()))
        if (nomination := self._previous_nominations.get(pod.metadata.uid)) is not None:
            pod = replace(pod, status=replace(pod.status, nominated_node_name=nomination))
        try:
            yield pod
        finally:
            for claim in claims:
                self._scheduler.observe_change(None, claim)

    def _update_claim(self, old: ResourceClaim, new: ResourceClaim | None) -> None:
        """The first consumer of a claim is the pod that it was allocated for."""
        old_uid, new_uid = _get_first_consumer(old), _get_first_consumer(new)
        was_recorded = (claims := self._allocated_claims.get(old_uid, {})).pop(old.key, None) is not None
        if was_recorded and not claims:
            del self._allocated_claims[old_uid]
        if new and new_uid and (old.status.allocation is None or (was_recorded and old_uid == new_uid)):
            pod = self._scheduler.queue.pods.get(f"{new.metadata.namespace}/{new.status.reserved_for[0].name}")
            if pod is not None and pod.metadata.uid == new_uid:
                self._allocated_claims.setdefault(new_uid, {})[new.key] = new

    def _update_pod(self, old: Pod, new: Pod | None) -> None:
        uid = old.metadata.uid
        if new is None or new.node:
            self._allocated_claims.pop(uid, None)
            self._previous_nominations.pop(uid, None)
        elif self._nominates and old.status.nominated_node_name != new.status.nominated_node_name:
            # A nomination for preemption is written together with the condition.
            old_condition, new_condition = (find_condition(pod.status.conditions, "PodScheduled") for pod in (old, new))
            if new.status.nominated_node_name and old_condition == new_condition:
                self._previous_nominations[uid] = old.status.nominated_node_name
            else:
                self._previous_nominations.pop(uid, None)


def _get_first_consumer(claim: ResourceClaim | None) -> str:
    return claim.status.reserved_for[0].uid if claim and claim.status.reserved_for else ""
