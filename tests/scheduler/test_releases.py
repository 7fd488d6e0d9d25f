"""The scheduler behaviour that differs between releases, one minimal cluster for each difference."""

import pytest

from berth.api.releases import RELEASES
from berth.api.types.pods import Pod
from berth.simulator.scheduling import SchedulerController
from reference.random_clusters import build_manifest
from reference.release_clusters import (
    PORTWORX_DRIVER,
    PORTWORX_PLUGIN,
    RESTART_FEATURE,
    RESTART_RULE,
    STORAGE_API_VERSION,
    ReleaseCluster,
    build_container,
)
from tests.scheduler.builders import PRIORITY_CLASSES, build_node, build_pod
from tests.scheduler.loading import explain_pod, load_cluster_and_scheduler


def with_status(document, **status):
    return document | {"status": document["status"] | status}


def build_csi_node(name, limit=None, annotations=None):
    drivers = [] if limit is None else [{"name": PORTWORX_DRIVER, "nodeID": name, "allocatable": {"count": limit}}]
    return build_manifest(
        "CSINode", name, STORAGE_API_VERSION, {"annotations": annotations or {}}, spec={"drivers": drivers}
    )


def build_budget(name, disruptions_allowed, selector):
    spec, status = {"minAvailable": 1, "selector": selector}, {"disruptionsAllowed": disruptions_allowed}
    return build_manifest("PodDisruptionBudget", name, "policy/v1", spec=spec, status=status)


@pytest.mark.parametrize("version", ["1.36", "1.37"])
@pytest.mark.parametrize("field", ["containers", "initContainers"])
def test_restart_of_all_containers_needs_a_declared_feature(version, field):
    pod = build_pod()
    pod["spec"][field] = [build_container("worker", restartPolicy="Never", restartPolicyRules=[RESTART_RULE])]
    declaring_node = with_status(build_node("b"), declaredFeatures=[RESTART_FEATURE])
    assert explain_pod([build_node("a"), declaring_node, pod], version).feasible == ["b"]
    message = explain_pod([build_node("a"), pod], version).message
    assert "1 node(s) didn't match Pod's required features." in message
    assert message.endswith("1 Preemption is not helpful for scheduling.")


@pytest.mark.parametrize(("version", "expected"), [("1.36", ["a", "b", "c"]), ("1.37", ["c"])])
def test_a_csi_driver_can_require_its_installation(version, expected):
    driver_spec = {"preventPodSchedulingIfMissing": True}
    volume, claim = ReleaseCluster().generate_bound_volume("data")
    volume["spec"].pop("portworxVolume", None)
    volume["spec"]["csi"] = {"driver": PORTWORX_DRIVER, "volumeHandle": "data"}
    documents = [
        build_manifest("CSIDriver", PORTWORX_DRIVER, STORAGE_API_VERSION, spec=driver_spec),
        *map(build_node, "abc"),
        build_csi_node("b"),
        build_csi_node("c", limit=5),
        volume,
        claim,
        build_pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ]
    assert explain_pod(documents, version).feasible == expected


@pytest.mark.parametrize(("version", "expected"), [("1.34", ["b"]), ("1.35", ["b"]), ("1.36", []), ("1.37", [])])
def test_in_tree_portworx_volumes_count_without_the_migration_annotation_from_1_36(version, expected):
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": PORTWORX_PLUGIN}
    documents = [
        *map(build_node, "ab"),
        build_csi_node("a", limit=0, annotations=annotations),
        build_csi_node("b", limit=0),
        build_pod(volumes=[{"name": "data", "portworxVolume": {"volumeID": "data"}}]),
    ]
    assert explain_pod(documents, version).feasible == expected


# One of two nodes has the image, so 500 MiB count: 100 * (500 - 23) // (1000 * image count - 23).
@pytest.mark.parametrize(("version", "expected"), [("1.35", 0), ("1.36", 48), ("1.37", 24)])
def test_image_volumes_add_to_image_locality(version, expected):
    node = with_status(build_node("a"), images=[{"names": ["model:1"], "sizeBytes": 1000 << 20}])
    pod = build_pod(volumes=[{"name": "model", "image": {"reference": "model:1"}}])
    assert explain_pod([node, build_node("b"), pod], version).scores["a"].get("ImageLocality", 0) == expected


@pytest.mark.parametrize(("version", "expected"), [("1.34", []), ("1.36", []), ("1.37", ["a"])])
def test_containers_that_swap_cpu_count_their_total_from_1_37(version, expected):
    statuses = [
        {"name": name, "resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}}
        for name, cpu in [("first", "2"), ("second", "1")]
    ]
    resizing_pod = with_status(build_pod("old", "a"), containerStatuses=statuses)
    resizing_pod["spec"]["containers"] = [
        build_container(name, resources={"requests": {"cpu": cpu}}) for name, cpu in [("first", "1"), ("second", "2")]
    ]
    assert explain_pod([build_node(cpu="4"), resizing_pod, build_pod(cpu="1")], version).feasible == expected


@pytest.mark.parametrize(("version", "expected"), [("1.35", ["a"]), ("1.36", []), ("1.37", [])])
def test_a_pod_level_resize_holds_its_actual_requests_from_1_36(version, expected):
    resizing_pod = build_pod("old", "a", resources={"requests": {"cpu": "1"}})
    resizing_pod = with_status(resizing_pod, resources={"requests": {"cpu": "3"}})
    assert explain_pod([build_node(cpu="4"), resizing_pod, build_pod(cpu="2")], version).feasible == expected


@pytest.mark.parametrize(("version", "expected_counts"), [("1.36", {2}), ("1.37", {1, 2})])
def test_a_victim_is_charged_only_up_to_its_first_violated_budget_from_1_37(version, expected_counts):
    """`first` violates one budget. Unless that is listed earlier, it also uses up the one that covers `second`."""
    selectors = [
        (0, {"matchLabels": {"app": "first"}}),
        (1, {"matchExpressions": [{"key": "app", "operator": "Exists"}]}),
    ]
    pods = [
        build_pod("first", "a", cpu="2", app_label="first", priority_class_name="mid"),
        build_pod("second", "a", cpu="2", app_label="second", priority_class_name="low"),
        build_pod(cpu="4", priority_class_name="high"),
    ]
    violation_counts = set()
    for ordered in (selectors, selectors[::-1]):
        budgets = [build_budget(f"budget-{index}", *entry) for index, entry in enumerate(ordered)]
        preemption = explain_pod([*PRIORITY_CLASSES, build_node(), *budgets, *pods], version).preemption
        violation_counts.add(preemption.budget_violation_count)
    assert violation_counts == expected_counts


@pytest.mark.parametrize("version", RELEASES)
def test_a_terminating_victim_gets_a_condition_only_in_1_34(version):
    victim = build_pod("old", "a", cpu="4", priority_class_name="low")
    victim["metadata"] |= {"deletionTimestamp": "2100-01-01T00:00:00Z", "deletionGracePeriodSeconds": 3600}
    documents = [*PRIORITY_CLASSES, build_node(), victim, build_pod(cpu="4", priority_class_name="high")]
    cluster, scheduler = load_cluster_and_scheduler(documents, version=version)
    pod = cluster.store.get(Pod, "default/p")
    preemption = scheduler.schedule_pod(pod).preemption
    assert [victim.key for victim in preemption.victims] == ["default/old"]
    cluster.get_controller(SchedulerController).evict_victims(pod, preemption)
    condition_types = {condition.type for condition in cluster.store.get(Pod, "default/old").status.conditions}
    assert ("DisruptionTarget" in condition_types) == (version == "1.34")
