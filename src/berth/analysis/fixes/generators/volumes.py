"""Changes for missing, unbound and unusable claims, and for disk conflicts."""

from collections.abc import Iterator

from berth.analysis.fixes.changes import Change, ChangeKind, Cost
from berth.analysis.fixes.commands import build_create_action
from berth.analysis.fixes.edits import Edit, NamedItem
from berth.analysis.fixes.generators.capacity import propose_new_nodes
from berth.analysis.fixes.generators.pod_topology import propose_pod_deletion
from berth.analysis.fixes.targets import ADDED_NODES, FixTarget
from berth.api.codec import to_document
from berth.api.meta.objects import Json
from berth.api.suggestions import find_typo_correction
from berth.api.types.nodes import Node
from berth.api.types.storage import NO_PROVISIONER, PersistentVolumeClaim, StorageClass, Volume
from berth.api.well_known import DEFAULT_CLASS_ANNOTATION, HOSTNAME_LABEL
from berth.scheduler.cache.exclusive_resources import get_claim_resource_key

_NEW_CLAIM_SPEC: Json = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_MAX_STORAGE_CLASSES = 3
_COPIED_CLASS_FIELDS = (
    "provisioner",
    "parameters",
    "reclaimPolicy",
    "mountOptions",
    "allowVolumeExpansion",
    "allowedTopologies",
    "volumeBindingMode",
)


def propose_missing_claim_changes(target: FixTarget, node: Node, claim_key: str) -> Iterator[Change]:
    name = claim_key.partition("/")[2]
    if not (volumes := _list_claim_volumes(target, name)):
        return
    yield from _propose_empty_dir(target, volumes)
    claims = target.cluster.store.get_all(PersistentVolumeClaim).values()
    known_names = (claim.metadata.name for claim in claims if claim.metadata.namespace == target.namespace)
    if new_name := find_typo_correction(name, known_names):
        edits = tuple(
            target.build_spec_edit(("volumes", NamedItem(volume.name), "persistentVolumeClaim", "claimName"), new_name)
            for volume in volumes
        )
        summary, trade_off = f"use the claim {new_name} instead of {name}", f"The pod uses the data of {new_name}."
        yield Change(ChangeKind.CORRECT_CLAIM_NAME, summary, trade_off, Cost.CORRECTION, edits)
    storage_classes = _rank_storage_classes(target)
    trade_off = "The volume starts empty, and 1Gi is a placeholder: set the size that it needs."
    document: Json = {"apiVersion": "v1", "kind": PersistentVolumeClaim.kind}
    document["metadata"] = {"name": name, "namespace": target.namespace}
    for rank, storage_class in enumerate(storage_classes):
        action = build_create_action(document | {"spec": _NEW_CLAIM_SPEC | {"storageClassName": storage_class.key}})
        summary = f"create the claim {name} of class {storage_class.key}"
        yield Change(ChangeKind.CREATE_CLAIM, summary, trade_off, Cost.ADDITION + rank / 10, actions=(action,))
    if not storage_classes:
        action = build_create_action(document | {"spec": _NEW_CLAIM_SPEC})
        trade_off += " It needs a default StorageClass."
        yield Change(ChangeKind.CREATE_CLAIM, f"create the claim {name}", trade_off, Cost.ADDITION, actions=(action,))


def propose_unbound_claim_changes(target: FixTarget, node: Node, claim: PersistentVolumeClaim) -> Iterator[Change]:
    yield from propose_unusable_claim_changes(target, node, claim)
    if claim.spec.volume_name:
        return
    class_name = claim.class_name
    missing_name = "" if class_name in target.cluster.store.get_all(StorageClass) else class_name
    for rank, storage_class in enumerate(_rank_storage_classes(target, missing_name)):
        if (new_name := storage_class.key) == class_name:
            continue
        summary = f"give the claim {claim.metadata.name} the class {new_name}"
        if class_name:
            summary += f" instead of {class_name}"
        edits = (Edit((claim.kind, claim.key), ("spec", "storageClassName"), new_name),)
        if find_typo_correction(missing_name, [new_name]):
            yield Change(ChangeKind.CHANGE_STORAGE_CLASS, summary, "", Cost.CORRECTION, edits)
        else:
            trade_off = f"Its volume is of the class {new_name}, which may be slower or more expensive."
            yield Change(ChangeKind.CHANGE_STORAGE_CLASS, summary, trade_off, Cost.ADDITION + 1 + rank / 10, edits)
        if missing_name and not rank:
            yield _build_class_copy(storage_class, missing_name)
    if HOSTNAME_LABEL in node.metadata.labels and node.key not in target.cluster.state[ADDED_NODES]:
        yield _build_host_path_change(claim, node)


