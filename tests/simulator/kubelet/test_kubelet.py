"""Pod startup, kubelet admission and termination."""

import pytest

from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.controllers.lifecycle import pod_gc
from berth.simulator.history import Event
from berth.simulator.kubelet.pod_ips import generate_pod_ips
from berth.simulator.loading.loader import DEFAULT_START_TIME
from tests.simulator.cluster_builders import build_running_status, fail_nodes, run_until
from tests.simulator.workload_builders import (
    LAB_SETTINGS,
    ClusterHarness,
    build_deployment,
    build_job,
    build_node,
    build_pod,
)

HOST_PORT = [{"name": "main", "image": "app:1", "ports": [{"containerPort": 80, "hostPort": 80}]}]


def build_node_with_pressure(pressure, name="n1"):
    node = build_node(name)
    node["status"]["conditions"].append({"type": pressure, "status": "True"})
    return node


def test_new_pods_run_with_addresses_that_no_input_pod_has():
    harness = ClusterHarness(
        build_node("n1"), build_pod("old", nodeName="n1", status=build_running_status(address="10.244.0.3"))
    ).apply(build_deployment(3))
    assert all(pod.ready and pod.status.phase == "Running" for pod in harness.list_objects("Pod"))
    assert sorted(pod.status.pod_ip for pod in harness.list_objects("Pod")) == [
        f"10.244.0.{octet}" for octet in (2, 3, 4, 5)
    ]


def test_addresses_never_repeat_across_blocks():
    addresses = [address for (_, address), _ in zip(generate_pod_ips(0, ()), range(70_000), strict=False)]
    assert len(set(addresses)) == 70_000
    assert next(generate_pod_ips(65_000, ())) == (65_000, addresses[65_000])


@pytest.mark.parametrize(("seconds", "ready"), [(19, False), (20, True)])
def test_a_pod_is_ready_after_its_probes_initial_delay(seconds, ready):
    harness = ClusterHarness(build_node("n1"), build_pod("p", ready_after=20), run_controllers=False)
    run_until(harness, seconds)
    assert (harness.get("Pod", "p").status.phase, harness.get("Pod", "p").ready) == ("Running", ready)


@pytest.mark.parametrize("settings", [None, LAB_SETTINGS], ids=["plan", "lab"])
@pytest.mark.parametrize(
    ("status", "phase", "ready"),
    [
        pytest.param(None, "Running", True, id="no status at all is running and ready"),
        pytest.param({"phase": "Running"}, "Running", True, id="a phase alone is running and ready"),
        pytest.param(build_running_status(ready=False), "Running", False, id="an unready pod stays unready"),
        pytest.param(
            {"phase": "Pending", "startTime": "2026-01-01T00:00:00Z"},
            "Pending",
            False,
            id="a starting pod stays Pending",
        ),
        pytest.param({"phase": "Failed"}, "Failed", False, id="a failed pod stays failed"),
    ],
)
def test_an_input_bound_pod_keeps_its_status_even_if_it_does_not_fit(status, phase, ready, settings):
    harness = ClusterHarness(
        build_node("n1"), build_pod("p", nodeName="n1", cpu="9", status=status), settings=settings
    ).advance_clock(9999)
    assert (harness.get("Pod", "p").status.phase, harness.get("Pod", "p").ready) == (phase, ready)


def test_a_new_job_pod_finishes_and_an_input_one_keeps_running():
    input_pod = build_pod(
        "old", owner=("Job", "gone"), nodeName="n1", restartPolicy="Never", status=build_running_status()
    )
    harness = ClusterHarness(build_node("n1"), input_pod).apply(build_job())
    assert [pod.status.phase for pod in harness.list_objects("Pod")] == ["Succeeded", "Running"]
    assert harness.cluster.now == DEFAULT_START_TIME + 10
    assert "10 s" in harness.get_assumptions()


def test_an_active_deadline_expires_only_when_the_clock_is_advanced():
    harness = ClusterHarness(build_node("n1")).apply(build_pod("p", activeDeadlineSeconds=60))
    assert harness.get("Pod", "p").ready
    assert harness.advance_clock(60).get("Pod", "p").status.reason == "DeadlineExceeded"


@pytest.mark.parametrize(("settings", "seconds"), [(None, 45), (LAB_SETTINGS, 1)])
def test_a_deleted_pod_is_removed_after_its_grace_period(settings, seconds):
    harness = ClusterHarness(
        build_node("n1"), build_pod("p", terminationGracePeriodSeconds=45), settings=settings
    ).delete("Pod", "p")
    assert (harness.list_names(), harness.cluster.now) == ([], DEFAULT_START_TIME + seconds)


