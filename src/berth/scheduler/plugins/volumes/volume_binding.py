"""VolumeBinding: bound volumes must be accessible from the node, and delayed claims must get a volume there."""

from collections.abc import Iterator, Sequence

from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.api.types.storage import NO_PROVISIONER, PersistentVolumeClaim, Volume
from berth.api.well_known import SELECTED_NODE_ANNOTATION
from berth.scheduler.cache.arrays import Mask, Scores
from berth.scheduler.cache.exclusive_resources import list_claim_keys
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import ExtensionPoint, Handle
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult, PreFilterFailure, Reservation
from berth.scheduler.plugins.volumes.lister import VolumePlugin
lazy from berth.scheduler.plugins.volumes.claim_matching import (
    ClaimMatch,
    find_nodes_with_capacity,
    find_provisionable_nodes,
    match_claims,
)
lazy from berth.scheduler.plugins.volumes.volume_reservation import build_reservation
lazy from berth.scheduler.plugins.volumes.volume_scoring import score_storage
lazy from berth.scheduler.plugins.volumes.volume_topology import find_inaccessible_nodes

_MESSAGES = {
    FailureCause.VOLUME_AFFINITY: "node(s) didn't match PersistentVolume's node affinity",
    FailureCause.NO_VOLUME: "node(s) didn't find available persistent volumes to bind",
    FailureCause.NO_CAPACITY: "node(s) did not have enough free storage",
    FailureCause.MISSING_VOLUME: "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
}


