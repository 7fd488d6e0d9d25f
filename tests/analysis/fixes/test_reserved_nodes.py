"""A fix that grants an ordinary pod access to a reserved node ranks after every safe fix."""

import pytest
import yaml

import berth
from berth.api.types.affinity import REQUIRED
from berth.api.well_known import HOSTNAME_LABEL
from tests.analysis.builders import build_node
from tests.analysis.manifests import build_deployment, build_pod

GPU = "nvidia.com/gpu"
GPU_TAINT = f"{GPU}=present:NoSchedule"
TOLERATE_ALL = {"tolerations": [{"operator": "Exists"}]}
GENERAL_POOL_SELECTORS = [
    {"nodeSelector": {"pool": "general"}},
    {
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {
                    "nodeSelectorTerms": [
                        {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["general"]}]}
                    ]
                }
            }
        }
    },
]


def build_gpu_node(taints=(), **labels):
    gpu_node = build_node("reserved", "8", taints, **labels)
    gpu_node["status"]["allocatable"][GPU] = "1"
    return gpu_node


TAINTED_NODES = {
    "gpu": build_gpu_node([GPU_TAINT]),
    "dedicated": build_node("reserved", "8", ["dedicated=payments:NoSchedule"]),
    "team": build_node("reserved", "8", ["example.com/team=red:NoExecute"]),
    "add-ons": build_node("reserved", "8", ["CriticalAddonsOnly=true:NoSchedule"]),
    "control plane": build_node("reserved", "8", ["node-role.kubernetes.io/control-plane:NoSchedule"]),
}
RESERVED_NODES = TAINTED_NODES | {
    "untainted gpu": build_gpu_node(pool="gpu"),
    "untainted dedicated": build_node("reserved", "8", dedicated="payments"),
    "untainted control plane": build_node("reserved", "8", **{"node-role.kubernetes.io/control-plane": ""}),
}
GENERAL_NODES = [build_node("n1", "2", pool="general"), build_node("n2", "2", pool="general")]
SAFE_SUMMARIES = ("Lower the cpu", "Add a node like n", "Add 2 nodes like n", "Scale", "Request no cpu")


def assert_safe_fixes_come_first(fixes):
    is_safe = [
        fix.summary.startswith(SAFE_SUMMARIES) and "reserved" not in fix.gives_up and "tolerate" not in fix.summary
        for fix in fixes
    ]
    assert is_safe[0], [fix.summary for fix in fixes]
    assert is_safe == sorted(is_safe, reverse=True), [fix.summary for fix in fixes]


def check_plan_and_why(tmp_path, workload, cluster):
    (path := tmp_path / "app.yaml").write_text(yaml.safe_dump(workload))
    assert_safe_fixes_come_first(berth.plan(path, cluster=cluster, runs=0).waiting[0].fixes)
    assert_safe_fixes_come_first(berth.why(files=path, cluster=cluster).pods[0].fixes)


@pytest.mark.parametrize("name", TAINTED_NODES)
@pytest.mark.parametrize(
    "workload", [build_deployment("web", 3, "1500m"), build_pod("web", "3")], ids=["deployment", "pod"]
)
def test_a_toleration_ranks_after_safe_fixes(tmp_path, workload, name):
    check_plan_and_why(tmp_path, workload, [*GENERAL_NODES, TAINTED_NODES[name]])


@pytest.mark.parametrize("name", RESERVED_NODES)
@pytest.mark.parametrize("selector", GENERAL_POOL_SELECTORS, ids=["selector", "affinity"])
def test_a_relaxed_selector_ranks_after_safe_fixes(tmp_path, selector, name):
    workload = build_deployment("web", 3, "1500m", **selector, **TOLERATE_ALL)
    check_plan_and_why(tmp_path, workload, [*GENERAL_NODES, RESERVED_NODES[name]])


@pytest.mark.parametrize("name", RESERVED_NODES)
def test_a_drill_ranks_safe_fixes_first(name):
    tolerations = [{"operator": "Exists", "effect": "NoSchedule"}]
    workload = build_deployment("web", 2, "1900m", **GENERAL_POOL_SELECTORS[0], tolerations=tolerations)
    drill = berth.drill("fail n1", files=workload, cluster=[*GENERAL_NODES, RESERVED_NODES[name]])
    assert_safe_fixes_come_first(drill.fixes)


def test_an_ordinary_node_is_added_rather_than_a_gpu_node():
    cluster = [
        build_node("n1", "2"),
        build_gpu_node(),
        build_pod("a", "2", nodeName="n1"),
        build_pod("b", "7", nodeName="reserved"),
    ]
    fixes = berth.plan(build_pod("web", "2"), cluster=cluster).waiting[0].fixes
    assert next(fix.summary for fix in fixes if fix.summary.startswith("Add")).startswith("Add a node like n1")


def test_a_selector_is_still_dropped_first_for_an_ordinary_node():
    plan = berth.plan(
        build_pod("web", "7", **GENERAL_POOL_SELECTORS[0]), cluster=[*GENERAL_NODES, build_node("n3", "8")]
    )
    assert plan.waiting[0].fixes[0].summary == "Drop pool=general from nodeSelector"


@pytest.mark.parametrize(
    ("spec", "reserved_node"),
    [
        ({"containers": [{"name": "c", "image": "x", "resources": {"limits": {GPU: "1"}}}]}, TAINTED_NODES["gpu"]),
        ({"nodeSelector": {HOSTNAME_LABEL: "reserved"}}, TAINTED_NODES["dedicated"]),
        (
            {"nodeSelector": {"pool": "batch"}},
            build_node("reserved", taints=["dedicated=batch:NoSchedule"], pool="batch"),
        ),
    ],
)
def test_a_pod_that_targets_the_node_gets_the_toleration_first(spec, reserved_node):
    plan = berth.plan(build_pod("web", **spec), cluster=[*GENERAL_NODES, reserved_node])
    assert plan.waiting[0].fixes[0].summary.startswith("Tolerate the taint")
