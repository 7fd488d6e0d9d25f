"""`--shadow` evaluates a pod with claims as it was before the other scheduler's PreBind."""

import asyncio
import math

import pytest

from berth.api.releases import get_release
from berth.live.metrics import Metrics
from berth.live.shadow.comparison import ShadowComparator
from berth.scheduler.plugins.registry import build_default_profile
from tests.live.devices import build_allocated_status, build_claim, build_class, build_device_pod, build_slice
from tests.live.fake_watch import send_watch_events
from tests.live.harness import build_node


@pytest.mark.parametrize("version", ["1.34", "1.35"])
@pytest.mark.parametrize(("node_name", "expected"), [("big", "agree"), ("small", "disagree"), ("bare", "disagree")])
def test_the_allocation_and_nomination_do_not_decide_the_outcome(version, node_name, expected):
    def observe_documents(*documents):
        send_watch_events(shadow._informers, shadow._buffer_change, *documents)
        asyncio.run(shadow._replay_changes(math.inf))

    comparisons, profiles = [], {"berth": build_default_profile()}
    shadow = ShadowComparator(None, profiles, 0, comparisons.append, Metrics(), get_release(version))
    shadow._is_listed = True
    nodes = [build_node("big", cpu=64), build_node("small", cpu=1), build_node("bare", cpu=128)]
    claim, pod = build_claim("p"), build_device_pod("p", cpu_millis=900)
    pod["metadata"]["uid"] = "1"
    observe_documents(*nodes, build_class(), build_slice("big"), build_slice("small"), claim, pod)
    if version != "1.34":
        observe_documents(pod | {"status": {"nominatedNodeName": node_name}})
    status = build_allocated_status(node_name) | {"reservedFor": [{"resource": "pods", "name": "p", "uid": "1"}]}
    observe_documents(claim | {"status": status}, pod | {"spec": pod["spec"] | {"nodeName": node_name}})
    assert [(comparison.outcome, comparison.best) for comparison in comparisons] == [(expected, ["big"])]
