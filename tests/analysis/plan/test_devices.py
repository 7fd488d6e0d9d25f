"""Plans and drills of pods with resource claims."""

import pytest

import berth
from berth.cli import run_cli
from tests.analysis.manifests import build_deployment, build_pod, list_names
from tests.paths import ROOT
from tests.simulator.device_builders import (
    DRIVER,
    FROM_CLAIM,
    FROM_TEMPLATE,
    build_allocated_claim,
    build_claim_template,
    build_resource,
    build_resource_claim,
    build_resource_slice,
    format_node_spec,
)
from tests.simulator.workload_builders import build_document, build_node

TAINT = {"key": "example.com/unhealthy", "effect": "NoExecute"}
TOLERATION = {"key": TAINT["key"], "operator": "Exists", "effect": "NoExecute"}
CLASS_QUOTA = f"{DRIVER}.deviceclass.resource.k8s.io/devices"


def build_device_class(**spec):
    return build_resource("DeviceClass", DRIVER, spec)


def build_taint_rule(**selector):
    return build_resource("DeviceTaintRule", "repair", {"deviceSelector": selector, "taint": TAINT})


def build_quota(name, limit):
    return build_document("ResourceQuota", "devices", spec={"hard": {name: str(limit)}})


def build_extended_deployment(replicas):
    container = {"name": "main", "image": "app:1", "resources": {"limits": {"example.com/gpu": "1"}}}
    return build_deployment("web", replicas, containers=[container])


def test_a_placement_lists_its_devices():
    files = [build_claim_template(count=2), build_pod("a", **FROM_TEMPLATE), build_pod("plain")]
    placements = {item.name: item for item in berth.plan(files, nodes=format_node_spec(1, 4)).placements}
    first, second = placements["a"].devices
    assert (first.request, first.driver, first.pool, first.device) == ("gpu", DRIVER, "node-1", "gpu-0")
    assert (second.device, second.claim[:6], placements["plain"].devices) == ("gpu-1", "a-gpu-", ())


def test_the_example_reports_its_devices(capsys):
    assert run_cli(["plan", "-f", str(ROOT / "examples/devices.yaml"), "--nodes", format_node_spec(2, 4)]) == 0
    assert f"trainer {DRIVER} 6 node-1/gpu-0" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("strategy", "is_stuck"), [({}, True), ({"type": "Recreate"}, False)])
def test_a_rollout_needs_the_device_of_the_old_pod(strategy, is_stuck):
    old, new = build_deployment("web", **FROM_TEMPLATE), build_deployment("web", cpu="200m", **FROM_TEMPLATE)
    new["spec"]["strategy"] = strategy
    plan = berth.plan(new, cluster=[build_claim_template(), old], nodes=format_node_spec(1, 1))
    assert (list_names(plan.stuck), len(plan.placements)) == ((["web"], 0) if is_stuck else ([], 1))


def test_preemption_frees_no_device():
    dump = [build_claim_template(), build_pod("low", **FROM_TEMPLATE)]
    urgent = build_pod("urgent", priorityClassName="system-cluster-critical", **FROM_TEMPLATE)
    plan = berth.plan(urgent, cluster=dump, nodes=format_node_spec(1, 1))
    assert (list_names(plan.pending), plan.evictions) == (["urgent"], [])


def test_an_unreserved_claim_on_an_unusable_node_is_reallocated():
    pod = build_pod("a", nodeSelector={"kubernetes.io/hostname": "node-2"}, **FROM_CLAIM)
    plan = berth.plan(pod, cluster=[build_allocated_claim("node-1", [])], nodes=format_node_spec(2, 1))
    assert [device.pool for placement in plan.placements for device in placement.devices] == ["node-2"]


def test_a_pod_with_a_node_name_starts_only_with_an_allocated_claim():
    files, nodes = [build_resource_claim(), build_pod("a", nodeName="node-1", **FROM_CLAIM)], format_node_spec(1, 1)
    plan = berth.plan(files, nodes=nodes)
    assert (plan.placements, list_names(plan.stuck)) == ([], ["a"])
    files = [build_resource_claim(), build_deployment("a", nodeName="node-1", **FROM_CLAIM)]
    assert list_names(berth.plan(files, nodes=nodes).stuck) == ["a"]
    plan = berth.plan([*files, build_pod("b", **FROM_CLAIM)], nodes=nodes)
    assert ([len(placement.devices) for placement in plan.placements], plan.ok) == ([1, 1], True)


@pytest.mark.parametrize(
    ("step", "claims", "expected_ready"),
    [("drain", FROM_TEMPLATE, 1), ("fail", FROM_TEMPLATE, 1), ("drain", FROM_CLAIM, 1), ("fail", FROM_CLAIM, 0)],
)
def test_only_a_named_claim_on_a_failed_node_prevents_recovery(step, claims, expected_ready):
    files = [build_claim_template(), build_resource_claim(), build_deployment("web", **claims)]
    (scenario,) = berth.drill(f"{step} node-1", files=files, nodes=format_node_spec(2, 1)).scenarios
    (impact,) = scenario.workloads
    assert [placement.devices[0].pool for placement in scenario.placements] == ["node-2"] * expected_ready
    assert impact.ready_after == expected_ready
    assert ("keeps the resource claim shared" in impact.why and "is replaced" in impact.why) != expected_ready


