"""`berth drill`: outages, evictions, drains and sweeps."""

import json
import random
import shlex

import msgspec
import pytest

import berth
from berth.analysis.drill.scenario import ScenarioRunner
from berth.analysis.drill.simulation import simulate_drill
from berth.analysis.drill.steps import parse_step
from berth.api.well_known import HOSTNAME_LABEL
from berth.cli.group import run_cli
from berth.report.drawing import draw
from tests.simulator.cluster_builders import (
    build_disruption_budget,
    build_endpoints,
    build_memory_resources,
    build_priority_class,
    build_service,
    build_toleration,
)
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ZONE,
    ClusterHarness,
    build_daemon_set,
    build_deployment,
    build_host_anti_affinity,
    build_job,
    build_node,
    build_pod,
    build_stateful_set,
    build_three_nodes,
    wrap_in_list,
)

PREFER_N1 = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
    {"weight": 100, "preference": {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": ["n1"]}]}}
]}}}  # fmt: skip


def run_drill(steps, *manifests, cluster=None):
    return berth.drill(
        steps, files=wrap_in_list(manifests) if manifests else (), cluster=wrap_in_list(cluster or build_three_nodes())
    )


def get_availability(impact):
    return impact.ready_before, impact.ready_min, impact.ready_after, impact.outage_s


def render_text(result):
    return " ".join(draw(result).split())


@pytest.mark.parametrize(("readiness_delay", "expected_outage"), [(0, 350), (15, 365)])
def test_single_replica_outage_starts_when_its_node_fails(readiness_delay, expected_outage):
    result = run_drill("fail n1", build_deployment(1, ready_after=readiness_delay, **PREFER_N1), build_service())
    [scenario] = result.scenarios
    assert get_availability(scenario.services[0]) == (1, 0, 1, expected_outage)
    assert [(eviction.reason, eviction.at) for eviction in scenario.evictions] == [("DeletionByTaintManager", 350)]
    assert (len(scenario.placements), scenario.stuck, result.ok) == (1, [], False)


def test_spread_replicas_survive_and_lost_daemon_and_bare_pods_are_not_findings():
    daemon_set = build_daemon_set(tolerations=[{"operator": "Exists"}])
    result = run_drill(
        "fail n1",
        build_deployment(3),
        build_service(),
        daemon_set,
        build_pod("bare", nodeName="n1"),
        build_service("idle"),
    )
    assert [get_availability(impact) for impact in result.scenarios[0].services] == [(3, 2, 3, 0), (0, 0, 0, 0)]
    assert result.ok


@pytest.mark.parametrize("is_owner_in_input", [True, False], ids=["owner in the input", "only its pod in the input"])
def test_stateful_set_pod_on_failed_node_is_never_replaced(is_owner_in_input):
    workload = (
        build_stateful_set(1, **PREFER_N1)
        if is_owner_in_input
        else build_pod("db-0", {"app": "db"}, ("StatefulSet", "db"), nodeName="n1")
    )
    result = run_drill("fail n1", cluster=[*build_three_nodes(), workload, build_service("db")])
    [scenario] = result.scenarios
    assert (scenario.placements, get_availability(scenario.services[0])) == ([], (1, 0, 0, 3600))
    assert [(finding.kind, finding.name) for finding in scenario.stuck] == [("StatefulSet", "db")]
    assert "db-0 stays Terminating on n1" in render_text(result)


