import pytest

import berth
from berth.api.types.affinity import PREFERRED
from berth.report.drawing import draw
from tests.analysis.builders import (
    build_anti_affinity,
    build_claim_volume,
    build_daemon_set,
    build_disruption_budget,
    build_job,
    build_node,
    build_object,
    build_service,
    build_spread_constraint,
    build_stateful_set,
)
from tests.analysis.manifests import build_deployment, build_pod

NODES = [build_node("n1", disk="ssd"), build_node("n2", zone="b"), build_node("n3", taints=["gpu=yes:NoSchedule"])]
NAMED_PORT = {"port": 80, "targetPort": "http"}
SCHEDULE_ANYWAY = {"whenUnsatisfiable": "ScheduleAnyway"}


def build_pod_with_limits(**limits):
    return build_pod("p", containers=[{"name": "c", "image": "x", "resources": {"limits": limits}}])


def build_deployment_with_probe_delay(seconds):
    probe = {"tcpSocket": {"port": 80}, "initialDelaySeconds": seconds}
    return build_deployment("web", containers=[{"name": "c", "image": "x", "readinessProbe": probe}])


def build_volume_and_claim(mode):
    size = {"storage": "1Gi"}
    shared_spec = {"accessModes": [mode], "storageClassName": ""}
    return [
        build_object(
            "v1",
            "PersistentVolume",
            "v",
            spec=shared_spec | {"capacity": size, "csi": {"driver": "d", "volumeHandle": "h"}},
        ),
        build_object("v1", "PersistentVolumeClaim", "data", spec=shared_spec | {"resources": {"requests": size}}),
    ]


def build_pod_with_disk_preference(value):
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "In", "values": [value]}]}}
    return build_pod("p", affinity={"nodeAffinity": {PREFERRED: [term]}})


@pytest.mark.parametrize(
    ("files", "rule", "expected_text"),
    [
        (
            build_deployment("web", **build_spread_constraint("web", "zone", **SCHEDULE_ANYWAY)),
            "topology-key",
            "did you mean topology.kubernetes.io/zone?",
        ),
        (build_deployment("web", **build_anti_affinity("web", "rack")), "topology-key", "rack, which no node carries"),
        (build_deployment("web", **build_spread_constraint("wbe")), "selector", "did you mean app=web?"),
        (build_deployment("web", **build_spread_constraint("web", labelSelector=None)), "selector", "no labelSelector"),
        (build_deployment("web", **build_anti_affinity("frontend")), "selector", "app=frontend, and there are none"),
        (build_pod_with_disk_preference("sdd"), "selector", "did you mean disk=ssd?"),
        (build_daemon_set("agent", nodeSelector={"disk": "sdd"}), "selector", "did you mean disk=ssd?"),
        (build_pod("p", tolerations=[{"key": "gpu", "value": "Yes"}]), "toleration", "its value is Yes"),
        (
            build_pod("p", tolerations=[{"key": "gpu", "value": "yes", "effect": "NoExecute"}]),
            "toleration",
            "effect is NoExecute",
        ),
        (build_pod("p", tolerations=[{"key": "gpus", "operator": "Exists"}]), "toleration", "its key is gpus"),
        (build_pod_with_limits(memory="100m"), "unit", "did you mean 100Mi?"),
        (build_pod_with_limits(memory=512), "unit", "did you mean 512Mi?"),
        (build_pod_with_limits(cpu="500Mi"), "unit", "cores"),
        ([build_deployment("web"), build_service("web", "shop")], "selector", "app=shop matches no pod"),
        (
            [build_deployment("web"), build_disruption_budget("b", "shop", minAvailable=1)],
            "selector",
            "app=shop matches no pod",
        ),
        (
            [build_deployment("web"), build_disruption_budget("web", minAvailable=1)],
            "budget",
            "minAvailable: 1 never lets its one pod",
        ),
        (
            [build_deployment("web", 2), build_disruption_budget("web", minAvailable="51%")],
            "budget",
            "any of its 2 pods",
        ),
        ([build_deployment("web", 2), build_disruption_budget("web", maxUnavailable=0)], "budget", "maxUnavailable: 0"),
        (
            [build_deployment("web", 2), *(build_disruption_budget(name, "web", minAvailable=1) for name in "ab")],
            "budget",
            "two budgets",
        ),
        (build_deployment("web", 2, nodeSelector={"disk": "ssd"}), "one-node", "all 2 replicas land on n1"),
        (
            [
                build_deployment("web"),
                build_object("v1", "Service", "s", spec={"selector": {"app": "web"}, "ports": [NAMED_PORT]}),
            ],
            "port",
            "none of its pods has a port named http",
        ),
        (build_deployment_with_probe_delay(601), "deadline", "take 601 s to be Ready"),
        (
            [*build_volume_and_claim("ReadWriteOnce"), build_deployment("web", 2, **build_claim_volume("data"))],
            "shared-claim",
            "land on 2 nodes",
        ),
    ],
)
def test_a_warning_has_its_rule_and_message(files, rule, expected_text):
    warnings = berth.plan(files, cluster=NODES, runs=0).mistakes
    assert {warning.rule for warning in warnings} == {rule}
    assert expected_text in warnings[0].text


