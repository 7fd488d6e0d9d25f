import pytest

from berth.api.types.nodes import Taint
from berth.api.well_known import HOSTNAME_LABEL
from berth.simulator import faults
from berth.simulator.history import PodBound
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ZONE,
    ClusterHarness,
    build_claim_spec,
    build_claim_templates,
    build_daemon_set,
    build_document,
    build_node,
    build_pod,
    build_quota,
    build_stateful_set,
    build_three_nodes,
)


def get_bind_offsets(harness):
    return [record.time - harness.get_records(PodBound)[0].time for record in harness.get_records(PodBound)]


@pytest.mark.parametrize(("spec", "expected"), [
    pytest.param({}, [0, 10, 20], id="each pod waits until its predecessor is Ready"),
    pytest.param({"minReadySeconds": 5}, [0, 15, 30], id="minReadySeconds"),
    pytest.param({"podManagementPolicy": "Parallel"}, [0, 0, 0], id="Parallel"),
])  # fmt: skip
def test_stateful_pods_start_in_order(spec, expected):
    assert (
        get_bind_offsets(ClusterHarness(*build_three_nodes()).apply(build_stateful_set(3, spec, ready_after=10)))
        == expected
    )


def test_a_stateful_pod_has_its_own_name_and_claim():
    harness = ClusterHarness(*build_three_nodes()).apply(
        build_stateful_set(2, build_claim_templates() | {"ordinals": {"start": 5}}, volumes=[{"name": "data"}])
    )
    spec = harness.get("Pod", "db-6").spec
    assert (spec.hostname, spec.subdomain, [volume.get_claim_name("db-6") for volume in spec.volumes]) == (
        "db-6",
        "db",
        ["data-db-6"],
    )
    assert harness.list_names("PersistentVolumeClaim") == ["data-db-5", "data-db-6"]
    assert "emptyDir" not in str(harness.dump_documents("StatefulSet", "ControllerRevision"))


def test_stateful_pod_on_a_failed_node_is_never_replaced():
    harness = ClusterHarness(*build_three_nodes(), build_stateful_set(3))
    harness.run_action(faults.fail_node, harness.get("Pod", "db-1").node)
    assert harness.get_bound_pod_names() == []
    assert "db-1 is still terminating because" in harness.get_stuck_reasons()["db"]


@pytest.mark.parametrize(("policy", "after_scaling", "after_deletion"), [
    ({}, 2, 2), ({"whenScaled": "Delete"}, 1, 1), ({"whenDeleted": "Delete"}, 2, 0),
])  # fmt: skip
def test_claim_retention(policy, after_scaling, after_deletion):
    spec = build_claim_templates() | {"persistentVolumeClaimRetentionPolicy": policy}
    harness = ClusterHarness(*build_three_nodes()).apply(build_stateful_set(2, spec)).apply(build_stateful_set(1, spec))
    assert len(harness.list_objects("PersistentVolumeClaim")) == after_scaling
    harness.delete("StatefulSet", "db")
    assert (
        len(harness.list_objects("PersistentVolumeClaim"))
        == len(harness.list_objects("PersistentVolume"))
        == after_deletion
    )


def test_a_storage_quota_stops_a_stateful_set():
    harness = ClusterHarness(*build_three_nodes()).apply(
        build_quota(requests_storage="1Gi"), build_stateful_set(2, build_claim_templates())
    )
    assert "exceeded quota" in harness.get_stuck_reasons()["db"]


def build_class(provisioner, mode="WaitForFirstConsumer", **fields):
    return build_document("StorageClass", "disk", provisioner=provisioner, volumeBindingMode=mode, **fields)


def get_volume_topologies(harness):
    affinities = [volume.spec.node_affinity for volume in harness.list_objects("PersistentVolume")]
    requirements = [
        affinity and affinity.required.node_selector_terms[0].match_expressions[0] for affinity in affinities
    ]
    return [requirement and (requirement.key, *requirement.values) for requirement in requirements]


ZONE_B_TOPOLOGY = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]


