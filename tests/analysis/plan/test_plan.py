"""`berth.plan`: the choice of cluster, the result of each stage, and the findings."""

import msgspec
import pytest

import berth
from berth.analysis.inputs import DEFAULT_CLUSTER_ASSUMPTION, Inputs, read_inputs
from berth.analysis.plan.simulation import simulate_plan
from berth.report.drawing import draw
from berth.scheduler.scheduler import Scheduler
from tests.analysis.manifests import build_deployment, build_pod, build_pod_spec, build_priority_class, list_names

NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "node-1"},
    "status": {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}},
}
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "default"}}


def list_node_names(plan):
    return [usage.node.key for usage in plan.layout.nodes]


def test_default_cluster_is_assumed_without_nodes():
    plan = berth.plan(build_deployment("web", 6))
    assert DEFAULT_CLUSTER_ASSUMPTION in plan.assumptions
    assert sorted(placement.node for placement in plan.placements) == [f"worker-{index}" for index in range(1, 7)]


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        pytest.param({"nodes": "count=2"}, ["node-1", "node-2"], id="node spec"),
        pytest.param({"cluster": NODE}, ["node-1"], id="snapshot"),
        pytest.param({"cluster": NODE, "nodes": ["count=1"]}, ["node-1", "node-2"], id="snapshot and node spec"),
        pytest.param({"files": NODE}, ["node-1"], id="a node among the manifests"),
    ],
)
def test_any_node_replaces_the_default_cluster(options, nodes):
    plan = berth.plan(**options)
    assert sorted(list_node_names(plan)) == nodes
    assert DEFAULT_CLUSTER_ASSUMPTION not in plan.assumptions


@pytest.mark.parametrize(
    ("inputs", "expected_error"),
    [
        (Inputs(cluster=build_pod("a", nodeName="gone")), "default/a is on node gone, but the cluster has no node"),
        (Inputs(live_objects=[]), "the live cluster has no node"),
        (Inputs(nodes="count=0"), "--nodes gives no node"),
        (Inputs(files="-", cluster=["-"]), "can be read only once"),
    ],
)
def test_default_cluster_is_not_assumed_for_contradictory_input(inputs, expected_error):
    with pytest.raises(berth.InputError, match=expected_error):
        read_inputs(inputs)


@pytest.mark.parametrize("text", ["", "- a", "kind: Pod", "a: 1\n---\nb: 2", "a: ["])
def test_invalid_scheduler_config_error_names_the_file(tmp_path, text):
    (config := tmp_path / "scheduler.yaml").write_text(text)
    with pytest.raises(berth.InputError, match=r"scheduler\.yaml"):
        berth.plan(build_pod("a"), scheduler_config=config)


def test_pods_of_equal_priority_are_scheduled_in_input_order():
    plan = berth.plan(cluster=[build_pod("c"), build_pod("a"), build_pod("urgent", priority=9), build_pod("b")])
    assert list_names(plan.placements) == ["urgent", "c", "a", "b"]


def test_without_manifests_existing_findings_are_the_result():
    plan = berth.plan(cluster=build_pod("big", cpu="9"))
    assert (list_names(plan.pending), plan.before.pending, plan.ok) == (["big"], [], False)
    assert plan.pending[0].message.startswith("0/7 nodes are available: ")


def test_existing_findings_do_not_count_against_the_manifests():
    plan = berth.plan(
        build_pod("small"), cluster=[build_pod("big", cpu="9"), build_deployment("huge", cpu="9"), build_pod("fine")]
    )
    assert (list_names(plan.placements), plan.pending, plan.stuck, plan.ok) == (["small"], [], [], True)
    assert "big" in list_names(plan.before.pending)


def test_stuck_workload_counts_again_once_it_is_changed():
    plan = berth.plan(build_deployment("huge", cpu="8"), cluster=build_deployment("huge", cpu="9"))
    assert not plan.ok
    assert [group.workload.name for group in plan.waiting] == ["huge"]


def test_evicted_bare_pod_is_not_a_finding():
    manifests = [build_priority_class("urgent", 10), build_pod("urgent", cpu="3", priorityClassName="urgent")]
    plan = berth.plan(manifests, cluster=[NODE, build_pod("idle", cpu="3", nodeName="node-1")])
    (eviction,) = plan.evictions
    assert (eviction.key, eviction.node, eviction.reason) == ("default/idle", "node-1", "PreemptionByScheduler")
    assert (eviction.at, list_names(plan.placements), plan.ok) == (0, ["urgent"], True)


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"schedulerName": "volcano"}, "volcano"),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, "resource claims"),
    ],
)
def test_unevaluated_pod_is_a_finding_but_is_not_pending(fields, expected_reason):
    plan = berth.plan(build_pod("odd", **fields))
    assert (plan.placements, plan.pending, list_names(plan.skipped), plan.ok) == ([], [], ["odd"], False)
    assert expected_reason in plan.skipped[0].reason