@pytest.mark.parametrize(
    ("deletion_timestamp", "expected_names"), [("2026-01-01T00:00:10Z", []), ("2025-12-01T00:00:00Z", ["p"])]
)
def test_an_input_terminating_pod_is_removed_unless_it_is_stuck(deletion_timestamp, expected_names):
    input_pod = build_pod("p", nodeName="n1", status=build_running_status() | {"containerStatuses": [{"name": "main"}]})
    input_pod["metadata"] |= {"deletionTimestamp": deletion_timestamp, "deletionGracePeriodSeconds": 30}
    node = build_node("n1")
    node["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    assert ClusterHarness(node, input_pod).list_names() == expected_names


def test_a_deleted_pod_with_a_finalizer_releases_its_resources():
    with_finalizer = build_pod("p", cpu="4")
    with_finalizer["metadata"]["finalizers"] = ["example.com/hold"]
    harness = ClusterHarness(build_node("n1"), with_finalizer, build_pod("next", cpu="4")).delete("Pod", "p")
    assert (harness.get("Pod", "p").finished, harness.get("Pod", "next").ready) == (True, True)


def test_a_failed_node_starts_no_pod_until_it_recovers():
    harness = ClusterHarness(build_node("n1")).run_action(fail_nodes, "n1").apply(build_pod("p", nodeName="n1"))
    assert harness.get("Pod", "p").status.phase == "Pending"
    assert harness.run_action(faults.recover_node, "n1").get("Pod", "p").ready


@pytest.mark.parametrize(
    ("node", "spec", "reason"),
    [
        pytest.param(
            build_node("n1", taints=[{"key": "k", "effect": "NoSchedule"}]), {}, "", id="NoSchedule is ignored"
        ),
        pytest.param(
            build_node("n1", taints=[{"key": "k", "effect": "NoExecute"}]), {}, "TaintToleration", id="NoExecute"
        ),
        pytest.param(build_node("n1"), {"cpu": "5"}, "OutOfcpu", id="too large"),
        pytest.param(
            build_node("n1"), {"resources": {"limits": {"x.io/gpu": 1}}}, "", id="unknown resources are ignored"
        ),
        pytest.param(build_node("n1"), {"nodeSelector": {"a": "b"}}, "NodeAffinity", id="a selector"),
        pytest.param(build_node("n1"), {"os": {"name": "windows"}}, "PodOSNotSupported", id="OS mismatch"),
        pytest.param(
            build_node_with_pressure("MemoryPressure"), {}, "Evicted", id="memory pressure rejects BestEffort"
        ),
        pytest.param(
            build_node_with_pressure("MemoryPressure"), {"cpu": "1"}, "", id="memory pressure admits Burstable"
        ),
        pytest.param(
            build_node_with_pressure("DiskPressure"), {"cpu": "1"}, "Evicted", id="disk pressure rejects Burstable"
        ),
        pytest.param(
            build_node_with_pressure("DiskPressure"),
            {"priorityClassName": "system-node-critical"},
            "",
            id="critical pod",
        ),
    ],
)
def test_kubelet_admission_of_a_prebound_pod(node, spec, reason):
    harness = ClusterHarness(node).apply(build_pod("p", nodeName="n1", **spec))
    rejected = [event.involved_object.status for event in harness.get_records(Event) if event.source == "kubelet"]
    assert [(status.phase, status.reason) for status in rejected] == [("Failed", reason)] * bool(reason)
    assert any(pod.ready for pod in harness.list_objects("Pod")) == (not reason)


def test_pods_are_admitted_in_order_and_a_rejected_pod_uses_no_resources():
    harness = ClusterHarness(build_node("n1")).apply(
        *(build_pod(name, nodeName="n1", cpu=cpu) for name, cpu in zip("abc", "321", strict=True))
    )
    assert [pod.status.phase for pod in harness.list_objects("Pod")] == ["Running", "Failed", "Running"]
    assert harness.get("Pod", "b").status.message == (
        "Pod was rejected: Node didn't have enough resource: cpu, requested: 2000, used: 3000, capacity: 4000"
    )


@pytest.mark.parametrize("scheduler", ["default-scheduler", "nobody"])
def test_a_manual_binding_is_subject_to_kubelet_admission(scheduler):
    harness = ClusterHarness(
        build_node("n1"),
        build_pod("a", containers=HOST_PORT),
        build_pod("b", containers=HOST_PORT, schedulerName=scheduler),
    )
    assert (
        harness.run_action(operations.bind_pod, harness.get("Pod", "b"), "n1").get("Pod", "b").status.reason
        == "NodePorts"
    )


def test_a_critical_pod_preempts_a_minimal_set_with_burstable_before_guaranteed():
    guaranteed = {"limits": {"cpu": "2", "memory": "1Gi"}}
    harness = ClusterHarness(
        build_node("n1"),
        build_pod("g", resources=guaranteed),
        build_pod("b1", cpu="1500m"),
        build_pod("b2", cpu="500m"),
        build_pod("e"),
    )
    harness.apply(build_pod("critical", nodeName="n1", cpu="1", priorityClassName="system-node-critical"))
    assert {pod.metadata.name: pod.status.reason for pod in harness.list_objects("Pod") if not pod.ready} == {
        "b1": "Preempting"
    }


@pytest.mark.parametrize(
    ("spec", "cause"), [({"nodeName": "n1", "cpu": "5"}, "OutOfcpu"), ({"nodeName": "typo"}, "does not exist")]
)
def test_a_replacement_loop_is_reported_as_a_finding(spec, cause):
    reason = ClusterHarness(build_node("n1")).apply(build_deployment(1, **spec)).get_stuck_reasons()["web"]
    assert "consecutive pods failed" in reason
    assert cause in reason


def test_pods_are_collected_from_a_deleted_node_but_not_from_a_missing_node():
    harness = ClusterHarness(
        build_node("n1"), build_pod("a", nodeName="n1"), build_pod("b", nodeName="unlisted")
    ).delete("Node", "n1")
    assert (harness.list_names(), harness.cluster.now) == (["b"], DEFAULT_START_TIME + 40)


def test_the_oldest_finished_pods_are_collected(monkeypatch):
    monkeypatch.setattr(pod_gc, "TERMINATED_POD_THRESHOLD", 2)
    finished = [build_pod(name, nodeName="n1", status={"phase": "Succeeded"}) for name in "abcd"]
    for day, pod in zip((4, 1, 3, 2), finished, strict=True):
        pod["metadata"]["creationTimestamp"] = f"2026-01-0{day}T00:00:00Z"
    assert ClusterHarness(build_node("n1"), *finished).advance_clock(20).list_names() == ["a", "c"]
