"""VolumeZone: a volume with zone or region labels is accessible only from nodes with the same labels."""

from collections.abc import Iterator, Sequence
from functools import partial

from berth.api.meta.selectors import Requirement
from berth.api.types.pods import Pod
from berth.api.types.storage import PersistentVolumeClaim
from berth.api.well_known import BETA_REGION, BETA_ZONE, REGION, ZONE
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult, PreFilterFailure
from berth.scheduler.plugins.volumes.lister import VolumePlugin

_CURRENT_LABELS = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}
_ZONE_CONFLICT = "node(s) had no available volume zone"


class VolumeZone(VolumePlugin):
    name = "VolumeZone"

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        super().prepare_pod(pod, state)
        if self.pre_filter_enabled:
            state.pre_filters += (self._check_volumes_exist,)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        results, nodes = [], self.nodes
        for claim in self._list_claims_with_volumes(pod):
            volume = self.storage.volumes.get(claim.spec.volume_name)
            for key, current_key in _CURRENT_LABELS.items():
                if volume is None or key not in volume.metadata.labels:
                    continue
                zone_requirement = Requirement(
                    key, "In", tuple(zone.strip() for zone in volume.metadata.labels[key].split("__"))
                )
                if "" in zone_requirement.values:
                    continue
                topology = nodes.get_topology(key)
                matches_current_key = topology.unlabeled & nodes.get_topology(current_key).match_requirement(
                    zone_requirement
                )
                unzoned_nodes = nodes.match_requirements(
                    Requirement(label, "DoesNotExist") for label in _CURRENT_LABELS
                )
                rejected_nodes = ~(topology.match_requirement(zone_requirement) | matches_current_key | unzoned_nodes)
                explain_row = partial(self._explain_row, claim, zone_requirement)
                results.append(FilterResult(self.name, rejected_nodes, _ZONE_CONFLICT, explain_row))
        return results

    def _check_volumes_exist(self, pod: Pod) -> PreFilterFailure | None:
        for claim in self._list_claims_with_volumes(pod):
            if (name := claim.spec.volume_name) not in self.storage.volumes:
                text = f"the claim {claim.key} is bound to the volume {name}, which does not exist"
                reason = FailureReason(self.name, text, FailureCause.MISSING_VOLUME, claim)
                return PreFilterFailure(f'persistentvolume "{name}" not found', reason)
        return None

    def _list_claims_with_volumes(self, pod: Pod) -> list[PersistentVolumeClaim]:
        """Generic ephemeral volumes are not checked."""
        names = {source.claim_name for volume in pod.spec.volumes if (source := volume.persistent_volume_claim)}
        return [
            claim for claim in self.storage.list_claims(pod) if claim.spec.volume_name and claim.metadata.name in names
        ]

    def _explain_row(self, claim: PersistentVolumeClaim, required: Requirement, row: int) -> Iterator[FailureReason]:
        text = f"the volume {claim.spec.volume_name} of claim {claim.key} is labelled {required}, and the node is not"
        yield FailureReason(self.name, text, FailureCause.VOLUME_ZONE, claim)
