"""Compares taints, node failure, budgets and Services in berth and in the real control plane.

The real node controller gets a short grace period, and the pods short tolerations; its zone rates are the defaults.
"""

import re
from datetime import datetime
from itertools import pairwise

import pytest
from msgspec.structs import replace

from berth.api.codec import from_document
from berth.api.types.nodes import Taint
from berth.api.well_known import HOSTNAME_LABEL, UNREACHABLE_TAINT
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.eviction import evict_pod
from reference.control_plane import ApiError, ControlPlane, get_object_path
from reference.kubelet import Kubelet
from tests.simulator.cluster_builders import (
    build_broker,
    build_broker_definition,
    build_containers_with_ports,
    build_disruption_budget,
    build_endpoints,
    build_service,
    build_toleration,
    fail_nodes,
)
from tests.simulator.controllers.test_workload_parity import ClusterPair, is_ready, summarize_daemon_set
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_daemon_set,
    build_deployment,
    build_document,
    build_job,
    build_node,
    build_pod,
    build_stateful_set,
)
from tests.support.polling import wait_until

pytestmark = pytest.mark.kubernetes

WEB_LABELS = {"app": "web"}
STABLE_NODE = build_node("stable", "stable")  # never fails, which prevents a full disruption
NEVER_READY = {"ready_after": 10**6}


@pytest.fixture(scope="module")
def kubelet(kubernetes_bin):
    def has_no_probe(pod):
        return "readinessProbe" not in pod["spec"]["containers"][0]

    with ControlPlane() as plane, Kubelet(plane, is_pod_ready=has_no_probe, heartbeat_seconds=0.5) as kubelet:
        plane.start_scheduler()
        plane.start_controllers("--node-monitor-grace-period=6s", "--node-monitor-period=500ms", node_lifecycle=True)
        plane.create(STABLE_NODE)
        yield kubelet


