"""The writes of `berth run`, under the RBAC rules of deploy/."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest

from berth.api.well_known import HOSTNAME_LABEL
from reference.kubelet import Kubelet
from tests.live.fake_watch import UNDECODABLE_QUANTITY
from tests.live.harness import PODS, ROOT, build_node, build_object, build_pod, run_berth, wait_until

pytestmark = pytest.mark.kubernetes

CLAIM_PATH, VOLUME_PATH = "/api/v1/namespaces/default/persistentvolumeclaims/data", "/api/v1/persistentvolumes/disk"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
SIZE = {"storage": "1Gi"}


def test_only_own_pods_are_bound_by_uid_with_a_scheduled_event(cluster, proxy):
    _, own_pod, _ = cluster.create_objects(
        build_node("a"), build_pod("ours"), build_pod("theirs", schedulerName="default-scheduler")
    )
    process = cluster.start_berth(proxy=proxy)
    wait_until(lambda: len(cluster.list_events("Scheduled")), 1)
    assert cluster.get_bindings() == {"ours": "a"}
    [binding] = [json.loads(request.body) for request in proxy.requests if request.is_binding]
    assert binding["metadata"]["uid"] == own_pod["metadata"]["uid"]
    [event] = cluster.list_events("Scheduled")
    fields = [event[key] for key in ("type", "action", "note", "reportingController", "reportingInstance")]
    assert fields == [
        "Normal",
        "Binding",
        "Successfully assigned default/ours to a",
        "berth",
        f"berth-{socket.gethostname()}",
    ]
    assert [process.fetch_endpoint(path) for path in ("/healthz", "/readyz")] == [(200, "ok"), (200, "ok")]
    assert process.get_metric("binding_seconds_count") == 1
    assert process.stop() == 0
    leases = cluster.list_objects("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")
    holders = {lease["metadata"]["name"]: lease["spec"].get("holderIdentity") for lease in leases}
    assert holders["berth"] == ""
    assert "kube-scheduler" not in holders


def test_a_registered_plugin_filters_nodes(cluster):
    script = """
