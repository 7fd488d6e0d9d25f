"""The order of the scheduling queue, and the changes that requeue an unschedulable pod."""

import pytest
from msgspec.structs import replace

from berth.analysis.drill.simulation import simulate_drill
from berth.analysis.drill.steps import parse_step
from berth.api.codec import from_document
from reference.random_clusters import build_manifest
from reference.storage_clusters import build_bound_pair, build_claim_volume
from reference.workloads import PREFERRED, ZONE
from tests.scheduler.builders import (
    PRIORITY_CLASSES,
    add_nomination,
    build_node,
    build_pod,
    build_pod_affinity,
    build_pod_anti_affinity,
    build_spread_constraints,
)
from tests.scheduler.loading import load_cluster_and_scheduler

TAINT = {"key": "gpu", "effect": "NoSchedule"}
GATE = [{"name": "example.com/wait"}]
LARGE_POD = build_pod("r", "a", "4")


def pop_pod_names(scheduler):
    return [pod.metadata.name for pod in iter(scheduler.queue.pop, None)]


def add_deletion_timestamp(document):
    return document | {"metadata": {**document["metadata"], "deletionTimestamp": "2026-01-01T00:00:30Z"}}


def build_deletion(document):
    return from_document(document), None


def build_update(document):
    return None, from_document(document)


def test_pods_are_ordered_by_priority_then_by_arrival():
    pods = [
        build_pod("z"),
        build_pod("low", priority_class_name="low"),
        build_pod("y"),
        build_pod("high", priority_class_name="high"),
        build_pod("also", priority_class_name="high"),
    ]
    assert pop_pod_names(load_cluster_and_scheduler([*PRIORITY_CLASSES, build_node(), *pods])[1]) == [
        "high",
        "also",
        "low",
        "z",
        "y",
    ]


@pytest.mark.parametrize(
    "document",
    [
        pytest.param(build_pod(schedulingGates=GATE), id="gated"),
        pytest.param(build_pod(schedulerName="other"), id="for another scheduler"),
        pytest.param(build_pod(node_name="a"), id="bound"),
        pytest.param(add_deletion_timestamp(build_pod()), id="being deleted"),
        pytest.param(build_pod() | {"status": {"phase": "Failed"}}, id="finished"),
    ],
)
def test_pods_that_are_never_enqueued(document):
    assert pop_pod_names(load_cluster_and_scheduler([build_node(), document])[1]) == []


def test_a_pod_is_enqueued_once_its_gates_are_removed():
    _, scheduler = load_cluster_and_scheduler([build_node(), build_pod(schedulingGates=GATE)])
    scheduler.observe_change(*build_update(build_pod()))
    assert pop_pod_names(scheduler) == ["p"]