class ClusterPairWithNodes(ClusterPair):
    """A test's nodes are deleted when it ends. berth's clock advances only when the test advances it."""

    def __init__(self, kubelet, namespace):
        self.kubelet, self.plane, self.namespace, self.harness = (
            kubelet,
            kubelet.plane,
            namespace,
            ClusterHarness(STABLE_NODE),
        )
        self.harness.cluster.run_until_idle = lambda until=None, run_until_idle=self.harness.cluster.run_until_idle: (
            run_until_idle(until or self.harness.cluster.now)
        )
        self.nodes = []
        self.apply(build_document("Namespace", namespace))

    def add_nodes(self, *nodes):
        self.nodes += nodes
        for node in nodes:
            self.plane.create(node)
        self.harness.apply(*nodes)

    def get_object(self, kind, name):
        return self.harness.get(kind, name, self.namespace)

    def set_taints(self, name, *keys):
        taints = [{"key": key, "effect": "NoExecute"} for key in keys]
        self.plane.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
        node = self.harness.get("Node", name)
        self.harness.run_action(
            operations.update_object,
            replace(node, spec=replace(node.spec, taints=tuple(Taint(**taint) for taint in taints))),
        )

    def fail_nodes(self, *names):
        self.kubelet.disconnect_nodes(*names)
        self.harness.run_action(fail_nodes, *names)

    def recover_node(self, name):
        self.kubelet.reconnect_nodes(name)
        self.harness.run_action(faults.recover_node, name)

    def evict_pod(self, name):
        """Evict the pod `name` in both clusters, assert that the responses are equal, and return the status code."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        real_response = get_response(
            self.plane.request, "POST", f"/api/v1/namespaces/{self.namespace}/pods/{name}/eviction", body
        )
        assert get_response(self.harness.run_action, evict_pod, self.get_object("Pod", name)) == real_response
        return real_response[0]


@pytest.fixture
def clusters(kubelet, request):
    clusters = ClusterPairWithNodes(kubelet, f"test-{abs(hash(request.node.name))}")
    yield clusters
    clusters.plane.request("DELETE", f"/api/v1/namespaces/{clusters.namespace}")
    for node in clusters.nodes:
        clusters.plane.request("DELETE", get_object_path(node))


def get_response(action, *arguments):
    try:
        action(*arguments)
    except ApiError as error:
        return error.status, str(error).partition(": ")[2]
    except StatusError as error:
        return error.code, error.message
    return 201, ""


def summarize_pods(list_objects):
    """Return (name without its generated suffix, node, state) of each pod."""
    return sorted(
        (re.sub(r"(-\w{8,})?-\w{5}$", "", pod["metadata"]["name"]), pod["spec"].get("nodeName", ""), get_pod_state(pod))
        for pod in list_objects("Pod")
    )


def get_pod_state(pod):
    if "deletionTimestamp" in pod["metadata"]:
        return next(
            (
                condition["reason"]
                for condition in pod["status"]["conditions"]
                if condition["type"] == "DisruptionTarget"
            ),
            "deleted",
        )
    return "ready" if is_ready(pod) else pod["status"]["phase"]


def summarize_nodes(list_objects):
    return {
        node["metadata"]["name"]: (
            next(condition["status"] for condition in node["status"]["conditions"] if condition["type"] == "Ready"),
            sorted((taint["key"], taint["effect"]) for taint in node.get("spec", {}).get("taints", ())),
        )
        for node in list_objects("Node")
    }


def summarize_endpoints(list_objects):
    """Return all Endpoints and EndpointSlices, without addresses, uids and generated names."""

    def format_entry(entry):
        entry = {key: value for key, value in entry.items() if key not in ("ip", "addresses")}
        return str(sorted((entry | {"targetRef": entry.get("targetRef", {}).get("name", "")[:4]}).items(), key=str))

    def sort_keys(value):
        return {key: sort_keys(value[key]) for key in sorted(value)} if isinstance(value, dict) else value

    def format_entries(entries):
        return sorted(format_entry(sort_keys(entry)) for entry in entries or ())

    slices = [
        (
            sorted(obj["metadata"]["labels"].items()),
            obj["addressType"],
            format_entries(obj.get("ports")),
            format_entries(obj.get("endpoints")),
        )
        for obj in list_objects("EndpointSlice")
    ]
    endpoints = {
        obj["metadata"]["name"]: (
            obj["metadata"].get("labels"),
            sorted(
                [format_entries(subset.get(part)) for part in ("ports", "addresses", "notReadyAddresses")]
                for subset in obj.get("subsets", ())
            ),
        )
        for obj in list_objects("Endpoints")
    }
    return sorted(slices), endpoints


def summarize_budgets(list_objects):
    keys = ("expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed")
    return {
        budget["metadata"]["name"]: (
            [budget["status"][key] for key in keys],
            [condition["reason"] for condition in budget["status"].get("conditions", ())],
        )
        for budget in list_objects("PodDisruptionBudget")
    }


def test_taint_eviction(clusters):
    clusters.add_nodes(build_node("tainted"))
    tolerations = {
        "no-tolerations": [],
        "no-timeout": [build_toleration("a"), build_toleration("b")],
        "short-timeout": [build_toleration("a", 2), build_toleration("b")],
        "first-matching": [build_toleration("a", 1), build_toleration("a"), build_toleration("b")],
        "only-a": [build_toleration("a")],
        "long-timeout": [build_toleration("a", 3600), build_toleration("b", 1)],
    }
    clusters.apply(
        *(
            build_pod(name, nodeName="tainted", tolerations=pod_tolerations)
            for name, pod_tolerations in tolerations.items()
        )
    )
    clusters.assert_converged(summarize_pods)
    clusters.set_taints("tainted", "a")
    clusters.harness.advance_clock(60)
    assert [name for name, *_ in clusters.assert_converged(summarize_pods)] == ["long-timeout", "no-timeout", "only-a"]
    clusters.set_taints("tainted", "a", "b")
    clusters.apply(
        build_pod("sentinel", nodeName="tainted", tolerations=[build_toleration("a", 3), build_toleration("b", 3)])
    )
    clusters.harness.run_action(operations.delete_object, clusters.get_object("Pod", "sentinel")).advance_clock(60)
    assert [name for name, *_ in clusters.assert_converged(summarize_pods)] == ["long-timeout", "no-timeout"]


def test_a_node_fails_and_recovers(clusters):
    clusters.add_nodes(build_node("failing", labels={"preferred": "yes"}))
    preference = {"weight": 100, "preference": {"matchExpressions": [{"key": "preferred", "operator": "Exists"}]}}
    fast_failover = {
        "tolerations": [build_toleration(UNREACHABLE_TAINT, 1)],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}},
    }
    default_pod = build_pod("plain", WEB_LABELS, nodeName="failing")
    clusters.apply(
        build_deployment(1, **fast_failover),
        build_stateful_set(1, **fast_failover),
        build_daemon_set(),
        default_pod,
        build_service(),
        build_service("db"),
    )
    clusters.assert_converged(summarize_pods)
    clusters.fail_nodes("failing")
    clusters.harness.advance_clock(60)
    assert clusters.assert_converged(summarize_pods) == [
        ("agent", "failing", "Running"),
        ("agent", "stable", "ready"),
        ("db-0", "failing", "DeletionByTaintManager"),
        ("plain", "failing", "Running"),
        ("web", "failing", "DeletionByTaintManager"),
        ("web", "stable", "ready"),
    ]
    assert clusters.assert_converged(summarize_nodes)["failing"] == (
        "Unknown",
        [(UNREACHABLE_TAINT, "NoExecute"), (UNREACHABLE_TAINT, "NoSchedule")],
    )
    clusters.assert_converged(summarize_endpoints)
    clusters.recover_node("failing")
    clusters.harness.advance_clock(60)
    assert clusters.assert_converged(summarize_nodes)["failing"] == ("True", [])
    assert clusters.assert_converged(
        lambda list_objects: [(name, state) for name, _, state in summarize_pods(list_objects)]
    ) == [(name, "ready") for name in ("agent", "agent", "db-0", "plain", "web")]


def test_taints_are_rate_limited_and_paused_in_a_partly_disrupted_zone(clusters):
    clusters.add_nodes(
        *(build_node(f"full-outage-{index}", "full-outage") for index in range(2)),
        *(build_node(f"partial-outage-{index}", "partial-outage") for index in range(4)),
    )
    clusters.assert_converged(summarize_nodes)
    clusters.fail_nodes("full-outage-0", "full-outage-1", "partial-outage-0", "partial-outage-1", "partial-outage-2")
    clusters.harness.advance_clock(120)

    def summarize_taint_intervals(list_objects):
        taints = [
            taint
            for obj in list_objects("Node")
            for taint in obj.get("spec", {}).get("taints", ())
            if taint["effect"] == "NoExecute"
        ]
        times = sorted(datetime.fromisoformat(obj["timeAdded"]).timestamp() for obj in taints)
        return [later - earlier >= 9 for earlier, later in pairwise(times)]

    no_execute_nodes = {
        name
        for name, (_, taints) in clusters.assert_converged(summarize_nodes).items()
        if (UNREACHABLE_TAINT, "NoExecute") in taints
    }
    assert (no_execute_nodes, clusters.assert_converged(summarize_taint_intervals)) == (
        {"full-outage-0", "full-outage-1"},
        [True],
    )


def test_budget_statuses(clusters):
    clusters.apply(
        build_deployment(5),
        build_deployment(2, name="stuck", **UNSATISFIABLE_SELECTOR),
        build_daemon_set(),
        build_pod("bare", {"app": "bare"}),
    )
    # If several budgets select one pod, the real controller updates only one of them when the pod changes.
    clusters.assert_converged(summarize_pods)
    clusters.apply(
        build_disruption_budget("min-count", minAvailable=3),
        build_disruption_budget("min-percent", minAvailable="50%"),
        build_disruption_budget("max-percent", maxUnavailable="30%"),
        build_disruption_budget("no-bounds"),
        build_disruption_budget("stuck", "stuck", maxUnavailable=1),
        build_disruption_budget("daemons", "agent", maxUnavailable=1),
        build_disruption_budget("bare", "bare", maxUnavailable=1),
        build_disruption_budget("unmatched", "unmatched", minAvailable=1),
    )
    assert clusters.assert_converged(summarize_budgets)["max-percent"] == ([5, 3, 5, 2], ["SufficientPods"])


def test_the_eviction_api(clusters):
    selected_pods = [build_pod(name, WEB_LABELS) for name in ("a", "b")] + [
        build_pod("unready", WEB_LABELS, **NEVER_READY),
        build_pod("waiting", WEB_LABELS, **UNSATISFIABLE_SELECTOR),
    ]
    overlapping_budgets = [build_disruption_budget(name, "twice", minAvailable=0) for name in ("one", "two")]
    clusters.apply(*selected_pods, build_pod("twice", {"app": "twice"}))
    clusters.assert_converged(summarize_pods)
    clusters.apply(*overlapping_budgets, build_disruption_budget(minAvailable=1))
    codes = []
    for name in ("a", "b", "unready", "waiting", "twice"):
        clusters.harness.advance_clock(60)
        clusters.assert_converged(lambda list_objects: (summarize_pods(list_objects), summarize_budgets(list_objects)))
        codes.append(clusters.evict_pod(name))
    assert codes == [201, 429, 201, 201, 500]


def test_endpoints(clusters):
    named_ports = [{"name": "http", "port": 80, "targetPort": "http"}]
    terminating_pod = build_pod("terminating", WEB_LABELS, containers=build_containers_with_ports(http=8080))
    clusters.add_nodes(build_node("slow"))
    clusters.apply(
        build_pod(
            "one",
            WEB_LABELS,
            containers=build_containers_with_ports(http=8080),
            hostname="first",
            subdomain="headless",
            nodeName="stable",
        ),
        build_pod(
            "two",
            WEB_LABELS,
            containers=build_containers_with_ports(http=9090),
            hostname="second",
            subdomain="other",
            nodeName="stable",
        ),
        build_pod("unready", WEB_LABELS, nodeName="stable", **NEVER_READY),
        terminating_pod | {"spec": terminating_pod["spec"] | {"nodeSelector": {HOSTNAME_LABEL: "slow"}}},
        build_pod("waiting", WEB_LABELS, **UNSATISFIABLE_SELECTOR),
        build_service(
            ports=[{"name": "a", "port": 80, "appProtocol": "http"}, {"name": "b", "port": 53, "protocol": "UDP"}]
        ),
        build_service("named", WEB_LABELS, named_ports),
        build_service("headless", WEB_LABELS, [], clusterIP="None"),
        build_service("publish-not-ready", WEB_LABELS, publishNotReadyAddresses=True),
        build_service("unmatched"),
        build_service("alias", WEB_LABELS, [], type="ExternalName", externalName="a.example"),
        build_service("db", None),
        build_endpoints("db", "192.0.2.7", unready=["192.0.2.8"]),
    )
    assert len(clusters.assert_converged(summarize_endpoints)[1]) == 6
    # Keeps the pod terminating. The node reconnects within its monitor grace period.
    clusters.kubelet.disconnect_nodes("slow")
    clusters.plane.request("DELETE", get_object_path(clusters.add_namespace(terminating_pod)))
    clusters.harness.run_action(operations.delete_object, clusters.get_object("Pod", "terminating"))
    clusters.assert_converged(summarize_endpoints)
    clusters.apply(build_service("named", {"app": "other"}, named_ports))
    clusters.kubelet.reconnect_nodes("slow")
    clusters.harness.advance_clock(60)
    clusters.assert_converged(summarize_endpoints)


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"clusterIP": "None"},
        {"clusterIP": "None", "selector": None},
        {"ipFamilyPolicy": "PreferDualStack"},
        {"type": "NodePort", "ports": [{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP"}]},
        {"type": "LoadBalancer", "externalTrafficPolicy": "Local"},
        {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False},
    ],
    ids=str,
)
def test_service_allocation(clusters, spec):
    def summarize_allocation(list_objects):
        [service] = list_objects("Service")
        text = str(sorted((key, value) for key, value in service["spec"].items() if key != "ports"))
        node_ports = [port.get("nodePort") for port in service["spec"]["ports"]]
        return (
            re.sub(r"[\d.]{5,}", "N", text),
            [(bool(node_port), node_ports.index(node_port)) for node_port in node_ports],
            service["status"],
        )

    clusters.apply(build_service(**spec))
    assert "clusterIPs" in clusters.assert_converged(summarize_allocation)[0]


@pytest.mark.parametrize(
    ("old_spec", "patch"),
    [
        ({"type": "NodePort"}, {"type": "ClusterIP"}),
        ({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}, {"type": "ClusterIP"}),
        ({"type": "LoadBalancer"}, {"type": "NodePort"}),
        ({"type": "NodePort"}, {"type": "ExternalName", "externalName": "a.example"}),
    ],
    ids=str,
)
def test_service_type_change_drops_the_fields_of_the_old_type(clusters, old_spec, patch):
    clusters.apply(build_service(**old_spec))
    clusters.plane.request("PATCH", get_object_path(clusters.add_namespace(build_service())), {"spec": patch})
    clusters.harness.apply(clusters.add_namespace(build_service(**patch)))
    fields = clusters.assert_converged(
        lambda list_objects: [
            (sorted(service["spec"]), sorted(service["spec"]["ports"][0])) for service in list_objects("Service")
        ]
    )
    assert ("nodePort" in fields[0][1]) == (patch["type"] == "NodePort")


@pytest.mark.parametrize(
    "spec", [{"clusterIP": "10.96.0.77"}, {"type": "NodePort", "ports": [{"port": 1, "nodePort": 30007}]}], ids=str
)
def test_allocation_conflict_has_the_same_error(clusters, spec):
    clusters.apply(build_service(**spec))
    second = clusters.add_namespace(build_service("second", **spec))
    assert (
        get_response(clusters.harness.run_action, operations.create_object, from_document(second))
        == get_response(clusters.plane.create, second)
        != (201, "")
    )


def test_a_daemon_set_surge_is_not_consumed_by_a_failed_node(clusters):
    strategy = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    tolerations = [{"operator": "Exists"}]
    clusters.add_nodes(build_node("failed"), build_node("healthy"))
    clusters.apply(build_daemon_set(strategy, tolerations=tolerations))
    clusters.assert_converged(summarize_pods)
    clusters.fail_nodes("failed")
    clusters.harness.advance_clock(60)
    clusters.assert_converged(summarize_pods)
    clusters.apply(build_daemon_set(strategy, image="app:2", tolerations=tolerations))
    clusters.harness.advance_clock(120)
    assert clusters.assert_converged(summarize_daemon_set)["pods"] == [
        ("failed", "app:1"),
        ("failed", "app:2"),
        ("healthy", "app:2"),
        ("stable", "app:2"),
    ]


def get_job_state(list_objects):
    status = list_objects("Job")[0]["status"]
    return (
        [condition["type"] for condition in status.get("conditions", ())],
        status.get("terminating"),
        status.get("failed", 0),
    )


@pytest.mark.parametrize(
    ("backoff_limit", "expected"), [(6, ["SuccessCriteriaMet", "Complete"]), (0, ["FailureTarget", "Failed"])]
)
def test_a_job_has_no_terminal_condition_while_a_pod_is_terminating(clusters, backoff_limit, expected):
    node_name = f"unreachable-{backoff_limit}"
    clusters.add_nodes(build_node(node_name))
    # Two pods, so that one can succeed without waiting for the replacement back-off.
    clusters.apply(build_job({"parallelism": 2, "backoffLimit": backoff_limit}, nodeName=node_name))
    clusters.assert_converged(summarize_pods)
    clusters.fail_nodes(node_name)
    real_pods, simulated_pods = clusters.list_real_objects("Pod"), clusters.harness.list_objects("Pod")
    real_paths = [get_object_path(pod | {"apiVersion": "v1", "kind": "Pod"}) for pod in real_pods]
    clusters.plane.request("PATCH", f"{real_paths[0]}/status", {"status": {"phase": "Succeeded"}})
    clusters.harness.store.put(replace(simulated_pods[0], status=replace(simulated_pods[0].status, phase="Succeeded")))
    clusters.plane.request("DELETE", real_paths[1])
    clusters.harness.run_action(operations.delete_object, simulated_pods[1])
    assert clusters.assert_converged(get_job_state) == (expected[:1], 1, 1)
    clusters.plane.request("DELETE", real_paths[1], {"gracePeriodSeconds": 0})
    clusters.harness.run_action(operations.delete_object, simulated_pods[1], grace_seconds=0)
    assert clusters.assert_converged(get_job_state) == (expected, 0, 1)


def is_established(definition):
    conditions = definition["status"].get("conditions") or ()
    return any(condition["type"] == "Established" and condition["status"] == "True" for condition in conditions)


def test_budgets_of_a_custom_owner_follow_its_scale_subresource(clusters):
    definitions_path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    definition, broker = build_broker_definition(has_scale=False), clusters.add_namespace(build_broker(3))
    clusters.plane.request("POST", definitions_path, definition)
    clusters.harness.apply(definition, broker)
    wait_until(lambda: is_established(clusters.plane.request("GET", f"{definitions_path}/brokers.example.com")))
    brokers_path = f"/apis/example.com/v1/namespaces/{clusters.namespace}/brokers"
    real_uid = clusters.plane.request("POST", brokers_path, broker)["metadata"]["uid"]
    [simulated_broker] = clusters.harness.list_objects("Broker.example.com")
    for uid, create in ((real_uid, clusters.plane.create), (simulated_broker.metadata.uid, clusters.harness.apply)):
        manifest = clusters.add_namespace(build_pod("member", WEB_LABELS, owner=("Broker", "main")))
        manifest["metadata"]["ownerReferences"][0]["uid"] = uid
        create(manifest)
    clusters.assert_converged(summarize_pods)
    clusters.apply(build_disruption_budget(maxUnavailable=1))
    assert clusters.assert_converged(summarize_budgets)["web"] == ([0, 0, 0, 0], ["SyncFailed"])
    assert clusters.evict_pod("member") == 429
    definition = build_broker_definition(has_scale=True)
    clusters.plane.request("PATCH", f"{definitions_path}/brokers.example.com", {"spec": definition["spec"]})
    clusters.harness.apply(definition)
    updated_budget = clusters.add_namespace(build_disruption_budget(maxUnavailable=2))
    clusters.plane.request("PATCH", get_object_path(updated_budget), {"spec": updated_budget["spec"]})
    clusters.harness.apply(updated_budget)
    assert clusters.assert_converged(summarize_budgets)["web"] == ([3, 1, 1, 0], ["InsufficientPods"])
