"""Named target ports, grace periods and cordons, as drills and plans report them."""

import pytest

import berth
from berth.report.drawing import draw
from tests.simulator.cluster_builders import build_containers_with_ports, build_service
from tests.simulator.volume_builders import prefer_node
from tests.simulator.workload_builders import (
    build_deployment,
    build_host_anti_affinity,
    build_node,
    build_pod,
    build_stateful_set,
    wrap_in_list,
)

NODES = [build_node("n1"), build_node("n2")]
HTTP_PORT = {"name": "http", "port": 80, "targetPort": "http"}
METRICS_PORT = {"name": "metrics", "port": 90, "targetPort": "metrics"}


def run_drill(steps, *manifests, nodes=NODES):
    return berth.drill(steps, files=wrap_in_list(manifests), cluster=wrap_in_list(nodes))


@pytest.mark.parametrize(
    ("old_ports", "new_ports", "expected_causes"),
    [
        pytest.param({"http": 80}, {"web": 80}, ["port"], id="the only served port is renamed"),
        pytest.param({"http": 80, "metrics": 90}, {"http": 80}, ["port"], id="one of two is removed"),
        pytest.param({"http": 80}, {"http": 8080}, [], id="metrics had no endpoint before"),
    ],
)
def test_rollout_that_drops_a_named_target_port_is_a_finding(old_ports, new_ports, expected_causes):
    old_deployment, new_deployment = (
        build_deployment(1, containers=build_containers_with_ports(**ports)) for ports in (old_ports, new_ports)
    )
    plan = berth.plan(
        wrap_in_list([new_deployment]),
        cluster=wrap_in_list([*NODES, old_deployment, build_service(ports=[HTTP_PORT, METRICS_PORT])]),
    )
    assert ([finding.cause for finding in plan.unserved], plan.ok) == (expected_causes, not expected_causes)


def test_pod_without_the_named_target_port_is_not_an_endpoint():
    serving_pod = build_pod("serving", {"app": "web"}, nodeName="n1", containers=build_containers_with_ports(http=80))
    result = run_drill(
        "fail n1", serving_pod, build_pod("other", {"app": "web"}, nodeName="n2"), build_service(ports=[HTTP_PORT])
    )
    [impact] = result.scenarios[0].services
    assert (impact.ready_before, impact.ready_after, result.ok) == (1, 0, False)


@pytest.mark.parametrize("output_format", ["text", "markdown", "html"])
def test_outage_that_includes_a_grace_period_is_an_upper_bound(output_format):
    database = build_stateful_set(1, terminationGracePeriodSeconds=1800, **prefer_node("n1"))
    result = run_drill("drain n1", database, build_service("db"))
    [outage] = result.scenarios[0].services[0].outages
    assert (outage.end, outage.upper_bound) == (1800, True)
    text = " ".join(draw(result, output_format).split())
    assert "down for up to 30m" in text
    assert "back at the latest" in text
    assert "for 30m" not in text
    assert 'title="30m"' not in text


@pytest.mark.parametrize(("step", "expected_end"), [("drain n1", 60), ("fail n1", 410)])
def test_outage_without_a_grace_period_is_exact(step, expected_end):
    result = run_drill(step, build_deployment(1, ready_after=60, **prefer_node("n1")), build_service())
    assert [(outage.end, outage.upper_bound) for outage in result.scenarios[0].services[0].outages] == [
        (expected_end, False)
    ]


def test_recovery_time_that_includes_a_grace_period_is_an_upper_bound():
    assert "recovered after up to 30s" in draw(run_drill("drain n1", build_stateful_set(2), build_service("db")))


@pytest.mark.parametrize("steps", [["drain n1", "recover n1"], ["drain n1", "fail n1", "recover n1"]])
def test_recovering_a_drained_node_uncordons_it(steps):
    result = run_drill(steps, build_deployment(2, **build_host_anti_affinity("web")))
    assert ([placement.node for placement in result.scenarios[0].placements], result.ok) == (["n1"], True)


def test_node_cordoned_before_its_failure_stays_cordoned():
    nodes = [build_node("n1"), build_node("n2") | {"spec": {"unschedulable": True}}]
    [scenario] = run_drill(["fail n2", "recover n2", "drain n1"], build_deployment(1), nodes=nodes).scenarios
    assert (scenario.placements, len(scenario.pending)) == ([], 1)
