"""`berth up -f`: `kubectl apply`, with every kind that the simulator does not model written through the lab's API."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from berth.api.errors import InputError
from berth.api.kinds import Kind
from berth.api.meta.objects import Json, Namespace, get_unstructured_table
from berth.api.patch.patches import apply_three_way_merge
from berth.lab import bootstrap
from berth.lab.apiserver.request_info import RequestTarget
from berth.lab.apiserver.validation import WriteOptions
from berth.lab.apiserver.writes import WriteHandler
from berth.lab.resources.conversion import build_served_document
from berth.lab.resources.registry import DEFINITION_TABLE, METRICS_KINDS, ResourceRegistry, get_kind_table
from berth.manifests.documents import Manifest
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster
from berth.simulator.kubectl import apply


def apply_manifests(cluster: Cluster, manifests: list[Manifest], default_namespace: str, notes: list[str]) -> None:
    """Apply the CustomResourceDefinitions, then the rest."""
    registry = cluster.add_controller(ResourceRegistry(cluster))
    write_document = partial(_write_document, WriteHandler(registry, lambda _dry_run: nullcontext()))
    existing_namespaces = set(cluster.store.get_all(Namespace))
    if definitions := [manifest for manifest in manifests if _is_definition(manifest.document)]:
        apply.apply_manifests(cluster, definitions, write_document)
        cluster.dispatch_changes()
    other_manifests = [manifest for manifest in manifests if not _is_definition(manifest.document)]
    apply.apply_manifests(cluster, _resolve_scopes(registry, other_manifests, default_namespace, notes), write_document)
    for name in sorted(cluster.store.get_all(Namespace).keys() - existing_namespaces):
        bootstrap.ensure_service_account(cluster, name)


def _is_definition(document: Json) -> bool:
    return get_unstructured_table(document["apiVersion"], document["kind"]) == DEFINITION_TABLE


def _find_served_kind(registry: ResourceRegistry, document: Json) -> Kind | None:
    name = (document["apiVersion"], document["kind"])
    served_kinds = (kind for kind in registry.list_kinds() if kind not in METRICS_KINDS)
    return next((kind for kind in served_kinds if (kind.api_version, kind.kind) == name), None)


def _resolve_scopes(
    registry: ResourceRegistry, manifests: list[Manifest], default_namespace: str, notes: list[str]
) -> Iterator[Manifest]:
    """Yield the manifests of served kinds, each with a namespace if and only if its kind is namespaced."""
    for manifest in manifests:
        document, metadata = manifest.document, manifest.document["metadata"]
        if (kind := _find_served_kind(registry, document)) is None:
            notes.append(
                f"{manifest.origin}: {document['kind']} {metadata.get('name', '')!r} was not applied: "
                f"no CustomResourceDefinition serves its kind in {document['apiVersion']}"
            )
            continue
        if kind.namespaced:
            metadata["namespace"] = metadata.get("namespace") or default_namespace
        else:
            metadata.pop("namespace", None)
        yield manifest


def _write_document(writes: WriteHandler, manifest: Manifest, document: Json, last_applied: Json | None) -> None:
    kind, metadata = _find_served_kind(writes.registry, document), document["metadata"]
    assert kind is not None
    target = RequestTarget(kind, metadata.get("namespace", ""), metadata.get("name", ""))
    options = WriteOptions({"fieldValidation": "Strict"}, "kubectl-client-side-apply")
    try:
        if old := writes.cluster.store.tables[get_kind_table(kind)].get(target.key):
            writes.update_object(
                target, old, apply_three_way_merge(last_applied, document, build_served_document(old, kind)), options
            )
        else:
            writes.create_object(target, document, options)
    except StatusError as error:
        if error.denial is not None:  # reported by `apply_manifests`, as for a modelled kind
            raise
        raise InputError(f"{manifest.origin}: {error}") from None
