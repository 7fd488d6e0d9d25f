"""Suggested commands in a real shell with real kubectl, and counts against the real kube-scheduler."""

import os
import subprocess
import time

import pytest

import berth
from berth.analysis.inputs import Inputs
from berth.analysis.plan.simulation import run_plan
from berth.api.codec import to_document
from berth.manifests.node_spec import make_nodes, parse_node_group
from reference.control_plane import ControlPlane, get_collection_path
from reference.oracle import Oracle, get_key
from tests.analysis.builders import (
    build_anti_affinity,
    build_job,
    build_node,
    build_spread_constraint,
    build_stateful_set,
)
from tests.analysis.device_clusters import (
    DEVICE_CLASS,
    NUMA_CONSTRAINT,
    build_device_node,
    build_selectors,
    with_device_fields,
)
from tests.analysis.manifests import build_deployment, build_pod
from tests.analysis.recorded import (
    CONTEXT,
    drop_other_pending_pods,
    find_case_fixes,
    iter_unschedulable_cases,
    mark_lab_nodes,
)
from tests.simulator.device_builders import FROM_CLAIM, FROM_TEMPLATE, build_claim_template, build_resource_claim
from tests.support.polling import wait_until

pytestmark = pytest.mark.kubernetes

SAMPLED_FIX_VERBS = (
    "Lower",
    "Make",
    "Add",
    "Tolerate",
    "Drop",
    "Raise",
    "Set",
    "Allow",
    "Label",
    "Uncordon",
    "Let",
    "Ask",
)


@pytest.fixture(scope="module")
def control_plane(kubernetes_bin):
    with ControlPlane() as control_plane:
        yield control_plane


@pytest.fixture(scope="module")
def full_control_plane(control_plane):
    """The control plane with its controllers running. Tests that need them stopped must come first."""
    if "scheduler" in control_plane.processes:
        control_plane.stop("scheduler")
    control_plane.start_scheduler()
    control_plane.start_controllers()
    return control_plane


def run_shell_command(control_plane, command):
    environment = {
        **os.environ,
        "KUBECONFIG": str(control_plane.kubeconfig),
        "PATH": f"{control_plane.bin}:{os.environ['PATH']}",
    }
    environment["KUBECACHEDIR"] = str(control_plane.dir / "cache")
    process = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, (command, process.stderr)


def count_pods(control_plane, namespace):
    """Return the numbers of bound pods and of unschedulable pods in `namespace`."""
    pods = control_plane.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
    pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    unschedulable = [
        pod
        for pod in pods
        if any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", []))
    ]
    return sum("nodeName" in pod["spec"] for pod in pods), len(unschedulable)


def delete_nodes_and_collections(control_plane, documents):
    for node in control_plane.request("GET", "/api/v1/nodes")["items"]:
        control_plane.delete(node | {"apiVersion": "v1", "kind": "Node"})
    for document in documents:
        control_plane.request(
            "DELETE", f"{get_collection_path(document)}?gracePeriodSeconds=0&propagationPolicy=Background"
        )


def sample_fixes():
    """Return the first fix for each of SAMPLED_FIX_VERBS, from the cases that need no controller."""
    samples = {}
    for case in iter_unschedulable_cases():
        kinds = {document["kind"] for document in case["objects"]}
        if len(samples) < len(SAMPLED_FIX_VERBS) and not case["config"] and "PersistentVolumeClaim" not in kinds:
            for pod_key, fixes in (
                find_case_fixes(case).items() if case["name"].startswith(("mixed", "taints", "spread")) else ()
            ):
                for fix in fixes if not case["expected"][pod_key]["preemption"] else ():
                    if fix.summary.split()[0] in SAMPLED_FIX_VERBS:
                        samples.setdefault(fix.summary.split()[0], (case, pod_key, fix))
    return list(samples.values())


def test_sample_of_recorded_fixes_works_in_a_shell(control_plane):
    oracle, samples = Oracle(control_plane), sample_fixes()
    assert len(samples) >= 8
    for case, pod_key, fix in samples:
        oracle.load_cluster(drop_other_pending_pods(case["objects"], pod_key))
        namespace, name = pod_key.split("/")
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        wait_until(
            lambda path=path: bool(control_plane.request("GET", path)["status"].get("conditions")),
            description="no PodScheduled condition",
        )
        assert "nodeName" not in control_plane.request("GET", path)["spec"]
        run_shell_command(control_plane, fix.command)
        wait_until(
            lambda path=path: "nodeName" in control_plane.request("GET", path)["spec"],
            description=(case["name"], pod_key, fix.summary),
        )
        oracle.load_cluster([])
        delete_nodes_and_collections(control_plane, [])


SPREAD_WITH_LABEL_KEYS = build_spread_constraint("web", "zone", matchLabelKeys=["app"], labelSelector={})


@pytest.mark.parametrize(
    ("name", "workload", "summary", "pod_count"),
    [
        ("typo", build_deployment("web", 2, nodeSelector={"disk": "sdd"}), "Change nodeSelector", 2),
        ("job", build_job("web", nodeSelector={"disk": "sdd"}), "Change nodeSelector", 1),
        ("stateful", build_stateful_set("web", 1, "9"), "Lower the cpu", 1),
        ("nodes", build_deployment("web", 4, **build_anti_affinity("web")), "Add 2 nodes", 4),
        ("keys", build_pod("web", labels={"app": "web"}, **SPREAD_WITH_LABEL_KEYS), "Change topologyKey", 1),
    ],
)
def test_fix_for_applied_workload_works_in_a_shell(full_control_plane, name, workload, summary, pod_count):
    workload = workload | {"metadata": workload["metadata"] | {"namespace": name}}
    nodes = [build_node(f"n{index}", disk="ssd") for index in (1, 2)]
    plan = run_plan(Inputs(files=workload, cluster=mark_lab_nodes(nodes), context=CONTEXT))
    (fix,) = (fix for fix in plan.waiting[0].fixes if fix.summary.startswith(summary))
    for document in ({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}, *nodes, workload):
        full_control_plane.create(document)
    try:
        wait_until(lambda: count_pods(full_control_plane, name)[1] > 0, description="nothing is Pending")
        run_shell_command(full_control_plane, fix.command)
        # No pod becomes Ready without kubelets, so a rolling update stops after its first pod.
        wait_until(
            lambda: count_pods(full_control_plane, name)[0] >= (1 if name == "typo" else pod_count),
            description=fix.summary,
        )
    finally:
        delete_nodes_and_collections(full_control_plane, [workload, build_pod("any", namespace=name)])


