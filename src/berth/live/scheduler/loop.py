"""The scheduling loop of one leadership term: pop a pod, schedule it, and pass the result to the writers."""

import asyncio
import logging
import random
from contextlib import suppress
from time import monotonic

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.pods import Pod
from berth.live.client.device_access import create_informers, get_device_access_error
from berth.live.client.rest import ApiError, Client
from berth.live.client.undecodable import format_evaluation_error, get_decode_error
from berth.live.metrics import Metrics
from berth.live.scheduler.binding import Binder, BindingRequest
from berth.live.scheduler.cluster_view import ClusterView
from berth.live.scheduler.events import EventRecorder
from berth.live.scheduler.object_writer import ObjectWriter
from berth.live.scheduler.pre_bind import PreBinder
from berth.live.scheduler.preemption import Preemptor
from berth.live.scheduler.status_updater import StatusUpdater
from berth.scheduler.backoff_queue import BackoffQueue
from berth.scheduler.binding import SCHEDULER_ERROR, FailureStatus, commit_result
from berth.scheduler.framework.profile import Profile
from berth.scheduler.framework.results import ObjectWrite, PreBindError, Preemption, Reservation, ScheduleResult
from berth.scheduler.scheduler import Scheduler

_TIME_SLICE_SECONDS = 0.02  # of scheduling, before yielding to the watches and the Lease renewal
_DEFERRAL_SECONDS = 0.1  # for a pod whose attempt depends on a write in flight
_DEVICE_ACCESS_RETRY_SECONDS = 5.0
_STATUS_DRAIN_TIMEOUT_SECONDS = 2.0

log = logging.getLogger("berth")


