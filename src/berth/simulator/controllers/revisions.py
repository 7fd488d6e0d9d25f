"""ControllerRevisions: the template history of a StatefulSet or DaemonSet."""

from collections.abc import Container

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from berth.api.codec import decode_template
from berth.api.meta.objects import ObjectMeta, make_key
from berth.api.registry import get_template_document
from berth.api.types.workloads import ControllerRevision, DaemonSet, StatefulSet
from berth.api.well_known import CHANGE_CAUSE_ANNOTATION, CONTROLLER_HASH_LABEL, REVISION_HASH_LABEL
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.names import generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.templates import (
    build_controller_reference,
    compute_hash,
    encode_document,
    find_equivalent_template,
)

type RevisionOwner = StatefulSet | DaemonSet
_MAX_PREFIX_LENGTH = 223


def list_revisions(cluster: Cluster, owner: RevisionOwner) -> list[ControllerRevision]:
    """Return the revisions of `owner`, newest first."""
    revisions = cluster.store.list_owned(ControllerRevision, owner.metadata.uid)
    return sorted(revisions, key=lambda revision: (-revision.revision, revision.key))


def extract_template(revision: ControllerRevision) -> Raw:
    """Return the pod template in `revision`, or an empty one if its data has another structure."""
    template = get_template_document({"kind": revision.kind, "data": msgspec.json.decode(revision.data)})
    return encode_document({key: value for key, value in template.items() if key != "$patch"})


def get_hash_label(owner: RevisionOwner, revision: ControllerRevision) -> str:
    """Return the `controller-revision-hash` label value of the pods of `revision`."""
    meta = revision.metadata
    return meta.name if isinstance(owner, StatefulSet) else meta.labels.get(REVISION_HASH_LABEL, meta.name)


def find_matching_revision(owner: RevisionOwner, revisions: list[ControllerRevision]) -> ControllerRevision | None:
    index = find_equivalent_template(owner.spec.template, list(map(extract_template, revisions)))
    return None if index is None else revisions[index]


def ensure_current_revision(cluster: Cluster, owner: RevisionOwner) -> ControllerRevision:
    """Return the revision with the template of `owner`, creating it or, after a rollback, making it the newest."""
    revisions = list_revisions(cluster, owner)
    existing_revision, next_number = (
        find_matching_revision(owner, revisions),
        revisions[0].revision + 1 if revisions else 1,
    )
    if existing_revision is not None:
        return (
            existing_revision
            if existing_revision is revisions[0]
            else cluster.store.put(replace(existing_revision, revision=next_number))
        )
    collision_count = 0
    while True:
        revision = build_revision(cluster, owner, compute_hash(owner.spec.template, collision_count), next_number)
        if cluster.store.get(ControllerRevision, revision.key) is None:
            return cluster.store.put(revision)
        collision_count += 1


def build_revision(
    cluster: Cluster, owner: RevisionOwner, suffix: str, number: int, name: str = ""
) -> ControllerRevision:
    template, namespace = owner.spec.template, owner.metadata.namespace
    hash_label = {CONTROLLER_HASH_LABEL if isinstance(owner, StatefulSet) else REVISION_HASH_LABEL: suffix}
    annotations = {key: text for key, text in owner.metadata.annotations.items() if key == CHANGE_CAUSE_ANNOTATION}
    name = name or f"{owner.metadata.name[:_MAX_PREFIX_LENGTH]}-{suffix}"
    meta = ObjectMeta(
        name, namespace, generate_uid(cluster), decode_template(template).metadata.labels | hash_label, annotations
    )
    return ControllerRevision(
        metadata=replace(
            meta, owner_references=(build_controller_reference(owner),), creation_timestamp=cluster.timestamp
        ),
        api_version=ControllerRevision.group_version,
        key=make_key(namespace, name),
        revision=number,
        data=encode_document({"spec": {"template": msgspec.json.decode(template) | {"$patch": "replace"}}}),
    )


def prune_history(cluster: Cluster, owner: RevisionOwner, hashes_in_use: Container[str]) -> None:
    unused_revisions = [
        revision for revision in list_revisions(cluster, owner) if get_hash_label(owner, revision) not in hashes_in_use
    ]
    for revision in unused_revisions[max(owner.spec.revision_history_limit, 0) :]:
        operations.delete_object(cluster, revision)
