"""`berth run --shadow` beside the real kube-scheduler."""

import json

import pytest

from berth.live.shadow.results import ComparisonSummary, compute_sample_size
from reference.workloads import generate_objects
from tests.live.devices import build_claim, build_class, build_device_pod, build_slice
from tests.live.harness import ZONE, build_node, build_pod, wait_until


def parse_output(process):
    return [json.loads(line) for line in process.output.splitlines()]


def create_sequentially(cluster, pods):
    for pod in pods:
        cluster.create_objects(pod)
        wait_until(lambda name=pod["metadata"]["name"]: bool(cluster.get_pod_condition(name)))


@pytest.fixture
def kube_scheduler(cluster):
    cluster.plane.start_scheduler()
    yield
    cluster.plane.stop("scheduler")
    cluster.delete_path("/apis/apps/v1/namespaces/default/replicasets")


@pytest.mark.parametrize(("node_count", "expected"), [(50, 100), (200, 100), (500, 230), (1000, 420), (5000, 500)])
def test_the_sample_size_matches_kube_scheduler(node_count, expected):
    assert compute_sample_size(node_count, 0) == expected


def test_agreement_is_never_rounded_up_to_100_percent():
    assert str(ComparisonSummary(10_000, 9_999, 0, 0, 0, 1)) == "agreement: 9999 of 10000 bindings (99.9%); 1 disagree"


@pytest.mark.kubernetes
def test_shadow_agrees_with_every_binding_and_writes_nothing(cluster, proxy, kube_scheduler):
    inputs = list(generate_objects("mixed", 30, 100, seed=5))
    cluster.create_objects(*(obj for obj in inputs if obj["kind"] != "Pod"))
    process = cluster.start_berth("--shadow", proxy=proxy).wait_until_ready()
    create_sequentially(cluster, (obj for obj in inputs if obj["kind"] == "Pod"))
    bound_count = len(cluster.get_bindings())
    assert bound_count > 90
    assert process.stop() == 0
    assert process.output.splitlines()[-1] == f"agreement: {bound_count} of {bound_count} bindings (100%)"
    assert proxy.writes == []
    assert not [request for request in proxy.requests if "leases" in request.path]


@pytest.mark.kubernetes
def test_shadow_agrees_on_pods_with_claims(cluster, kube_scheduler):
    names = [f"p{index}" for index in range(6)]
    cluster.create_objects(*(build_node(name, cpu) for name, cpu in zip("abcd", (4, 8, 16, 64), strict=True)))
    cluster.create_objects(build_class(), *(build_slice(name, 2) for name in "abc"), *map(build_claim, names))
    process = cluster.start_berth("--shadow").wait_until_ready()
    create_sequentially(
        cluster, (build_device_pod(name, None, 900, schedulerName="default-scheduler") for name in names)
    )
    wait_until(lambda: len(cluster.get_bindings()), 6)
    assert process.stop() == 0
    assert process.output.splitlines()[-1] == "agreement: 6 of 6 bindings (100%)"


@pytest.mark.kubernetes
def test_shadow_allows_for_node_sampling_and_concurrent_bindings(cluster, kube_scheduler):
    cluster.create_objects(*(build_node(f"n{index}", cpu=2 if index else 1000) for index in range(400)))
    process = cluster.start_berth("--shadow", "-o", "json").wait_until_ready()
    pods = [build_pod(f"p{index}", 1500, schedulerName="default-scheduler") for index in range(150)]
    create_sequentially(cluster, pods[:50])
    cluster.create_objects(*pods[50:])
    wait_until(lambda: len(cluster.get_bindings()), 150)
    process.stop()
    summary = parse_output(process)[-1]
    assert (summary["bindings"], summary["disagree"]) == (150, 0)
    assert summary["sampled"] > 0


@pytest.mark.kubernetes
def test_shadow_reports_bad_manual_bindings(cluster):
    taint = {"key": "reserved", "effect": "NoSchedule"}
    cluster.create_objects(build_node("big", cpu=64), build_node("small", cpu=1), build_node("tainted", taints=[taint]))
    process = cluster.start_berth("--shadow", "-o", "json").wait_until_ready()
    cases = [
        ("good", "big", {}, "agree", ""),
        ("worse", "small", {}, "disagree", "big scores"),
        ("intolerant", "tainted", {}, "disagree", "reserved"),
        ("wrong-zone", "big", {"nodeSelector": {ZONE: "z"}, "schedulerName": "nobody"}, "disagree", ZONE),
        ("other-scheduler", "big", {"schedulerName": "nobody"}, "not judged", "nobody"),
        ("missing-node", "nowhere", {}, "disagree", "no such node"),
    ]
    for name, node_name, spec, _, _ in cases:
        cluster.create_objects(build_pod(name, 800, **{"schedulerName": "default-scheduler", **spec}))
        cluster.post_binding(name, node_name)
    wait_until(lambda: process.get_metric('shadow_bindings_total{outcome="disagree"}'), 4)
    for line, (name, _, _, outcome, expected_text) in zip(parse_output(process), cases, strict=True):
        assert (line["name"], line["outcome"]) == (name, outcome)
        assert expected_text in line["reason"]
