"""`berth run` fails safe on objects that the API server accepts and berth cannot decode."""

from time import monotonic

import pytest

from berth.api.releases import LATEST_RELEASE
from berth.api.well_known import HOSTNAME_LABEL
from berth.live.client.informer import InformerSet
from berth.live.metrics import Metrics
from berth.live.scheduler.cluster_view import ClusterView
from berth.scheduler.scheduler import Scheduler
from tests.live.fake_watch import UNDECODABLE_QUANTITY, send_watch_events
from tests.live.harness import build_node, build_object, build_pod

ON_NODE_B = {
    "required": {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": ["b"]}]}]
    }
}


class WatchedCluster:
    """Feeds watch events to a scheduler through the informers and assume cache that `berth run` uses."""

    def __init__(self, *documents):
        self._scheduler = Scheduler(LATEST_RELEASE)
        self._informers = InformerSet(None, self._scheduler.watched_kinds, Metrics())
        self.view = ClusterView(self._informers, self._scheduler)
        self.send_events(*documents)

    def send_events(self, *documents, event_type="MODIFIED"):
        send_watch_events(self._informers, self.view.observe_change, *documents, event_type=event_type)

    def schedule_pod(self, cpu_millis=100, **spec):
        self.send_events(build_pod("new", cpu_millis, schedulerName="default-scheduler", **spec))
        return self._scheduler.schedule_pod(self.view.pods["default/new"])


def replace_status(document, **status):
    return document | {"status": status}


RESIZING = [{"name": "main", "resources": {"requests": {"cpu": UNDECODABLE_QUANTITY}}}]
CAUSES = {
    "request": build_pod("bound", UNDECODABLE_QUANTITY, nodeName="a"),
    "overhead": build_pod("bound", nodeName="a", overhead={"memory": UNDECODABLE_QUANTITY}),
    "resize": replace_status(build_pod("bound", nodeName="a"), containerStatuses=RESIZING),
    "field type": build_pod("bound", nodeName="a", affinity=[]),
    "CSINode": build_object("storage.k8s.io/v1", "CSINode", "a", spec={"drivers": 1}),
}


@pytest.mark.parametrize("node_first", [True, False])
@pytest.mark.parametrize("cause", CAUSES.values(), ids=CAUSES)
def test_a_node_takes_no_pod_until_the_undecodable_object_is_deleted(cause, node_first):
    cluster = WatchedCluster(*([build_node("a"), cause] if node_first else [cause, build_node("a")]))
    for options in ({}, {"cpu_millis": 0}, {"priority": 1000}):
        result = cluster.schedule_pod(**options)
        assert (result.node, result.preemption) == (None, None)
        cluster.send_events(build_node("a", 8), cause)
    cluster.send_events(cause, event_type="DELETED")
    assert cluster.schedule_pod().node == "a"


def test_a_node_is_released_only_when_its_last_undecodable_pod_is_decodable():
    cluster = WatchedCluster(build_node("a"), *(build_pod(name, UNDECODABLE_QUANTITY, nodeName="a") for name in "xy"))
    cluster.send_events(build_pod("x", nodeName="a"))
    assert cluster.schedule_pod().node is None
    cluster.send_events(build_pod("y", nodeName="a"))
    assert cluster.schedule_pod().node == "a"


def test_a_decision_is_stale_once_a_bound_pod_becomes_undecodable():
    cluster = WatchedCluster(build_node("a"), build_pod("bound", nodeName="a"))
    selected_node, decision_time = cluster.view.nodes["a"], monotonic()
    assert cluster.view.is_node_unchanged(selected_node, decision_time)
    cluster.send_events(CAUSES["resize"])
    assert not cluster.view.is_node_unchanged(selected_node, decision_time)


def test_an_undecodable_node_takes_no_pod():
    assert WatchedCluster(build_node("a", UNDECODABLE_QUANTITY)).schedule_pod(0).node is None


def build_bound_claim(access_mode="ReadWriteOnce", **volume_spec):
    claim = build_object(
        "v1", "PersistentVolumeClaim", "data", spec={"accessModes": [access_mode], "volumeName": "disk"}
    )
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return claim, build_object("v1", "PersistentVolume", "disk", spec=volume_spec)


VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.mark.parametrize(("affinity", "expected"), [(ON_NODE_B, "b"), ({"required": 1}, None)])
def test_an_undecodable_volume_still_restricts_its_pods(affinity, expected):
    storage = build_bound_claim(capacity={"storage": UNDECODABLE_QUANTITY}, nodeAffinity=affinity)
    assert WatchedCluster(build_node("a"), build_node("b"), *storage).schedule_pod(volumes=VOLUMES).node == expected


def test_an_undecodable_pod_still_holds_its_exclusive_claim():
    holder = build_pod("bound", UNDECODABLE_QUANTITY, nodeName="a", volumes=VOLUMES)
    cluster = WatchedCluster(build_node("a"), build_node("b"), holder, *build_bound_claim("ReadWriteOncePod"))
    assert cluster.schedule_pod(volumes=VOLUMES).node is None
    assert cluster.schedule_pod().node == "b"


def test_an_undecodable_storage_capacity_offers_nothing_and_hides_no_other():
    def build_capacity(name, quantity):
        fields = {
            "storageClassName": "fast",
            "nodeTopology": {"matchLabels": {HOSTNAME_LABEL: name}},
            "capacity": quantity,
        }
        return build_object("storage.k8s.io/v1", "CSIStorageCapacity", name, **fields)

    claim_spec = {"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}}
    cluster = WatchedCluster(
        *(build_node("a"), build_node("b"), build_capacity("a", UNDECODABLE_QUANTITY), build_capacity("b", "2Gi")),
        build_object(
            "storage.k8s.io/v1", "StorageClass", "fast", provisioner="csi", volumeBindingMode="WaitForFirstConsumer"
        ),
        build_object("storage.k8s.io/v1", "CSIDriver", "csi", spec={"storageCapacity": True}),
        build_object("v1", "PersistentVolumeClaim", "data", spec=claim_spec),
    )
    assert cluster.schedule_pod(volumes=VOLUMES).node == "b"


@pytest.mark.parametrize("pod_count", [1, 2, 3, 4])
@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_requests_beyond_int64_do_not_wrap_around(resource, pod_count):
    containers = [{"name": "main", "resources": {"requests": {resource: "1e30"}}}]
    bound = [build_pod(f"bound-{index}", nodeName="a", containers=containers) for index in range(pod_count)]
    small = [{"name": "main", "resources": {"requests": {resource: "1"}}}]
    assert WatchedCluster(build_node("a"), *bound).schedule_pod(containers=small).node is None
