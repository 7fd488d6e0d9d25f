"""`berth fit`: replica capacity and the number of nodes to add."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berth
from berth.cli.group import run_cli
from berth.report.drawing import draw
from tests.analysis.builders import (
    build_anti_affinity,
    build_daemon_set,
    build_job,
    build_node,
    build_quota,
    build_spread_constraint,
    build_stateful_set,
)
from tests.analysis.manifests import build_deployment, build_pod, build_priority_class

TWO_NODES = [build_node("n1"), build_node("n2", zone="b")]


@pytest.mark.parametrize(
    ("files", "cluster", "expected_replicas", "expected_limit"),
    [
        pytest.param(
            build_deployment("web", 1, "1500m"),
            TWO_NODES,
            4,
            "Insufficient cpu",
            id="free cpu is not pooled across nodes",
        ),
        pytest.param(
            build_deployment("web", 50, "1500m"), TWO_NODES, 4, "Insufficient cpu", id="more replicas than fit"
        ),
        pytest.param(build_deployment("web", 0, "1m"), TWO_NODES, 220, "Too many pods", id="zero replicas"),
        pytest.param(
            build_deployment("web", **build_anti_affinity("web")), TWO_NODES, 2, "anti-affinity", id="one on each node"
        ),
        pytest.param(
            build_deployment("web", 1, "1", **build_spread_constraint("web")),
            [*TWO_NODES, build_node("n3")],
            9,
            "spread",
            id="the smallest zone",
        ),
        pytest.param(build_stateful_set("db", 1, "1"), TWO_NODES, 8, "Insufficient cpu", id="a StatefulSet"),
        pytest.param(build_pod("p", "1"), TWO_NODES, 8, "Insufficient cpu", id="copies of a pod"),
        pytest.param(build_job("j", "1"), TWO_NODES, 8, "Insufficient cpu", id="a Job's pods at once"),
        pytest.param(build_daemon_set("agent"), TWO_NODES, 2, "each node", id="a DaemonSet"),
        pytest.param(build_deployment("web"), [*TWO_NODES, build_quota(pods="13")], 13, "exceeded quota", id="a quota"),
        pytest.param(
            [build_deployment("web", 1, "1"), build_daemon_set("agent", "1")],
            TWO_NODES,
            6,
            "cpu",
            id="with another workload",
        ),
        pytest.param(
            build_deployment("web", 2, "2100m"),
            [*TWO_NODES, build_deployment("web", 2, "3")],
            2,
            "cpu",
            id="old pods do not count",
        ),
        pytest.param(build_deployment("web", 1, "1", nodeName="n1"), TWO_NODES, 4, "cpu", id="pinned to a node"),
        pytest.param(
            build_deployment("web", 1, "2", priorityClassName="high"),
            [*TWO_NODES, build_priority_class("high", 9), build_pod("low", "3")],
            4,
            "cpu",
            id="by preempting",
        ),
    ],
)
def test_max_replicas(files, cluster, expected_replicas, expected_limit):
    capacity = berth.fit(files, cluster=cluster).workloads[0]
    assert capacity.max_replicas == expected_replicas
    assert expected_limit in capacity.limit


@pytest.mark.parametrize(
    ("files", "add", "survive", "expected_nodes"),
    [
        pytest.param(build_deployment("web", 2), "cpu=4", None, 0, id="no new node"),
        pytest.param(build_deployment("web", 7, "2"), "cpu=4", None, 2, id="two new nodes"),
        pytest.param(
            [build_daemon_set("agent", "1"), build_deployment("web", 7, "2")], "cpu=4", None, 5, id="DaemonSets count"
        ),
        pytest.param(build_deployment("web", 4, "2"), "cpu=4", "node", 1, id="a spare node"),
        pytest.param(build_stateful_set("db", 4, "2"), "cpu=4", "node", 1, id="a spare node for a StatefulSet"),
        pytest.param(build_deployment("web", 4, "2"), "cpu=4,zones=2", "zone", 2, id="a spare zone"),
        pytest.param(build_deployment("web", 4, "2"), "cpu=4", "zone", None, id="new nodes in one zone"),
        pytest.param(build_deployment("web", 1, "5"), "cpu=4", None, None, id="new nodes too small"),
        pytest.param(build_deployment("web", nodeSelector={"a": "b"}), "cpu=4", None, None, id="the wrong labels"),
        pytest.param(
            build_deployment("web", 6, **build_spread_constraint("web", "kubernetes.io/hostname", minDomains=6)),
            "cpu=4",
            None,
            4,
            id="minDomains",
        ),
        pytest.param([build_quota(pods="1"), build_deployment("web", 2)], "cpu=4", None, None, id="a quota"),
        pytest.param(
            build_deployment("web", 2, "3", nodeName="node-1"), "cpu=4", None, None, id="pinned to a full node"
        ),
    ],
)
def test_nodes_needed(files, add, survive, expected_nodes):
    result = berth.fit(files, nodes="count=2,zones=2", add=add, survive=survive)
    assert (result.nodes_needed, result.ok) == (expected_nodes, expected_nodes is not None)
    assert (result.shortfall is None) == (expected_nodes == 0)
    assert all("node" in draw(result, output_format) for output_format in ("text", "markdown", "html"))


@pytest.mark.parametrize(
    ("nodes", "add", "survive", "expected_nodes"),
    [("count=1", "cpu=4", "node", 1), ("count=3", "cpu=4", "zone", None), ("count=3", "cpu=4,zones=2", "zone", 2)],
)
def test_loss_of_every_node_is_not_survived(nodes, add, survive, expected_nodes):
    result = berth.fit(build_deployment("web", 2), nodes=nodes, add=add, survive=survive)
    assert (result.nodes_needed, result.shortfall.reason.partition(":")[0]) == (expected_nodes, "no node is left")
    assert ("zones=2" in result.shortfall.reason) == (expected_nodes is None)


def test_limit_reports_the_replica_cap(monkeypatch):
    monkeypatch.setattr("berth.analysis.fit.replicas.MAX_REPLICAS", 20)
    (capacity,) = berth.fit(build_deployment("web"), cluster=TWO_NODES).workloads
    assert (capacity.max_replicas, capacity.limit) == (20, "berth counts no further than 20")


def test_nodes_needed_for_empty_cluster():
    assert berth.fit(build_deployment("web", 9, "1"), nodes="count=0", add="cpu=4").nodes_needed == 3


@pytest.mark.parametrize(
    "spec", [{"schedulerName": "other"}, {"resourceClaims": [{"name": "a", "resourceClaimName": "a"}]}]
)
def test_unevaluated_pods_have_no_count(spec):
    files = build_deployment("web", 50, "2", **spec)
    estimate = berth.fit(files, nodes="count=1", add="cpu=4")
    assert (estimate.nodes_needed, estimate.ok, len(estimate.skipped)) == (None, False, 50)
    assert draw(estimate).endswith("✗ The number of nodes is unknown: 50 pods not evaluated.")
    result = berth.fit(files, nodes="count=1")
    assert (result.workloads[0].max_replicas, result.ok) == (None, False)


def test_unevaluated_replacement_makes_nodes_needed_unknown():
    web = build_deployment("web", schedulerName="other")
    running_pod = build_pod("web-1", labels={"app": "web"}, nodeName="n1", schedulerName="other")
    running_pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    ]
    result = berth.fit(cluster=[*TWO_NODES, web | {"kind": "ReplicaSet"}, running_pod], add="cpu=4", survive="node")
    assert (result.nodes_needed, result.shortfall.failure, len(result.shortfall.not_judged)) == (None, "n1", 1)


def test_unchanged_existing_workload_still_needs_nodes():
    web, other = build_deployment("web", 4, "3"), build_deployment("other", 1, "64")
    assert berth.fit(web, cluster=[*TWO_NODES, web, other], add="cpu=4").nodes_needed == 2


def test_refused_manifest_is_a_finding():
    result = berth.fit([build_deployment("web"), build_pod("p", priorityClassName="absent")], cluster=TWO_NODES)
    assert ([finding.name for finding in result.stuck], result.ok) == (["p"], False)
    assert "✗ 1 object stuck or refused." in draw(result)


@pytest.mark.parametrize(("replicas", "expected_ok"), [(6, True), (7, False)])
def test_fewer_replicas_than_requested_is_a_finding(replicas, expected_ok):
    result = berth.fit(build_deployment("web", replicas, "3"))
    assert (result.workloads[0].max_replicas, result.ok) == (6, expected_ok)


def test_preempting_the_affinity_target_terminates():
    preemptor = build_deployment(
        "web", 1, "3", priorityClassName="high", **build_anti_affinity("cache", field="podAffinity")
    )
    cluster = [build_node("n1"), build_priority_class("high", 9), build_deployment("cache", 1, "2")]
    assert not berth.plan(preemptor, cluster=cluster).ok
    assert berth.fit(preemptor, cluster=cluster).workloads[0].max_replicas == 0


def test_without_files_nodes_are_added_for_existing_pods():
    assert berth.fit(cluster=[*TWO_NODES, build_deployment("web", 4, "3")], add="cpu=4").nodes_needed == 2


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 8), st.integers(2, 30)), min_size=1, max_size=3))
def test_plan_agrees_that_nodes_needed_is_minimal(workload_sizes):
    files = [
        build_deployment(f"w{index}", replicas, f"{cpu}00m") for index, (replicas, cpu) in enumerate(workload_sizes)
    ]
    nodes_needed = berth.fit(files, nodes="count=1", add="cpu=3").nodes_needed
    for node_count in range(max(nodes_needed - 1, 0), nodes_needed + 1):
        assert berth.plan(files, nodes=["count=1", f"count={node_count},cpu=3"], runs=0).ok == (
            node_count == nodes_needed
        )


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_keys"),
    [
        ([], 1, {"workloads"}),
        (["--add", "cpu=8", "--add", "cpu=1"], 0, {"nodes_needed", "additions"}),
        (["--add", "cpu=8"], 0, {"nodes_needed"}),
        (["--add", "cpu=1"], 1, {"nodes_needed"}),
        (["--survive", "node"], 2, set()),
    ],
)
def test_exit_status(tmp_path, capfd, arguments, expected_status, expected_keys):
    (tmp_path / "a.json").write_text(json.dumps(build_deployment("web", 1, "5")))
    assert run_cli(["fit", "-f", str(tmp_path / "a.json"), "-o", "json", *arguments]) == expected_status
    assert expected_keys <= json.loads(capfd.readouterr().out or "{}").keys()