@pytest.mark.parametrize(
    ("mode", "strategy", "expected_rules"),
    [
        ("ReadWriteOnce", "RollingUpdate", ["shared-claim"]),
        ("ReadWriteOnce", "Recreate", []),
        ("ReadWriteMany", "RollingUpdate", []),
    ],
)
def test_a_surge_pod_that_needs_the_old_pods_volume(mode, strategy, expected_rules):
    old, new = (build_deployment("web", 1, cpu, **build_claim_volume("data")) for cpu in ("3", "2"))
    old["spec"]["strategy"] = new["spec"]["strategy"] = {"type": strategy}
    assert [
        warning.rule for warning in berth.plan(new, cluster=[*NODES, *build_volume_and_claim(mode), old]).mistakes
    ] == expected_rules


@pytest.mark.parametrize(
    ("mode", "expected_summaries"), [("ReadWriteOnce", []), ("ReadWriteMany", ["Scale from 1 to 2"])]
)
def test_a_second_replica_is_not_a_fix_if_it_cannot_attach_the_volume(mode, expected_summaries):
    files = [*build_volume_and_claim(mode), build_deployment("web", **build_claim_volume("data")), build_service("web")]
    assert [fix.summary for fix in berth.drill("fail n1", files=files, cluster=NODES).fixes] == expected_summaries


POD_NAME_SERVICE_SPEC = {
    "selector": {"app": "db", "statefulset.kubernetes.io/pod-name": "db-1"},
    "ports": [{"port": 80}],
}


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(build_deployment_with_probe_delay(600), id="ready exactly at the deadline"),
        pytest.param([build_deployment("web", 0), build_service("web")], id="a workload scaled to zero"),
        pytest.param(
            [build_stateful_set("db", 2, "9"), build_object("v1", "Service", "one", spec=POD_NAME_SERVICE_SPEC)],
            id="an ordinal that is not created yet",
        ),
        pytest.param([build_object("a.io/v1", "Database", "db"), build_service("db")], id="an operator's pods"),
        pytest.param(
            [build_deployment("web", 2), build_disruption_budget("web", minAvailable=1)],
            id="a budget that allows a disruption",
        ),
        pytest.param(
            build_pod("p", tolerations=[{"key": "spot", "operator": "Exists"}]), id="a toleration of an absent taint"
        ),
        pytest.param(build_pod("p", tolerations=[{"key": "gpu", "value": "other"}]), id="another pool's taint"),
        pytest.param(build_job("j", **build_anti_affinity("noisy")), id="anti-affinity to absent pods"),
        pytest.param(build_pod_with_disk_preference("nvme"), id="a preference for absent nodes"),
        pytest.param(build_pod_with_limits(memory="128974848000m", cpu="0.5"), id="a large value in thousandths"),
        pytest.param(build_pod("p", "0", labels={"size": "m"}), id="an explicit zero, and a suffix outside a quantity"),
    ],
)
def test_no_false_positive(files):
    assert berth.plan(files, cluster=NODES, runs=0).mistakes == []