@pytest.mark.parametrize(
    ("manifests", "placement_count", "expected_reason"),
    [
        pytest.param(build_pod("a", nodeName="node-1"), 1, "", id="bare pod"),
        pytest.param(build_deployment("a", 2, nodeName="node-1"), 2, "", id="replicas"),
        pytest.param(build_pod("a", cpu="9", nodeName="node-1"), 0, "OutOfcpu", id="rejected bare pod"),
        pytest.param(build_deployment("a", cpu="9", nodeName="node-1"), 0, "OutOfcpu", id="rejected replicas"),
        pytest.param(build_pod("a", nodeName="node-9"), 0, "no such node", id="the node does not exist"),
    ],
)
def test_prebound_pod_is_a_placement_or_a_finding(manifests, placement_count, expected_reason):
    plan = berth.plan(manifests, cluster=build_pod("resident", nodeName="node-1"), nodes="count=1")
    assert len(plan.placements) == placement_count
    assert [expected_reason in finding.reason for finding in plan.stuck] == [True] * bool(expected_reason)


@pytest.mark.parametrize("input_name", ["files", "cluster"])
def test_prebound_replicas_are_placements_in_any_stage(input_name):
    inputs = {input_name: build_deployment("a", 2, nodeName="node-1"), "nodes": "count=2"}
    assert [placement.node for placement in berth.plan(**inputs).placements] == ["node-1"] * 2
    assert [placement.node for placement in berth.drill("drain node-1", **inputs).scenarios[0].placements] == [
        "node-1"
    ] * 2


def test_bare_pod_that_never_starts_is_a_finding():
    unready_node = {**NODE, "status": {**NODE["status"], "conditions": [{"type": "Ready", "status": "Unknown"}]}}
    assert [finding.cause for finding in berth.plan(build_pod("a", nodeName="node-1"), cluster=unready_node).stuck] == [
        "unready"
    ]
    (finding,) = berth.plan(build_pod("a", os={"name": "windows"}), cluster=NODE).stuck
    assert "PodOSNotSupported" in finding.reason


def build_service(**fields):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "s"},
        "spec": {"ports": [{"port": 80}], **fields},
    }


@pytest.mark.parametrize(
    ("manifests", "expected_reasons"),
    [
        (
            build_service(selector={"app": "wbe"}),
            ["its selector app=wbe no longer matches any pod; did you mean app=web?"],
        ),
        (build_deployment("web", 0), []),
        (build_deployment("web", 2, "200m"), []),
        ([build_deployment("next"), build_service(selector={"app": "next"})], []),
    ],
)
def test_apply_that_removes_every_endpoint_is_a_finding(manifests, expected_reasons):
    inputs = {"files": manifests, "cluster": [build_deployment("web", 2), build_service(selector={"app": "web"})]}
    plan = berth.plan(**inputs)
    assert ([finding.reason for finding in plan.unserved], plan.ok) == (expected_reasons, not expected_reasons)
    assert berth.drill("wait 1s", **inputs).ok == (not expected_reasons)


def build_job_spec(**fields):
    return {"template": {"spec": build_pod_spec(restartPolicy="Never")}, **fields}


def test_job_with_huge_completions_is_not_run_to_completion():
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    plan = berth.plan(job | {"spec": build_job_spec(completions=2_000_000_000, parallelism=3)}, cluster=NODE)
    assert (plan.ok, len(plan.placements)) == (True, 3)
    assert plan.assumptions == ["Job default/j has over 20,000 completions, so its new pods keep running."]


@pytest.mark.parametrize("input_name", ["files", "cluster"])
def test_cron_job_pods_count_towards_the_replica_limit(input_name):
    cron_job_spec = {"schedule": "@daily", "jobTemplate": {"spec": build_job_spec(parallelism=2_000_000_000)}}
    with pytest.raises(berth.InputError, match="limit of 500,000 replicas"):
        berth.plan(
            **{
                input_name: {
                    "apiVersion": "batch/v1",
                    "kind": "CronJob",
                    "metadata": {"name": "c"},
                    "spec": cron_job_spec,
                }
            }
        )