@pytest.mark.parametrize(("policy", "pending_count"), [("Ignore", 2), ("Honor", 0)])
def test_required_zone_spread_leaves_pods_pending_after_zone_failure(policy, pending_count):
    constraint = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": policy}
    deployment = build_deployment(
        6, topologySpreadConstraints=[constraint | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    )
    [scenario] = run_drill(f"fail {ZONE}=a", deployment, build_service()).scenarios
    assert [("topology spread" in pod.message) for pod in scenario.pending] == [True] * pending_count
    assert (get_availability(scenario.services[0]), scenario.ok) == ((6, 4, 6 - pending_count, 0), not pending_count)


def test_paused_eviction_in_partially_disrupted_zone_is_explained():
    nodes = [
        *(build_node(f"n{index}", labels={"rack": str(index // 4)}) for index in range(1, 6)),
        build_node("far", "b"),
    ]
    result = run_drill("fail rack=0", build_deployment(1, **PREFER_N1), build_service(), cluster=nodes)
    assert result.scenarios[0].evictions == []
    assert "3 of the zone's 5 nodes are down" in render_text(result)


@pytest.mark.parametrize(
    ("manifests", "blocked_count", "eviction_times"),
    [
        pytest.param(
            [build_deployment(1, **PREFER_N1), build_disruption_budget(minAvailable=1)],
            1,
            [],
            id="a budget blocks a drain",
        ),
        pytest.param(
            [build_deployment(3, ready_after=12, **PREFER_N1), build_disruption_budget(maxUnavailable=1)],
            0,
            [0, 15, 30],
            id="a budget rate-limits a drain",
        ),
        pytest.param(
            [build_deployment(2, nodeSelector={HOSTNAME_LABEL: "n1"}), build_disruption_budget(maxUnavailable=1)],
            1,
            [0],
            id="a budget blocks the second eviction",
        ),
        pytest.param(
            [
                build_deployment(1, **PREFER_N1),
                build_disruption_budget(minAvailable=0),
                build_disruption_budget("twin", minAvailable=0),
            ],
            1,
            [],
            id="two budgets select one pod",
        ),
        pytest.param([build_daemon_set(), build_pod("bare", nodeName="n1")], 0, [0], id="only bare pods are evicted"),
    ],
)
def test_drain_respects_disruption_budgets(manifests, blocked_count, eviction_times):
    [scenario] = run_drill("drain n1", *manifests).scenarios
    assert (len(scenario.blocked), [eviction.at for eviction in scenario.evictions]) == (blocked_count, eviction_times)
    assert scenario.ok == (not blocked_count)


def test_timeline_merges_the_events_of_a_long_drain():
    [scenario] = run_drill(
        "drain n1", build_deployment(90, ready_after=30), build_disruption_budget(maxUnavailable=1)
    ).scenarios
    assert (len(scenario.evictions), len(scenario.timeline)) == (30, 3)


def test_zero_length_outage_is_a_finding():
    [scenario] = run_drill("drain n1", build_deployment(1, **PREFER_N1), build_service()).scenarios
    assert (get_availability(scenario.services[0]), scenario.ok) == ((1, 0, 1, 0), False)


def test_failed_node_blocks_a_drain():
    [scenario] = run_drill(["fail n1", "drain n1"], build_pod("p", nodeName="n1")).scenarios
    assert "its node is down" in scenario.blocked[0].reason


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param(["fail n1", "fail n2"], (2, 0, 1, 350), id="failures in a row are simultaneous"),
        pytest.param(["fail n1", "wait 10m", "fail n2"], (2, 1, 1, 0), id="a wait separates failures"),
        pytest.param(["drain n1", "fail n2"], (2, 1, 1, 0), id="different verbs are sequential"),
        pytest.param(
            [f"fail {ZONE}!=c", "wait 20s", f"recover {ZONE}!=c"], (2, 0, 2, 20), id="recovery within the grace period"
        ),
        pytest.param(
            [f"fail {ZONE}!=c", "wait 2m", "recover n1"], (2, 0, 2, 120), id="recovery after the grace period"
        ),
        pytest.param([f"taint {ZONE} in (a, b) repair=yes:NoSchedule"], (2, 2, 2, 0), id="NoSchedule evicts nothing"),
        pytest.param(["taint n1 repair:NoExecute"], (2, 1, 2, 0), id="NoExecute evicts"),
    ],
)
def test_steps_run_in_order(steps, expected):
    [scenario] = run_drill(steps, build_deployment(2, **build_host_anti_affinity("web")), build_service()).scenarios
    assert get_availability(scenario.services[0]) == expected


def test_low_priority_burstable_pod_over_its_request_is_evicted_before_high_priority_best_effort_pod():
    classes = [build_priority_class("low", 1), build_priority_class("high", 1000)]
    pods = [
        build_pod("burst", resources=build_memory_resources("1Gi"), priorityClassName="low"),
        build_pod("effort", priorityClassName="high"),
    ]
    result = run_drill(
        ["use default/effort memory=14Gi", "use burst memory=2000Mi"], *classes, *pods, cluster=[build_node("n1")]
    )
    assert [(eviction.name, eviction.reason) for eviction in result.scenarios[0].evictions] == [
        ("burst", "TerminationByKubelet")
    ]
    assert "against a request of 1Gi, priority 1" in render_text(result)


def test_oom_kill_is_an_outage_until_the_restart():
    web = build_deployment(1, resources=build_memory_resources(limit="2Gi"), ready_after=5)
    [scenario] = run_drill("use web memory=3Gi", web, build_service()).scenarios
    assert ([eviction.reason for eviction in scenario.evictions], scenario.placements) == (["OOMKilled"], [])
    assert get_availability(scenario.services[0]) == (1, 0, 1, 5)


def test_manual_endpoint_is_lost_with_its_node():
    endpoints = build_endpoints("db", "192.0.2.7", "192.0.2.8")
    endpoints["subsets"][0]["addresses"][0]["nodeName"] = "n1"
    assert get_availability(run_drill("fail n1", build_service("db", None), endpoints).scenarios[0].services[0]) == (
        2,
        1,
        1,
        0,
    )


@pytest.mark.parametrize(("input_name", "expected_ok"), [("cluster", True), ("files", False)])
def test_earlier_findings_count_only_if_the_apply_caused_them(input_name, expected_ok):
    pending_pod = build_pod("stray", **UNSATISFIABLE_SELECTOR)
    result = (
        run_drill("fail n1", pending_pod)
        if input_name == "files"
        else run_drill("fail n1", cluster=[*build_three_nodes(), pending_pod])
    )
    assert (len(result.before.pending), result.scenarios[0].pending, result.ok) == (1, [], expected_ok)


def test_node_failure_does_not_requeue_unschedulable_pods():
    harness = ClusterHarness(*build_three_nodes(), build_pod("huge", cpu="9"))
    harness.run_action(lambda cluster: ScenarioRunner(cluster).run([parse_step("fail n1")]))
    assert harness.get_event_messages("FailedScheduling") == []


def test_sweep_ranks_single_points_of_failure():
    manifests = [
        build_deployment(1, nodeSelector={HOSTNAME_LABEL: "n3"}),
        build_service(),
        build_deployment(1, name="api", **PREFER_N1),
        build_service("api"),
    ]
    result = run_drill("each node", *manifests)
    assert [(document.name, document.ok) for document in result.scenarios] == [
        ("fail n3", False),
        ("fail n1", False),
        ("fail n2", True),
    ]
    assert "3 node failures tried, 2 with a Service down" in render_text(result)


@pytest.mark.parametrize("sweep", ["node", "zone", "drain"])
@pytest.mark.parametrize("seed", range(3))
def test_sweep_scenario_equals_standalone_scenario(sweep, seed):
    rng = random.Random(seed)
    objects = [
        *(build_node(f"n{index}", "abc"[index % 3]) for index in range(6)),
        build_stateful_set(3),
        build_daemon_set(),
        build_job(),
    ]
    for name in ("web", "api", "db2"):
        constraints = rng.choice([{}, build_host_anti_affinity(name), PREFER_N1])
        objects += [
            build_deployment(rng.randint(1, 6), name=name, cpu="1", ready_after=rng.choice([0, 7]), **constraints),
            build_service(name),
        ]
        objects.append(build_disruption_budget(name, name, maxUnavailable=rng.randint(0, 1)))
    harness, progress_reports = ClusterHarness(*objects), []
    documents_before = sorted(map(json.dumps, harness.dump_documents()))
    result = simulate_drill(
        harness.cluster,
        [parse_step(f"each {sweep}")],
        on_sweep_progress=lambda *progress: progress_reports.append(progress[1:]),
    )
    assert sorted(map(json.dumps, harness.dump_documents())) == documents_before
    assert progress_reports == [(index, len(result.scenarios)) for index in range(len(result.scenarios))]
    for scenario in result.scenarios:
        standalone_scenario = ScenarioRunner(ClusterHarness(*objects).cluster).run([parse_step(scenario.name)])
        assert msgspec.to_builtins(standalone_scenario) == msgspec.to_builtins(scenario)


@pytest.fixture
def drill_command(tmp_path, capsys):
    (path := tmp_path / "app.json").write_text(json.dumps(wrap_in_list([build_deployment(1), build_service()])[0]))
    return lambda arguments: (
        run_cli(["drill", "-f", str(path), "--nodes", "count=2", *shlex.split(arguments)]),
        *capsys.readouterr(),
    )


def test_command_keeps_step_order_and_documented_keys(drill_command):
    status, stdout, _ = drill_command(
        "--drain node-2 --fail node-1 --taint node-2 a=b:NoSchedule --drain=node-1 -o json"
    )
    [scenario] = json.loads(stdout)["scenarios"]
    assert (status, scenario["name"]) == (1, "drain node-2, fail node-1, taint node-2 a=b:NoSchedule, drain node-1")
    assert scenario.keys() >= {"placements", "pending", "evictions", "stuck", "skipped", "blocked"}
    assert scenario["services"][0].keys() >= {
        "namespace",
        "name",
        "ready_before",
        "ready_min",
        "ready_after",
        "outage_s",
    }


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("", "no drill step"),
        ("--fail node-9", "no node matches"),
        ("--taint node-1 a=b:NoExcute", "NoExecute"),
        ("--use nobody memory=1Gi", "no pod"),
        ("--use web 1Gi", "memory=QUANTITY"),
        ("--wait soon", "not a duration"),
        ("--fail node-1 --wait 999999999d", "at most"),
        ("--each node --each zone", "only one"),
        ("--each rack", "rack"),
    ],
)
def test_invalid_step_is_an_input_error(drill_command, arguments, expected_error):
    status, stdout, stderr = drill_command(arguments)
    assert (status, stdout) == (2, "")
    assert expected_error in stderr


@pytest.mark.parametrize(
    ("owner", "expected_times"),
    [
        pytest.param(("ReplicaSet", "web-1"), [0, 15, 30], id="each replacement must be ready first"),
        pytest.param(("StatefulSet", "web"), [0, 45, 90], id="a StatefulSet waits for the old pod to terminate"),
        pytest.param(("Rollout", "web"), [0, 15, 30], id="a custom owner"),
    ],
)
@pytest.mark.parametrize("budget_spec", [{"maxUnavailable": 1}, {"minAvailable": "50%"}])
def test_budget_rate_limits_a_drain_if_the_owner_is_not_in_the_input(owner, expected_times, budget_spec):
    pods = [build_pod(f"web-{index}", {"app": "web"}, owner, nodeName="n1", ready_after=12) for index in range(3)]
    [scenario] = run_drill(
        "drain n1", cluster=[*build_three_nodes(), *pods, build_service(), build_disruption_budget(**budget_spec)]
    ).scenarios
    assert [eviction.at for eviction in scenario.evictions] == expected_times
    assert get_availability(scenario.services[0]) == (3, 2, 3, 0)


def test_daemon_pod_removed_by_a_taint_is_an_eviction():
    [scenario] = run_drill("taint n1 repair:NoExecute", build_daemon_set()).scenarios
    assert [(eviction.node, eviction.reason, eviction.at) for eviction in scenario.evictions] == [
        ("n1", "DeletionByTaintManager", 0)
    ]


@pytest.mark.parametrize(("second_taint", "expected_time"), [("brief", 100), ("untolerated", 0)])
def test_first_of_two_taints_sets_the_deadline(second_taint, expected_time):
    tolerating_pod = build_pod(
        "p", nodeName="n1", tolerations=[build_toleration("long", 100), build_toleration("brief", 10)]
    )
    [scenario] = run_drill(["taint n1 long:NoExecute", f"taint n1 {second_taint}:NoExecute"], tolerating_pod).scenarios
    assert [eviction.at for eviction in scenario.evictions] == [expected_time]


def test_pod_that_exceeds_its_limit_twice_is_killed_twice():
    limited_pod = build_pod("p", resources=build_memory_resources(limit="1Gi"))
    [scenario] = run_drill(["use p memory=2Gi", "use p memory=3Gi"], limited_pod).scenarios
    assert [(eviction.reason, eviction.at) for eviction in scenario.evictions] == [("OOMKilled", 0), ("OOMKilled", 0)]


def test_deployment_created_paused_is_reported():
    [finding] = run_drill("fail n1", build_deployment(2, spec={"paused": True})).before.stuck
    assert "it is paused" in finding.reason


def test_unavailable_workload_is_reported_again_if_it_loses_another_pod():
    objects = [build_node("n1"), build_priority_class("high", 9), build_deployment(2, cpu="3")]
    result = berth.plan(
        wrap_in_list([build_pod("urgent", cpu="3", priorityClassName="high")]), cluster=wrap_in_list(objects)
    )
    assert [finding.reason[:16] for finding in result.before.stuck + result.stuck] == [
        "1 of 2 available",
        "0 of 2 available",
    ]


def build_owned_pod(name, node_name, owner=("ReplicaSet", "web-1"), **spec):
    return build_pod(name, {"app": "web"}, owner, nodeName=node_name, **spec)


def test_budget_that_expects_missing_pods_blocks_a_drain():
    budget = build_disruption_budget(maxUnavailable=1) | {
        "status": {"expectedPods": 3, "desiredHealthy": 2, "currentHealthy": 2}
    }
    [scenario] = run_drill(
        "drain n1", cluster=[*build_three_nodes(), build_owned_pod("a", "n1"), build_owned_pod("b", "n2"), budget]
    ).scenarios
    assert [pod.name for pod in scenario.blocked] == ["a"]


def test_budget_counts_missing_owner_that_has_no_pod():
    pod_options = {"terminationGracePeriodSeconds": 0, "ready_after": 4}
    pods = [build_owned_pod(f"{name}-0", "n1", ("StatefulSet", name), **pod_options) for name in "abc"]
    [scenario] = run_drill(
        "drain n1", cluster=[*build_three_nodes(), *pods, build_disruption_budget(maxUnavailable=1)]
    ).scenarios
    assert [eviction.at for eviction in scenario.evictions] == [0, 5, 10]


def test_missing_volume_is_assumed_to_be_in_the_zone_of_its_pod():
    pod_with_claim = build_owned_pod(
        "a", "n1", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    [scenario] = run_drill("drain n1", cluster=[*build_three_nodes(), build_node("n4", "a"), pod_with_claim]).scenarios
    assert [placement.node for placement in scenario.placements] == ["n4"]


def test_replacement_for_unknown_scheduler_is_reported_as_not_evaluated():
    [scenario] = run_drill(
        "drain n1", cluster=[*build_three_nodes(), build_owned_pod("a", "n1", schedulerName="other")]
    ).scenarios
    assert "the replacement is not evaluated" in scenario.workloads[0].why


@pytest.mark.parametrize(("spec_fields", "expects_assumption"), [({}, True), ({"nodeName": "node-2"}, False)])
def test_tie_break_assumption_is_stated_only_if_pods_were_scheduled(spec_fields, expects_assumption):
    spec = {"containers": [{"name": "c", "image": "x"}], **spec_fields}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    result = berth.drill("fail node-2", cluster=pod, nodes="count=2")
    assert any("depend on ties" in assumption for assumption in result.assumptions) == expects_assumption
