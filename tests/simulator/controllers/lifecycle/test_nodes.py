"""Unreachable nodes, per-zone eviction rate limits, and NoExecute taints."""

import pytest
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.types.nodes import Taint
from berth.simulator import faults
from tests.simulator.cluster_builders import (
    build_toleration,
    fail_nodes,
    get_eviction_times,
    get_node_taints,
    run_until,
)
from tests.simulator.workload_builders import (
    ZONE,
    ClusterHarness,
    build_node,
    build_pod,
    build_stateful_set,
    build_three_nodes,
)

UNREACHABLE_TAINTS = ["unreachable:NoExecute", "unreachable:NoSchedule"]


def add_no_execute_taints(cluster, *keys):
    for key in keys:
        faults.taint_node(cluster, "n1", Taint(key, "", "NoExecute"))


def test_healthy_nodes_need_no_timers():
    harness = ClusterHarness(*build_three_nodes(), build_pod("p"))
    assert harness.cluster.timers.get_next_deadline() is None
    assert all(node.ready for node in harness.advance_clock(10**6).list_objects("Node"))


@pytest.mark.parametrize(
    ("seconds", "taints", "is_ready", "is_terminating"),
    [
        (49, [], True, False),
        (50, UNREACHABLE_TAINTS, False, False),
        (349, UNREACHABLE_TAINTS, False, False),
        (350, UNREACHABLE_TAINTS, False, True),
        (10**6, UNREACHABLE_TAINTS, False, True),
    ],
)
def test_node_failure_timeline(seconds, taints, is_ready, is_terminating):
    harness = ClusterHarness(*build_three_nodes(), build_pod("p", nodeName="n1"))
    fail_nodes(harness.cluster, "n1")
    run_until(harness, seconds)
    pod = harness.get("Pod", "p")
    assert (get_node_taints(harness, "n1"), pod.ready, pod.terminating) == (taints, is_ready, is_terminating)
    assert pod.status.phase == "Running"


@pytest.mark.parametrize(("seconds", "expected_pods"), [(30, ["p"]), (349, ["p"]), (351, [])])
def test_recovery_before_the_deadline_cancels_eviction(seconds, expected_pods):
    harness = ClusterHarness(*build_three_nodes(), build_pod("p", nodeName="n1"))
    fail_nodes(harness.cluster, "n1")
    run_until(harness, seconds)
    harness.run_action(faults.recover_node, "n1")
    assert (get_node_taints(harness, "n1"), harness.list_names()) == ([], expected_pods)
    assert all(obj.ready for obj in harness.list_objects("Pod") + harness.list_objects("Node"))


@pytest.mark.parametrize(
    ("zone_size", "failed_count", "other_zone_size", "expected_times"),
    [
        pytest.param(6, 3, 1, [350, 360, 370], id="one node every 10 s"),
        pytest.param(3, 2, 1, [350, 360], id="two nodes are never a disruption"),
        pytest.param(5, 3, 1, [], id="55% of a small zone stops eviction"),
        pytest.param(51, 29, 1, [350 + 100 * index for index in range(29)], id="55% of a large zone slows eviction"),
        pytest.param(3, 3, 1, [350, 360, 370], id="full disruption of one zone evicts"),
        pytest.param(3, 3, 0, [], id="full disruption of all zones stops eviction"),
    ],
)
def test_zone_eviction_rate(zone_size, failed_count, other_zone_size, expected_times):
    names = [f"n{number:02}" for number in range(zone_size)]
    harness = ClusterHarness(
        *map(build_node, names),
        *[build_node("far", "b")] * other_zone_size,
        *(build_pod(name, nodeName=name) for name in names),
    )
    assert sorted(get_eviction_times(harness.run_action(fail_nodes, *names[:failed_count])).values()) == expected_times


