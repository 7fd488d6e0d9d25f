"""In-place resize. The API server's messages were observed on 1.34 and 1.37."""

import pytest
from msgspec.structs import replace

from berth.api.codec import from_document, to_document
from berth.api.meta.objects import find_condition
from berth.api.node_features import get_default_node_features
from berth.api.releases import LATEST_RELEASE
from berth.api.validation.resize import merge_resize_fields, validate_resize
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.resize import resize_pod
from tests.simulator.releases.release_builders import parametrize_gate
from tests.simulator.workload_builders import LAB_SETTINGS, ClusterHarness, build_node, build_pod


def build_lab_harness(release, *pods, declares_features=True):
    node = build_node("n1")
    node["status"]["declaredFeatures"] = list(get_default_node_features(release)) * declares_features
    return ClusterHarness(node, settings=replace(LAB_SETTINGS, release=release)).apply(*pods)


def request_resize(harness, manifest):
    """Resize the pod that `manifest` names, and return the error messages."""
    old, release = harness.get("Pod", manifest["metadata"]["name"]), harness.cluster.release
    document = merge_resize_fields(to_document(old), manifest, release)
    new = from_document(document)
    if errors := validate_resize(old, new, document, release):
        return [str(error) for error in errors]
    try:
        harness.run_action(resize_pod, old, new)
    except StatusError as error:
        return [f"{error.code} {error.message}"]
    return []


def get_resize_state(harness, name):
    """Return the reason of the pod's PodResizePending condition, and its allocated cpu."""
    status = harness.get("Pod", name).status
    condition = find_condition(status.conditions, "PodResizePending")
    return condition and condition.reason, status.container_statuses[0].allocated_resources["cpu"]


def build_pod_level_pod(cpu):
    pod = build_pod("p")
    pod["spec"]["resources"] = {"requests": {"cpu": cpu}}
    return pod


def build_init_pod(cpu):
    return build_pod("p", initContainers=[{"name": "i", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}])


@parametrize_gate("1.36")
def test_a_resize_beyond_the_allocatable_resources(release, is_enabled):
    harness = build_lab_harness(release, build_pod("p", cpu="1"))
    errors = request_resize(harness, build_pod("p", resources={"requests": {"cpu": "5", "memory": "17Gi"}}))
    if is_enabled:
        assert errors == [
            '403 pods "p" is forbidden: node didn\'t have enough allocatable resources: '
            "cpu, requested: 5000, allocatable: 4000; memory, requested: 18253611008, allocatable: 17179869184"
        ]
    else:
        assert (errors, get_resize_state(harness, "p")) == ([], ("Infeasible", "1"))
    assert harness.get("Pod", "p").get_requests(release).cpu == 1000


@parametrize_gate("1.36")
@pytest.mark.parametrize(
    ("build_manifest", "message"),
    [
        (build_pod_level_pod, "[]: Forbidden: pods with pod-level resources cannot be resized"),
        (build_init_pod, "spec: Forbidden: resources for non-sidecar init containers are immutable"),
    ],
)
def test_pod_level_resources_and_init_containers(release, is_enabled, build_manifest, message):
    harness = build_lab_harness(release, build_manifest("1"))
    errors = request_resize(harness, build_manifest("2"))
    assert errors == ([] if is_enabled else [message])
    assert harness.get("Pod", "p").get_requests(release).cpu == (2000 if is_enabled else 1000)


@pytest.mark.parametrize(
    ("build_manifest", "feature"),
    [
        (build_pod_level_pod, "InPlacePodLevelResourcesVerticalScaling"),
        (build_init_pod, "InPlacePodVerticalScalingInitContainers"),
    ],
)
def test_the_node_must_declare_the_feature(build_manifest, feature):
    harness = build_lab_harness(LATEST_RELEASE, build_manifest("1"), declares_features=False)
    assert request_resize(harness, build_manifest("2")) == [
        f'403 pods "p" is forbidden: pod update requires features {feature} which are not available on node "n1"'
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"resources": {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "1", "memory": "1Gi"}}},
            'spec: Invalid value: "Burstable": Pod QOS Class may not change as a result of resizing',
        ),
        (
            {"resources": {"requests": {"memory": "1Gi"}}},
            "spec.containers[0].resources.requests: Forbidden: resource requests cannot be removed",
        ),
        (
            {"resources": {"requests": {"cpu": "1", "ephemeral-storage": "1Gi"}}},
            "spec: Forbidden: only cpu and memory resources are mutable",
        ),
        (
            {"containers": [{"name": name, "resources": {"requests": {"cpu": "1"}}} for name in ("main", "z")]},
            "spec.containers: Forbidden: containers may not be added or removed on resize",
        ),
        (
            {"containers": [{"name": "z", "resources": {"requests": {"cpu": "1"}}}]},
            "spec.containers[0].name: Forbidden: containers may not be renamed or reordered on resize",
        ),
    ],
)
def test_invalid_resizes(spec, expected):
    harness = build_lab_harness(LATEST_RELEASE, build_pod("p", cpu="1"))
    assert request_resize(harness, build_pod("p", **spec)) == [expected]


def test_deferred_resizes_wait_for_resources_and_do_not_block_each_other():
    harness = build_lab_harness(
        LATEST_RELEASE, build_pod("a", cpu="1"), build_pod("b", cpu="1"), build_pod("c", cpu="2")
    )
    for name in "ab":
        assert request_resize(harness, build_pod(name, cpu="3")) == []
        assert get_resize_state(harness, name) == ("Deferred", "1")
    harness.delete("Pod", "c")
    assert [get_resize_state(harness, name) for name in "ab"] == [(None, "3"), ("Deferred", "1")]


def test_a_smaller_request_lets_a_pending_pod_be_scheduled():
    harness = build_lab_harness(LATEST_RELEASE, build_pod("a", cpu="3")).apply(build_pod("b", cpu="2"))
    assert request_resize(harness, build_pod("a", cpu="2")) == []
    assert harness.get_bound_pod_names() == ["b"]
