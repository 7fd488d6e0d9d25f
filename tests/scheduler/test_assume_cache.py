"""The assume cache, with a fake clock."""

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from berth.api.codec import decode_object
from berth.api.releases import LATEST_RELEASE
from berth.api.types.storage import PersistentVolumeClaim
from berth.scheduler.assume_cache import AssumeCache
from berth.scheduler.scheduler import Scheduler
from tests.scheduler.builders import add_nomination, build_manifest, build_node, build_pod


class ObservedCluster:
    """One node with 1 CPU, and the pending pods `first` and `second`, which each request all of it."""

    def __init__(self):
        self.now, self.scheduler = 0, Scheduler(LATEST_RELEASE)
        self.cache = AssumeCache(self.scheduler, lambda: self.now)
        self.node = self.observe_document(build_node("a", cpu="1"))
        self.first, self.second = (self.observe_document(build_pod(name, cpu="1")) for name in ("first", "second"))

    def observe_document(self, document):
        obj = decode_object(encode(document), document["apiVersion"], document["kind"])
        self.cache.observe_change(self.cache.get_observed(type(obj), obj.key), obj)
        return obj

    def schedule_second(self):
        return self.scheduler.schedule_pod(self.second).node


@pytest.fixture
def cluster():
    return ObservedCluster()


def test_an_assumed_pod_holds_its_node_until_it_is_forgotten(cluster):
    cluster.cache.assume_pod(cluster.first, "a")
    cluster.observe_document(build_pod("first", cpu="1"))  # an update that is not the binding
    assert (cluster.schedule_second(), cluster.cache.get_queued_pod(cluster.first)) == (None, None)
    cluster.cache.forget_pod(cluster.first)
    assert (cluster.schedule_second(), cluster.cache.get_queued_pod(cluster.first)) == ("a", cluster.first)


def test_an_observed_binding_cannot_be_forgotten(cluster):
    cluster.cache.assume_pod(cluster.first, "a")
    cluster.observe_document(build_pod("first", "a", cpu="1"))
    cluster.cache.forget_pod(cluster.first)
    assert (cluster.cache.assumed_bindings, cluster.schedule_second()) == ({}, None)


def test_a_deleted_pod_releases_its_node_and_cannot_affect_its_replacement(cluster):
    cluster.cache.assume_pod(cluster.first, "a")
    cluster.cache.observe_change(cluster.first, None)
    assert cluster.schedule_second() == "a"
    replacement = replace(cluster.first, metadata=replace(cluster.first.metadata, uid="new"))
    cluster.cache.observe_change(None, replacement)
    cluster.cache.assume_pod(replacement, "a")
    cluster.cache.forget_pod(cluster.first)
    assert (cluster.cache.get_latest_pod(cluster.first), cluster.schedule_second()) == (None, None)


def test_an_assumed_nomination_lasts_until_it_is_observed(cluster):
    cluster.cache.assume_nomination(cluster.first, "a")
    pod = cluster.observe_document(build_pod("first", cpu="1"))
    assert (cluster.cache.get_nominated_node(pod), cluster.schedule_second()) == ("a", None)
    cluster.observe_document(add_nomination(build_pod("first", cpu="1"), "a"))
    pod = cluster.observe_document(build_pod("first", cpu="1"))
    assert (cluster.cache.get_nominated_node(pod), cluster.schedule_second()) == ("", "a")


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        pytest.param(build_node("a", cpu="1"), True, id="heartbeat"),
        pytest.param(build_node("a", cpu="2"), False, id="allocatable"),
        pytest.param(build_node("a", cpu="1", labels={"pool": "b"}), False, id="labels"),
        pytest.param(build_node("a", cpu="1", unschedulable=True), False, id="cordon"),
        pytest.param(build_pod("first", "a"), True, id="own binding"),
        pytest.param(build_pod("second", "a"), False, id="external binding"),
    ],
)
def test_changes_that_make_a_decision_stale(cluster, document, expected):
    cluster.cache.assume_pod(cluster.first, "a")
    cluster.now = 2
    cluster.observe_document(document)
    assert cluster.cache.is_node_unchanged(cluster.node, since=1) == expected


def test_an_external_binding_before_the_decision_does_not_make_it_stale(cluster):
    cluster.observe_document(build_pod("second", "a"))
    assert cluster.cache.is_node_unchanged(cluster.node, since=1)


def test_an_assumed_object_outlasts_watch_events_until_it_is_forgotten(cluster, monkeypatch):
    document = build_manifest("PersistentVolumeClaim", "data", spec={})
    claim = cluster.observe_document(document)
    updated, shown = replace(claim, spec=replace(claim.spec, volume_name="disk")), []
    monkeypatch.setattr(cluster.scheduler, "observe_change", lambda old, new: shown.append(new.spec.volume_name))
    cluster.cache.assume_object(updated)
    assert cluster.cache.is_object_assumed(updated)
    assert cluster.cache.get_observed(PersistentVolumeClaim, claim.key) is claim
    cluster.observe_document(document)
    assert shown == ["disk"]
    cluster.cache.forget_object(updated)
    assert (shown, cluster.cache.is_object_assumed(updated)) == (["disk", claim.spec.volume_name], False)
