"""Pods are counted by uid, and a generated name never repeats one from the input."""

import re

import berth
from berth.analysis.drill.timeline import build_timeline
from berth.analysis.inputs import Inputs, read_inputs
from berth.api.codec import to_document
from berth.api.types.pods import Pod
from berth.report.drawing import draw
from berth.simulator.apiserver import operations
from berth.simulator.history import PodBound
from tests.analysis.builders import build_node, build_stateful_set
from tests.analysis.manifests import build_deployment, build_pod, build_priority_class


def load_cluster(objects):
    cluster = read_inputs(Inputs(cluster=objects)).build_cluster()
    cluster.run_until_idle()
    return cluster


def dump_cluster(cluster):
    kinds = ("Node", "Deployment", "ReplicaSet", "Pod")
    return [to_document(obj) for kind in kinds for obj in cluster.store.tables[kind].values()]


def test_replacement_does_not_reuse_the_name_of_an_input_pod():
    cluster = load_cluster(dump_cluster(load_cluster([build_node("n1"), build_deployment("web", 3)])))
    input_pods = dict(cluster.store.get_all(Pod))
    for input_pod in input_pods.values():
        operations.delete_object(cluster, input_pod, grace_seconds=0)
    cluster.run_until_idle()
    assert len(cluster.store.get_all(Pod)) == 3
    assert input_pods.keys().isdisjoint(cluster.store.get_all(Pod))


def test_summary_and_body_count_preempted_pods_with_the_same_name():
    """db-0 is preempted on n1, and its replacement on n2, by a pod that is created once the first has started."""
    nodes = [build_node("n1", "2"), build_node("n2", "1800m")]
    cluster = [
        *nodes,
        build_priority_class("high", 9),
        build_stateful_set("db", 1, "1", terminationGracePeriodSeconds=1),
    ]
    first_preemptor = build_pod("first", "2", priorityClassName="high")
    second_preemptor = build_stateful_set("second", 2, "700m", priorityClassName="high")
    second_preemptor["spec"]["minReadySeconds"] = 60
    plan = berth.plan([first_preemptor, second_preemptor], cluster=cluster, runs=0)
    assert [eviction.name for eviction in plan.evictions] == ["db-0", "db-0"]
    assert re.findall(r"(\d+) pods? preempted", " ".join(draw(plan).split())) == ["2", "2"]


def test_pod_removed_by_a_rollout_is_counted_when_its_replacement_is_preempted():
    cluster = [build_node("n1", "2"), build_priority_class("high", 9), build_stateful_set("db", 1, "400m")]
    preemptor = build_stateful_set("api", 2, "900m", priorityClassName="high")
    preemptor["spec"]["minReadySeconds"] = 600
    plan = berth.plan([build_stateful_set("db", 1, "500m"), preemptor], cluster=cluster, runs=0)
    assert "1 old pod removed, 1 pod preempted" in " ".join(draw(plan).split())


def test_timeline_counts_pods_with_the_same_name():
    cluster = load_cluster([build_node("n1"), build_stateful_set("db")])
    operations.delete_object(cluster, cluster.store.get(Pod, "default/db-0"), grace_seconds=0)
    cluster.run_until_idle()
    records = [PodBound(0, record.pod) for record in cluster.history if type(record) is PodBound]
    assert [event.text for event in build_timeline([], records, 0, [])] == ["2 pods placed on n1"]
