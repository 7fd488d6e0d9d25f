"""Pod templates: comparison, hashing, and conversion between templates and pods."""

from functools import lru_cache

import msgspec
from msgspec import Raw

from berth.api.codec import decode_template, decode_template_labels, to_document
from berth.api.meta.objects import Json, Labels, Object, ObjectMeta, OwnerReference
from berth.api.types.pods import Pod, PodSpec, PodTemplateSpec
from berth.api.well_known import POD_TEMPLATE_HASH_LABEL
from berth.simulator.apiserver.names import compute_template_hash
lazy from berth.api.defaulting.documents import with_template_defaults

_ADMISSION_FIELDS = ("nodeName", "priority", "preemptionPolicy", "overhead")


def encode_document(document: Json) -> Raw:
    return Raw(msgspec.json.encode(document, order="sorted"))


def add_template_labels(template: Raw, labels: Labels) -> Raw:
    return encode_document(_replace_labels(template, decode_template(template).metadata.labels | labels))


def compute_hash(template: Raw, collision_count: int = 0) -> str:
    return compute_template_hash(_strip_hash_label(bytes(template)), collision_count)


def find_equivalent_template(template: Raw, candidates: list[Raw]) -> int | None:
    """Return the index of the first of `candidates` that equals `template`, ignoring the hash label and defaults."""
    for normalize in (_strip_hash_label, _apply_defaults):
        for index, candidate in enumerate(candidates):
            if normalize(bytes(candidate)) == normalize(bytes(template)):
                return index
    return None


def build_controller_reference(owner: Object) -> OwnerReference:
    return OwnerReference(owner.group_version, owner.kind, owner.metadata.name, owner.metadata.uid, True, True)


def build_pod(
    template: PodTemplateSpec,
    owner: Object,
    *,
    name: str = "",
    labels: Labels | None = None,
    spec: PodSpec | None = None,
) -> Pod:
    """Return a new, unstored pod of `owner`. `labels` are added to those of `template`; `spec` replaces its spec."""
    template_meta = template.metadata
    meta = ObjectMeta(
        name=name,
        namespace=owner.metadata.namespace,
        labels=template_meta.labels | labels if labels else template_meta.labels,
        annotations=template_meta.annotations,
        owner_references=(build_controller_reference(owner),),
        generate_name=f"{owner.metadata.name}-",
        finalizers=template_meta.finalizers,
    )
    return Pod(metadata=meta, api_version=Pod.group_version, source=template.source, spec=spec or template.spec)


def infer_template(pod: Pod) -> Raw:
    """Return the closest approximation of the template that `pod` was created from."""
    spec = {key: value for key, value in to_document(pod).get("spec", {}).items() if key not in _ADMISSION_FIELDS}
    return encode_document(
        {"metadata": {"labels": pod.metadata.labels, "annotations": pod.metadata.annotations}, "spec": spec}
    )


@lru_cache(maxsize=1 << 12)
def _strip_hash_label(text: bytes) -> bytes:
    labels = decode_template_labels(text)
    labels.pop(POD_TEMPLATE_HASH_LABEL, None)
    return bytes(encode_document(_replace_labels(Raw(text), labels)))


def _replace_labels(template: Raw, labels: Labels) -> Json:
    document: Json = msgspec.json.decode(template)
    return document | {"metadata": (document.get("metadata") or {}) | {"labels": labels}}


@lru_cache(maxsize=1 << 12)
def _apply_defaults(text: bytes) -> bytes:
    return bytes(encode_document(with_template_defaults(msgspec.json.decode(_strip_hash_label(text)))))
