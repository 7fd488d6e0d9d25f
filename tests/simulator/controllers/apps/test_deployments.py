import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.analysis.plan.skew import find_skewed_workloads
from berth.api.codec import from_document
from berth.api.meta.objects import find_condition
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.nodes import Taint
from berth.api.well_known import POD_DELETION_COST_ANNOTATION, REVISION_ANNOTATION
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.controllers.apps import rollout
from berth.simulator.controllers.apps.scale_down import ScaleDownQueue
from berth.simulator.history import PodEvicted
from tests.simulator.workload_builders import (
    LAB_SETTINGS,
    UNSATISFIABLE_SELECTOR,
    ZONE,
    ClusterHarness,
    build_deployment,
    build_document,
    build_host_anti_affinity,
    build_node,
    build_pod,
    build_quota,
    build_three_nodes,
    build_workload,
)


@settings(max_examples=40)
@given(st.integers(1, 12), st.integers(0, 4), st.integers(0, 4), st.sampled_from([0, 5]), st.sampled_from([0, 7]))
def test_rollout_respects_max_surge_and_max_unavailable(replicas, surge, unavailable, probe_seconds, min_ready_seconds):
    unavailable = unavailable if surge else unavailable or 1

    def build_manifest(image):
        return build_deployment(
            replicas,
            surge,
            unavailable,
            spec={"minReadySeconds": min_ready_seconds},
            image=image,
            ready_after=probe_seconds,
        )

    harness = ClusterHarness(*build_three_nodes()).apply(build_manifest("app:1"))
    samples = []

    def record_sample():
        active = [pod for pod in harness.list_objects("Pod") if not pod.terminating]
        ready_times = [
            parse_timestamp(find_condition(pod.status.conditions, "Ready").last_transition_time)
            for pod in active
            if pod.ready
        ]
        samples.append(
            (len(active), sum(ready_time + min_ready_seconds <= harness.cluster.now for ready_time in ready_times))
        )

    harness.cluster.on_progress = record_sample
    harness.apply(build_manifest("app:2"))
    assert max(active for active, _ in samples) <= replicas + surge
    assert min(available for _, available in samples) >= replicas - unavailable
    assert harness.count_images() == {"app:2": replicas}
    assert harness.get_stuck_reasons() == {}


@pytest.mark.parametrize(("replicas", "replica_sets", "expected"), [
    pytest.param(15, [(8, 13), (5, 13)], [11, 7], id="scale-up is proportional"),
    pytest.param(5, [(8, 13), (5, 13)], [5, 3], id="scale-down is proportional"),
    pytest.param(0, [(8, 13), (5, 13)], [0, 0], id="zero replicas allow no surge"),
    pytest.param(4, [(3, 6), (3, 6)], [3, 4], id="ties scale up the newer set"),
])  # fmt: skip
def test_proportional_scaling(replicas, replica_sets, expected):
    assert rollout.scale_proportionally(rollout.RolloutBounds(replicas, 3, 2), replica_sets) == expected


ANTI_AFFINITY = build_host_anti_affinity("web")


@pytest.mark.parametrize(("existing", "manifest", "expected_fragments"), [
    pytest.param(
        [build_deployment(3, **ANTI_AFFINITY)], build_deployment(3, image="app:2", **ANTI_AFFINITY),
        ["rollout stuck with 1 of 3", "surge pod web-", "anti-affinity"],
        id="unschedulable surge pod",
    ),
    pytest.param(
        [build_quota(pods="2"), build_deployment(2)], build_deployment(2, image="app:2"),
        ["rollout stuck", "exceeded quota: q, requested: pods=1"],
        id="exceeded ResourceQuota",
    ),
    pytest.param(
        [], build_deployment(2, priorityClassName="gold"), ["0 of 2 available", "no PriorityClass with name gold"],
        id="missing PriorityClass",
    ),
    pytest.param(
        [], build_deployment(5, cpu="3"), ["3 of 5 available", "and 1 more", "Insufficient cpu"],
        id="insufficient cpu",
    ),
    pytest.param(
        [], build_deployment(1, schedulingGates=[{"name": "wait"}]), ["scheduling gate wait"], id="scheduling gate",
    ),
    pytest.param(
        [], build_deployment(1, nodeName="n1", cpu="9"), ["4 consecutive", "OutOfcpu"], id="kubelet rejection loop",
    ),
    pytest.param(
        [], build_deployment(1, nodeName="n9"), ["4 consecutive", "n9, which does not exist"], id="missing node",
    ),
])  # fmt: skip
def test_stuck_deployment_reports_its_cause(existing, manifest, expected_fragments):
    reasons = ClusterHarness(*build_three_nodes(), *existing).apply(manifest).get_stuck_reasons()
    assert list(reasons) == ["web"]
    assert [fragment for fragment in expected_fragments if fragment not in reasons["web"]] == []


