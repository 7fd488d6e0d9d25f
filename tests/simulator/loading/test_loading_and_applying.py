"""Loading a dump, inferring what it omits, and applying manifests to it."""

import json

import pytest

from berth.analysis.workload_diagnosis import list_skipped_manifests
from berth.api.codec import decode_template, from_document
from berth.api.errors import InputError
from berth.api.meta.timestamps import format_timestamp
from berth.simulator import faults
from berth.simulator.apiserver import operations
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_claim_spec,
    build_claim_templates,
    build_daemon_set,
    build_deployment,
    build_document,
    build_job,
    build_node,
    build_pod,
    build_quota,
    build_stateful_set,
    build_three_nodes,
    build_workload,
)

LIMITS = build_document("LimitRange", "limits", spec={"limits": [{"type": "Container", "default": {"cpu": "2"}}]})
GOLD = build_document("PriorityClass", "gold", value=7)
RUNNING = {"phase": "Running"}


def replace_metadata(document, **metadata):
    return document | {"metadata": document["metadata"] | metadata}


@pytest.mark.parametrize(("input_documents", "cpu", "priority"), [
    pytest.param([build_pod("p", resources={"limits": {"cpu": "1"}})], 1000, 0, id="limits become requests"),
    pytest.param([LIMITS, build_pod("p", nodeName="n1")], 2000, 0, id="a bound pod gets defaults too"),
    pytest.param([LIMITS, replace_metadata(build_pod("p", priority=0), uid="real")], 0, 0, id="predates policy"),
    pytest.param([LIMITS, build_quota(pods="0"), build_pod("p", cpu="3")], 3000, 0, id="never denied"),
    pytest.param([GOLD, build_pod("p", priorityClassName="gold")], 0, 7, id="a class gives the priority"),
    pytest.param([GOLD | {"globalDefault": True}, build_pod("p")], 0, 7, id="global default class"),
    pytest.param([build_pod("p", priority=50)], 0, 50, id="explicit priority"),
    pytest.param([build_pod("p", priorityClassName="system-node-critical")], 0, 2_000_001_000, id="built in"),
])  # fmt: skip
def test_an_input_pod_gets_admission_defaults(input_documents, cpu, priority):
    loaded = ClusterHarness(build_node("n1"), *input_documents, run_controllers=False).get("Pod", "p")
    assert (loaded.spec.requests.cpu, loaded.spec.priority, len(loaded.spec.tolerations)) == (cpu, priority, 2)


def test_loading_runs_no_controller():
    harness = ClusterHarness(build_node("n1"), build_deployment(2), build_pod("p"), run_controllers=False)
    assert (harness.list_names(), harness.get("Pod", "p").node, harness.list_names("ReplicaSet")) == (["p"], "", [])


def test_the_clock_starts_at_the_latest_timestamp():
    terminating = replace_metadata(
        build_pod("p"), deletionTimestamp="2024-05-01T00:10:00Z", deletionGracePeriodSeconds=60
    )
    harness = ClusterHarness(
        replace_metadata(build_node("n1"), creationTimestamp="2024-05-01T00:00:00Z"), terminating, run_controllers=False
    )
    assert format_timestamp(harness.cluster.now) == "2024-05-01T00:09:00Z"


def test_the_last_duplicate_object_wins():
    harness = ClusterHarness(build_node("n1"), build_node("n1"), build_deployment(1), build_deployment(2))
    assert len(harness.list_names()) == 2
    assert (
        harness.get_assumptions() == "Deployment default/web is listed twice, with differences: the later one counts."
    )


@pytest.mark.parametrize(
    "owner",
    [
        build_deployment(1, name="db"),
        build_workload("ReplicaSet", "db", 1),
        build_stateful_set(1),
        build_daemon_set(name="db"),
    ],
    ids=lambda document: document["kind"],
)
def test_owner_references_of_hand_written_pods_resolve_by_name(owner):
    assert (
        ClusterHarness(
            build_node("n1"), owner, build_pod("db-0", {"app": "db"}, (owner["kind"], "db"), nodeName="n1")
        ).get_pod_changes()
        == []
    )


MANIFESTS = [build_deployment(3), build_stateful_set(2, build_claim_templates()), build_daemon_set(), build_job()]


