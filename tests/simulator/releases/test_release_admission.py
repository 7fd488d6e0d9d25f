"""The differences between releases in admission, binding, eviction and the kubelet."""

import pytest
from msgspec.structs import replace

from berth.api.codec import from_document, to_document
from berth.api.meta.objects import Condition
from berth.api.releases import LATEST_RELEASE
from berth.api.types.pods import ExtendedClaimStatus, ExtendedRequestMapping
from berth.api.types.policy import BudgetStatus, PodDisruptionBudget
from berth.manifests.node_spec import make_nodes, parse_node_group
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.eviction import DisruptionBudgetError
from berth.simulator.history import PodEvicted
from tests.simulator.cluster_builders import GIB, build_running_status
from tests.simulator.releases.release_builders import build_harness, parametrize_gate
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    build_document,
    build_node,
    build_pod,
    build_quota,
)

REFUSAL = "does not allow evicting pods currently"


def build_pod_with_resources(pod_level, container_level=None):
    pod = build_pod("p", resources=container_level)
    pod["spec"]["resources"] = pod_level
    return pod


@parametrize_gate("1.37")
def test_pod_level_requests_include_limit_range_defaults(release, is_enabled):
    limit = {"type": "Container", "defaultRequest": {"cpu": "100m"}}
    harness = build_harness(release, build_node("n1"), build_document("LimitRange", "l", spec={"limits": [limit]}))
    pod = harness.apply(build_pod_with_resources({"limits": {"cpu": "2"}})).get("Pod", "p")
    assert pod.spec.requests.cpu == (100 if is_enabled else 2000)


@parametrize_gate("1.37")
@pytest.mark.parametrize("is_in_input", [False, True])
def test_pod_level_limits_default_to_those_of_the_containers(release, is_enabled, is_in_input):
    manifest = build_pod_with_resources({"requests": {"cpu": "2"}}, {"limits": {"cpu": "1", "memory": "1Gi"}})
    harness = build_harness(release, build_node("n1"), *[manifest] * is_in_input)
    pod = (harness if is_in_input else harness.apply(manifest)).get("Pod", "p")
    expected = {"cpu": "2", "memory": "1Gi"}
    assert pod.spec.resources.requests == (expected if is_enabled else {"cpu": "2"})
    assert pod.spec.resources.limits == (expected if is_enabled else {})
    assert pod.get_qos_class(release) == ("Guaranteed" if is_enabled else "Burstable")


def test_a_container_without_a_limit_prevents_the_pod_level_default():
    manifest = build_pod_with_resources({"requests": {"cpu": "2"}}, {"limits": {"cpu": "1"}})
    manifest["spec"]["initContainers"] = [{"name": "setup", "image": "app:1"}]
    assert build_harness(LATEST_RELEASE).apply(manifest).get("Pod", "p").spec.resources.limits == {}


@parametrize_gate("1.37")
def test_empty_pod_level_resources_and_the_qos_class(release, is_enabled):
    harness = build_harness(release, build_quota(scopes=["BestEffort"], pods="5"))
    harness.apply(build_pod_with_resources({}, {"requests": {"cpu": "1"}}))
    assert harness.get("Pod", "p").status.qos_class == ("Burstable" if is_enabled else "BestEffort")
    assert harness.get("ResourceQuota", "q").status.used == {"pods": "0" if is_enabled else "1"}


@parametrize_gate("1.37")
def test_quota_counts_a_resize_in_progress(release, is_enabled):
    def build_resources(cpu):
        return {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}

    containers = [{"name": name, "image": "app:1", "resources": build_resources(name)} for name in "12"]
    statuses = [{"name": name, "resources": build_resources(cpu)} for name, cpu in ("12", "21")]
    status = build_running_status() | {"containerStatuses": statuses}
    pod = build_pod("p", status=status, nodeName="n1", containers=containers)
    harness = build_harness(release, build_node("n1"), pod, build_quota(requests_cpu="9", limits_cpu="9"))
    expected = "3" if is_enabled else "4"
    assert harness.get("ResourceQuota", "q").status.used == {"requests.cpu": expected, "limits.cpu": expected}