class VolumeBinding(VolumePlugin):
    name = "VolumeBinding"
    extension_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE | ExtensionPoint.RESERVE
    stateful_points = ExtensionPoint.FILTER
    reports_every_result = True

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._reserve_enabled = self.name in handle.profile.reserves

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        super().prepare_pod(pod, state)
        if self.pre_filter_enabled:
            state.pre_filters += (self._check_claims,)
        if self.weight and self.filter_enabled and Feature.STORAGE_CAPACITY_SCORING in self.cache.release:
            state.scorers[self.name] = self._score_nodes
        if self._reserve_enabled:
            state.reservers += (self._reserve_volumes,)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        nodes, storage = self.nodes, self.storage
        results = []
        for claim in storage.list_claims(pod):
            if not claim.bound:
                continue
            if (volume := storage.volumes.get(claim.spec.volume_name)) is None:
                text = "is bound to a missing volume"
                results.append(self._build_result(nodes.all_nodes, FailureCause.MISSING_VOLUME, claim, text))
                continue
            for selector, inaccessible in find_inaccessible_nodes(nodes, storage.csi_nodes, volume):
                terms = " or ".join(",".join(map(str, term.match_expressions)) for term in selector.node_selector_terms)
                text = f"is bound to the volume {volume.key}, which is only reachable where {terms}"
                results.append(self._build_result(inaccessible, FailureCause.VOLUME_AFFINITY, claim, text))
        failed_nodes = ~nodes.all_nodes
        for result in self._filter_delayed_claims(pod):
            result.rejected = result.rejected & ~failed_nodes  # a node reports only the first delayed claim that fails
            failed_nodes |= result.rejected
            results.append(result)
        return results

    def _check_claims(self, pod: Pod) -> PreFilterFailure | None:
        for volume in pod.spec.volumes:
            if (name := volume.get_claim_name(pod.metadata.name)) and (failure := self._check_claim(pod, volume, name)):
                return failure
        for claim in self.storage.list_claims(pod):
            if not claim.bound and not self.storage.has_delayed_binding(claim):
                text = f"the claim {claim.key} {self._describe_unbound_claim(claim)}"
                reason = FailureReason(self.name, text, FailureCause.UNBOUND_CLAIM, claim)
                return PreFilterFailure("pod has unbound immediate PersistentVolumeClaims", reason)
        return None

    def _score_nodes(self, pod: Pod, feasible: FeasibleNodes) -> Scores | int:
        matches = match_claims(self.storage, pod)
        return score_storage(self.storage, matches) * self.weight if matches else 0

    def _reserve_volumes(self, pod: Pod, row: int) -> Reservation | None:
        return build_reservation(self.name, match_claims(self.storage, pod), row, self.nodes.names[row])

    def _filter_delayed_claims(self, pod: Pod) -> Iterator[FilterResult]:
        """Claims that have a selected node are checked first, in the order of the pod's volumes."""
        matches, claim_keys = match_claims(self.storage, pod), list(list_claim_keys(pod))
        provisioning_matches = [match for match in matches if _get_selected_node(match.claim)]
        provisioning_matches.sort(key=lambda match: claim_keys.index(match.claim.key))
        for claim, _, _ in provisioning_matches:
            node_name = _get_selected_node(claim)
            text = f"is being provisioned for the node {node_name}"
            yield self._build_result(~self.nodes.match_names([node_name]), FailureCause.NO_VOLUME, claim, text)
        for match in (*provisioning_matches, *(match for match in matches if not _get_selected_node(match.claim))):
            yield from self._filter_by_provisioning(match)

    def _filter_by_provisioning(self, match: ClaimMatch) -> Iterator[FilterResult]:
        claim, unmatched_nodes = match.claim, match.choices < 0
        storage_class = self.storage.classes[claim.class_name]
        has_provisioner = storage_class.provisioner not in ("", NO_PROVISIONER)
        limitation = "does not provision here" if has_provisioner else "has no provisioner"
        text = f"finds no free volume that fits on this node, and the class {storage_class.key} {limitation}"
        rejected_nodes = unmatched_nodes & ~find_provisionable_nodes(self.nodes, storage_class)
        yield self._build_result(rejected_nodes, FailureCause.NO_VOLUME, claim, text)
        text = f"needs more capacity than {storage_class.provisioner} reports for this node"
        rejected_nodes = unmatched_nodes & ~find_nodes_with_capacity(self.storage, claim, storage_class)
        yield self._build_result(rejected_nodes, FailureCause.NO_CAPACITY, claim, text)

    def _build_result(
        self, rejected: Mask, cause: FailureCause, claim: PersistentVolumeClaim, text: str
    ) -> FilterResult:
        reasons = [FailureReason(self.name, f"the claim {claim.key} {text}", cause, claim)]
        return FilterResult(self.name, rejected, _MESSAGES[cause], lambda _: reasons)

    def _check_claim(self, pod: Pod, volume: Volume, name: str) -> PreFilterFailure | None:
        key = f"{pod.metadata.namespace}/{name}"
        claim = self.storage.claims.get(key)
        if claim is None:
            message = f'persistentvolumeclaim "{name}" not found'
            if volume.ephemeral:
                message = f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
            text = f"the claim {key} does not exist"
            return PreFilterFailure(message, FailureReason(self.name, text, FailureCause.MISSING_CLAIM, key))
        owner, volume_name = claim.metadata.controller, claim.spec.volume_name
        if claim.status.phase == "Lost":
            message = f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{volume_name}"'
            text = f"has lost its volume {volume_name}"
        elif claim.metadata.deletion_timestamp:
            message, text = f'persistentvolumeclaim "{name}" is being deleted', "is being deleted"
        elif volume.ephemeral and (owner is None or owner.uid != pod.metadata.uid):
            message, text = f"PVC {key} was not created for pod {pod.key} (pod is not owner)", "belongs to another pod"
        else:
            return None
        reason = FailureReason(self.name, f"the claim {key} {text}", FailureCause.UNUSABLE_CLAIM, claim)
        return PreFilterFailure(message, reason)

    def _describe_unbound_claim(self, claim: PersistentVolumeClaim) -> str:
        if claim.spec.volume_name:
            return f"names the volume {claim.spec.volume_name} but is not bound to it"
        if not claim.class_name:
            return "has no storage class, and no volume is bound to it"
        if claim.class_name not in self.storage.classes:
            return f"asks for the storage class {claim.class_name}, which does not exist"
        return f"is not bound, and its class {claim.class_name} binds before scheduling"


def _get_selected_node(claim: PersistentVolumeClaim) -> str:
    return claim.metadata.annotations.get(SELECTED_NODE_ANNOTATION, "")