@pytest.fixture
def updated_cluster():
    """A cluster in which each workload has been updated once, so that it has an old revision."""
    old_manifests = [
        build_deployment(3, image="app:0"),
        build_stateful_set(2, build_claim_templates(), image="app:0"),
        build_daemon_set(image="app:0"),
    ]
    return ClusterHarness(*build_three_nodes()).apply(*old_manifests).apply(*MANIFESTS)


@pytest.mark.parametrize("excluded_kinds", [
    (), ("ControllerRevision",), ("ReplicaSet",), ("Deployment",), ("StorageClass", "Namespace"),
    ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision", "Job"),
], ids=" ".join)  # fmt: skip
def test_a_partial_snapshot_stays_in_steady_state(updated_cluster, excluded_kinds):
    harness = ClusterHarness(*updated_cluster.dump_documents(*excluded_kinds))
    assert (harness.get_pod_changes(), harness.get_stuck_reasons()) == ([], {})


@pytest.mark.parametrize("excluded_kinds", [(), ("ControllerRevision", "ReplicaSet"), ("Deployment",)], ids=" ".join)
def test_only_a_changed_manifest_starts_a_rollout(updated_cluster, excluded_kinds):
    dump = json.dumps(updated_cluster.dump_documents(*excluded_kinds))
    for revision in updated_cluster.list_names("ControllerRevision") + updated_cluster.list_names("ReplicaSet"):
        suffix = revision.rpartition("-")[2]
        dump = dump.replace(suffix, suffix[::-1])  # a hash that berth cannot recompute
    harness = ClusterHarness(*json.loads(dump))
    assert harness.apply(*MANIFESTS).get_pod_changes() == []
    harness.apply(
        build_deployment(3, image="app:2"),
        build_stateful_set(2, build_claim_templates(), image="app:2"),
        build_daemon_set(image="app:2"),
    )
    assert harness.count_images() == {"app:2": 8, "app:1": 1}


def test_applied_workloads_adopt_the_pods_of_missing_owners(updated_cluster):
    harness = ClusterHarness(
        *updated_cluster.dump_documents("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision")
    )
    harness.apply(*MANIFESTS[:3])
    assert (harness.count_images(), harness.get_stuck_reasons()) == ({"app:1": 9}, {})
    assert harness.get_assumptions().count("assumed to be out of date") == 3


def test_uids_are_unique_after_a_reload(updated_cluster):
    harness = ClusterHarness(*updated_cluster.dump_documents()).apply(build_deployment(40))
    uids = [obj.metadata.uid for obj in harness.store]
    assert len(set(uids)) == len(uids)


@pytest.mark.parametrize(("owner", "is_replaced"), [
    (("ReplicaSet", "web-1"), True), (("StatefulSet", "web"), True), (("Database", "web"), True),
    (("DaemonSet", "web"), False), (("Node", "n1"), False), (None, False),
])  # fmt: skip
def test_replacement_of_an_evicted_pod_with_a_missing_owner(owner, is_replaced):
    evicted = build_pod(
        "web-0", owner=owner, nodeName="n1", status=RUNNING, cpu="1", priority=9, priorityClassName="unlisted"
    )
    harness = ClusterHarness(build_node("n1"), build_node("n2"), evicted).run_action(faults.cordon_node, "n1")
    harness.run_action(operations.disrupt_pod, harness.get("Pod", "web-0"), "EvictionByEvictionAPI", "", "")
    assert [(pod.node, pod.spec.requests.cpu, pod.priority) for pod in harness.list_objects("Pod")] == [
        ("n2", 1000, 9)
    ] * is_replaced
    assert (f"Each {owner and owner[0]} that is not" in harness.get_assumptions()) == is_replaced


def test_a_missing_stateful_set_does_not_replace_a_pod_on_a_failed_node():
    harness = ClusterHarness(
        *build_three_nodes(), build_pod("db-0", owner=("StatefulSet", "db"), nodeName="n1", status=RUNNING)
    )
    assert "db-0 is not replaced" in harness.run_action(faults.fail_node, "n1").get_stuck_reasons()["db"]


