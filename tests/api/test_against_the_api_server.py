"""Defaulting and validation, compared with a real API server through dry runs."""

import copy

import pytest

from berth.api.defaulting.documents import with_template_defaults
from berth.api.defaulting.feature_gates import prepare_for_storage
from berth.api.kinds import find_kind
from berth.api.validation import validate_document, validate_update
from reference.control_plane import ApiError, ControlPlane
from tests.api.mutations import generate_mutations, load_rich_documents, replace_field
from tests.releases import RECORDED_RELEASE

pytestmark = pytest.mark.kubernetes
DOCUMENTS = pytest.mark.parametrize("document", load_rich_documents(), ids=lambda document: document["kind"])
DRY_RUN = "?dryRun=All&fieldValidation=Strict"

# What the server allocates or generates, which is not defaulting.
SERVER_ASSIGNED_FIELDS = {
    "metadata": ["uid", "creationTimestamp", "generation", "managedFields", "resourceVersion"],
    "spec": ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "finalizers"],
}


@pytest.fixture(scope="module")
def control_plane(kubernetes_bin):
    with ControlPlane() as control_plane:
        control_plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "stored"}})
        yield control_plane


def get_collection_path(document):
    kind = find_kind(document["apiVersion"], document["kind"])
    root = f"/apis/{kind.api_version}" if kind.group else "/api/v1"
    namespace = (document["metadata"] or {}).get("namespace", "default")
    return f"{root}/namespaces/{namespace}/{kind.plural}" if kind.namespaced else f"{root}/{kind.plural}"


def get_dry_run_error(control_plane, method, path, document):
    try:
        control_plane.request(method, path + DRY_RUN, document)
    except ApiError as error:
        return str(error)
    return ""


def remove_server_fields(document):
    document = copy.deepcopy(document)
    document.pop("status", None)
    for section, names in SERVER_ASSIGNED_FIELDS.items():
        for name in names:
            document.get(section, {}).pop(name, None)
    if document["kind"] == "DaemonSet":
        document["metadata"].pop("annotations", None)  # the template generation
    if "generateName" in document["metadata"]:
        document["metadata"].pop("name", None)
    return document


@DOCUMENTS
def test_defaults_match_the_api_server(control_plane, document):
    stored = control_plane.request("POST", get_collection_path(document) + DRY_RUN, document)
    assert remove_server_fields(prepare_for_storage(document, RECORDED_RELEASE)) == remove_server_fields(stored)
    if document.get("spec", {}).get("template"):
        assert with_template_defaults(
            prepare_for_storage(document, RECORDED_RELEASE)["spec"]["template"]
        ) == with_template_defaults(stored["spec"]["template"])


@DOCUMENTS
def test_the_server_rejects_every_create_that_validation_rejects(control_plane, document):
    rejected = [
        (path, value, mutated)
        for path, value, mutated in generate_mutations(document)
        if validate_document(mutated, RECORDED_RELEASE)
    ]
    assert rejected
    assert [
        (path, value)
        for path, value, mutated in rejected
        if not get_dry_run_error(control_plane, "POST", get_collection_path(mutated), mutated)
    ] == []


@DOCUMENTS
def test_the_server_rejects_every_update_that_validation_rejects(control_plane, document):
    metadata = {"name": f"stored-{document['metadata'].get('name', 'set')}", "namespace": "stored"}
    document = replace_field(document, ("metadata",), metadata)
    stored = control_plane.request("POST", get_collection_path(document), document)
    del stored["metadata"]["managedFields"]
    path = f"{get_collection_path(document)}/{metadata['name']}"
    try:
        assert validate_document(stored, RECORDED_RELEASE) == validate_update(stored, stored) == []
        assert [
            (field, value)
            for field, value, new in generate_mutations(stored)
            if field[0] not in ("metadata", "status")
            and not validate_document(new, RECORDED_RELEASE)
            and validate_update(stored, new)
            and not get_dry_run_error(control_plane, "PUT", path, new)
        ] == []
    finally:
        control_plane.request("DELETE", path + "?gracePeriodSeconds=0")
