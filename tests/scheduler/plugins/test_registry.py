"""A plugin is one class and one registration, after which it works in `plan`, `why` and `run`."""

import pytest

import berth
from berth.scheduler.config import API_VERSION, KIND
from berth.scheduler.framework.plugin import ExtensionPoint, Plugin
from berth.scheduler.framework.reasons import FailureReason
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.registry import PLUGINS
from tests.scheduler.builders import build_node, build_pod
from tests.scheduler.loading import build_list


class NodeAudit(Plugin):
    """Rejects the nodes that lack the label `audited`."""

    name = "NodeAudit"
    extension_points = ExtensionPoint.FILTER

    def filter_nodes(self, pod, delta):
        reasons = [FailureReason(self.name, "the node has not been audited")]
        unaudited = self.nodes.get_topology("audited").unlabeled
        return [FilterResult(self.name, unaudited, "node(s) were not audited", lambda row: reasons)]


@pytest.fixture(autouse=True)
def registered_plugin(monkeypatch):
    monkeypatch.setitem(PLUGINS, NodeAudit.name, NodeAudit)


CLUSTER = build_list([build_node("a"), build_node("b", labels={"audited": "yes"}), build_pod()])


def test_plan_uses_the_plugin():
    assert [placement.node for placement in berth.plan(cluster=CLUSTER).placements] == ["b"]


def test_why_reports_the_reason_of_the_plugin():
    (explanation,) = berth.why("p", cluster=build_list([build_node("a"), build_pod()])).pods
    assert explanation.message.startswith("0/1 nodes are available: 1 node(s) were not audited.")
    assert [(group.rule, group.text) for group in explanation.obstacles] == [
        ("NodeAudit", "the node has not been audited")
    ]


def test_a_configuration_disables_the_plugin_by_name():
    plugins = {"filter": {"disabled": [{"name": "NodeAudit"}]}}
    config = {"apiVersion": API_VERSION, "kind": KIND, "profiles": [{"plugins": plugins}]}
    assert [placement.node for placement in berth.plan(cluster=CLUSTER, scheduler_config=config).placements] == ["a"]