@pytest.mark.parametrize(("name", "expected_ok"), [("standard", True), ("gp3", False)])
def test_named_storage_class_in_cluster_without_classes(name, expected_ok):
    claim_spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": name,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim_spec}
    plan = berth.plan([claim, build_pod("a", volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])])
    assert plan.ok == expected_ok
    assert any("gp3 is assumed not to exist" in assumption for assumption in plan.assumptions) != expected_ok


def test_gated_pod_is_pending():
    plan = berth.plan(build_pod("held", schedulingGates=[{"name": "example.com/quota"}]))
    assert [pending.message for pending in plan.pending] == ["Scheduling is blocked due to non-empty scheduling gates"]


@pytest.mark.parametrize("input_name", ["files", "cluster"])
def test_custom_resource_is_skipped_and_is_not_a_finding(input_name):
    plan = berth.plan(**{input_name: WIDGET})
    assert ([(finding.kind, finding.name) for finding in plan.skipped], plan.ok) == ([("Widget", "w")], True)


def test_equivalent_pending_pods_are_explained_once(monkeypatch):
    calls, explain_pod = [], Scheduler.explain_pod
    monkeypatch.setattr(
        Scheduler, "explain_pod", lambda *args, **options: calls.append(args) or explain_pod(*args, **options)
    )
    counts = []
    for replicas in (5, 200):
        (group,) = berth.plan(build_deployment("big", replicas, cpu="9"), nodes="count=3").waiting
        assert (str(group.workload), len(group.pods)) == ("Deployment default/big", replicas)
        counts.append(len(calls))
        calls.clear()
    assert counts[0] == counts[1]


def test_equivalent_pods_are_grouped_despite_order_and_token_volumes():
    pods = [
        build_pod(f"p{index}", cpu=f"{8 + index % 2}", volumes=[{"name": f"kube-api-access-{index}", "projected": {}}])
        for index in range(5)
    ]
    assert [group.pods for group in berth.plan(cluster=pods).waiting] == [["p0", "p2", "p4"], ["p1", "p3"]]


def test_pending_message_describes_the_final_state():
    late_pod = build_pod("late", cpu="1")
    plan = berth.plan(cluster=[build_pod("big", cpu="9"), late_pod], nodes="pods=1")
    assert "1 Insufficient cpu, 1 Too many pods" in plan.pending[0].message


@pytest.mark.parametrize(
    ("updated_deployment", "expected_summary"),
    [
        (build_deployment("web", 3), "✓ No pod needs a node."),
        (build_deployment("web", 1), "✓ No pod placed, 2 old pods removed."),
        (build_deployment("web", 3, cpu="200m"), "✓ 3 pods placed on 1 node, none Pending, 3 old pods removed."),
    ],
)
def test_update_summary_counts_removed_pods(updated_deployment, expected_summary):
    assert expected_summary in draw(berth.plan(updated_deployment, cluster=build_deployment("web", 3), nodes="count=1"))


def test_skew_after_scale_down_is_reported_without_failing():
    constraint = {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = {"topologySpreadConstraints": [constraint | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]}
    nodes = ["name=one", "name=many,count=4,label=topology.kubernetes.io/zone=zone-b"]
    plan = berth.plan(build_deployment("web", 4, **spread), cluster=build_deployment("web", 8, **spread), nodes=nodes)
    assert (list_names(plan.skewed), plan.ok) == (["web"], True)
    assert "maxSkew exceeded" in draw(plan)


def test_failure_groups_separate_causes_and_quote_the_closest_node():
    nodes = [
        "cpu=2,name=small",
        "cpu=4,name=large",
        "cpu=9,name=a,taint=a:NoSchedule",
        "cpu=9,name=b,taint=b:NoSchedule",
    ]
    (group,) = berth.plan(build_pod("big", cpu="5"), nodes=nodes).waiting
    assert [failure_group.nodes for failure_group in group.obstacles] == [["large-1", "small-1"], ["a-1"], ["b-1"]]
    assert group.obstacles[0].text.startswith("cpu is 1 short")


def test_rolled_back_plan_is_repeatable_and_keeps_its_snapshot():
    loaded_inputs = read_inputs(Inputs(files=build_deployment("web", 4), nodes="count=2"))
    cluster = loaded_inputs.build_cluster()
    plans = []
    for _ in range(2):
        with cluster.rollback_scope():
            plans.append(simulate_plan(cluster, loaded_inputs.manifests))
    assert msgspec.json.encode(plans[0]) == msgspec.json.encode(plans[1])
    assert [usage.requested for usage in plans[0].layout.nodes] == [{"pods": 2, "cpu": 200, "memory": 0}] * 2