@pytest.mark.parametrize(
    ("version", "tolerations", "expected_times"),
    [
        ("1.37", [], [0]),
        ("1.37", [TOLERATION], []),
        ("1.37", [TOLERATION | {"effect": ""}], [0]),
        ("1.37", [TOLERATION | {"tolerationSeconds": 90}, TOLERATION | {"tolerationSeconds": 60}], [60]),
        ("1.36", [], [0]),
        ("1.35", [], []),
    ],
)
def test_a_no_execute_taint_on_a_device_evicts_its_pod(version, tolerations, expected_times):
    dump = [build_claim_template(tolerations=tolerations), build_pod("a", **FROM_TEMPLATE)]
    tainted = build_resource_slice(devices=[{"name": "gpu-0", "taints": [TAINT]}])
    plan = berth.plan(tainted, cluster=dump, nodes=format_node_spec(1, 1), kubernetes_version=version)
    assert [(eviction.reason, eviction.at) for eviction in plan.evictions] == [
        ("DeletionByDeviceTaintManager", time) for time in expected_times
    ]


@pytest.mark.parametrize(("pool", "expected_names"), [("node-1", ["a"]), ("node-2", [])])
def test_a_taint_rule_evicts_only_the_pods_of_its_devices(pool, expected_names):
    pod = build_pod("a", nodeName="node-1", **FROM_CLAIM)
    dump = [build_allocated_claim("node-1", ["a"]), pod, build_taint_rule(pool=pool)]
    plan = berth.plan(cluster=dump, nodes=format_node_spec(2, 1), kubernetes_version="1.37")
    assert list_names(plan.evictions) == expected_names


def test_an_applied_taint_rule_moves_the_pods_of_its_devices():
    dump = [build_claim_template(), build_deployment("web", 2, **FROM_TEMPLATE)]
    rule = build_taint_rule(pool="node-1")
    plan = berth.plan(rule, cluster=dump, nodes=format_node_spec(3, 1), kubernetes_version="1.37")
    assert ([item.node for item in plan.evictions], [item.node for item in plan.placements]) == (["node-1"], ["node-3"])


def test_replacements_that_are_evicted_repeatedly_end_the_simulation():
    template = build_claim_template(tolerations=[TOLERATION | {"tolerationSeconds": 60}])
    files = [template, build_deployment("web", **FROM_TEMPLATE)]
    plan = berth.plan(files, cluster=build_taint_rule(), nodes=format_node_spec(1, 1), kubernetes_version="1.37")
    assert list_names(plan.stuck) == ["web"]


@pytest.mark.parametrize(
    ("name", "version", "expected_count"),
    [
        (CLASS_QUOTA, "1.34", 2),
        ("count/resourceclaims.resource.k8s.io", "1.34", 3),
        ("requests.example.com/gpu", "1.35", 3),
        ("requests.example.com/gpu", "1.36", 2),
    ],
)
def test_a_quota_limits_the_claims_of_a_class(name, version, expected_count):
    files = [build_quota(name, 4), build_claim_template(count=2), build_deployment("web", 3, **FROM_TEMPLATE)]
    dump = [build_device_class(extendedResourceName="example.com/gpu")]
    plan = berth.plan(files, cluster=dump, nodes=format_node_spec(1, 8), kubernetes_version=version)
    assert len(plan.placements) == expected_count
    assert all("exceeded quota: devices" in group.obstacles[0].text for group in plan.waiting)


def test_a_class_serves_an_extended_resource_within_its_quota():
    dump = [build_device_class(extendedResourceName="example.com/gpu"), build_quota(CLASS_QUOTA, 2)]
    options = {"nodes": format_node_spec(1, 4), "kubernetes_version": "1.36"}
    plan = berth.plan(build_extended_deployment(3), cluster=dump, **options)
    assert [placement.devices[0].device for placement in plan.placements] == ["gpu-0", "gpu-1"]
    assert "exceeded quota" in plan.pending[0].message
    assert (
        len(
            berth.plan(build_quota(CLASS_QUOTA, 3), cluster=[*dump, build_extended_deployment(3)], **options).placements
        )
        == 1
    )


@pytest.mark.parametrize(
    ("labels", "is_allowed"), [({}, False), ({"resource.kubernetes.io/admin-access": "true"}, True)]
)
def test_admin_access_needs_a_namespace_label(labels, is_allowed):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": labels}}
    dump = [
        namespace,
        build_node("node-1"),
        build_resource_slice(),
        build_device_class(),
        build_claim_template(adminAccess=True),
    ]
    plan = berth.plan(build_deployment("web", 2, **FROM_TEMPLATE), cluster=dump)
    assert len(plan.placements) == 2 * is_allowed
    assert all("admin-access" in group.obstacles[0].text for group in plan.waiting)
