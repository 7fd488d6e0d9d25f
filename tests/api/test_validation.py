"""Validation errors and their messages. test_against_the_api_server.py compares them with a real API server."""

import random

import pytest

from berth.api.defaulting.documents import with_defaults
from berth.api.errors import InputError
from berth.api.validation import validate_document, validate_update
from berth.manifests.loader import read_cluster, read_manifests
from tests.api.mutations import generate_mutations, load_rich_documents, replace_field, walk_fields

DOCUMENTS_BY_KIND = {document["kind"]: document for document in reversed(load_rich_documents())}
POD_SPEC = "spec.template.spec"
MAIN_CONTAINER = f"{POD_SPEC}.containers.0"


def build_document(kind, field, value):
    return replace_field(
        DOCUMENTS_BY_KIND[kind], [int(segment) if segment.isdigit() else segment for segment in field.split(".")], value
    )


@pytest.mark.parametrize(
    ("kind", "field", "value", "expected_message"),
    [
        ("Deployment", "metadata.name", "Web", 'metadata.name: Invalid value: "Web": a lowercase RFC 1123 subdomain'),
        ("Deployment", "metadata.labels.app", "x" * 64, "must be no more than 63 characters"),
        ("Deployment", "spec.replicas", -1, "spec.replicas: Invalid value: -1: must be greater than or equal to 0"),
        ("Deployment", "spec.replicas", 1.5, "cannot unmarshal number into Go struct field DeploymentSpec.spec.repl"),
        ("Deployment", "spec.strategy.rollingUpdate.maxUnavailable", "0%", "may not be 0 when `maxSurge` is 0"),
        ("Deployment", "spec.strategy.type", "Recreate", "rollingUpdate: Forbidden: may not be specified"),
        ("Deployment", f"{POD_SPEC}.restartPolicy", "Never", 'Unsupported value: "Never": supported values: "Always"'),
        ("Deployment", f"{POD_SPEC}.tolerations.0.effect", "NoSchedule", "effect must be 'NoExecute'"),
        ("Deployment", f"{POD_SPEC}.tolerations.1.operator", "Equal", "operator must be Exists when `key` is empty"),
        ("Deployment", f"{POD_SPEC}.topologySpreadConstraints.0.maxSkew", 0, "must be greater than zero"),
        (
            "Deployment",
            f"{MAIN_CONTAINER}.resources.limits.cpu",
            "100m",
            "must be less than or equal to cpu limit of 100m",
        ),
        ("Deployment", f"{MAIN_CONTAINER}.resources.limits", {}, "Limit must be set for non overcommitable resources"),
        ("Deployment", f"{MAIN_CONTAINER}.ports.0.containerPort", 70000, "must be between 1 and 65535"),
        ("Deployment", f"{MAIN_CONTAINER}.volumeMounts.0.name", "scrach", 'volumeMounts[0].name: Not found: "scrach"'),
        (
            "DaemonSet",
            f"{MAIN_CONTAINER}.ports.0.hostPort",
            81,
            "must match `containerPort` when `hostNetwork` is true",
        ),
        ("StatefulSet", "spec.volumeClaimTemplates.0.spec.resources", {}, "resources[storage]: Required value"),
        ("Job", f"{POD_SPEC}.restartPolicy", None, 'restartPolicy: Required value: valid values: "OnFailure", "Never"'),
        ("Job", "spec.manualSelector", False, "`selector` not auto-generated"),
        ("Job", "metadata.name", "a.b", "will not able to create pod with invalid DNS label: a.b-3"),
        ("ResourceQuota", "spec.scopes", ["BestEffort"], "unsupported scope applied to resource"),
        ("CronJob", "spec.schedule", "* * *", "expected exactly 5 fields, found 3"),
        ("Service", "spec.ports.0.name", None, "spec.ports[0].name: Required value"),
        ("PodDisruptionBudget", "spec.minAvailable", 1, "minAvailable and maxUnavailable cannot be both set"),
        ("PriorityClass", "value", 2 * 10**9, "maximum allowed value of a user defined priority"),
        ("Node", "spec.taints.0.effect", "NoExcute", 'effect: Unsupported value: "NoExcute"'),
        ("Secret", "data.a", "plain text", "illegal base64 data"),
    ],
)
def test_one_invalid_field_gives_one_error(kind, field, value, expected_message):
    [error] = validate_document(build_document(kind, field, value))
    assert expected_message in str(error)