@pytest.mark.parametrize(("storage_class", "expected"), [
    pytest.param(build_class("ebs.csi.aws.com"), [(ZONE, "a"), (ZONE, "b")], id="zonal disk"),
    pytest.param(build_class("ebs.csi.aws.com", "Immediate"), [(ZONE, "a"), (ZONE, "b")], id="round-robin zones"),
    pytest.param(
        build_class("ebs.csi.aws.com", "Immediate", allowedTopologies=ZONE_B_TOPOLOGY), [(ZONE, "b")] * 2,
        id="allowedTopologies",
    ),
    pytest.param(
        build_class("rancher.io/local-path"), [(HOSTNAME_LABEL, "n1"), (HOSTNAME_LABEL, "n2")],
        id="node-local volume",
    ),
    pytest.param(build_class("efs.csi.aws.com"), [None, None], id="network file system has no affinity"),
    pytest.param(build_class("kubernetes.io/no-provisioner"), [], id="no provisioner, no volume"),
])  # fmt: skip
def test_provisioning(storage_class, expected):
    harness = ClusterHarness(*build_three_nodes(), storage_class).apply(
        build_stateful_set(2, build_claim_templates(storageClassName="disk"))
    )
    assert get_volume_topologies(harness) == expected
    assert bool(harness.get_stuck_reasons()) == (not expected)


def test_immediate_binding_avoids_tainted_nodes_and_colocates_the_claims_of_a_pod():
    claims = [
        {"metadata": {"name": name}, "spec": build_claim_spec(storageClassName="disk")} for name in ("data", "logs")
    ]
    tainted_node = build_node("master", "0", taints=[{"key": "master", "effect": "NoSchedule"}])
    harness = ClusterHarness(tainted_node, *build_three_nodes(), build_class("ebs.csi.aws.com", "Immediate"))
    assert harness.apply(build_stateful_set(3, {"volumeClaimTemplates": claims})).get_bound_pod_names() == [
        "db-0",
        "db-1",
        "db-2",
    ]


def test_default_storage_class_is_created_on_demand():
    harness = ClusterHarness(*build_three_nodes())
    assert "StorageClass" not in harness.get_assumptions()
    assert get_volume_topologies(harness.apply(build_stateful_set(1, build_claim_templates()))) == [(ZONE, "a")]
    assert "lists no StorageClass" in harness.get_assumptions()


def test_no_default_storage_class_is_created_if_any_class_is_in_the_input():
    assert (
        "db"
        in ClusterHarness(*build_three_nodes(), build_class("x.io"))
        .apply(build_stateful_set(1, build_claim_templates()))
        .get_stuck_reasons()
    )