@pytest.mark.parametrize(
    "excluded_kinds", [("PersistentVolume",), ("PersistentVolume", "PersistentVolumeClaim")], ids=" ".join
)
def test_a_missing_volume_keeps_its_pod_in_its_zone(updated_cluster, excluded_kinds):
    harness = ClusterHarness(*updated_cluster.dump_documents("DaemonSet", *excluded_kinds), build_node("spare", "b"))
    assert (harness.get_pod_changes(), harness.get("Pod", "db-1").node) == ([], "n2")
    assert harness.run_action(faults.cordon_node, "n2").delete("Pod", "db-1").get("Pod", "db-1").node == "spare"
    assert "volumes of running pods are not listed" in harness.get_assumptions()


def test_unmodelled_features_are_reported_as_assumptions():
    namespace = build_document("Namespace", "default", {"pod-security.kubernetes.io/enforce": "restricted"})
    assumptions = (
        ClusterHarness(build_node("n1"), namespace)
        .apply(build_job({"completionMode": "Indexed", "backoffLimitPerIndex": 1}))
        .get_assumptions()
    )
    assert "restricted Pod Security Standard" in assumptions
    assert "backoffLimitPerIndex" in assumptions


def test_a_missing_priority_class_is_inferred_from_input_pods():
    harness = ClusterHarness(build_node("n1"), build_pod("p", priority=9, priorityClassName="gold")).apply(
        build_deployment(1, priorityClassName="gold")
    )
    assert [pod.priority for pod in harness.list_objects("Pod")] == [9, 9]
    assert "PriorityClass gold is not listed" in harness.get_assumptions()


def test_input_provisioning_and_create_failures_persist():
    fast = build_document("StorageClass", "fast", provisioner="disk.example.com")
    claim = build_document(
        "PersistentVolumeClaim", "c", spec=build_claim_spec(storageClassName="fast"), status={"phase": "Pending"}
    )
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "denied by a webhook"}
    harness = ClusterHarness(
        build_node("n1"), fast, claim, build_workload("ReplicaSet") | {"status": {"conditions": [failure]}}
    )
    assert (harness.list_names("PersistentVolume"), harness.list_names()) == ([], [])
    assert "denied by a webhook" in harness.get_stuck_reasons()["web"]


def test_a_quota_keeps_the_usage_that_only_its_status_shows():
    quota = build_quota(pods="5") | {"status": {"used": {"pods": "4"}}}
    harness = ClusterHarness(build_node("n1"), quota, build_pod("input_documents")).apply(build_deployment(2))
    assert "1 of 2 available" in harness.get_stuck_reasons()["web"]
    assert "pods=3 stays in use" in harness.get_assumptions()
    assert ClusterHarness(build_node("n1"), quota, build_deployment(4)).get_stuck_reasons() == {}


def test_a_deployment_does_not_adopt_a_replica_set_by_name_alone():
    canary = build_pod("canary", {"app": "canary"}, ("ReplicaSet", "web-canary"), nodeName="n1")
    assert len(ClusterHarness(build_node("n1"), build_deployment(1), canary).list_names()) == 2


def test_an_omitted_replicas_keeps_the_live_count():
    assert (
        len(
            ClusterHarness(*build_three_nodes(), build_deployment(5))
            .apply(build_deployment(image="app:2"))
            .list_names()
        )
        == 5
    )


@pytest.mark.parametrize(("live", "is_kept"), [
    pytest.param(build_deployment(1, **UNSATISFIABLE_SELECTOR), False, id="plain manifest"),
    pytest.param(replace_metadata(build_deployment(1, **UNSATISFIABLE_SELECTOR), uid="real"), True, id="live object"),
])  # fmt: skip
def test_an_omitted_field_is_removed_only_if_it_was_last_applied(live, is_kept):
    harness = ClusterHarness(build_node("n1"), live).apply(build_deployment(1))
    assert bool(decode_template(harness.get("Deployment", "web").spec.template).spec.node_selector) == is_kept
    assert ("no record of an earlier apply" in harness.get_assumptions()) == is_kept


def test_a_redacted_template_is_rolled_out_with_a_reason():
    redacted = replace_metadata(build_deployment(2), annotations={"berth.dev/redacted": "env"})
    redacted["spec"]["template"]["metadata"]["annotations"] = {"berth.dev/redacted-variant": "1"}
    harness = ClusterHarness(*ClusterHarness(build_node("n1"), redacted).dump_documents())
    assert harness.get_pod_changes() == []
    assert len(harness.apply(build_deployment(2)).get_bound_pod_names()) == 2
    assert "hides parts of Deployment default/web (env)" in harness.get_assumptions()