def test_no_execute_taints_are_removed_while_all_nodes_are_down():
    harness = (
        ClusterHarness(build_node("n1"), build_node("n2", "b"))
        .run_action(fail_nodes, "n1")
        .run_action(fail_nodes, "n2")
    )
    assert get_node_taints(harness, "n1") == get_node_taints(harness, "n2") == ["unreachable:NoSchedule"]
    assert get_node_taints(harness.run_action(faults.recover_node, "n2"), "n1") == UNREACHABLE_TAINTS


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"Ready": "False"}, ["not-ready:NoExecute", "not-ready:NoSchedule"]),
        ({"Ready": "Unknown"}, UNREACHABLE_TAINTS),
        ({"DiskPressure": "True", "PIDPressure": "False"}, ["disk-pressure:NoSchedule"]),
        ({"NetworkUnavailable": "True"}, ["network-unavailable:NoSchedule"]),
    ],
)
def test_condition_taints_are_added_before_scheduling(conditions, expected):
    unhealthy_node = build_node("n1", cpu="64")
    unhealthy_node["status"]["conditions"] = [{"type": kind, "status": status} for kind, status in conditions.items()]
    harness = ClusterHarness(unhealthy_node, build_node("n2"), build_pod("p", cpu="1"))
    assert (get_node_taints(harness, "n1"), harness.get("Pod", "p").node) == (expected, "n2")


def test_unschedulable_taint_follows_the_cordon():
    harness = ClusterHarness(build_node("n1")).run_action(faults.cordon_node, "n1")
    assert get_node_taints(harness, "n1") == ["unschedulable:NoSchedule"]
    cordoned = harness.get("Node", "n1")
    harness.store.put(replace(cordoned, spec=replace(cordoned.spec, unschedulable=False)))
    assert get_node_taints(harness.advance_clock(0), "n1") == []


@pytest.mark.parametrize(
    ("tolerations", "keys", "expected_time"),
    [
        pytest.param([], "a", 0, id="no toleration evicts immediately"),
        pytest.param([build_toleration("a")], "a", None, id="no tolerationSeconds never evicts"),
        pytest.param([build_toleration("a", 60)], "a", 60, id="tolerationSeconds"),
        pytest.param([build_toleration("a", -5)], "a", 0, id="negative seconds evict immediately"),
        pytest.param(
            [build_toleration("a", 60), build_toleration("a")], "a", 60, id="the first matching toleration applies"
        ),
        pytest.param(
            [build_toleration("a", 60), build_toleration("b", 20)], "ab", 20, id="the shortest of several taints"
        ),
        pytest.param([build_toleration("a")], "ab", 0, id="every taint must be tolerated"),
        pytest.param([build_toleration("a", 2**63 - 1)], "a", None, id="maximum int64 never evicts"),
    ],
)
def test_no_execute_eviction_time(tolerations, keys, expected_time):
    assert (
        get_eviction_times(
            ClusterHarness(build_node("n1"), build_pod("p", tolerations=tolerations)).run_action(
                add_no_execute_taints, *keys
            )
        ).get("p")
        == expected_time
    )


@pytest.mark.parametrize(("second_key", "expected_time"), [("short", 60), ("unknown", 10)])
def test_only_an_untolerated_taint_changes_an_eviction_deadline(second_key, expected_time):
    harness = ClusterHarness(
        build_node("n1"), build_pod("p", tolerations=[build_toleration("a", 60), build_toleration("short", 5)])
    )
    add_no_execute_taints(harness.cluster, "a")
    run_until(harness, 10)
    assert get_eviction_times(harness.run_action(add_no_execute_taints, second_key)) == {"p": expected_time}


def test_out_of_service_taint_allows_replacing_a_stateful_pod():
    harness = ClusterHarness(build_node("n1"), build_node("n2", "b"), build_stateful_set(1))
    node_name = harness.get("Pod", "db-0").node
    assert harness.run_action(fail_nodes, node_name).get("Pod", "db-0").terminating
    harness.run_action(faults.taint_node, node_name, Taint("node.kubernetes.io/out-of-service", "", "NoExecute"))
    assert harness.get("Pod", "db-0").ready
    assert harness.get("Pod", "db-0").node != node_name


@pytest.mark.parametrize(
    ("target", "expected"),
    [("n2", ["n2"]), ("node/n2", ["n2"]), (f"{ZONE} in (a, c)", ["n1", "n3"]), ("zone=b", ["n2"]), ("c", ["n3"])],
)
def test_find_nodes_by_target(target, expected):
    assert [node.key for node in faults.find_nodes(ClusterHarness(*build_three_nodes()).cluster, target)] == expected


@pytest.mark.parametrize(
    ("target", "expected_message"), [("", "empty"), ("nn1", '"n1"'), ("a b", "cannot read"), ("x=y", "no node")]
)
def test_a_target_must_match(target, expected_message):
    with pytest.raises(InputError, match=expected_message):
        faults.find_nodes(ClusterHarness(*build_three_nodes()).cluster, target)