@pytest.mark.parametrize(("existing", "fix_manifest"), [
    pytest.param(
        [build_deployment(2, priorityClassName="gold")], build_document("PriorityClass", "gold", value=1),
        id="PriorityClass created",
    ),
    pytest.param([build_quota(pods="1"), build_deployment(2)], build_quota(pods="2"), id="ResourceQuota raised"),
    pytest.param([build_deployment(2, nodeName="n9")], build_node("n9"), id="Node created"),
])  # fmt: skip
def test_failed_create_is_retried_when_its_cause_is_fixed(existing, fix_manifest):
    harness = ClusterHarness(*build_three_nodes(), *existing)
    assert list(harness.get_stuck_reasons()) == ["web"]
    assert harness.apply(fix_manifest).get_stuck_reasons() == {}


def test_eviction_loop_ends_with_a_finding():
    tolerations = [{"key": "maintenance", "effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 60}]
    harness = ClusterHarness(build_node("n1"), build_deployment(2, tolerations=tolerations)).run_action(
        faults.taint_node, "n1", Taint("maintenance", "", "NoExecute")
    )
    assert "4 consecutive pods failed" in harness.get_stuck_reasons()["web"]
    assert len(harness.get_records(PodEvicted)) == 8


def test_evictions_by_new_taints_are_not_a_loop():
    harness = ClusterHarness(*(build_node(f"n{number}") for number in range(7)), build_deployment(1))
    for _ in range(6):
        harness.run_action(
            faults.taint_node, harness.list_objects("Pod")[0].node, Taint("maintenance", "", "NoExecute")
        )
    assert (harness.get_stuck_reasons(), len(harness.list_names())) == ({}, 1)


def test_real_time_mode_retries_with_backoff():
    harness = ClusterHarness(build_node("n1"), build_deployment(1, nodeName="n1", cpu="9"), settings=LAB_SETTINGS)
    assert [len(harness.advance_clock(seconds).list_objects("Pod")) for seconds in (0, 10, 19, 1)] == [4, 5, 5, 6]


def test_recreate_waits_for_old_pods_to_terminate():
    recreate = {"strategy": {"type": "Recreate"}}
    harness = ClusterHarness(*build_three_nodes(), build_deployment(2, spec=recreate))
    start_time = harness.cluster.now
    harness.apply(build_deployment(2, spec=recreate, image="app:2"))
    assert {parse_timestamp(pod.metadata.creation_timestamp) - start_time for pod in harness.list_objects("Pod")} == {
        30
    }


def test_progress_times_out_after_its_deadline():
    harness = ClusterHarness(*build_three_nodes(), build_deployment(2)).apply(
        build_deployment(2, **UNSATISFIABLE_SELECTOR)
    )
    reasons = [
        find_condition(harness.advance_clock(seconds).get("Deployment", "web").status.conditions, "Progressing").reason
        for seconds in (600, 1)
    ]
    assert reasons == ["ReplicaSetUpdated", "ProgressDeadlineExceeded"]


def test_history_is_pruned_and_rollback_reuses_its_replica_set():
    harness = ClusterHarness(*build_three_nodes())
    for version in (1, 2, 3, 4, 3):
        harness.apply(build_deployment(1, spec={"revisionHistoryLimit": 2}, image=f"app:{version}"))
    assert harness.get_replica_set_sizes() == [0, 0, 1]
    assert harness.get("Deployment", "web").metadata.annotations[REVISION_ANNOTATION] == "5"


def test_replicas_share_one_admitted_spec():
    harness = ClusterHarness(*build_three_nodes(), build_deployment(3, 1, 0)).apply(
        build_deployment(3, 1, 0, image="app:2")
    )
    assert len({id(pod.spec) for pod in harness.list_objects("Pod")}) == 1


def test_replica_set_adopts_orphans_and_releases_relabelled_pods():
    harness = ClusterHarness(
        *build_three_nodes(), build_pod("orphan", {"app": "web"}), build_workload("ReplicaSet", replicas=1)
    )
    assert harness.list_names() == ["orphan"]
    harness.apply(build_pod("orphan", {"app": "debug"}))
    assert harness.get("Pod", "orphan").metadata.controller is None
    assert len(harness.list_names()) == 2


def test_a_replication_controller_keeps_its_replicas():
    harness = ClusterHarness(*build_three_nodes()).apply(
        build_workload("ReplicationController", replicas=3, spec={"selector": {"app": "web"}})
    )
    harness.delete("Pod", harness.list_names()[0])
    assert harness.get("ReplicationController", "web").status.ready_replicas == len(harness.list_names()) == 3


def build_replica(
    name,
    ready_time="2026-01-01T00:00:00Z",
    node_name="n1",
    restarts=0,
    phase="Running",
    ready="True",
    cost=None,
    uid=None,
):
    status = {
        "phase": phase,
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": ready_time}],
        "containerStatuses": [{"name": "main", "restartCount": restarts}],
    }
    manifest = build_pod(
        name,
        owner=("ReplicaSet", "web"),
        annotations=cost and {POD_DELETION_COST_ANNOTATION: cost},
        status=status,
        nodeName=node_name,
    )
    manifest["metadata"]["uid"] = uid or name
    return from_document(manifest)


@pytest.mark.parametrize(("first_options", "other_options"), [
    pytest.param({"node_name": ""}, [{"phase": "Pending"}], id="unbound before bound"),
    pytest.param({"phase": "Pending"}, [{"phase": "Unknown"}], id="Pending before Unknown"),
    pytest.param({"ready": "False"}, [{"cost": "-9"}], id="readiness before deletion cost"),
    pytest.param({"cost": "-1", "node_name": "n2"}, [{}, {}], id="deletion cost before co-location"),
    pytest.param(
        {"restarts": 1}, [{}, {"node_name": "n2", "ready_time": "2026-01-01T23:00:00Z"}], id="co-location before age",
    ),
    pytest.param({"ready_time": "2026-01-01T23:00:00Z"}, [{"restarts": 5}], id="age before restart count"),
    pytest.param({"uid": "0"}, [{"ready_time": "2026-01-01T00:01:00Z"}], id="ages in one log2 bucket are equal"),
])  # fmt: skip
def test_scale_down_order(first_options, other_options):
    pods = [build_replica(f"a{index}", **options) for index, options in enumerate(other_options)] + [
        build_replica("z", **first_options)
    ]
    assert ScaleDownQueue("uid-web", frozenset({"uid-web"}), pods, parse_timestamp("2026-01-02T00:00:00Z")).pop_keys(
        1
    ) == ["default/z"]


def test_cached_scale_down_queue_matches_a_rebuilt_one(monkeypatch):
    def list_deletions():
        harness = ClusterHarness(
            *(build_node(f"n{index}", "abc"[index % 3]) for index in range(7)), build_deployment(100, 1, 0)
        )
        return harness.apply(build_deployment(100, 1, 0, image="app:2")).get_event_messages("SuccessfulDelete")

    cached_deletions = list_deletions()
    monkeypatch.setattr("berth.simulator.controllers.apps.replica_sets._MAX_UNCACHED_REPLICAS", 1000)
    assert cached_deletions == list_deletions()


@pytest.mark.parametrize(("keys", "expected"), [([], ["web"]), (["pod-template-hash"], [])])
def test_rollout_that_exceeds_max_skew_is_reported(keys, expected):
    def build_manifest(image):
        spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "matchLabelKeys": keys}
        spread["labelSelector"] = {"matchLabels": {"app": "web"}}
        return build_deployment(3, 1, 0, image=image, cpu="1", topologySpreadConstraints=[spread])

    harness = ClusterHarness(
        build_node("a1", "a", cpu="64"),
        build_node("a2", "a", cpu="64"),
        build_node("b1", "b"),
        build_node("c1", "c"),
        build_manifest("app:1"),
    )
    assert [
        workload.name for workload in find_skewed_workloads(harness.apply(build_manifest("app:2")).cluster)
    ] == expected


def test_foreground_deletion_waits_for_pods():
    harness = ClusterHarness(*build_three_nodes(), build_deployment(2))
    operations.delete_object(harness.cluster, harness.get("Deployment", "web"), propagation="Foreground")
    harness.cluster.run_until_idle(harness.cluster.now + 29)
    assert (harness.list_names("Deployment"), len(harness.list_names())) == (["web"], 2)
    harness.cluster.run_until_idle()
    assert harness.list_names("Deployment") == harness.list_names("ReplicaSet") == harness.list_names() == []
