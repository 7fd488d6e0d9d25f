"""Reserve and PreBind for delayed claims: the writes that point them at a node, and the wait until they are bound."""

from functools import partial

from msgspec.structs import replace

from berth.api.meta.objects import Json
from berth.api.types.storage import ObjectReference, PersistentVolume, PersistentVolumeClaim
from berth.api.well_known import BOUND_BY_CONTROLLER_ANNOTATION, SELECTED_NODE_ANNOTATION
from berth.scheduler.framework.results import ObjectGetter, ObjectWrite, Patch, PreBindError, Reservation
from berth.scheduler.plugins.volumes.claim_matching import ClaimMatch

type _StaticBinding = tuple[PersistentVolumeClaim, PersistentVolume]


def build_reservation(plugin_name: str, matches: list[ClaimMatch], row: int, node_name: str) -> Reservation | None:
    first_matches: dict[str, ClaimMatch] = {}
    for match in matches:
        first_matches.setdefault(match.claim.key, match)
    if not first_matches:
        return None
    bindings = [
        (claim, volumes[choices[row]]) for claim, volumes, choices in first_matches.values() if choices[row] >= 0
    ]
    provisioned_claims = [claim for claim, _, choices in first_matches.values() if choices[row] < 0]
    writes = [_build_claim_ref_write(claim, volume) for claim, volume in bindings if volume.spec.claim_ref is None]
    writes += [_build_annotation_write(claim, SELECTED_NODE_ANNOTATION, node_name, {}) for claim in provisioned_claims]
    awaited_objects = (*(match.claim for match in first_matches.values()), *(volume for _, volume in bindings))
    is_ready = partial(_are_claims_bound, bindings, provisioned_claims, node_name)
    return Reservation(plugin_name, tuple(writes), awaited_objects, is_ready, "binding volumes: ")


def _build_claim_ref_write(claim: PersistentVolumeClaim, volume: PersistentVolume) -> ObjectWrite:
    metadata = claim.metadata
    reference = ObjectReference(claim.group_version, claim.kind, metadata.namespace, metadata.name, metadata.uid)
    volume = replace(volume, spec=replace(volume.spec, claim_ref=reference))
    return _build_annotation_write(volume, BOUND_BY_CONTROLLER_ANNOTATION, "yes", {"spec": {"claimRef": reference}})


def _build_annotation_write(
    obj: PersistentVolume | PersistentVolumeClaim, key: str, value: str, other_changes: Json
) -> ObjectWrite:
    metadata = replace(obj.metadata, annotations={**obj.metadata.annotations, key: value})
    patch = Patch({"metadata": {"annotations": {key: value}}, **other_changes})
    return ObjectWrite(replace(obj, metadata=metadata), (patch,))


def _are_claims_bound(
    bindings: list[_StaticBinding], provisioned: list[PersistentVolumeClaim], node_name: str, get_object: ObjectGetter
) -> bool:
    for claim, volume in bindings:
        current = get_object(PersistentVolume, volume.key)
        reference = current.spec.claim_ref if current else None
        if reference is None or reference.uid not in ("", claim.metadata.uid):
            raise PreBindError(f'ClaimRef got reset for pv "{volume.key}"')
    claims = [_get_current_claim(claim, get_object) for claim in (*(claim for claim, _ in bindings), *provisioned)]
    for claim in claims[len(bindings) :]:
        if not claim.bound and claim.metadata.annotations.get(SELECTED_NODE_ANNOTATION) != node_name:
            raise PreBindError(f'provisioning failed for PVC "{claim.metadata.name}"')
    return all(claim.bound for claim in claims)


def _get_current_claim(claim: PersistentVolumeClaim, get_object: ObjectGetter) -> PersistentVolumeClaim:
    current = get_object(PersistentVolumeClaim, claim.key)
    if current is None or current.metadata.uid != claim.metadata.uid:
        raise PreBindError(f'persistentvolumeclaim "{claim.metadata.name}" not found')
    return current