def test_claim_binds_the_smallest_sufficient_volume_and_releases_it():
    def build_volume(size):
        return build_document(
            "PersistentVolume", size.lower(), spec={"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
        )

    claim = build_document("PersistentVolumeClaim", "c", spec=build_claim_spec("2Gi", storageClassName=""))
    harness = ClusterHarness(build_node("n1"), *map(build_volume, ("9Gi", "1Gi", "3Gi"))).apply(claim)
    assert harness.get("PersistentVolumeClaim", "c").spec.volume_name == "3gi"
    harness.delete("PersistentVolumeClaim", "c")
    assert [volume.status.phase for volume in harness.list_objects("PersistentVolume")] == [
        "Available",
        "Released",
        "Available",
    ]


def test_claim_in_use_is_protected_from_deletion():
    pod = build_pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    harness = ClusterHarness(build_node("n1")).apply(
        build_document("PersistentVolumeClaim", "c", spec=build_claim_spec()), pod
    )
    assert harness.delete("PersistentVolumeClaim", "c").list_names("PersistentVolumeClaim") == ["c"]
    assert harness.delete("Pod", "p").list_names("PersistentVolumeClaim") == []


def test_ephemeral_claim_is_created_and_deleted_with_its_pod():
    harness = ClusterHarness(build_node("n1")).apply(
        build_pod("p", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": build_claim_spec()}}}])
    )
    assert (harness.get_bound_pod_names(), harness.list_names("PersistentVolumeClaim")) == (["p"], ["p-tmp"])
    assert harness.delete("Pod", "p").list_names("PersistentVolume") == []


def list_pod_nodes(harness):
    return sorted(pod.node for pod in harness.list_objects("Pod"))


@pytest.mark.parametrize(("action", "arguments", "nodes"), [
    pytest.param(faults.cordon_node, [], ["n1", "n2", "n3"], id="a cordon is tolerated"),
    pytest.param(faults.fail_node, [], ["n1", "n2", "n3"], id="unreachable is tolerated"),
    pytest.param(
        faults.taint_node, [Taint("a", "", "NoSchedule")], ["n1", "n2", "n3"],
        id="NoSchedule removes nothing",
    ),
    pytest.param(faults.taint_node, [Taint("a", "", "NoExecute")], ["n1", "n3"], id="NoExecute evicts"),
])  # fmt: skip
def test_daemon_pods_after_a_node_change(action, arguments, nodes):
    harness = ClusterHarness(*build_three_nodes(), build_daemon_set()).run_action(action, "n2", *arguments)
    assert (list_pod_nodes(harness), harness.get_stuck_reasons()) == (nodes, {})


def test_daemon_pods_follow_node_additions_deletions_and_labels():
    ssd = {"disk": "ssd"}
    harness = ClusterHarness(build_node("n1", labels=ssd), build_node("n2"), build_daemon_set(nodeSelector=ssd))
    assert list_pod_nodes(harness.apply(build_node("n2", labels=ssd), build_node("n3", labels=ssd))) == [
        "n1",
        "n2",
        "n3",
    ]
    assert list_pod_nodes(harness.apply(build_node("n1", labels={"disk": "hdd"})).delete("Node", "n3")) == ["n2"]


@pytest.mark.parametrize(("rolling_update", "min_ready_seconds", "expected"), [
    pytest.param({}, 0, [0, 40, 80], id="one node at a time, after the old pod terminates"),
    pytest.param({"maxUnavailable": "50%"}, 0, [0, 0, 40], id="percentages round up"),
    pytest.param({"maxSurge": 1, "maxUnavailable": 0}, 0, [0, 10, 20], id="maxSurge overlaps the old pod"),
    pytest.param({}, 5, [0, 45, 90], id="minReadySeconds"),
])  # fmt: skip
def test_daemon_set_updates(rolling_update, min_ready_seconds, expected):
    spec = {"updateStrategy": {"rollingUpdate": rolling_update}, "minReadySeconds": min_ready_seconds}
    harness = ClusterHarness(*build_three_nodes(), build_daemon_set(spec)).apply(
        build_daemon_set(spec, image="app:2", ready_after=10)
    )
    assert (get_bind_offsets(harness), harness.count_images()) == (expected, {"app:2": 3})


def test_unschedulable_daemon_pod_is_a_finding():
    assert (
        "2 of 3 available"
        in ClusterHarness(build_node("n0", cpu="1"), build_node("n1"), build_node("n2"))
        .apply(build_daemon_set(cpu="2"))
        .get_stuck_reasons()["agent"]
    )


def test_daemon_set_with_no_eligible_node_is_not_stuck():
    assert (
        ClusterHarness(*build_three_nodes()).apply(build_daemon_set(**UNSATISFIABLE_SELECTOR)).get_stuck_reasons() == {}
    )


@pytest.mark.parametrize("policy", ["OrderedReady", "Parallel"])
def test_the_deleted_claim_of_a_pending_pod_is_recreated(policy):
    harness = ClusterHarness(build_node("n1")).apply(
        build_stateful_set(1, build_claim_templates() | {"podManagementPolicy": policy}, **UNSATISFIABLE_SELECTOR)
    )
    old_uid = harness.get("PersistentVolumeClaim", "data-db-0").metadata.uid
    harness.delete("PersistentVolumeClaim", "data-db-0")
    assert harness.get("PersistentVolumeClaim", "data-db-0").metadata.uid != old_uid
    assert harness.apply(build_node("n2", labels=UNSATISFIABLE_SELECTOR["nodeSelector"])).get("Pod", "db-0").ready


def test_the_deleted_claim_of_a_removed_ordinal_is_not_recreated():
    harness = (
        ClusterHarness(build_node("n1"))
        .apply(build_stateful_set(2, build_claim_templates()))
        .apply(build_stateful_set(1, build_claim_templates()))
    )
    assert harness.delete("PersistentVolumeClaim", "data-db-1").list_names("PersistentVolumeClaim") == ["data-db-0"]
