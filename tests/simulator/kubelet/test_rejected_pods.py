"""A pod that its kubelet rejects is not a placement, whichever check rejects it."""

import pytest

import berth
from berth.report.drawing import draw
from tests.simulator.workload_builders import build_node, build_pod, build_workload, wrap_in_list

REJECTED_SPECS = {
    "SysctlForbidden": {"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}},
    "PodOSNotSupported": {"os": {"name": "windows"}},
    "OutOfcpu": {"nodeName": "n1", "cpu": "9"},
    "NodeAffinity": {"nodeName": "n1", "nodeSelector": {"disk": "ssd"}},
}


@pytest.mark.parametrize("kind", ["Pod", "Deployment", "StatefulSet"])
@pytest.mark.parametrize("reason", REJECTED_SPECS)
def test_a_rejected_pod_is_not_counted_as_placed(kind, reason):
    spec = REJECTED_SPECS[reason]
    rejected = build_pod("db", **spec) if kind == "Pod" else build_workload(kind, "db", 1, **spec)
    plan = berth.plan(wrap_in_list([rejected, build_pod("healthy")]), cluster=wrap_in_list([build_node("n1")]))
    [finding] = plan.stuck
    assert reason in finding.reason
    assert [placement.name for placement in plan.placements] == ["healthy"]
    assert "1 pod placed on 1 node" in draw(plan)
