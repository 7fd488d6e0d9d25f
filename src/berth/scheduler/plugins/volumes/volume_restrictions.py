"""VolumeRestrictions: inline disks and ReadWriteOncePod claims that two pods cannot share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from berth.api.types.pods import Pod
from berth.api.types.storage import PersistentVolumeClaim, Volume
from berth.scheduler.cache.exclusive_resources import (
    ResourceKey,
    get_claim_resource_key,
    get_disk_conflict_keys,
    get_resource_keys,
)
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import ExtensionPoint
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import FailureCause, FailureReason, format_pod_list
from berth.scheduler.framework.results import FilterResult, PreFilterFailure
from berth.scheduler.plugins.volumes.lister import STORAGE_EVENTS, VolumePlugin

_DISK_CONFLICT = "node(s) had no available disk"
_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class VolumeRestrictions(VolumePlugin):
    name = "VolumeRestrictions"
    stateful_points = ExtensionPoint.FILTER
    requeue_events = ClusterEvent.POD_REMOVED | STORAGE_EVENTS

    def has_cross_node_dependency(self, pod: Pod) -> bool:
        return bool(self._list_exclusive_claims(pod))

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterable[QueueingHint]:
        removal = QueueingHint(ClusterEvent.POD_REMOVED, nodes=None if self.has_cross_node_dependency(pod) else nodes)
        return [removal, *super().get_queueing_hints(pod, nodes)]

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        super().prepare_pod(pod, state)
        if self.pre_filter_enabled:
            state.pre_filters += (self._check_claims_exist,)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        results = []
        for volume in pod.spec.volumes:
            if (keys := get_disk_conflict_keys(volume)) and (
                rejected_nodes := self.find_holders(keys, delta)
            ) is not None:
                results.append(
                    FilterResult(self.name, rejected_nodes, _DISK_CONFLICT, partial(self._explain_disk, volume), True)
                )
        exclusive_claims = [(claim, self._list_users(claim)) for claim in self._list_exclusive_claims(pod)]
        if not any(users for _, users in exclusive_claims) and not any(map(get_disk_conflict_keys, pod.spec.volumes)):
            return results  # kube-scheduler then skips the plugin, and with it the claims of nominated pods
        for claim, users in exclusive_claims:
            key = get_claim_resource_key(claim.key)
            change = 0 if delta is None else delta.sum_by_node(key, partial(_holds_resource, key))
            rejected_nodes = self.nodes.all_nodes & (bool(users) + change > 0)  # kube-scheduler assumes a single user
            explain_row = partial(self._explain_claim, claim, users)
            results.append(FilterResult(self.name, rejected_nodes, _CLAIM_IN_USE, explain_row, True))
        return results

    def _check_claims_exist(self, pod: Pod) -> PreFilterFailure | None:
        for volume in pod.spec.volumes:
            if source := volume.persistent_volume_claim:
                key = f"{pod.metadata.namespace}/{source.claim_name}"
                if key not in self.storage.claims:
                    reason = FailureReason(
                        self.name, f"the claim {key} does not exist", FailureCause.MISSING_CLAIM, key
                    )
                    return PreFilterFailure(f'persistentvolumeclaim "{source.claim_name}" not found', reason)
        return None

    def _list_users(self, claim: PersistentVolumeClaim) -> list[Pod]:
        holders = self.cache.pod_index.by_resource.get(get_claim_resource_key(claim.key), {}).values()
        return [pod for pod in holders if self.cache.infos[pod.node].node is not None]

    def _list_exclusive_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return [claim for claim in self.storage.list_claims(pod) if "ReadWriteOncePod" in claim.spec.access_modes]

    def _explain_disk(self, volume: Volume, row: int) -> Iterator[FailureReason]:
        keys = get_disk_conflict_keys(volume)
        users = format_pod_list(pod for pod in self.list_pods_on(row) if not get_resource_keys(pod).isdisjoint(keys))
        text = f"the disk of volume {volume.name} is in use here by {users}"
        yield FailureReason(self.name, text, FailureCause.DISK_CONFLICT, volume)

    def _explain_claim(self, claim: PersistentVolumeClaim, users: list[Pod], row: int) -> Iterator[FailureReason]:
        user_list = format_pod_list(users) if users else "a nominated pod"
        text = f"the claim {claim.key} is ReadWriteOncePod and in use by {user_list}"
        yield FailureReason(self.name, text, FailureCause.CLAIM_IN_USE, claim)


def _holds_resource(key: ResourceKey, pod: Pod) -> bool:
    return bool(pod.spec.volumes) and key in get_resource_keys(pod)