@pytest.mark.parametrize(
    ("name", "node_specs", "workload"),
    [
        ("cpu", ["count=2,cpu=2", "count=1,cpu=3500m"], build_deployment("web", 1, "450m")),
        ("slots", ["count=2,pods=5", "count=1,taint=a=b:NoSchedule"], build_deployment("web", 1, "10m")),
        ("anti-affinity", ["count=4"], build_deployment("web", 1, **build_anti_affinity("web"))),
        ("zones", ["count=4,zones=3,cpu=2"], build_deployment("web", 1, "600m", **build_spread_constraint("web"))),
    ],
)
def test_max_replicas_matches_kube_scheduler(full_control_plane, name, node_specs, workload):
    max_replicas = berth.fit(workload, nodes=node_specs).workloads[0].max_replicas
    workload = workload | {"metadata": {"name": "web", "namespace": name}}
    assert schedule_replicas(full_control_plane, name, node_specs, workload, max_replicas + 3) == (max_replicas, 3)


@pytest.mark.parametrize("missing_count", [0, 1])
def test_nodes_needed_is_minimal_for_kube_scheduler(full_control_plane, missing_count):
    workload = build_deployment("web", 11, "700m", namespace=f"needed-{missing_count}")
    nodes_needed = berth.fit(workload, nodes="count=1,cpu=2", add="cpu=3").nodes_needed
    _, unschedulable = schedule_replicas(
        full_control_plane,
        f"needed-{missing_count}",
        ["count=1,cpu=2", f"count={nodes_needed - missing_count},cpu=3"],
        workload,
        11,
    )
    assert bool(unschedulable) == bool(missing_count)


def schedule_replicas(control_plane, namespace, node_specs, workload, replicas):
    for node in make_nodes(map(parse_node_group, node_specs)):
        control_plane.create(to_document(node))
    control_plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    time.sleep(0.3)  # for the scheduler's informer to receive every node
    control_plane.create(workload | {"spec": workload["spec"] | {"replicas": replicas}})
    try:
        wait_until(lambda: sum(count_pods(control_plane, namespace)), replicas, description=get_key(workload))
        time.sleep(1.5)  # an unschedulable pod is retried after one second
        return count_pods(control_plane, namespace)
    finally:
        delete_nodes_and_collections(control_plane, [workload, build_pod("any", namespace=namespace)])


DEVICE_FIX_CASES = {
    "count": (build_claim_template(count=3), build_deployment("web", **FROM_TEMPLATE), "Lower the device count"),
    "named": (build_resource_claim(count=3), build_deployment("web", 2, **FROM_CLAIM), "Lower the device count"),
    "selector": (
        build_claim_template(selectors=build_selectors("numa > 5")),
        build_pod("web", **FROM_TEMPLATE),
        "Drop the selector",
    ),
    "constraint": (
        with_device_fields(build_claim_template(count=2), constraints=[NUMA_CONSTRAINT]),
        build_job("web", **FROM_TEMPLATE),
        "Drop the constraint",
    ),
    "unshare": (
        build_resource_claim(),
        build_deployment("web", 2, **FROM_CLAIM, **build_anti_affinity("web")),
        "Use a ResourceClaimTemplate",
    ),
    "slices": (build_claim_template(count=2), build_deployment("web", 4, **FROM_TEMPLATE), "Add 2 nodes"),
}


@pytest.mark.parametrize("name", DEVICE_FIX_CASES)
def test_device_fix_works_in_a_shell(full_control_plane, name):
    *documents, summary = DEVICE_FIX_CASES[name]
    files = [document | {"metadata": document["metadata"] | {"namespace": name}} for document in documents]
    cluster = [DEVICE_CLASS, *build_device_node("n1"), *build_device_node("n2")]
    inputs = Inputs(
        files=files, cluster=mark_lab_nodes(cluster), context=CONTEXT, kubernetes_version=full_control_plane.version
    )
    plan, pod_count = run_plan(inputs), files[-1]["spec"].get("replicas", 1)
    fix = next(fix for fix in plan.waiting[0].fixes if fix.summary.startswith(summary))
    full_control_plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    try:
        for document in cluster + files:
            full_control_plane.create(document)
        expected_counts = pod_count - len(plan.pending), len(plan.pending)
        wait_until(lambda: count_pods(full_control_plane, name), expected_counts, description="before the fix")
        run_shell_command(full_control_plane, fix.command)
        # No pod becomes Ready without kubelets, so a rolling update may keep an old Pending pod.
        wait_until(lambda: count_pods(full_control_plane, name)[0], pod_count, description=fix.summary)
    finally:
        pod, claim = (build_pod("web", namespace=name), build_resource_claim() | {"metadata": {"namespace": name}})
        delete_nodes_and_collections(full_control_plane, [files[-1], pod, claim, DEVICE_CLASS, cluster[-1]])
