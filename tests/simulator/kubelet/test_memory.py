"""OOM scores, OOM kills and node-pressure eviction, on 16Gi nodes with an eviction threshold of 100Mi."""

import pytest

import berth
from berth.api.errors import InputError
from berth.api.releases import LATEST_RELEASE
from berth.report.drawing import draw
from berth.simulator import faults
from berth.simulator.history import PodEvicted
from berth.simulator.kubelet import memory_usage
from berth.simulator.kubelet.eviction_manager import EvictionManager
from tests.simulator.cluster_builders import (
    GIB,
    MIB,
    build_memory_resources,
    build_priority_class,
    get_node_taints,
    run_until,
)
from tests.simulator.workload_builders import (
    ClusterHarness,
    build_daemon_set,
    build_deployment,
    build_node,
    build_pod,
    wrap_in_list,
)

CLASSES = [build_priority_class("low", 10), build_priority_class("high", 1000)]
PRESSURE_USAGE = 16 * GIB - 50 * MIB  # over the threshold and under capacity


def set_usage(cluster, **usages):
    for name, usage in usages.items():
        faults.set_memory_usage(cluster, cluster.store.tables["Pod"][f"default/{name}"], usage)


def get_evictions(harness):
    return [(record.pod.metadata.name, record.reason) for record in harness.get_records(PodEvicted)]


def build_container(name, request, **fields):
    return {"name": name, "image": "app:1", "resources": build_memory_resources(request), **fields}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({}, [1000], id="BestEffort"),
        pytest.param({"resources": build_memory_resources("1Gi", "1Gi", "1")}, [-997], id="Guaranteed"),
        pytest.param({"priorityClassName": "system-node-critical"}, [-997], id="node-critical"),
        pytest.param({"resources": build_memory_resources("4Gi")}, [750], id="Burstable, by its share of the node"),
        pytest.param({"cpu": "1"}, [999], id="just below BestEffort"),
        pytest.param({"resources": build_memory_resources("16Gi")}, [3], id="well above Guaranteed"),
        pytest.param(
            {
                "containers": [build_container("a", "8Gi"), build_container("b", "4Gi")],
                "initContainers": [build_container("side", "1Mi", restartPolicy="Always")],
            },
            [500, 750, 750],
            id="a sidecar scores no higher than the smallest container",
        ),
    ],
)
def test_oom_score_adj(spec, expected):
    pod = ClusterHarness(build_node("n1"), build_pod("p", **spec)).get("Pod", "p")
    assert [
        memory_usage.compute_oom_score_adj(pod, container, 16 * GIB, LATEST_RELEASE)
        for container in pod.spec.long_running_containers
    ] == expected


def test_a_pod_level_request_is_divided_among_containers():
    manifest = build_pod("p", containers=[build_container("a", "4Gi"), build_container("b", None)])
    manifest["spec"]["resources"] = build_memory_resources("12Gi")
    harness = ClusterHarness(build_node("n1"), manifest)
    pod = harness.get("Pod", "p")
    assert [
        memory_usage.compute_oom_score_adj(pod, container, 16 * GIB, LATEST_RELEASE)
        for container in pod.spec.containers
    ] == [
        500,
        750,
    ]
    assert memory_usage.get_pod_usage(harness.cluster, pod) == 12 * GIB


def test_a_container_over_its_limit_restarts_in_place_with_a_growing_back_off():
    harness = ClusterHarness(
        build_node("n1"), build_pod("p", resources=build_memory_resources("1Gi", "2Gi"), ready_after=5)
    )
    assert get_evictions(harness.run_action(set_usage, p=2 * GIB)) == []
    delays = []
    for _ in range(7):
        start_time = harness.cluster.now
        assert get_evictions(harness.run_action(set_usage, p=2 * GIB + 1)) == [("p", "OOMKilled")]
        delays.append(harness.cluster.now - start_time - 5)
    pod = harness.get("Pod", "p")
    [status] = pod.status.container_statuses
    assert delays == [0, 10, 20, 40, 80, 160, 300]
    assert (pod.ready, status.restart_count, status.last_state.terminated.exit_code) == (True, 7, 137)
    assert memory_usage.get_pod_usage(harness.cluster, pod) == GIB


