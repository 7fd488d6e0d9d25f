"""Each fault is injected while a backlog fills the cluster. An independent checker validates the final state."""

import random
import signal
import time

import pytest

from berth.api.well_known import HOSTNAME_LABEL
from tests.live.harness import PODS, REQUIRED, ZONE, build_node, build_pod, wait_until
from tests.live.proxy import DROP_RESPONSE, HANG
from tests.live.scheduler.checker import find_violations, get_name

pytestmark = pytest.mark.kubernetes

NODES = [build_node(f"n{index}", cpu=4, zone="abc"[index % 3]) for index in range(18)]
TAINTED_NODE = build_node("tainted", taints=[{"key": "reserved", "effect": "NoSchedule"}])
SURPLUS_POD_COUNT, PREEMPTOR_COUNT = 20, 3
POOL_NODE_COUNT, PODS_PER_POOL_NODE = PREEMPTOR_COUNT + 2, 4
POOL_SPEC = {"tolerations": [{"key": "pool", "operator": "Exists"}], "nodeSelector": {"pool": "yes"}}


def generate_backlog():
    """Yield pods in name order, as they are scheduled. More are pending than fit, so double counting overcommits."""
    for index in range(36):
        app = f"anti-affinity-{index % 3}"
        term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": {"app": app}}}
        yield build_pod(f"a{index:03}", 250, app, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "spread"}}
    yield from (build_pod(f"b{index:03}", 250, "spread", topologySpreadConstraints=[spread]) for index in range(60))
    yield from (build_pod(f"c{index:03}", 250, nodeSelector={ZONE: "a"}) for index in range(12))
    yield from (build_pod(f"d{index:03}", 250) for index in range(18 * 16 - 108 + SURPLUS_POD_COUNT))


class Scenario:
    """A backlog, and a full node pool for preemption. The proxy blocks all bindings after the first 100."""

    def __init__(self, cluster, proxy):
        self.cluster, self.proxy, self.deleted_nodes = cluster, proxy, []
        taints = [{"key": "pool", "effect": "NoSchedule"}]
        pool_nodes = [build_node(f"p{index}", taints=taints) for index in range(POOL_NODE_COUNT)]
        for node in pool_nodes:
            node["metadata"]["labels"]["pool"] = "yes"
        low_priority_pods = [
            build_pod(f"v{index}-{replica}", 1000, priorityClassName="low", nodeName=f"p{index}", **POOL_SPEC)
            for index in range(POOL_NODE_COUNT)
            for replica in range(PODS_PER_POOL_NODE)
        ]
        cluster.create_objects(*NODES, TAINTED_NODE, *pool_nodes, *low_priority_pods, *generate_backlog())

    def start_leader(self, lease_seconds=5):
        self.proxy.pause_bindings_after(100)
        process = self.cluster.start_berth(f"--lease-seconds={lease_seconds}", proxy=self.proxy)
        wait_until(lambda: self.proxy.is_paused)
        for index in range(PREEMPTOR_COUNT):
            self.cluster.create_objects(build_pod(f"preemptor-{index}", 2000, priorityClassName="high", **POOL_SPEC))
        return process

    def start_standby(self):
        """Start a process that bypasses the proxy."""
        return self.cluster.start_berth("--lease-seconds=5")

    def find_violations(self):
        pods = self.cluster.list_objects(PODS)
        preemptors = [pod for pod in pods if get_name(pod).startswith("preemptor")]
        violations = [
            f"{get_name(pod)} is not nominated" for pod in preemptors if "nominatedNodeName" not in pod["status"]
        ]
        return find_violations(self.cluster.list_objects("/api/v1/nodes"), pods, self.deleted_nodes) + violations

    def delete_victims(self):
        """Force-delete the terminating pods, and return the number of bound preemptors."""
        for pod in self.cluster.list_objects(PODS):
            if "deletionTimestamp" in pod["metadata"]:
                self.cluster.delete_path(f"{PODS}/{get_name(pod)}")
        return sum(name.startswith("preemptor") for name in self.cluster.get_bindings())

    def check_final_state(self):
        """Check while the victims are terminating, and again after their deletion. Each preemptor has two."""
        wait_until(self.find_violations, [])
        wait_until(self.delete_victims, PREEMPTOR_COUNT)
        assert self.find_violations() == []
        remaining_count = sum(name.startswith("v") for name in self.cluster.get_bindings())
        assert remaining_count == POOL_NODE_COUNT * PODS_PER_POOL_NODE - 2 * PREEMPTOR_COUNT


@pytest.fixture
def scenario(cluster, proxy):
    return Scenario(cluster, proxy)


def test_the_checker_detects_each_kind_of_violation():
    def build_pod_on(node_name, name, cpu_millis=3000):
        return build_pod(name, cpu_millis, **({"nodeName": node_name} if node_name else {})) | {"status": {}}

    victim = build_pod_on("n2", "victim", 100)
    victim["metadata"]["deletionTimestamp"] = "now"
    bound_pods = [build_pod_on("n0", "a"), build_pod_on("n0", "b"), build_pod_on("tainted", "c")]
    assert find_violations([*NODES[:3], TAINTED_NODE], [*bound_pods, build_pod_on(None, "d", 4000), victim]) == [
        "a on n0 overcommits cpu",
        "b on n0 overcommits cpu",
        "d is pending but fits n1",
        "c on tainted does not tolerate a taint",
        "victim was an unnecessary victim",
    ]