@parametrize_gate("1.35")
def test_binding_clears_the_nominated_node(release, is_enabled):
    harness = build_harness(release, build_node("n1"), build_pod("p", **UNSATISFIABLE_SELECTOR))
    pod = harness.get("Pod", "p")
    pod = harness.store.put(replace(pod, status=replace(pod.status, nominated_node_name="n1")))
    assert operations.bind_pod(harness.cluster, pod, "n1").status.nominated_node_name == ("" if is_enabled else "n1")


@parametrize_gate("1.35")
@pytest.mark.parametrize(
    ("healthy_count", "reason", "message", "expected"),
    [
        (1, "SyncFailed", "no scale", f"{REFUSAL} because it failed sync: no scale"),
        (1, "SyncFailed", "", "needs 1 healthy pods and has 1 currently"),
        (1, "InsufficientPods", "too few", "needs 1 healthy pods and has 1 currently"),
        (2, "InsufficientPods", "too few", f"{REFUSAL} (InsufficientPods): too few"),
        (2, "InsufficientPods", "", REFUSAL),
    ],
)
def test_the_cause_of_a_refused_eviction(release, is_enabled, healthy_count, reason, message, expected):
    conditions = (Condition("DisruptionAllowed", "False", reason, message),)
    budget = PodDisruptionBudget(
        status=BudgetStatus(current_healthy=healthy_count, desired_healthy=1, conditions=conditions)
    )
    budget.metadata.name = "web"
    expected = expected if is_enabled else f"needs 1 healthy pods and has {healthy_count} currently"
    assert DisruptionBudgetError(budget, release).cause_message == f"The disruption budget web {expected}"


@parametrize_gate("1.37")
def test_huge_pages_are_not_available_memory(release, is_enabled):
    node = build_node("n1")
    node["status"]["capacity"] = node["status"]["capacity"] | {"hugepages-2Mi": "4Gi"}
    harness = build_harness(release, node).apply(build_pod("p"))
    harness.run_action(faults.set_memory_usage, harness.get("Pod", "p"), 13 * GIB)
    assert len(harness.get_records(PodEvicted)) == is_enabled


@parametrize_gate("1.36")
def test_the_kubelet_ignores_an_extended_resource_that_a_claim_serves(release, is_enabled):
    node, resource = build_node("n1"), "example.com/gpu"
    node["status"]["allocatable"][resource] = "1"
    harness = build_harness(release, node)
    pod = harness.apply(build_pod("p", resources={"limits": {resource: "2"}}, schedulerName="other")).get("Pod", "p")
    claim_status = ExtendedClaimStatus("claim", (ExtendedRequestMapping("main", resource, "request"),))
    pod = harness.store.put(replace(pod, status=replace(pod.status, extended_resource_claim_status=claim_status)))
    harness.run_action(operations.bind_pod, pod, "n1")
    assert harness.get("Pod", "p").status.reason == ("" if is_enabled else f"OutOf{resource}")


@parametrize_gate("1.36")
def test_generated_nodes_declare_the_default_features(release, is_enabled):
    [node] = make_nodes([parse_node_group("hugepages-2Mi=1Gi")], release=release)
    assert (
        "RestartAllContainersOnContainerExits" in to_document(node)["status"].get("declaredFeatures", ())
    ) == is_enabled
    assert node.status.capacity["memory"] == "17508Mi"


@parametrize_gate("1.36")
def test_the_kubelet_rejects_a_pod_that_needs_an_undeclared_feature(release, is_enabled):
    manifest = build_pod("p", nodeName="n1") | {"metadata": {"name": "p", "namespace": "default"}}
    manifest["spec"]["containers"][0]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    harness = build_harness(release, build_node("n1")).run_action(operations.create_object, from_document(manifest))
    assert harness.get("Pod", "p").status.reason == ("PodFeatureUnsupported" if is_enabled else "")