@pytest.mark.parametrize(
    ("kind", "field", "value", "expected_message"),
    [
        ("Deployment", "spec.replicas", 9, None),
        ("Deployment", "spec.selector.matchExpressions", [], "spec.selector: Invalid value"),
        ("Pod", "spec.containers.0.image", "b", None),
        ("Pod", "spec.tolerations", [{"operator": "Exists"}, {"key": "a"}], None),
        ("Pod", "spec.tolerations", [], "existing toleration can not be modified"),
        ("Pod", "spec.nodeName", "b", "pod updates may not change fields"),
        ("StatefulSet", f"{MAIN_CONTAINER}.image", "db:2", None),
        ("StatefulSet", "spec.serviceName", "other", "updates to statefulset spec for fields other than"),
        ("Job", "spec.parallelism", 1, None),
        ("Job", f"{MAIN_CONTAINER}.image", "b", "field is immutable"),
        ("PersistentVolumeClaim", "spec.resources.requests.storage", "1Gi", None),
        ("PersistentVolumeClaim", "spec.storageClassName", "slow", "spec is immutable after creation"),
        ("PriorityClass", "value", 1, "may not be changed in an update"),
    ],
)
def test_an_update_may_change_only_mutable_fields(kind, field, value, expected_message):
    old = with_defaults(DOCUMENTS_BY_KIND[kind])
    new = build_document(kind, field, value)
    if kind == "Pod":  # the stored pod has the pull policy that was defaulted from its first image
        new["spec"]["containers"][0]["imagePullPolicy"] = "Always"
    errors = validate_update(old, new)
    assert [expected_message in str(error) for error in errors] == ([True] if expected_message else [])


def test_cluster_ip_is_immutable():
    old, new = (build_document("Service", "spec.clusterIP", address) for address in ("10.0.0.1", "10.0.0.2"))
    assert [error.field for error in validate_update(old, new)] == ["spec.clusterIPs[0]"]
    assert validate_update(old, DOCUMENTS_BY_KIND["Service"]) == []


@pytest.mark.parametrize("document", DOCUMENTS_BY_KIND.values(), ids=DOCUMENTS_BY_KIND)
def test_defaulting_is_idempotent_and_does_not_mutate_its_input(document):
    before = repr(document)
    defaulted = with_defaults(document)
    assert (with_defaults(defaulted), validate_document(defaulted), repr(document)) == (defaulted, [], before)


@pytest.mark.parametrize("document", DOCUMENTS_BY_KIND.values(), ids=DOCUMENTS_BY_KIND)
def test_any_value_is_accepted_or_rejected_with_a_location(document):
    invalid_values = [
        None,
        "",
        "x" * 300,
        "9" * 5000 + "%",
        -(2**70),
        1e300,
        0,
        False,
        [],
        [None],
        [[]],
        {},
        {"a": None},
        "\n",
    ]
    rng = random.Random(0)
    for path, _ in walk_fields(document):
        mutated = replace_field(document, path, rng.choice(invalid_values))
        assert all(error.field and error.message for error in validate_document(mutated))
        for read in (read_manifests, read_cluster):
            try:
                assert len(read([mutated])) == 1
            except InputError as error:
                assert str(error).startswith("<object 1>: ")


@pytest.mark.parametrize("kind", ["Pod", "Job", "Service", "StatefulSet", "PersistentVolumeClaim"])
def test_update_validation_handles_every_valid_mutation(kind):
    valid = [new for _, _, new in generate_mutations(DOCUMENTS_BY_KIND[kind]) if not validate_document(new)]
    assert all(error.field for new in valid for error in validate_update(DOCUMENTS_BY_KIND[kind], new))
    assert not any(validate_update(new, new) for new in valid)
