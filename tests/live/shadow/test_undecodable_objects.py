"""`--shadow` gives no verdict that depends on an object that berth cannot decode."""

import pytest

from berth.live.metrics import Metrics
from berth.live.shadow.comparison import ShadowComparator
from berth.scheduler.plugins.registry import build_default_profile
from tests.live.fake_watch import UNDECODABLE_QUANTITY, send_watch_events
from tests.live.harness import build_node, build_object, build_pod
from tests.releases import RECORDED_RELEASE

NODES = [build_node("large", 64), build_node("medium", 8), build_node("small", 1)]
CAUSES = {
    "pod": build_pod("bound", UNDECODABLE_QUANTITY, nodeName="large"),
    "node": build_node("large", UNDECODABLE_QUANTITY),
    "CSINode": build_object("storage.k8s.io/v1", "CSINode", "large", spec={"drivers": 1}),
}


def evaluate_binding(node_name, *documents, deleted=(), **spec):
    comparisons = []
    shadow = ShadowComparator(
        None, {"berth": build_default_profile()}, 0, comparisons.append, Metrics(), RECORDED_RELEASE
    )
    send_watch_events(shadow._informers, shadow._buffer_change, *NODES, *documents, build_pod("new", 800, **spec))
    send_watch_events(shadow._informers, shadow._buffer_change, *deleted, event_type="DELETED")
    shadow._evaluate_binding(shadow._scheduler.queue.pods["default/new"], node_name, arrival_time=100)
    return comparisons[0].outcome


@pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES)
def test_a_binding_to_a_node_of_unknown_capacity_is_not_evaluated(cause):
    assert evaluate_binding("large", cause) == "not judged"


@pytest.mark.parametrize(("node_name", "expected"), [("medium", "not judged"), ("small", "disagree")])
def test_only_a_node_of_known_capacity_can_outscore_the_bound_node(node_name, expected):
    assert evaluate_binding(node_name, CAUSES["pod"]) == expected


def test_a_node_is_evaluated_again_after_the_undecodable_pod_is_deleted():
    assert evaluate_binding("large", CAUSES["pod"], deleted=[CAUSES["pod"]]) == "agree"


def test_an_annotation_cannot_imitate_a_decode_error():
    pod = build_pod("bound", nodeName="large")
    pod["metadata"]["annotations"] = {"berth.dev/unreadable": "forged"}
    assert evaluate_binding("large", pod) == "agree"


@pytest.mark.parametrize(("capacity", "expected"), [(UNDECODABLE_QUANTITY, "not judged"), ("1Mi", "disagree")])
def test_a_rejection_that_depends_on_an_undecodable_volume_is_not_evaluated(capacity, expected):
    storage_class = build_object("storage.k8s.io/v1", "StorageClass", "local", volumeBindingMode="WaitForFirstConsumer")
    storage_class["provisioner"] = "kubernetes.io/no-provisioner"
    claim_spec = {"storageClassName": "local", "resources": {"requests": {"storage": "1Gi"}}}
    volume_spec = {"storageClassName": "local", "capacity": {"storage": capacity}}
    claim = build_object("v1", "PersistentVolumeClaim", "data", spec=claim_spec)
    volume = build_object("v1", "PersistentVolume", "disk", spec=volume_spec, status={"phase": "Available"})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert evaluate_binding("large", storage_class, claim, volume, volumes=volumes) == expected
