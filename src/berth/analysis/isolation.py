"""Helpers that restrict a simulation to the work that an analysis needs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller
from berth.simulator.network.endpoints import EndpointsController
from berth.simulator.scheduling import SchedulerController
from berth.simulator.timers import Timers


@contextmanager
def suspend_endpoint_publishing(cluster: Cluster) -> Iterator[None]:
    """Disable the EndpointsController of `cluster`, for a simulation whose Endpoints are never read."""
    controller = cluster.get_controller(EndpointsController)
    was_enabled, controller.enabled = controller.enabled, False
    try:
        yield
    finally:
        controller.enabled = was_enabled


@contextmanager
def suspend_progress(cluster: Cluster) -> Iterator[None]:
    """Disable the progress callback of `cluster`, for a search that reports its own progress or none."""
    on_progress, cluster.on_progress = cluster.on_progress, None
    try:
        yield
    finally:
        cluster.on_progress = on_progress


@contextmanager
def isolate_changes(cluster: Cluster, queued_pods: Iterable[Pod] = ()) -> Iterator[None]:
    """Open a rollback scope with empty work queues, no timers, and only `queued_pods` in the scheduling queue."""
    with suspend_endpoint_publishing(cluster), cluster.rollback_scope():
        for controller in cluster.controllers:
            controller.dirty_keys = {}
        cluster.timers = Timers()
        cluster.get_controller(SchedulerController).scheduler.reset_queue(queued_pods)
        yield


def run_controllers(cluster: Cluster, *controller_types: type[Controller]) -> None:
    """Drain the work queues of `controller_types`, in that order of priority, without advancing the clock."""
    controllers = [cluster.get_controller(controller_type) for controller_type in controller_types]
    cluster.dispatch_changes()
    while any(controller.process_queue(None) for controller in controllers):
        cluster.dispatch_changes()