def test_a_killed_container_that_may_not_restart_fails_its_pod():
    harness = ClusterHarness(
        build_node("n1"), build_pod("p", resources=build_memory_resources(limit="1Gi"), restartPolicy="Never")
    ).run_action(set_usage, p=2 * GIB)
    status = harness.get("Pod", "p").status
    assert (status.phase, status.container_statuses[0].state.terminated.reason) == ("Failed", "OOMKilled")


@pytest.mark.parametrize(
    ("one", "other", "usages", "expected_victim"),
    [
        pytest.param(
            ("1Gi", "low"), (None, "high"), (2, 14), "one", id="low Burstable over its request before high BestEffort"
        ),
        pytest.param(("8Gi", "low"), ("1Gi", "high"), (8, 8), "other", id="over its request before lower priority"),
        pytest.param(("6Gi", "low"), ("1Gi", "low"), (9, 7), "other", id="then the larger excess, not usage"),
    ],
)
def test_eviction_order(one, other, usages, expected_victim):
    specs = {"one": one, "other": other}
    pods = [
        build_pod(name, resources=build_memory_resources(request), priorityClassName=class_name)
        for name, (request, class_name) in specs.items()
    ]
    harness = ClusterHarness(build_node("n1"), *CLASSES, *pods).run_action(
        set_usage, one=usages[0] * GIB, other=usages[1] * GIB - 50 * MIB
    )
    assert get_evictions(harness) == [(expected_victim, "TerminationByKubelet")]
    status = harness.get("Pod", expected_victim).status
    assert (status.phase, status.reason) == ("Failed", "Evicted")
    assert status.message.startswith(
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 51200Ki."
    )


@pytest.mark.parametrize(
    ("seconds", "taints"), [(0, ["memory-pressure:NoSchedule"]), (299, ["memory-pressure:NoSchedule"]), (300, [])]
)
def test_the_taint_is_removed_five_minutes_after_the_pressure_ends(seconds, taints):
    harness = ClusterHarness(build_node("n1"), build_pod("p"))
    set_usage(harness.cluster, p=PRESSURE_USAGE)
    run_until(harness, seconds)
    assert get_node_taints(harness, "n1") == taints


def test_usage_above_capacity_causes_an_oom_kill_that_ignores_priority():
    pods = [
        build_pod("low", resources=build_memory_resources("8Gi"), priorityClassName="low"),
        build_pod("high", priorityClassName="high"),
    ]
    assert get_evictions(
        ClusterHarness(build_node("n1"), *CLASSES, *pods).run_action(set_usage, low=12 * GIB, high=5 * GIB)
    ) == [("high", "OOMKilled")]