def propose_unusable_claim_changes(target: FixTarget, node: Node, claim: PersistentVolumeClaim) -> Iterator[Change]:
    return _propose_empty_dir(target, _list_claim_volumes(target, claim.metadata.name))


def propose_claim_in_use_changes(target: FixTarget, node: Node, claim: PersistentVolumeClaim) -> Iterator[Change]:
    pods_by_resource = target.scheduler.cache.pod_index.by_resource
    yield from propose_pod_deletion(tuple(pods_by_resource.get(get_claim_resource_key(claim.key), {}).values()))
    yield from propose_unusable_claim_changes(target, node, claim)


def propose_disk_conflict_changes(target: FixTarget, node: Node, volume: Volume) -> Iterator[Change]:
    yield from propose_new_nodes(target, node)
    yield from _propose_empty_dir(target, [volume])


def _list_claim_volumes(target: FixTarget, claim_name: str) -> list[Volume]:
    return [volume for volume in target.spec.volumes if volume.get_claim_name(target.workload.name) == claim_name]


def _rank_storage_classes(target: FixTarget, missing_name: str = "") -> list[StorageClass]:
    """Return the classes to propose, best first, starting with the one of which `missing_name` is a typo.

    Other classes that provision immediately are omitted if the cluster has a WaitForFirstConsumer class.
    """
    storage_classes = target.cluster.store.get_all(StorageClass)
    corrected_name = find_typo_correction(missing_name, storage_classes)

    def get_sort_key(storage_class: StorageClass) -> tuple[object, ...]:
        return (
            storage_class.key != corrected_name,
            storage_class.provisioner == NO_PROVISIONER,
            _provisions_immediately(storage_class),
            storage_class.metadata.annotations.get(DEFAULT_CLASS_ANNOTATION) != "true",
            storage_class.key,
        )

    has_delayed_binding = any(other.volume_binding_mode != "Immediate" for other in storage_classes.values())
    eligible_classes = (
        storage_class
        for storage_class in storage_classes.values()
        if storage_class.key == corrected_name or not (has_delayed_binding and _provisions_immediately(storage_class))
    )
    return sorted(eligible_classes, key=get_sort_key)[:_MAX_STORAGE_CLASSES]


def _provisions_immediately(storage_class: StorageClass) -> bool:
    """Return whether volumes are provisioned before scheduling, possibly in another zone than the simulated one."""
    return storage_class.volume_binding_mode == "Immediate" and storage_class.provisioner != NO_PROVISIONER


def _build_class_copy(original: StorageClass, name: str) -> Change:
    original_document = to_document(original)
    document = {"apiVersion": original.group_version, "kind": original.kind, "metadata": {"name": name}}
    document |= {field: original_document[field] for field in _COPIED_CLASS_FIELDS if field in original_document}
    return Change(
        ChangeKind.CREATE_STORAGE_CLASS,
        f"create the StorageClass {name} as a copy of {original.key}",
        f"Its volumes are those of {original.key}, whatever the name {name} implies.",
        Cost.FEATURE_LOSS - 1,
        actions=(build_create_action(document),),
    )


def _build_host_path_change(claim: PersistentVolumeClaim, node: Node) -> Change:
    metadata = claim.metadata
    name = f"{metadata.namespace}-{metadata.name}"
    node_requirement = {"key": HOSTNAME_LABEL, "operator": "In", "values": [node.metadata.labels[HOSTNAME_LABEL]]}
    spec = {
        "capacity": {"storage": str(claim.spec.resources.requests.get("storage", "1Gi"))},
        "accessModes": list(claim.spec.access_modes),
        "storageClassName": claim.class_name,
        "claimRef": {"namespace": metadata.namespace, "name": metadata.name},
        "hostPath": {"path": f"/var/lib/volumes/{name}", "type": "DirectoryOrCreate"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node_requirement]}]}},
    }
    document = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
    return Change(
        ChangeKind.CREATE_VOLUME,
        f"create a hostPath volume on {node.key} for the claim {metadata.name}",
        f"The data is on the disk of {node.key}, and the pod can run nowhere else.",
        Cost.NEW_CAPACITY + 1,
        actions=(build_create_action(document),),
    )


def _propose_empty_dir(target: FixTarget, volumes: list[Volume]) -> Iterator[Change]:
    if volumes:
        edits = tuple(
            target.build_spec_edit(("volumes", NamedItem(volume.name)), {"name": volume.name, "emptyDir": {}})
            for volume in volumes
        )
        summary = f"replace the volume {volumes[0].name} with an emptyDir"
        trade_off = "The pod starts without its data, and what it writes is lost with it."
        yield Change(ChangeKind.USE_EMPTY_DIR, summary, trade_off, Cost.UNSAFE, edits)