class SchedulingLoop:
    """Implements `process.Runnable`, and the `Writer` of the scheduler's binding cycle."""

    def __init__(
        self,
        client: Client,
        name: str,
        profile: Profile,
        worker_count: int,
        metrics: Metrics,
        release: KubernetesRelease,
    ) -> None:
        self._name, self._worker_count, self._metrics = name, worker_count, metrics
        self._scheduler = Scheduler(release, {name: profile})
        self._scheduler.tie_breaker = random.Random()
        self._queue = BackoffQueue(self._scheduler.queue, monotonic)
        self._informers = create_informers(client, self._scheduler, metrics)
        self._view = view = ClusterView(self._informers, self._scheduler)
        self._wakeup = asyncio.Event()
        self._events = events = EventRecorder(client, name, metrics)
        self._statuses = StatusUpdater(client, view, metrics)
        self._binder = Binder(client, view, events, metrics, worker_count, self._handle_bind_failure, self._wakeup.set)
        self._preemptor = Preemptor(client, view, events, metrics, worker_count, release)
        self._object_writer = ObjectWriter(client, view, metrics, worker_count)
        self._pre_binder = PreBinder(self._object_writer, view)
        self._nominates_before_pre_bind = Feature.NOMINATE_BEFORE_PRE_BIND in release
        self._tasks = asyncio.TaskGroup()
        self._pending_keys: set[str] = set()
        self._post_filter_uids: set[str] = set()  # of the pods whose PostFilter writes are in flight
        self._preemption_tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        metrics.leader.set_function(lambda: 1)
        metrics.nodes.set_function(view.nodes.__len__)
        metrics.pending_pods.set_function(self._pending_keys.__len__)
        metrics.bindings_in_progress.set_function(view.assumed_bindings.__len__)

    @property
    def is_synced(self) -> bool:
        return self._informers.is_synced

    async def run(self) -> None:
        await self._informers.list_objects(self._observe_change)
        node_count, pending_count = len(self._view.nodes), len(self._pending_keys)
        log.info("watching %d nodes; %d pods are pending for %s", node_count, pending_count, self._name)
        async with self._tasks as tasks:
            tasks.create_task(self._informers.watch_objects())
            for _ in range(self._worker_count):
                for writer in (self._binder, self._events, self._statuses):
                    tasks.create_task(writer.run_worker())
            await self._schedule_pods()

    async def drain_writes(self) -> None:
        self._is_stopping = True
        await self._object_writer.drain_writes()
        await self._binder.drain_queue()
        await self._object_writer.drain_writes()  # the rollbacks of failed bindings
        if self._preemption_tasks:
            await asyncio.wait(self._preemption_tasks)
        with suppress(TimeoutError):  # a late status or Event cannot affect the next leader's decisions
            async with asyncio.timeout(_STATUS_DRAIN_TIMEOUT_SECONDS):
                await self._statuses.drain_queue()
                await self._events.drain_queue()

    def bind_pod(self, pod: Pod, node_name: str, reservations: tuple[Reservation, ...]) -> None:
        request = BindingRequest(pod, self._view.nodes[node_name], monotonic(), reservations)
        self._statuses.forget_pod(pod.key)
        self._view.assume_pod(pod, node_name)
        if reservations:
            self._pre_binder.reserve_objects(reservations)
            if self._nominates_before_pre_bind:
                self._statuses.set_nomination(pod, node_name)
            self._tasks.create_task(self._bind_after_pre_bind(request))
        else:
            self._binder.submit_request(request)

    def evict_victims(self, pod: Pod, preemption: Preemption) -> None:
        if any(map(self._preemptor.needs_eviction, preemption.victims)):
            self._queue.suspend_pod(pod)
            task = self._tasks.create_task(self._run_preemption(pod, preemption))
            self._preemption_tasks.add(task)
            task.add_done_callback(self._preemption_tasks.remove)

    def write_objects(self, pod: Pod, writes: tuple[ObjectWrite, ...]) -> None:
        self._post_filter_uids.add(pod.metadata.uid)
        self._tasks.create_task(self._send_post_filter_writes(pod, writes))

    def clear_nomination(self, pod: Pod) -> None:
        self._view.assume_nomination(pod, "")
        self._statuses.set_nomination(pod, "")

    def write_failure(self, pod: Pod, status: FailureStatus) -> None:
        if status.nominated_node != pod.status.nominated_node_name:
            self._view.assume_nomination(pod, status.nominated_node)
        self._record_failure(pod, status.reason, status.message, "unschedulable")

    def _observe_change(self, old: Object | None, new: Object | None) -> None:
        self._view.observe_change(old, new)
        if type(new) is Pod and not new.node:
            if self._scheduler.is_responsible_for(new):
                self._pending_keys.add(new.key)
                self._statuses.resync_pod(new.key)
        elif type(old) is Pod and old.key in self._pending_keys:
            self._pending_keys.remove(old.key)
            self._queue.remove(old.key)
            self._statuses.forget_pod(old.key)
            self._events.forget_pod(old.key)
        if self._binder.needs_bindings:
            self._wakeup.set()

    async def _schedule_pods(self) -> None:
        while True:
            await self._informers.wait_for_sync()
            if self._events.is_backlogged:
                await self._events.wait_for_backlog()
                continue
            slice_end = monotonic() + _TIME_SLICE_SECONDS
            while self._can_schedule and (pod := self._queue.pop()):
                self._schedule_pod(pod)
                if monotonic() > slice_end:
                    await asyncio.sleep(0)
                    break
            else:
                await self._wait_for_work()

    @property
    def _can_schedule(self) -> bool:
        return self._binder.has_capacity and not self._is_stopping

    async def _wait_for_work(self) -> None:
        self._wakeup.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._queue.next_deadline - monotonic() if self._can_schedule else None):
                await self._wakeup.wait()

    def _schedule_pod(self, pod: Pod) -> None:
        start_time = monotonic()
        if pod.metadata.uid in self._post_filter_uids:  # it must not be bound with a claim that is being deallocated
            self._queue.suspend_pod(pod, until=start_time + _DEFERRAL_SECONDS)
            return
        if reason := get_device_access_error(self._informers, self._scheduler, pod):
            self._record_failure(pod, SCHEDULER_ERROR, f"berth cannot evaluate this pod: {reason}", "declined")
            self._queue.suspend_pod(pod, until=start_time + _DEVICE_ACCESS_RETRY_SECONDS)
            return
        try:
            if reason := self._scheduler.get_unsupported_reason(pod) or get_decode_error(pod):
                self._record_failure(pod, SCHEDULER_ERROR, f"berth cannot evaluate this pod: {reason}", "declined")
                return
            result = self._scheduler.schedule_pod(pod)
        except Exception as error:  # one tenant's pod must not crash a shared scheduler
            message = f"berth cannot evaluate this pod: {format_evaluation_error(error, pod)}"
            result = ScheduleResult(message=message, is_error=True)
        self._metrics.decision_seconds.observe(monotonic() - start_time)
        if result.is_error:
            self._record_error(pod, result.message or "")
        elif result.preemption and any(
            victim.key in self._view.assumed_bindings for victim in result.preemption.victims
        ):
            self._defer_preemption(pod, result.preemption)
        else:
            commit_result(self._scheduler, self, pod, result)

    async def _send_post_filter_writes(self, pod: Pod, writes: tuple[ObjectWrite, ...]) -> None:
        try:
            async with self._object_writer.acquire_slot():
                for write in writes:
                    await self._object_writer.send_write(write)
        except (ApiError, PreBindError) as error:
            if queued := self._view.get_queued_pod(pod):
                self._record_error(queued, f"running PostFilter plugins: {error}")
                self._wakeup.set()
        finally:
            self._post_filter_uids.remove(pod.metadata.uid)

    async def _bind_after_pre_bind(self, request: BindingRequest) -> None:
        try:
            await self._pre_binder.run_pre_bind(request.pod, request.node, request.reservations)
        except PreBindError as error:
            self._handle_bind_failure(request, str(error))
            return
        # Filter again, because a claim may have been bound to a volume that is not accessible from this node.
        pod, node = self._view.get_latest_pod(request.pod), self._view.nodes.get(request.node.key)
        if (
            pod
            and node
            and node.key in self._scheduler.explain_pod(replace(pod, node=node.key), include_reasons=False).feasible
        ):
            self._binder.submit_request(BindingRequest(pod, node, monotonic(), request.reservations))
        else:
            self._handle_bind_failure(request, "")

    def _handle_bind_failure(self, request: BindingRequest, error_message: str) -> None:
        if request.reservations:
            self._tasks.create_task(self._requeue_after_rollback(request, error_message))
        else:
            self._requeue_assumed_pod(request.pod, error_message)

    async def _requeue_after_rollback(self, request: BindingRequest, error_message: str) -> None:
        """The pod stays assumed meanwhile, so that the rollback cannot undo its next attempt."""
        await self._pre_binder.roll_back(request.pod, request.reservations)
        if self._nominates_before_pre_bind and (latest := self._view.get_latest_pod(request.pod)) and not latest.node:
            self.clear_nomination(latest)
        self._requeue_assumed_pod(request.pod, error_message)

    def _requeue_assumed_pod(self, pod: Pod, error_message: str) -> None:
        """An empty `error_message` means a stale decision, which adds no backoff."""
        if (latest := self._view.get_latest_pod(pod)) and not latest.node:
            if error_message:
                self._record_error(latest, error_message)
            self._view.forget_pod(pod)
            self._wakeup.set()

    def _defer_preemption(self, pod: Pod, preemption: Preemption) -> None:
        """Retry `pod` later, because a victim is only assumed: its binding may fail, or its PreBind be cancelled."""
        for victim in preemption.victims:
            self._pre_binder.cancel_wait(victim)
        self._view.assume_nomination(pod, preemption.node)
        self._queue.suspend_pod(pod, until=monotonic() + _DEFERRAL_SECONDS)

    async def _run_preemption(self, pod: Pod, preemption: Preemption) -> None:
        try:
            await self._preemptor.evict_victims(pod, preemption)
        except ApiError as error:
            if self._view.get_queued_pod(pod):
                self._view.assume_nomination(pod, "")
                self._record_error(pod, f"preemption: {error}")
        else:
            self._queue.resume_pod(pod)
        self._wakeup.set()

    def _record_error(self, pod: Pod, message: str) -> None:
        log.warning("%s: %s", pod.key, message)
        self._record_failure(pod, SCHEDULER_ERROR, message, "error")

    def _record_failure(self, pod: Pod, reason: str, message: str, result_label: str) -> None:
        self._metrics.schedule_attempts.labels(result_label).inc()
        self._statuses.set_failure(pod, reason, message, self._view.get_nominated_node(pod))
        self._queue.record_failure(pod, is_error=result_label == "error")
        self._events.record_failure(pod, message)