def test_an_eviction_loop_caused_by_a_critical_pod_is_reported():
    heavy_pod = build_pod("heavy", priorityClassName="system-cluster-critical")
    harness = ClusterHarness(
        build_node("n1"), heavy_pod, build_deployment(1, resources=build_memory_resources("1Gi"))
    ).run_action(set_usage, heavy=PRESSURE_USAGE - GIB)
    assert "heavy" not in dict(get_evictions(harness))
    assert (
        harness.cluster.get_controller(EvictionManager).list_eviction_loop_nodes()
        or "consecutive pods failed" in harness.get_stuck_reasons()["web"]
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("cpu=2", "throttled"),
        ("2Gi", "memory=QUANTITY"),
        ("memory=-1", "cannot"),
        ("memory=500m", "500Mi"),
        ("memory=x", "quantity"),
    ],
)
def test_usage_must_be_a_memory_quantity(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        faults.parse_memory_usage(text)


def test_why_reports_the_qos_class_and_both_ranks_of_a_bound_pod():
    pods = [
        build_pod(
            "guaranteed", nodeName="n1", resources=build_memory_resources("4Gi", "4Gi", "1"), priorityClassName="low"
        ),
        build_pod("best-effort", nodeName="n1", priorityClassName="high"),
    ]
    result = berth.why("guaranteed", cluster=wrap_in_list([build_node("n1"), *CLASSES, *pods]))
    rank = result.pods[0].memory
    assert (rank.qos_class, rank.oom_score_adj, rank.eviction_place, rank.oom_place) == ("Guaranteed", -997, 2, 2)
    assert "QoS class is Guaranteed" in draw(result)


@pytest.mark.parametrize("spec", [{}, {"cpu": "1"}], ids=["BestEffort", "Burstable"])
def test_lower_priority_pods_without_a_memory_request_are_evicted_first(spec):
    heavy_pod = build_pod("heavy", resources=build_memory_resources("1Gi"), priorityClassName="high")
    harness = ClusterHarness(build_node("n1"), *CLASSES, heavy_pod, build_pod("no-request", **spec)).run_action(
        set_usage, heavy=PRESSURE_USAGE
    )
    assert [name for name, _ in get_evictions(harness)] == ["no-request", "heavy"]


def test_at_equal_priority_the_larger_excess_is_evicted_before_a_pod_without_a_request():
    harness = ClusterHarness(
        build_node("n1"), build_pod("heavy", resources=build_memory_resources("1Gi")), build_pod("no-request")
    ).run_action(set_usage, heavy=PRESSURE_USAGE)
    assert [name for name, _ in get_evictions(harness)] == ["heavy"]


def test_replacement_daemon_pods_do_not_prevent_the_eviction_that_ends_the_pressure():
    heavy_pod = build_pod("heavy", resources=build_memory_resources("1Gi"), priorityClassName="high")
    harness = ClusterHarness(
        build_node("n1"), *CLASSES, heavy_pod, *(build_daemon_set(name=name) for name in "abc")
    ).run_action(set_usage, heavy=PRESSURE_USAGE)
    assert [name.partition("-")[0] for name, _ in get_evictions(harness)] == ["a", "b", "c", "heavy"]
    assert (
        harness.get_stuck_reasons(),
        harness.cluster.get_controller(EvictionManager).list_eviction_loop_nodes(),
    ) == (
        {},
        [],
    )


@pytest.mark.parametrize(
    ("usage", "reason"),
    [(13 * GIB + 100 * MIB, "TerminationByKubelet"), (13 * GIB + 101 * MIB, "OOMKilled"), (14 * GIB, "OOMKilled")],
)
def test_the_kernel_acts_at_allocatable_plus_the_eviction_threshold(usage, reason):
    node = build_node("n1")
    node["status"]["allocatable"] = node["status"]["capacity"] | {"memory": "13Gi"}
    harness = ClusterHarness(node, build_pod("heavy", resources=build_memory_resources("1Gi"))).run_action(
        set_usage, heavy=usage
    )
    assert get_evictions(harness) == [("heavy", reason)]
    assert harness.get("Pod", "heavy").ready == (reason == "OOMKilled")


def test_the_restart_back_off_resets_after_ten_minutes():
    harness = (
        ClusterHarness(build_node("n1"), build_pod("p", resources=build_memory_resources(limit="1Gi")))
        .run_action(set_usage, p=2 * GIB)
        .run_action(set_usage, p=2 * GIB)
        .advance_clock(600)
    )
    start_time = harness.cluster.now
    [eviction] = harness.run_action(set_usage, p=2 * GIB).get_records(PodEvicted)
    assert (harness.cluster.now, harness.get("Pod", "p").ready) == (start_time, True)
    assert eviction.detail.endswith("it restarts in place immediately")