def test_the_newer_of_two_replica_sets_with_equal_templates_stays_current(updated_cluster):
    dump = json.loads(json.dumps(updated_cluster.dump_documents("StatefulSet", "DaemonSet")).replace("app:0", "app:1"))
    assert ClusterHarness(*dump).get_pod_changes() == []


def test_namespaces_are_applied_first_and_assumed_only_if_none_is_in_the_input():
    shop = replace_metadata(build_pod("p"), namespace="shop")
    assert ClusterHarness(build_node("n1"), build_document("Namespace", "other")).apply(
        shop, build_document("Namespace", "shop")
    ).get_bound_pod_names() == ["p"]
    assert "Namespace shop is assumed to exist" in ClusterHarness(build_node("n1")).apply(shop).get_assumptions()
    with pytest.raises(InputError, match='namespaces "shop" not found'):
        ClusterHarness(build_node("n1"), build_document("Namespace", "other")).apply(shop)


def test_a_change_to_an_immutable_field_is_an_input_error():
    with pytest.raises(InputError, match="updates to statefulset spec"):
        ClusterHarness(build_node("n1"), build_stateful_set(1)).apply(build_stateful_set(1, {"serviceName": "other"}))


@pytest.mark.parametrize(
    "manifest",
    [build_pod("p", tolerations=[{"key": "a", "operator": "Exists"}]), build_job()],
    ids=lambda document: document["kind"],
)
def test_reapplying_a_manifest_ignores_admission_defaults(manifest):
    assert ClusterHarness(build_node("n1"), LIMITS, manifest).apply(manifest).apply(manifest).get_pod_changes() == []


def test_a_forbidden_pod_is_a_finding_and_a_custom_resource_is_skipped():
    custom = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "db"}, "spec": "anything"}
    harness = ClusterHarness(build_node("n1"), build_quota(pods="0")).apply(build_pod("p"), custom, custom)
    assert "exceeded quota" in harness.get_stuck_reasons()["p"]
    assert [(finding.kind, finding.name) for finding in list_skipped_manifests(harness.cluster)] == [("Database", "db")]


def test_a_finalizer_blocks_deletion_until_it_is_removed():
    harness = (
        ClusterHarness(build_node("n1"))
        .apply(replace_metadata(build_pod("p"), finalizers=["example.com/hold"]))
        .delete("Pod", "p")
    )
    assert harness.list_names() == ["p"]
    assert (
        harness.run_action(
            operations.update_object, from_document(replace_metadata(build_pod("p", nodeName="n1"), finalizers=[]))
        ).list_names()
        == []
    )


def test_deleting_a_namespace_deletes_its_objects():
    shop = [replace_metadata(manifest, namespace="shop") for manifest in MANIFESTS]
    harness = (
        ClusterHarness(*build_three_nodes())
        .apply(build_document("Namespace", "shop"), *shop)
        .delete("Namespace", "shop")
    )
    assert [obj.key for obj in harness.store if "shop" in obj.key] == []
    assert harness.list_names("PersistentVolume") == []


def test_an_unchanged_manifest_keeps_the_generation():
    assert (
        ClusterHarness(build_node("n1"), build_deployment(1))
        .apply(build_deployment(1))
        .get("Deployment", "web")
        .metadata.generation
        == 0
    )


def test_generation_counts_changes_of_spec_alone():
    harness = ClusterHarness(build_node("n1"))
    steps = (
        build_daemon_set(),
        build_daemon_set(),
        replace_metadata(build_daemon_set(), labels={"a": "b"}),
        build_daemon_set(image="app:2"),
    )
    assert [harness.apply(step).get("DaemonSet", "agent").metadata.generation for step in steps] == [1, 1, 1, 2]


def test_a_pod_on_a_failed_node_stops_counting_against_its_quota():
    harness = ClusterHarness(*build_three_nodes(), build_quota(pods="1"), build_deployment(1))
    harness.run_action(faults.fail_node, harness.list_objects("Pod")[0].node)
    assert (
        len(harness.get_bound_pod_names()),
        harness.get_stuck_reasons(),
        harness.get("ResourceQuota", "q").status.used,
    ) == (1, {}, {"pods": "1"})
