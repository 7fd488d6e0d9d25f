"""The real-time engine, without a server."""

import asyncio
from itertools import pairwise
from unittest.mock import Mock

import pytest

from berth.analysis.inputs import Inputs
from berth.api.codec import from_document
from berth.api.types.pods import Pod
from berth.lab.realtime import RealTimeEngine
from berth.lab.startup import start_engine
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller
from tests.lab.harness import build_deployment
from tests.releases import RECORDED_SETTINGS


class FailingController(Controller):
    def reconcile(self, key):
        if key != "succeeds":
            self.dirty_keys[key if key == "always-fails" else "succeeds"] = None
            raise ZeroDivisionError


def test_controller_exception_is_logged_and_raised_only_if_it_recurs(caplog):
    engine = RealTimeEngine(Cluster(0.0, RECORDED_SETTINGS))
    controller = engine.cluster.add_controller(FailingController(engine.cluster))
    controller.dirty_keys["fails-once"] = None
    asyncio.run(engine.run_until_idle())
    assert (controller.dirty_keys, caplog.text.count("ZeroDivisionError\n") > 0) == ({}, True)
    controller.dirty_keys["always-fails"] = None
    with pytest.raises(ZeroDivisionError):
        asyncio.run(engine.run_until_idle())


class PeriodicController(Controller):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.reconcile_times = []

    def reconcile(self, key):
        self.reconcile_times.append(self.cluster.now)
        self.cluster.timers.set_deadline(self, key, self.cluster.now + 60)


def test_a_skip_fires_each_timer_at_its_time_and_does_not_save_after_each():
    checkpoint_writer = Mock()
    engine = RealTimeEngine(Cluster(0.0, RECORDED_SETTINGS), checkpoint_writer)
    controller = engine.cluster.add_controller(PeriodicController(engine.cluster))
    controller.dirty_keys["tick"] = None
    asyncio.run(engine.advance_clock(1000 * 60 + 30))
    assert [round((after - before) / 60) for before, after in pairwise(controller.reconcile_times)] == [1] * 1000
    assert checkpoint_writer.flush.call_count < 100


def test_large_scaling_runs_in_bounded_steps():
    cluster = start_engine(Inputs(nodes=("count=30",)), None, lambda _: None)[0].cluster
    for write, replicas in ((operations.create_object, 2200), (operations.update_object, 100)):
        document = build_deployment("web", replicas)
        document["metadata"]["namespace"] = "default"
        write(cluster, from_document(document))
        revisions = [cluster.store.revision]
        while cluster.run_step(200):
            revisions.append(cluster.store.revision)
        assert max(after - before for before, after in pairwise(revisions)) <= 1000
        assert sum(not pod.metadata.deletion_timestamp for pod in cluster.store.get_all(Pod).values()) == replicas
