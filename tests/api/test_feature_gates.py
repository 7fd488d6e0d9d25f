import pytest

import berth
from berth.api.defaulting.feature_gates import _GATED_FIELDS, prepare_for_storage
from berth.api.kinds import KINDS, find_kind, list_served_kinds
from berth.api.releases import RELEASES, get_release
from berth.api.schema import _load_definition, _load_schema_index, find_schema, read_openapi_document
from berth.api.validation import validate_document
from reference.control_plane import ApiError, ControlPlane
from tests.api.gated_documents import GATED_CASES, get_path_value

KEPT, DROPPED, UNKNOWN, INVALID = "kept", "dropped", "unknown", "invalid"
# The outcomes in 1.34 to 1.37. Those of 1.34 and 1.37 were recorded from their API servers. Those of 1.35 and 1.36 come
# from the 1.37 server emulating them, except UNKNOWN, which follows their OpenAPI documents.
CASES_BY_OUTCOMES = {
    (DROPPED, KEPT, KEPT, KEPT): (
        *("hostnameOverride", "restartPolicy", "init restartPolicy", "restartPolicyRules", "image volume"),
        "nodeAllocatableUpdatePeriodSeconds",
    ),
    (DROPPED, DROPPED, KEPT, KEPT): (
        *("extendedResourceName", "device taints", "allowMultipleAllocations", "requestPolicy", "bindsToNode"),
        *("bindingConditions", "consumesCounters", "request capacity"),
    ),
    (DROPPED, DROPPED, DROPPED, KEPT): ("clusterTrustBundle", "podCertificate", "maxUnavailable"),
    (DROPPED, DROPPED, DROPPED, DROPPED): ("stopSignal",),
    (DROPPED, INVALID, KEPT, KEPT): ("RestartAllContainers",),
    (INVALID, KEPT, KEPT, KEPT): ("fileKeyRef",),
    (INVALID, INVALID, KEPT, KEPT): ("perDeviceNodeSelection",),
    (INVALID, INVALID, INVALID, INVALID): ("toleration Gt", "toleration typo", "Recreate"),
    (UNKNOWN, KEPT, KEPT, KEPT): ("serviceAccountTokenInSecrets",),
    (UNKNOWN, DROPPED, KEPT, KEPT): ("declaredFeatures",),
    (UNKNOWN, UNKNOWN, DROPPED, KEPT): ("preventPodSchedulingIfMissing",),
    (UNKNOWN, UNKNOWN, DROPPED, DROPPED): ("schedulingGroup",),
    (UNKNOWN, UNKNOWN, UNKNOWN, KEPT): ("runningInUserNamespace",),
    (UNKNOWN, UNKNOWN, UNKNOWN, DROPPED): (
        *("clusterTrustBundle user", "podCertificate user", "downwardAPI user", "item user"),
        *("projected defaultUser", "configMap defaultUser", "secret defaultUser", "downwardAPI defaultUser"),
        *("emptyDir mode", "bindMountOptions", "grpc mode", "httpGet protocol"),
        *("evictionResponders", "Job scheduling", "podPreemptionPolicy"),
    ),
}
EXPECTED_OUTCOMES = {
    name: dict(zip(RELEASES, outcomes, strict=True)) for outcomes, names in CASES_BY_OUTCOMES.items() for name in names
}


def get_outcome(document, path, release):
    if errors := validate_document(document, release):
        return UNKNOWN if errors[0].stage == "unknown-field" else INVALID
    return KEPT if get_path_value(prepare_for_storage(document, release), path) else DROPPED


def fetch_outcome(control_plane, document, path):
    kind = find_kind(document["apiVersion"], document["kind"])
    url = (
        f"/{'apis' if kind.group else 'api'}/{kind.api_version}{'/namespaces/default' * kind.namespaced}/{kind.plural}"
    )
    try:
        stored = control_plane.request("POST", f"{url}?dryRun=All&fieldValidation=Strict", document)
    except ApiError as error:
        return {400: UNKNOWN, 422: INVALID}[error.status]
    return KEPT if get_path_value(stored, path) else DROPPED