from berth.cli import main
from berth.scheduler.plugins.registry import PLUGINS
from tests.scheduler.plugins.test_registry import NodeAudit
PLUGINS[NodeAudit.name] = NodeAudit
main()
"""
    cluster.create_objects(build_node("a", cpu=64), build_node("b", cpu=1), build_pod("p"))
    cluster.start_berth(program=(sys.executable, "-c", script))
    wait_until(lambda: "2 node(s) were not audited" in cluster.get_pod_condition("p").get("message", ""))
    cluster.plane.request("PATCH", "/api/v1/nodes/b", {"metadata": {"labels": {"audited": "yes"}}})
    wait_until(cluster.get_bindings, {"p": "b"})


def test_an_event_truncates_a_long_name_and_note(cluster):
    limits = {f"example.com/{'device' * 8}-{index}": "1" for index in range(30)}
    oversized = build_pod("a" * 235 + "." + "b" * 17, app="oversized")
    oversized["spec"]["containers"][0]["resources"]["limits"] = limits
    cluster.create_objects(build_node("a"), oversized)
    cluster.start_berth()
    wait_until(lambda: [len(event["note"]) for event in cluster.list_events("FailedScheduling")], [1024])
    [event] = cluster.list_events("FailedScheduling")
    assert abs(datetime.fromisoformat(event["eventTime"]).timestamp() - time.time()) < 120


def test_sixteen_bindings_are_in_flight(cluster, proxy):
    cluster.create_objects(build_node("a"), *(build_pod(f"p{index}", 1) for index in range(60)))
    proxy.pause_bindings_after(0)
    cluster.start_berth(proxy=proxy)
    wait_until(lambda: proxy.max_concurrent_bindings, 16)
    proxy.resume_bindings()
    wait_until(lambda: len(cluster.get_bindings()), 60)
    assert proxy.max_concurrent_bindings == 16


def test_conditions_and_events_match_kube_scheduler(cluster):
    cluster.create_objects(
        build_node("full", cpu=1), build_node("tainted", taints=[{"key": "tenant-x", "effect": "NoSchedule"}])
    )
    cluster.create_objects(build_pod("ours", 2000), build_pod("theirs", 2000, schedulerName="default-scheduler"))
    cluster.plane.start_scheduler()
    cluster.start_berth()
    wait_until(
        lambda: {event["regarding"]["name"] for event in cluster.list_events("FailedScheduling")}, {"ours", "theirs"}
    )
    wait_until(lambda: bool(cluster.get_pod_condition("ours") and cluster.get_pod_condition("theirs")))
    cluster.plane.stop("scheduler")
    actual, expected = (cluster.get_pod_condition(name) | {"lastTransitionTime": 0} for name in ("ours", "theirs"))
    assert actual == expected
    events = cluster.list_events("FailedScheduling")
    assert len({(event["type"], event["action"], event["note"]) for event in events}) == 1
    cluster.create_objects(build_node("large"))
    wait_until(cluster.get_bindings, {"ours": "large"})


def test_a_gated_pod_waits(cluster):
    cluster.create_objects(build_node("a"), build_pod("gated", schedulingGates=[{"name": "wait"}]), build_pod("plain"))
    cluster.start_berth()
    wait_until(cluster.get_bindings, {"plain": "a"})
    assert cluster.get_pod_condition("gated")["reason"] == "SchedulingGated"
    cluster.plane.request("PATCH", f"{PODS}/gated", {"spec": {"schedulingGates": None}})
    wait_until(cluster.get_bindings, {"gated": "a", "plain": "a"})


def test_undecodable_objects_block_no_other_pod(cluster):
    storage_class, claim, db = build_delayed_claim("kubernetes.io/no-provisioner")
    claim["spec"]["resources"] = {"requests": {"storage": UNDECODABLE_QUANTITY}}
    volume = build_local_volume("a")
    volume["spec"]["capacity"] = {"storage": UNDECODABLE_QUANTITY}
    cluster.create_objects(
        build_node("a"),
        build_node("b", 64),
        build_node("undecodable", cpu=UNDECODABLE_QUANTITY),
        build_pod("assigned", UNDECODABLE_QUANTITY, nodeName="b"),
    )
    shadow = cluster.start_berth("--shadow", "--scheduler-name=berth").wait_until_ready()
    process = cluster.start_berth().wait_until_ready()
    cluster.create_objects(
        build_pod("oversized", UNDECODABLE_QUANTITY), storage_class, volume, claim, db, build_pod("plain")
    )
    wait_until(cluster.get_bindings, {"assigned": "b", "plain": "a"})
    for name in ("oversized", "db"):
        wait_until(lambda name=name: cluster.get_pod_condition(name).get("reason"), "SchedulerError")
        assert re.match(
            "berth cannot evaluate this pod: .* is not a quantity", cluster.get_pod_condition(name)["message"]
        )
        cluster.post_binding(name, "a")
        wait_until(lambda name=name: f"not judged: default/{name}" in shadow.output)
    assert "cannot decode the Node undecodable" in process.log
    assert (shadow.stop(), process.stop()) == (0, 0)


def test_a_rejected_binding_releases_its_resources_and_is_retried(cluster, proxy):
    cluster.create_objects(build_node("a", cpu=1), build_pod("first", 1000), build_pod("second", 1000))
    proxy.select_fault = lambda request: 403 if request.path.endswith("first/binding") else None
    cluster.start_berth(proxy=proxy)
    wait_until(cluster.get_bindings, {"second": "a"})
    wait_until(lambda: any("injected fault" in event["note"] for event in cluster.list_events("FailedScheduling")))
    proxy.select_fault = lambda request: None
    cluster.delete_path(f"{PODS}/second")
    wait_until(cluster.get_bindings, {"first": "a"})


def test_a_stale_decision_is_rescheduled(cluster, proxy):
    cluster.create_objects(build_node("a", cpu=8), build_node("b", cpu=2), build_pod("p", 1000))
    proxy.select_fault = lambda request: 429 if request.is_binding else None
    process = cluster.start_berth(proxy=proxy)
    wait_until(lambda: any(request.is_binding for request in proxy.requests))
    cluster.create_objects(build_pod("external", 8000, nodeName="a"))
    wait_until(lambda: any(request.is_binding and b'"b"' in request.body for request in proxy.requests))
    proxy.select_fault = lambda request: None
    wait_until(cluster.get_bindings, {"external": "a", "p": "b"})
    assert process.get_metric('schedule_attempts_total{result="error"}') == 0


def test_startup_waits_for_the_api_server(cluster, proxy):
    cluster.create_objects(build_node("a"), build_pod("p"))
    proxy.select_fault = lambda request: 503
    process = cluster.start_berth(proxy=proxy).wait_for_log("retrying")
    assert (process.fetch_endpoint("/healthz")[0], process.fetch_endpoint("/readyz")[0]) == (200, 503)
    proxy.select_fault = lambda request: None
    wait_until(cluster.get_bindings, {"p": "a"})


def test_scheduling_continues_when_events_cannot_be_written(cluster, proxy):
    cluster.create_objects(
        *(build_node(name) for name in "abcde"), *(build_pod(f"p{index}", 1) for index in range(500))
    )
    proxy.select_fault = lambda request: 500 if request.path.endswith("/events") else None
    cluster.start_berth(proxy=proxy)
    wait_until(lambda: len(cluster.get_bindings()), 500)


def test_preemption_nominates_marks_deletes_and_reserves_the_node(cluster):
    cluster.create_objects(build_node("a", cpu=2), build_pod("victim", 1500, priorityClassName="low", nodeName="a"))
    cluster.create_objects(build_pod("reprieved", 100, priorityClassName="low", nodeName="a"))
    cluster.start_berth().wait_until_ready()
    [preemptor] = cluster.create_objects(build_pod("preemptor", 1500, priorityClassName="high"))
    wait_until(lambda: len(cluster.list_events("Preempted")), 1)
    [event], condition = cluster.list_events("Preempted"), cluster.get_pod_condition("victim", "DisruptionTarget")
    assert event["action"] == "Preempting"
    assert (event["regarding"]["name"], event["related"]["name"]) == ("victim", "preemptor")
    assert event["note"] == f"Preempted by pod {preemptor['metadata']['uid']} on node a"
    assert condition["reason"] == "PreemptionByScheduler"
    assert condition["message"] == "berth: preempting to accommodate a higher priority pod"
    assert cluster.get_pod("victim")["metadata"]["deletionGracePeriodSeconds"] == 30
    assert cluster.get_pod("preemptor")["status"]["nominatedNodeName"] == "a"
    cluster.create_objects(build_pod("lower-priority", 300))
    wait_until(lambda: cluster.get_pod_condition("lower-priority").get("reason"), "Unschedulable")
    cluster.delete_path(f"{PODS}/victim")
    wait_until(cluster.get_bindings, {"reprieved": "a", "preemptor": "a", "lower-priority": "a"})


@pytest.mark.parametrize(("version", "expected"), [("1.34", "PreemptionByScheduler"), ("1.35", None)])
def test_a_terminating_victim_is_marked_only_before_1_35(cluster, version, expected):
    cluster.create_objects(build_node("a", cpu=2), build_pod("terminating", 1000, nodeName="a"))
    cluster.create_objects(build_pod("running", 1000, priorityClassName="low", nodeName="a"))
    cluster.plane.request("DELETE", f"{PODS}/terminating")
    cluster.start_berth(f"--kubernetes-version={version}")
    cluster.create_objects(build_pod("preemptor", 2000, priorityClassName="high"))
    wait_until(lambda: len(cluster.list_events("Preempted")), 1)
    wait_until(lambda: cluster.get_pod_condition("terminating", "DisruptionTarget").get("reason"), expected)


def build_delayed_claim(provisioner):
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "late", "resources": {"requests": SIZE}}
    return [
        build_object(
            "storage.k8s.io/v1",
            "StorageClass",
            "late",
            provisioner=provisioner,
            volumeBindingMode="WaitForFirstConsumer",
        ),
        build_object("v1", "PersistentVolumeClaim", "data", spec=claim),
        build_pod("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ]


def build_local_volume(node_name):
    term = {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node_name]}]}
    spec = {"capacity": SIZE, "accessModes": ["ReadWriteOnce"], "storageClassName": "late", "local": {"path": "/d"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return build_object("v1", "PersistentVolume", "disk", spec=spec, status={"phase": "Available"})


def complete_claim_binding(cluster):
    patch = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "disk"}}
    cluster.plane.request("PATCH", CLAIM_PATH, patch)


def test_a_matching_volume_is_claimed_and_the_pod_waits_for_it(cluster):
    cluster.create_objects(
        build_node("a"), build_node("b"), build_local_volume("b"), *build_delayed_claim("kubernetes.io/no-provisioner")
    )
    cluster.start_berth()
    wait_until(lambda: cluster.plane.request("GET", VOLUME_PATH)["spec"].get("claimRef", {}).get("name"), "data")
    assert cluster.plane.request("GET", VOLUME_PATH)["metadata"]["annotations"] == {
        "pv.kubernetes.io/bound-by-controller": "yes"
    }
    assert (cluster.get_bindings(), cluster.get_pod_condition("db")) == ({}, {})
    complete_claim_binding(cluster)
    wait_until(cluster.get_bindings, {"db": "b"})


def test_a_claim_gets_a_selected_node_again_after_provisioning_fails(cluster):
    def get_selected_node():
        return cluster.plane.request("GET", CLAIM_PATH)["metadata"].get("annotations", {}).get(SELECTED_NODE)

    cluster.create_objects(build_node("a", cpu=64), build_node("b", cpu=1), *build_delayed_claim("disks.example.com"))
    cluster.start_berth()
    wait_until(get_selected_node, "a")
    cluster.plane.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    cluster.plane.request("PATCH", CLAIM_PATH, {"metadata": {"annotations": {SELECTED_NODE: None}}})
    wait_until(get_selected_node, "b")
    cluster.create_objects(build_local_volume("b"))
    complete_claim_binding(cluster)
    wait_until(cluster.get_bindings, {"db": "b"})


def test_a_pod_is_rescheduled_to_the_node_of_its_provisioned_volume(cluster):
    cluster.create_objects(build_node("a", cpu=64), build_node("b", cpu=1), *build_delayed_claim("disks.example.com"))
    cluster.start_berth()
    wait_until(lambda: cluster.plane.request("GET", CLAIM_PATH)["metadata"].get("annotations"), {SELECTED_NODE: "a"})
    cluster.create_objects(build_local_volume("b"))
    complete_claim_binding(cluster)
    wait_until(cluster.get_bindings, {"db": "b"})


def test_a_pod_in_pre_bind_is_preempted_without_deletion(cluster):
    cluster.create_objects(build_node("a", cpu=1), *build_delayed_claim("disks.example.com"))
    process = cluster.start_berth()
    wait_until(lambda: process.get_metric("bindings_in_progress"), 1)
    cluster.create_objects(build_pod("preemptor", 1000, priorityClassName="high"))
    wait_until(cluster.get_bindings, {"preemptor": "a"})
    assert "deletionTimestamp" not in cluster.get_pod("db")["metadata"]


def test_the_default_scheduler_name_contends_for_the_kube_scheduler_lease(cluster):
    cluster.plane.start_scheduler(
        leaderElection={"leaderElect": True, "leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "500ms"}
    )
    cluster.create_objects(build_node("a"), build_pod("first", schedulerName="default-scheduler"))
    wait_until(lambda: len(cluster.list_events("Scheduled")), 1)
    process = cluster.start_berth("--scheduler-name=default-scheduler", "--lease-seconds=3").wait_for_log("standing by")
    cluster.plane.stop("scheduler")
    cluster.create_objects(build_pod("second", schedulerName="default-scheduler"))
    wait_until(lambda: process.get_metric('schedule_attempts_total{result="scheduled"}'), 1)


@pytest.mark.parametrize(
    ("arguments", "user", "expected"),
    [
        (["--scheduler-name=kube-scheduler"], {}, "use --scheduler-name default-scheduler"),
        (["--scheduler-name=Not/AName"], {}, "--scheduler-name"),
        (["--listen=nowhere"], {}, "HOST:PORT"),
        (["--scheduler-name=another"], {}, "cannot acquire the Lease kube-system/another"),
        (["--no-leader-elect"], {"as": "nobody"}, "deploy/rbac.yaml"),
        ([], {"token": "wrong"}, "does not accept these credentials"),
    ],
)
def test_a_permanent_failure_exits_with_status_2(cluster, arguments, user, expected):
    token = cluster.plane.token if "as" in user else cluster.token
    completed = run_berth(cluster.write_kubeconfig({"token": token} | user), "run", "--listen=127.0.0.1:0", *arguments)
    assert (completed.returncode, "Traceback" in completed.stderr) == (2, False)
    assert expected in completed.stderr


def test_the_deployment_is_valid_and_its_permissions_are_minimal(cluster):
    cluster.run_kubectl("apply", "--dry-run=server", "-f", ROOT / "deploy")
    permissions = cluster.run_kubectl(
        "auth", "can-i", "--list", "--as=system:serviceaccount:kube-system:berth", "-n=kube-system"
    )
    assert "pods/binding" in permissions
    assert not re.search(r"secrets|configmaps|^\*|\[\*\]", permissions, re.MULTILINE)


def test_memory_is_bounded_under_churn(cluster):
    """Each round has new pods, nodes and labels, with both schedulable and unschedulable pods."""

    def run_round(index):
        name, term = (
            f"n{index}",
            {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": {"app": f"app-{index}"}}},
        )
        anti_affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}
        pods = [
            build_pod(f"p{index}-{replica}", 1 + (replica + index) % 30, affinity={"podAntiAffinity": anti_affinity})
            for replica in range(100)
        ]
        pods += [build_pod(f"huge{index}-{replica}", 100_000 + 20 * index + replica) for replica in range(20)]
        for pod in pods:
            pod["metadata"]["annotations"] = {"padding": pod["metadata"]["name"] * 1000}
        cluster.create_objects(build_node(name), *pods)
        wait_until(lambda: process.get_metric('schedule_attempts_total{result="scheduled"}'), 100 * (index + 1))
        cluster.delete_path(PODS)
        cluster.delete_path(f"/api/v1/nodes/{name}")
        wait_until(lambda: process.get_metric("pending_pods") + process.get_metric("nodes"), 0)
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) / 1024

    process = cluster.start_berth().wait_until_ready()
    rss_mib = [run_round(index) for index in range(16)]
    # The median ignores a buffer that grows once; a leak grows in every round.
    growth = median(after - before for before, after in pairwise(rss_mib[5:]))
    assert growth < 0.2, rss_mib  # keeping the pods of a round would take 0.7


def test_the_walkthroughs_pass_with_berth_in_place_of_kube_scheduler(cluster):
    cluster.plane.start_controllers()
    cluster.start_berth("--scheduler-name=default-scheduler").wait_until_ready()
    environment = os.environ | {
        "KUBECONFIG": str(cluster.plane.kubeconfig),
        "KUBECTL": str(cluster.plane.bin / "kubectl"),
    }
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"]
    with Kubelet(cluster.plane):
        completed = subprocess.run(
            [*command, ROOT / "tests/lab/walkthroughs.py"], env=environment, capture_output=True, text=True
        )
    cluster.plane.stop("controllers")
    assert completed.returncode == 0, completed.stdout[-5000:]
