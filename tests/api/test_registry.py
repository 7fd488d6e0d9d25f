"""The kind registry agrees with the API server's discovery data and schemas."""

import pytest

from berth.api.codec import from_document, get_pod_template
from berth.api.kinds import KINDS, find_preferred_kind
from berth.api.registry import SCALABLE_TYPES, TYPES_BY_KIND, WORKLOAD_TYPES, get_kind_entry, get_template_document
from berth.api.schema import find_schema


def test_scalable_types_are_the_kinds_with_a_scale_subresource():
    expected = {kind.kind for kind in KINDS if any(subresource.name == "scale" for subresource in kind.subresources)}
    assert {object_type.kind for object_type in SCALABLE_TYPES} == expected


@pytest.mark.parametrize(("kind", "object_type"), TYPES_BY_KIND.items())
def test_a_type_has_the_discovered_version_and_scope(kind, object_type):
    discovered = find_preferred_kind(kind)
    assert (object_type.group_version, object_type.namespaced) == (discovered.api_version, discovered.namespaced)


@pytest.mark.parametrize("object_type", WORKLOAD_TYPES)
def test_the_template_path_leads_to_the_pod_template(object_type):
    path = get_kind_entry(object_type.kind).template_path
    schema = find_schema(object_type.group_version, object_type.kind)
    for name in path:
        schema = schema.fields[name]
    assert schema.short_name == "PodTemplateSpec"

    document = template = {"metadata": {"labels": {"app": "web"}}}
    for name in reversed(path):
        document = {name: document}
    document |= {"apiVersion": object_type.group_version, "kind": object_type.kind}
    assert get_template_document(document) is template
    assert get_pod_template(from_document(document)).metadata.labels == {"app": "web"}


@pytest.mark.parametrize(
    "document",
    [
        pytest.param({"apiVersion": "example.com/v1", "kind": "Job", "spec": {"template": {"a": 1}}}, id="custom"),
        pytest.param({"apiVersion": "v1", "kind": "Pod", "spec": {}}, id="no template path"),
        pytest.param({"apiVersion": "apps/v1", "kind": "ControllerRevision", "data": [1]}, id="ill-typed"),
    ],
)
def test_a_document_without_a_pod_template_has_an_empty_one(document):
    assert get_template_document(document) == {}