SKEWED_CLUSTER = [build_node(), build_node("b", taints=[TAINT]), build_pod("r", "a", app_label="web")]
SPREAD_POD = build_pod(app_label="web", topologySpreadConstraints=build_spread_constraints("web"))
ANTI_AFFINITY_CLUSTER = [
    build_node(),
    build_pod("r", "a", app_label="db"),
    build_pod(affinity=build_pod_anti_affinity("db")),
]
MALFORMED_TERM = {"matchExpressions": [{"key": "gen", "operator": "Gt", "values": ["many"]}]}
UNSCORABLE_POD = build_pod(affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": MALFORMED_TERM}]}})
CORDONED_CLUSTER = [build_node(unschedulable=True), LARGE_POD]
REQUEUEING_CHANGES = {
    "a node is added": ([build_node(), LARGE_POD, build_pod()], [build_update(build_node("b"))]),
    "a node's allocatable increases": ([build_node(), LARGE_POD, build_pod()], [build_update(build_node(cpu="8"))]),
    "a node is uncordoned": ([build_node(unschedulable=True), build_pod()], [build_update(build_node())]),
    "a taint is removed": ([build_node(taints=[TAINT]), build_pod()], [build_update(build_node())]),
    "a node is labelled": (
        [build_node(), build_pod(nodeSelector={"disk": "ssd"})],
        [build_update(build_node(labels={"disk": "ssd"}))],
    ),
    "the pod gets a toleration": (
        [build_node(taints=[TAINT]), build_pod()],
        [build_update(build_pod(tolerations=[{"operator": "Exists"}]))],
    ),
    "an assigned pod is deleted": ([build_node(), LARGE_POD, build_pod()], [build_deletion(LARGE_POD)]),
    "an assigned pod is deleted from a cordoned node that the pod tolerates": (
        [*CORDONED_CLUSTER, build_pod(tolerations=[{"operator": "Exists"}])],
        [build_deletion(LARGE_POD)],
    ),
    "an assigned pod finishes": (
        [build_node(), LARGE_POD, build_pod()],
        [build_update(LARGE_POD | {"status": {"phase": "Succeeded"}})],
    ),
    "an assigned pod's request decreases": (
        [build_node(), LARGE_POD, build_pod()],
        [build_update(build_pod("r", "a", "1"))],
    ),
    "a port is freed": (
        [build_node(), build_pod("r", "a", host_ports=[80]), build_pod(host_ports=[80])],
        [build_deletion(LARGE_POD)],
    ),
    "a pod that matches the affinity is added": (
        [build_node(), build_pod(affinity=build_pod_affinity("db"))],
        [build_update(build_pod("r", "a", app_label="db"))],
    ),
    "an assigned pod is relabelled to match the affinity": (
        [build_node(), build_pod("r", "a"), build_pod(affinity=build_pod_affinity("db"))],
        [build_update(build_pod("r", "a", app_label="db"))],
    ),
    "a pod that matches the anti-affinity is relabelled": (ANTI_AFFINITY_CLUSTER, [build_update(build_pod("r", "a"))]),
    "a pod in the spread starts terminating": (
        [*SKEWED_CLUSTER, SPREAD_POD],
        [build_update(add_deletion_timestamp(SKEWED_CLUSTER[-1]))],
    ),
    "the smallest domain gains a pod": (
        [*SKEWED_CLUSTER, SPREAD_POD],
        [build_update(build_pod("s", "b", app_label="web"))],
    ),
    "the smallest domain is deleted": ([*SKEWED_CLUSTER, SPREAD_POD], [build_deletion(build_node("b"))]),
    "one node is left for a pod that cannot be scored": (
        [build_node(), build_node("b"), UNSCORABLE_POD],
        [build_update(LARGE_POD)],
    ),
    "a claim is added": (
        [build_node(), build_pod(volumes=[build_claim_volume("data")])],
        [*map(build_update, build_bound_pair("data"))],
    ),
    "a nominated pod is deleted": (
        [build_node(), build_pod(), add_nomination(build_pod("n", cpu="4", schedulingGates=GATE), "a")],
        [build_deletion(build_pod("n"))],
    ),
}
MIXED_LABEL_CLUSTER = [
    build_node(),
    build_node("b", taints=[TAINT]),
    build_pod("r", "a", app_label="web"),
    build_pod("other", "a", app_label="db"),
]
HONOR_TAINTS_POD = build_pod(
    app_label="web", topologySpreadConstraints=build_spread_constraints("web", nodeTaintsPolicy="Honor")
)
ANTI_AFFINITY_POD = build_pod("r", "a", affinity=build_pod_anti_affinity("web"))
REQUEUEING_CHANGES |= {
    "a taint takes the smallest domain out of a spread": (
        [build_node(), build_node("b", cpu="0"), build_pod("r", "a", app_label="web"), HONOR_TAINTS_POD],
        [build_update(build_node("b", cpu="0", taints=[TAINT]))],
    ),
    "a pod with anti-affinity to it is deleted": (
        [build_node(), ANTI_AFFINITY_POD, build_pod(app_label="web")],
        [build_deletion(ANTI_AFFINITY_POD)],
    ),
    "a nominated pod with anti-affinity to it is bound and is deleted": (
        [
            build_node(),
            build_node("b", cpu="0"),
            build_pod(app_label="web", affinity=build_pod_anti_affinity("db")),
            add_nomination(build_pod("r", schedulingGates=GATE, affinity=build_pod_anti_affinity("web")), "a"),
        ],
        [build_update(ANTI_AFFINITY_POD), build_deletion(ANTI_AFFINITY_POD)],
    ),
}
NODE_WITH_HEARTBEAT = build_node() | {
    "status": {**build_node()["status"], "conditions": [{"type": "Ready", "status": "True"}]}
}
IRRELEVANT_CHANGES = {
    "a node sends a heartbeat": ([build_node(), LARGE_POD, build_pod()], [build_update(NODE_WITH_HEARTBEAT)]),
    "another pod is added to a full node": (
        [build_node(), LARGE_POD, build_pod()],
        [build_update(build_pod("s", "a"))],
    ),
    "an assigned pod is deleted from a tainted node": (
        [build_node(taints=[TAINT]), LARGE_POD, build_pod()],
        [build_deletion(LARGE_POD)],
    ),
    "an assigned pod is deleted from a cordoned node": (
        [*CORDONED_CLUSTER, build_node("b"), build_pod("s", "b", "4"), build_pod()],
        [build_deletion(LARGE_POD)],
    ),
    "a claim is added for another pod": (
        [build_node(), LARGE_POD, build_pod()],
        [*map(build_update, build_bound_pair("data"))],
    ),
    "a pod outside the spread is added": (
        [*MIXED_LABEL_CLUSTER, SPREAD_POD],
        [build_update(build_pod("s", "b", app_label="db"))],
    ),
    "a pod outside the spread starts terminating": (
        [*MIXED_LABEL_CLUSTER, SPREAD_POD],
        [build_update(add_deletion_timestamp(MIXED_LABEL_CLUSTER[-1]))],
    ),
    "a pod outside the spread is deleted": (
        [*MIXED_LABEL_CLUSTER, SPREAD_POD],
        [build_deletion(MIXED_LABEL_CLUSTER[-1])],
    ),
    "a node is tainted under a spread that ignores taints": (
        [*MIXED_LABEL_CLUSTER, SPREAD_POD],
        [build_update(build_node(taints=[TAINT]))],
    ),
    "a pod outside the affinity is added": (
        [build_node(), build_pod(affinity=build_pod_affinity("db"))],
        [build_update(build_pod("r", "a", app_label="web"))],
    ),
    "a pod outside the anti-affinity is deleted": (
        [*ANTI_AFFINITY_CLUSTER, build_pod("s", "a")],
        [build_deletion(build_pod("s", "a"))],
    ),
    "a pod without anti-affinity is deleted": (
        [build_node(), ANTI_AFFINITY_POD, build_pod("s", "a"), build_pod(app_label="web")],
        [build_deletion(build_pod("s", "a"))],
    ),
    "a pod is deleted from a tainted node while another is full": (
        [build_node(taints=[TAINT]), LARGE_POD, build_node("b"), build_pod("s", "b", "4"), build_pod()],
        [build_deletion(LARGE_POD)],
    ),
    "another claim is added": (
        [build_node(), build_pod(volumes=[build_claim_volume("data")])],
        [*map(build_update, build_bound_pair("logs"))],
    ),
    "a Service is added": (
        [build_node(), LARGE_POD, build_pod()],
        [build_update(build_manifest("Service", "web", spec={"selector": {"app": "web"}}))],
    ),
}


def reject_pod_then_observe(documents, changes):
    """Return a scheduler that has rejected the first pending pod in `documents` and then observed `changes`."""
    _, scheduler = load_cluster_and_scheduler(documents)
    pending_pod = scheduler.queue.pop()
    result = scheduler.schedule_pod(pending_pod)
    assert result.node is None
    scheduler.add_unschedulable(pending_pod.key, result)
    assert scheduler.queue.pop() is None
    for change in changes:
        scheduler.observe_change(*change)
    return scheduler


@pytest.mark.parametrize(("documents", "changes"), REQUEUEING_CHANGES.values(), ids=REQUEUEING_CHANGES)
def test_a_rejected_pod_is_requeued_and_scheduled(documents, changes):
    scheduler = reject_pod_then_observe(documents, changes)
    requeued_pod = scheduler.queue.pop()
    assert requeued_pod.key == "default/p"
    assert scheduler.schedule_pod(requeued_pod).node is not None


@pytest.mark.parametrize(("documents", "changes"), IRRELEVANT_CHANGES.values(), ids=IRRELEVANT_CHANGES)
def test_an_irrelevant_change_requeues_no_pod(documents, changes):
    assert pop_pod_names(reject_pod_then_observe(documents, changes)) == []


def run_queue(scheduler):
    """Schedule until the queue is idle, and return the pod name and the chosen node of each attempt."""
    attempts = []
    for pod in iter(scheduler.queue.pop, None):
        result = scheduler.schedule_pod(pod)
        attempts.append((pod.metadata.name, result.node))
        if result.node:
            scheduler.set_pod(pod.key, replace(pod, node=result.node))
        else:
            scheduler.add_unschedulable(pod.key, result)
    return attempts


def build_scheduler_with_replicas(replica_count):
    _, scheduler = load_cluster_and_scheduler([build_node(cpu="0")])
    template = from_document(build_pod(cpu="1"))
    for name in (f"p{index}" for index in range(replica_count)):
        metadata = replace(template.metadata, name=name)
        scheduler.observe_change(None, replace(template, metadata=metadata, key=f"default/{name}"))
    assert len(run_queue(scheduler)) == replica_count
    return scheduler


def test_replicas_are_retried_in_order_until_one_fails():
    scheduler = build_scheduler_with_replicas(50)
    scheduler.observe_change(*build_update(build_node("b", cpu="2")))
    assert run_queue(scheduler) == [("p0", "b"), ("p1", "b"), ("p2", None)]
    scheduler.observe_change(*build_update(build_node("c", cpu="1")))
    assert run_queue(scheduler) == [("p2", "c"), ("p3", None)]


def test_the_next_replica_is_retried_when_the_activated_one_is_deleted():
    scheduler = build_scheduler_with_replicas(3)
    scheduler.observe_change(*build_update(build_node("b", cpu="1")))
    scheduler.set_pod("default/p0", None)
    assert run_queue(scheduler) == [("p1", "b"), ("p2", None)]


def test_a_zone_failure_under_hard_spreads_takes_two_attempts_per_evicted_pod_at_most(monkeypatch):
    nodes = [build_node(f"n{index}", cpu="64", labels={ZONE: f"zone-{index % 3}"}) for index in range(30)]
    deployments = [build_spread_deployment(f"app-{index}") for index in range(40)]
    cluster, scheduler = load_cluster_and_scheduler([*nodes, *deployments])
    cluster.run_until_idle()
    attempts, schedule_pod = [], scheduler.schedule_pod
    monkeypatch.setattr(scheduler, "schedule_pod", lambda pod: attempts.append(pod.key) or schedule_pod(pod))
    (scenario,) = simulate_drill(cluster, [parse_step("fail zone-0")]).scenarios
    assert len(scenario.pending) == len(scenario.evictions) == 80
    assert len(attempts) <= 2 * 80


def build_spread_deployment(app):
    template = build_pod(app_label=app, topologySpreadConstraints=build_spread_constraints(app, ZONE))
    template = {"metadata": {"labels": {"app": app}}, "spec": template["spec"]}
    spec = {"replicas": 6, "selector": {"matchLabels": {"app": app}}, "template": template}
    return build_manifest("Deployment", app, "apps/v1", spec=spec)
