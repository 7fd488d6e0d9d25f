"""Pods get the zone and region labels of their node."""

from berth.api.releases import LATEST_RELEASE
from berth.api.well_known import HOSTNAME_LABEL
from berth.simulator.apiserver import operations
from tests.simulator.cluster_builders import build_disruption_budget, build_service
from tests.simulator.releases.release_builders import build_harness, parametrize_gate
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ZONE,
    build_deployment,
    build_node,
    build_pod,
    build_three_nodes,
    build_workload,
)

REGION = "topology.kubernetes.io/region"


@parametrize_gate("1.35")
def test_binding_and_creation_with_a_node_name_overwrite_the_labels(release, is_enabled):
    labels = {"app": "web", ZONE: "stale"}
    harness = build_harness(release, build_node("n1", labels={REGION: "east", "disk": "ssd"}))
    harness.apply(build_pod("scheduled", labels), build_pod("prebound", labels, nodeName="n1"))
    expected = {"app": "web", ZONE: "a", REGION: "east"} if is_enabled else labels
    assert [pod.metadata.labels for pod in harness.list_objects("Pod")] == [expected, expected]


def test_input_pods_and_pods_on_unknown_nodes_keep_their_labels():
    harness = build_harness(LATEST_RELEASE, build_node("n1"), build_pod("listed", nodeName="n1"))
    assert harness.get("Pod", "listed").metadata.labels == {}
    pod = harness.apply(build_pod("pending", **UNSATISFIABLE_SELECTOR)).get("Pod", "pending")
    assert operations.bind_pod(harness.cluster, pod, "unknown").metadata.labels == {}


@parametrize_gate("1.35")
def test_services_and_budgets_select_by_zone(release, is_enabled):
    budget = build_disruption_budget(selector={"matchLabels": {ZONE: "a"}}, minAvailable=0)
    harness = build_harness(release, *build_three_nodes())
    harness.apply(budget, build_service(selector={ZONE: "a"}), build_deployment(3))
    assert harness.get("PodDisruptionBudget", "web").status.current_healthy == is_enabled
    slices = [item for item in harness.list_objects("EndpointSlice") if item.metadata.name.startswith("web")]
    assert [endpoint.node_name for item in slices for endpoint in item.endpoints or ()] == ["n1"] * is_enabled


@parametrize_gate("1.35")
def test_anti_affinity_selects_by_zone(release, is_enabled):
    term = {"labelSelector": {"matchLabels": {ZONE: "a"}}, "topologyKey": HOSTNAME_LABEL}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    harness = build_harness(release, build_node("n1")).apply(build_deployment(4, affinity=affinity))
    assert len(harness.get_bound_pod_names()) == (1 if is_enabled else 4)


@parametrize_gate("1.35")
def test_an_owner_releases_a_pod_whose_new_label_does_not_match(release, is_enabled):
    replica_set = build_workload("ReplicaSet", replicas=1)
    replica_set["spec"]["selector"]["matchExpressions"] = [{"key": ZONE, "operator": "NotIn", "values": ["a"]}]
    harness = build_harness(release, build_node("n1", pods="1")).apply(replica_set)
    pods = sorted((pod.node, pod.metadata.controller is not None) for pod in harness.list_objects("Pod"))
    assert pods == ([("", True), ("n1", False)] if is_enabled else [("n1", True)])


@parametrize_gate("1.35")
def test_an_owner_adopts_an_orphan_by_its_new_label(release, is_enabled):
    replica_set = build_workload("ReplicaSet", replicas=1, **UNSATISFIABLE_SELECTOR)
    replica_set["spec"]["selector"]["matchLabels"][ZONE] = "a"
    harness = build_harness(release, build_node("n1")).apply(replica_set).apply(build_pod("bare", {"app": "web"}))
    assert (harness.get("Pod", "bare").metadata.controller is not None) == is_enabled


def test_replicas_in_a_zone_share_their_labels_and_a_rollback_removes_them():
    harness = build_harness(LATEST_RELEASE, *build_three_nodes())
    with harness.cluster.rollback_scope():
        pods = harness.apply(build_deployment(9)).list_objects("Pod")
        assert len({id(pod.metadata.labels) for pod in pods}) == 3
    assert harness.apply(build_deployment(9)).get("Deployment", "web").status.available_replicas == 9


def test_the_replacement_of_a_lost_pod_lacks_the_old_zone():
    lost_pod = build_pod("p", {"app": "web", ZONE: "a"}, ("ReplicaSet", "web"), nodeName="n1", cpu="8")
    harness = build_harness(LATEST_RELEASE, build_node("n1"), lost_pod).delete("Pod", "p")
    assert [pod.metadata.labels for pod in harness.list_objects("Pod")] == [{"app": "web"}]