@pytest.mark.parametrize("quantity", ["m", "Mi", "G", "e3", "-", ".", " Gi"])
@pytest.mark.parametrize("resource", ["cpu", "memory", "example.com/gpu"])
def test_a_quantity_without_a_number_is_reported_once(resource, quantity):
    (warning,) = berth.plan(build_pod_with_limits(**{resource: quantity}), cluster=NODES, runs=0).mistakes
    assert warning.rule == "unit"
    assert warning.text.startswith(
        f"spec.containers[0].resources.limits.{resource} is {quantity.strip()}, which has no"
    )


@pytest.mark.parametrize(
    ("document", "expected_path"),
    [
        (build_deployment("web", 1, "m"), "spec.template.spec.containers[0].resources.requests.cpu"),
        (
            build_pod("p", volumes=[{"name": "v", "emptyDir": {"sizeLimit": "Mi"}}]),
            "spec.volumes[0].emptyDir.sizeLimit",
        ),
        (build_object("v1", "ResourceQuota", "q", spec={"hard": {"memory": "Gi"}}), "spec.hard.memory"),
        (
            build_object("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "min": {"cpu": "m"}}]}),
            "spec.limits[0].min.cpu",
        ),
    ],
)
def test_a_missing_number_is_reported_in_any_quantity_field(document, expected_path):
    (warning,) = berth.plan(document, cluster=NODES, runs=0).mistakes
    assert warning.text.startswith(f"{expected_path} is ")


def test_a_warning_does_not_fail_the_plan():
    plan = berth.plan(build_pod_with_limits(memory="100m"))
    assert plan.ok
    assert "1 likely mistake" in draw(plan)


# The big pod fits only if it is scheduled before the small pods occupy part of each node.
ORDER_DEPENDENT = [
    build_deployment("big", 1, "3"),
    build_deployment("small", 2, "2"),
    build_deployment("tiny", 1, "0"),
    build_deployment("huge", 1, "9"),
]


def test_runs_separate_always_sometimes_and_never():
    plan = berth.plan(ORDER_DEPENDENT, nodes="count=2", runs=20)
    frequencies = {frequency.name: frequency for frequency in plan.ties.workloads}
    assert {name: frequency.placed for name, frequency in frequencies.items()} == {
        "big": "sometimes",
        "small": "always",
        "tiny": "always",
        "huge": "never",
    }
    assert f"sometimes ({frequencies['big'].placed_runs} of 20)" in draw(plan)
    assert plan.ties == berth.plan(ORDER_DEPENDENT, nodes="count=2", runs=20).ties


def test_an_order_dependent_plan_is_replayed_automatically_but_fails_only_with_explicit_runs():
    automatic, requested = (berth.plan(ORDER_DEPENDENT[:2], nodes="count=2", runs=runs) for runs in (None, 20))
    assert (automatic.ok, automatic.ties.matter, requested.ok) == (True, True, False)
    assert "depends on ties" in draw(automatic)


def test_replays_also_shuffle_the_pods_of_the_cluster():
    ties = berth.plan(cluster=[build_node("n1"), build_pod("a", "3"), build_pod("b", "3")], runs=20).ties
    assert [frequency.placed for frequency in ties.workloads] == ["sometimes", "sometimes"]


@pytest.mark.parametrize(
    ("files", "nodes", "runs"),
    [
        (ORDER_DEPENDENT[:2], "count=9", None),
        (ORDER_DEPENDENT[:2], "count=2", 0),
        (build_deployment("web", 8, "1"), "count=2", None),
    ],
)
def test_no_replay_if_order_is_irrelevant_or_runs_is_zero(files, nodes, runs):
    assert berth.plan(files, nodes=nodes, runs=runs).ties is None


def test_a_large_order_dependent_plan_gets_a_note_instead_of_replays():
    plan = berth.plan([build_deployment("a", 200, "2"), build_deployment("b", 200, "2")], nodes="count=200")
    assert plan.ties is None
    assert "--runs" in plan.notes[0]