def test_the_leader_is_killed(scenario):
    leader = scenario.start_leader()
    scenario.proxy.resume_bindings()
    leader.stop(signal.SIGKILL)
    scenario.start_standby()
    scenario.check_final_state()


def test_the_leader_is_killed_between_two_victims(scenario):
    first_deletions = {}

    def hang_second_deletion_on_each_node(request):
        node_prefix = request.path.rpartition("-")[0]
        if request.method == "DELETE" and first_deletions.setdefault(node_prefix, request) is not request:
            return HANG
        return None

    scenario.proxy.select_fault = hang_second_deletion_on_each_node
    leader = scenario.start_leader()
    scenario.proxy.resume_bindings()
    wait_until(lambda: sum(request.fault == HANG for request in scenario.proxy.requests), PREEMPTOR_COUNT)
    leader.stop(signal.SIGKILL)
    scenario.start_standby()
    scenario.check_final_state()


def test_the_standby_writes_nothing_until_the_leader_releases_the_lease(scenario):
    leader = scenario.start_leader(lease_seconds=600)
    standby = scenario.start_standby().wait_for_log("standing by")
    assert standby.fetch_endpoint("/readyz")[0] == 200
    assert (leader.get_metric("leader"), standby.get_metric("leader")) == (1, 0)
    assert len(scenario.cluster.get_bindings()) <= 100 + POOL_NODE_COUNT * PODS_PER_POOL_NODE
    leader.popen.terminate()
    leader.wait_for_log("stopping")
    scenario.proxy.resume_bindings()
    assert leader.popen.wait(30) == 0
    scenario.check_final_state()
    assert standby.get_metric('schedule_attempts_total{result="scheduled"}') > 100


def test_a_suspended_leader_writes_nothing_after_it_resumes(scenario):
    leader = scenario.start_leader()
    leader.popen.send_signal(signal.SIGSTOP)
    scenario.proxy.resume_bindings()
    scenario.start_standby()
    wait_until(scenario.find_violations, [])
    resume_time = time.monotonic()
    leader.popen.send_signal(signal.SIGCONT)
    leader.wait_for_log("lost the Lease").wait_for_log("standing by")
    assert [request.path for request in scenario.proxy.writes if request.time > resume_time] == []
    scenario.check_final_state()


def test_the_api_server_restarts(scenario):
    leader = scenario.start_leader()
    scenario.proxy.resume_bindings()
    scenario.cluster.restart_api_server()
    scenario.check_final_state()
    assert leader.popen.poll() is None


@pytest.mark.parametrize("is_expired", [False, True], ids=["resume", "relist"])
def test_watches_are_aborted_while_the_cluster_changes(scenario, cluster, proxy, is_expired):
    leader = scenario.start_leader()
    proxy.select_fault = lambda request: 503 if "watch" in request.query else None
    proxy.abort_watches()
    wait_until(lambda: leader.fetch_endpoint("/readyz")[0], 503)
    cluster.create_objects(build_node("late", zone="a"), build_pod("external", 3000, nodeName="late"))
    cluster.delete_path(f"{PODS}/a000")
    faults = {"/api/v1/pods": 410, "/api/v1/nodes": 410} if is_expired else {}
    proxy.select_fault = lambda request: faults.pop(request.path, None) if "watch" in request.query else None
    proxy.resume_bindings()
    scenario.check_final_state()
    assert leader.get_metric('lists_total{kind="Pod"}') == 1 + is_expired


@pytest.mark.parametrize("fault", [429, 500, DROP_RESPONSE])
def test_a_fifth_of_all_requests_fail(scenario, cluster, proxy, fault):
    scenario.start_leader(lease_seconds=30)
    rng = random.Random(0)
    proxy.select_fault = lambda request: fault if rng.random() < 0.2 else None
    proxy.resume_bindings()
    scenario.check_final_state()
    expected = sorted(name for name in cluster.get_bindings() if not name.startswith("v"))
    wait_until(lambda: sorted(event["regarding"]["name"] for event in cluster.list_events("Scheduled")), expected)
    bindings = [request for request in proxy.requests if request.is_binding]
    assert any(request.fault == fault for request in bindings)
    min_retry_times = {}
    for request in bindings:
        assert request.time >= min_retry_times.get(request.path, 0), "the binding was retried before Retry-After"
        if request.fault == 429:
            min_retry_times[request.path] = request.time + 1


def test_pods_and_nodes_are_deleted_in_flight(scenario, cluster):
    scenario.start_leader()
    pending_names = [f"c{index:03}" for index in range(12)] + [f"d{index:03}" for index in range(40)]
    for name in pending_names:
        cluster.delete_path(f"{PODS}/{name}")
    replacements = [build_pod(name, 1000, nodeSelector={ZONE: "b"}) for name in pending_names[::3]]
    cluster.create_objects(*replacements)
    for node in NODES[:3]:
        cluster.delete_path(f"/api/v1/nodes/{get_name(node)}")
        scenario.deleted_nodes.append(node)
    scenario.proxy.resume_bindings()
    scenario.check_final_state()
