"""Changes to the entries of a pod's `resourceClaims`: another name, a claim for each pod, or no claim."""

from collections.abc import Iterator
from itertools import count

from berth.analysis.device_references import get_reference, list_shared_names
from berth.analysis.fixes.changes import Change, ChangeKind, Cost
from berth.analysis.fixes.commands import build_template_from_claim_action
from berth.analysis.fixes.edits import REMOVE, Edit, NamedItem
from berth.analysis.fixes.generators.workloads import propose_quota_increase
from berth.analysis.fixes.targets import FixTarget
from berth.api.codec import to_document
from berth.api.meta.objects import Object, make_key
from berth.api.registry import get_template_document
from berth.api.suggestions import find_typo_correction
from berth.api.types.devices import ResourceClaim, ResourceClaimTemplate
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodResourceClaim
from berth.simulator.controllers.devices.controller import WAITING_PODS

_REFERENCE_FIELDS: dict[type[Object], str] = {
    ResourceClaim: "resourceClaimName",
    ResourceClaimTemplate: "resourceClaimTemplateName",
}
_CLAIM_PER_POD_TRADE_OFF = "Each pod gets devices of its own."


def propose_missing_claim_changes(target: FixTarget, node: Node, entry_name: str) -> Iterator[Change]:
    for entry in (entry for entry in target.spec.resource_claims if entry.name == entry_name):
        kind, name = get_reference(entry)
        if target.cluster.store.get(kind, make_key(target.namespace, name)):
            denials = (target.cluster.state[WAITING_PODS].get(pod.key) for pod in target.list_pending_pods())
            if denial := next(filter(None, denials), None):
                yield from propose_quota_increase(target, denial)
            continue
        yield _build_removal(target, entry)
        if new_name := find_typo_correction(name, list_shared_names(target.cluster, kind, target.namespace)):
            edits = _build_reference_edits(target, entry, kind, new_name)
            summary = f"use the {kind.kind} {new_name} instead of {name}"
            yield Change(ChangeKind.CORRECT_RESOURCE_CLAIM_NAME, summary, "", Cost.CORRECTION, edits)
        other_kind = ResourceClaimTemplate if kind is ResourceClaim else ResourceClaim
        if name in list_shared_names(target.cluster, other_kind, target.namespace):
            yield Change(
                ChangeKind.CORRECT_RESOURCE_CLAIM_NAME,
                f"change {_REFERENCE_FIELDS[kind]}: {name} to {_REFERENCE_FIELDS[other_kind]}",
                _CLAIM_PER_POD_TRADE_OFF
                if kind is ResourceClaim
                else "All pods that name the claim share its devices.",
                Cost.CORRECTION,
                _build_reference_edits(target, entry, other_kind, name),
            )


def propose_unavailable_claim_changes(target: FixTarget, node: Node, claim_key: str) -> Iterator[Change]:
    """Yield the change that replaces a shared claim, which is allocated on another node, with a template like it."""
    claim = target.cluster.store.get_all(ResourceClaim)[claim_key]
    if (entry := find_claim_entry(target, claim)) is None:
        return
    yield _build_removal(target, entry)
    if entry.resource_claim_name:
        taken_names = list_shared_names(target.cluster, ResourceClaimTemplate, target.namespace)
        names = (f"{claim.metadata.name}-template{f'-{number}' * (number > 1)}" for number in count(1))
        name = next(name for name in names if name not in taken_names)
        yield Change(
            ChangeKind.USE_CLAIM_TEMPLATE,
            f"use a ResourceClaimTemplate instead of the shared claim {claim.metadata.name}",
            _CLAIM_PER_POD_TRADE_OFF,
            Cost.RELAXATION,
            _build_reference_edits(target, entry, ResourceClaimTemplate, name),
            (build_template_from_claim_action(claim, name),),
        )


def propose_claim_removal(target: FixTarget, claim: ResourceClaim) -> Iterator[Change]:
    if entry := find_claim_entry(target, claim):
        yield _build_removal(target, entry)


def propose_pool_changes(target: FixTarget, node: Node) -> Iterator[Change]:
    """Only its driver can repair a pool, so the pod can at most do without its devices."""
    return (_build_removal(target, entry) for entry in target.spec.resource_claims)


def find_claim_entry(target: FixTarget, claim: ResourceClaim) -> PodResourceClaim | None:
    """Return the entry of `target.spec` that `claim` serves, or None, as for the claim of an extended resource."""
    owner, name = claim.metadata.controller, claim.metadata.name
    pod = target.cluster.store.get(Pod, make_key(target.namespace, owner.name)) if owner else None
    for entry in target.spec.resource_claims:
        if (pod.get_resource_claim_name(entry) if pod else entry.resource_claim_name) == name:
            return entry
    return None


def _build_reference_edits(
    target: FixTarget, entry: PodResourceClaim, kind: type[Object], name: str
) -> tuple[Edit, ...]:
    return tuple(
        target.build_spec_edit(("resourceClaims", NamedItem(entry.name), field), name if other is kind else REMOVE)
        for other, field in _REFERENCE_FIELDS.items()
    )


def _build_removal(target: FixTarget, entry: PodResourceClaim) -> Change:
    """Return the change that removes `entry`, and each container's references to it."""
    document = to_document(target.owner)
    spec = (document if target.is_pod else get_template_document(document) or {}).get("spec", {})
    edits = [target.build_spec_edit(("resourceClaims", NamedItem(entry.name)), REMOVE)]
    edits += [
        target.build_spec_edit((field, NamedItem(container["name"]), "resources", "claims", index), REMOVE)
        for field in ("containers", "initContainers")
        for container in spec.get(field) or ()
        for index, reference in enumerate((container.get("resources") or {}).get("claims") or ())
        if reference.get("name") == entry.name
    ]
    summary, trade_off = f"drop {entry.name} from resourceClaims", "The pod runs without those devices."
    return Change(ChangeKind.REMOVE_RESOURCE_CLAIM, summary, trade_off, Cost.UNSAFE + 1, tuple(edits))
