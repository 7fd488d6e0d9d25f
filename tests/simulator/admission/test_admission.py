"""The admission chain. test_workload_parity.py compares the same cases with a real API server."""

import pytest

from berth.api.codec import from_document
from berth.api.defaulting.documents import with_defaults
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.denials import DenialCause
from tests.simulator.admission.admission_cases import ADMISSION_CASES, CLASSES, build_volume_class_quota
from tests.simulator.workload_builders import (
    ClusterHarness,
    build_claim_spec,
    build_document,
    build_node,
    build_pod,
    build_quota,
)


def create_case_object(case):
    policies, manifest = ADMISSION_CASES[case]
    return operations.create_object(
        ClusterHarness(*CLASSES).apply(*policies).cluster, from_document(with_defaults(manifest))
    )


@pytest.mark.parametrize(("case", "code", "suffix"), [
    ("a missing class", 403, 'pods "p" is forbidden: no PriorityClass with name absent was found'),
    ("an explicit priority", 403, "computed 0 from the given PriorityClass name"),
    ("a missing runtime", 403, 'pod rejected: RuntimeClass "absent" not found'),
    ("above the default limit", 422, "must be less than or equal to cpu limit of 500m"),
    ("below the minimum", 403, "minimum cpu usage per Container is 500m, but request is 100m"),
    ("above the maximum ratio", 403, "but provided ratio is 3.500000"),
    ("missing requests and limits", 403, "must specify limits.memory for: main; requests.cpu for: main"),
    ("over quota", 403, "used: cpu=600m,limits.memory=768Mi, limited: cpu=1,limits.memory=1Gi"),
    ("overhead counts", 403, "requested: cpu=1050m, used: cpu=0, limited: cpu=1"),
    ("decimal amounts in a binary quota", 403, "requested: memory=2G, used: memory=0, limited: memory=1Gi"),
])  # fmt: skip
def test_denial_code_and_message(case, code, suffix):
    with pytest.raises(operations.StatusError) as error:
        create_case_object(case)
    assert (error.value.code, error.value.message[-len(suffix) :]) == (code, suffix)


@pytest.mark.parametrize(("case", "cpu", "priority", "qos_class"), [
    ("a priority class", 0, 1000, "BestEffort"),
    ("a runtime class", 50, 0, "BestEffort"),
    ("limits become requests", 1000, 0, "Guaranteed"),
    ("default limits", 100, 0, "Burstable"),
    ("out of scope", 1000, 0, "Burstable"),
])  # fmt: skip
def test_mutations_of_an_admitted_pod(case, cpu, priority, qos_class):
    admitted = create_case_object(case)
    assert (admitted.spec.requests.cpu, admitted.priority, admitted.status.qos_class) == (cpu, priority, qos_class)


def test_a_dry_run_returns_the_result_and_changes_nothing():
    cluster = ClusterHarness(build_node("n1"), build_quota(pods="1")).cluster
    with cluster.rollback_scope():
        dry_run_result = operations.create_object(cluster, from_document(build_pod("p")))
    assert operations.create_object(cluster, from_document(build_pod("p"))) == dry_run_result


def test_a_runtime_class_toleration_replaces_the_default_toleration_seconds():
    [toleration] = create_case_object("a runtime class that tolerates every taint").spec.tolerations
    assert (toleration.key, toleration.toleration_seconds) == ("", None)


@pytest.mark.parametrize("status", [
    {"currentVolumeAttributesClassName": "gold"},
    {"modifyVolumeStatus": {"targetVolumeAttributesClassName": "gold", "status": "InProgress"}},
])  # fmt: skip
def test_a_claim_counts_under_the_volume_attributes_classes_in_its_status(status):
    claim = build_document(
        "PersistentVolumeClaim", "c", spec=build_claim_spec(volumeAttributesClassName="silver"), status=status
    )
    harness = ClusterHarness(build_node("n1"), claim, build_volume_class_quota("In", "gold"))
    assert harness.get("ResourceQuota", "q").status.used == {"requests.storage": "1Gi"}


@pytest.mark.parametrize(("case", "cause", "subject", "values"), [
    ("a missing class", DenialCause.MISSING_CLASS, "PriorityClass", ()),
    ("a missing runtime", DenialCause.MISSING_CLASS, "RuntimeClass", ()),
    ("an explicit priority", DenialCause.OTHER, "", ()),
    ("above the default limit", DenialCause.LIMIT_RANGE, "", (("cpu", "500m"),)),
    ("above two maxima", DenialCause.LIMIT_RANGE, "", (("cpu", "1"),)),
    ("above the pod's maximum", DenialCause.LIMIT_RANGE, "", ()),
    ("over quota", DenialCause.QUOTA_EXCEEDED, "default/q", (("cpu", "600m"), ("limits.memory", "512Mi"))),
    (
        "missing requests and limits",
        DenialCause.QUOTA_REQUIRES_RESOURCES,
        "default/q",
        (("limits", "memory"), ("requests", "cpu")),
    ),
])  # fmt: skip
def test_a_denial_has_a_typed_cause_and_subject(case, cause, subject, values):
    with pytest.raises(operations.StatusError) as error:
        create_case_object(case)
    denial = error.value.denial
    assert (denial.cause, denial.subject, denial.quantities + denial.missing_resources) == (cause, subject, values)
    assert error.value.message.endswith(denial.detail)