@pytest.mark.parametrize("name", GATED_CASES)
def test_a_gated_field_has_the_recorded_outcome_in_each_release(name):
    outcomes = {version: get_outcome(*GATED_CASES[name], release) for version, release in RELEASES.items()}
    assert outcomes == EXPECTED_OUTCOMES[name]


@pytest.mark.kubernetes
def test_the_recorded_outcomes_are_those_of_the_api_server(kubernetes_bin):
    with ControlPlane() as control_plane:
        version = get_release(control_plane.request("GET", "/version")["gitVersion"]).version
        outcomes = {name: fetch_outcome(control_plane, *case) for name, case in GATED_CASES.items()}
    assert outcomes == {name: expected[version] for name, expected in EXPECTED_OUTCOMES.items()}


def test_every_gated_field_is_in_some_schema():
    known_fields = {
        f"{name.rpartition('.')[2]}.{field}"
        for name, definitions in _load_schema_index().types.items()
        for version in definitions
        for field in _load_definition(name, version).fields
    }
    assert {name for names in _GATED_FIELDS.values() for name in names} <= known_fields


@pytest.mark.parametrize(("version", "suffix"), [("1.34", '"Exists"'), ("1.35", '"Exists", "Lt", "Gt"')])
def test_a_comparison_operator_gets_the_message_of_the_release(version, suffix):
    [error] = validate_document(GATED_CASES["toleration Gt"][0], RELEASES[version])
    assert str(error) == f'spec.tolerations[0].operator: Unsupported value: "Gt": supported values: "Equal", {suffix}'


def test_an_update_keeps_a_disabled_field_that_is_in_use():
    document, path = GATED_CASES["hostnameOverride"]
    assert get_path_value(prepare_for_storage(document, RELEASES["1.34"], old=document), path) == "host"


def test_a_disabled_image_volume_is_dropped_with_its_mounts():
    spec = prepare_for_storage(GATED_CASES["image volume"][0], RELEASES["1.34"])["spec"]
    assert "volumes" not in spec
    assert "volumeMounts" not in spec["containers"][0]


@pytest.mark.parametrize(("version", "expected"), [("1.36", {}), ("1.37", {"maxUnavailable": 1})])
def test_max_unavailable_has_a_default_only_where_it_is_enabled(version, expected):
    document = GATED_CASES["maxUnavailable"][0]
    stored = prepare_for_storage(document | {"spec": document["spec"] | {"updateStrategy": {}}}, RELEASES[version])
    assert stored["spec"]["updateStrategy"]["rollingUpdate"] == {"partition": 0} | expected


def test_an_unknown_field_names_the_release_that_adds_it():
    with pytest.raises(berth.InputError, match=r"added in Kubernetes 1\.36, and the version is 1\.34"):
        berth.plan(GATED_CASES["schedulingGroup"][0], kubernetes_version="1.34")


@pytest.mark.parametrize(
    ("api_version", "kind", "unserved_version", "first_version"),
    [
        ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", "1.35", "1.36"),
        ("resource.k8s.io/v1", "DeviceTaintRule", "1.36", "1.37"),
    ],
)
def test_a_kind_is_rejected_before_the_release_that_serves_it(api_version, kind, unserved_version, first_version):
    spec = {"taint": {"key": "repair", "effect": "NoSchedule"}} if kind == "DeviceTaintRule" else {}
    document = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    assert berth.plan(document, kubernetes_version=first_version).ok
    with pytest.raises(berth.InputError, match=f"no matches for kind .*\n.* served from Kubernetes {first_version}"):
        berth.plan(document, kubernetes_version=unserved_version)


@pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
def test_every_served_kind_has_a_schema_and_is_in_the_latest_release(release):
    kinds = list_served_kinds(release)
    assert {(kind.api_version, kind.kind) for kind in kinds} <= {(kind.api_version, kind.kind) for kind in KINDS}
    assert all("metadata" in find_schema(kind.api_version, kind.kind, release).fields for kind in kinds)
    assert (b'"schedulingGroup"' in read_openapi_document("v1", release)) == (release.version in ("1.36", "1.37"))
