"""Send Bindings. A pod stays assumed on its node until the API server confirms that it is bound or unbound."""

import asyncio
from collections.abc import Callable
from time import monotonic

import msgspec

from berth.api.backoff import compute_backoff
from berth.api.meta.objects import ApiStruct, ObjectMeta
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.live.client.rest import ApiError, Client, generate_backoff_delays
from berth.live.metrics import Metrics
from berth.live.scheduler.cluster_view import ClusterView
from berth.live.scheduler.events import EventRecorder
from berth.live.scheduler.status_updater import build_pod_path
from berth.scheduler.framework.results import Reservation

_MAX_ATTEMPTS = 6
_MAX_UNFINISHED_REQUESTS = 1000
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 5.0


class BindingRequest(msgspec.Struct, eq=False):
    pod: Pod
    node: Node  # its version at `decision_time`
    decision_time: float
    reservations: tuple[Reservation, ...] = ()
    failure_count: int = 0
    may_be_bound: bool = False  # a failed attempt may have been executed


class _PodSpecSummary(ApiStruct):
    node_name: str = ""


class _PodSummary(ApiStruct):
    metadata: ObjectMeta
    spec: _PodSpecSummary


class Binder:
    """Executes binding requests on `worker_count` workers.

    `on_failure` gets a request whose pod stays unbound and the error, which is "" for a stale decision. `on_demand`
    is called whenever an attempt ends while `needs_bindings` is true.
    """

    def __init__(
        self,
        client: Client,
        view: ClusterView,
        events: EventRecorder,
        metrics: Metrics,
        worker_count: int,
        on_failure: Callable[[BindingRequest, str], None],
        on_demand: Callable[[], None],
    ) -> None:
        self._client, self._view, self._events, self._metrics = client, view, events, metrics
        self._worker_count, self._on_failure, self._on_demand = worker_count, on_failure, on_demand
        self._queue: asyncio.Queue[BindingRequest] = asyncio.Queue()
        self._unfinished_count = 0  # queued, in flight or in backoff
        self._idle = asyncio.Event()

    @property
    def has_capacity(self) -> bool:
        """Whether to submit another request. In a longer queue, decisions would only become stale."""
        return self._queue.qsize() < 2 * self._worker_count and self._unfinished_count < _MAX_UNFINISHED_REQUESTS

    @property
    def needs_bindings(self) -> bool:
        """Whether the queue is below its low-water mark. Scheduling is cheaper in batches."""
        return self._queue.qsize() <= self._worker_count // 2

    def submit_request(self, request: BindingRequest) -> None:
        self._unfinished_count += 1
        self._queue.put_nowait(request)

    async def drain_queue(self) -> None:
        while self._unfinished_count:
            self._idle.clear()
            await self._idle.wait()

    async def run_worker(self) -> None:
        while True:
            request = await self._queue.get()
            if not self._view.informers.is_synced:
                await self._view.informers.wait_for_sync()
            if await self._attempt_binding(request):
                self._unfinished_count -= 1
                if not self._unfinished_count:
                    self._idle.set()
            else:
                delay = compute_backoff(request.failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
                asyncio.get_running_loop().call_later(delay, self._queue.put_nowait, request)
            if self.needs_bindings:
                self._on_demand()

    async def _attempt_binding(self, request: BindingRequest) -> bool:
        """Return False if `request` must be retried. A duplicate Binding is harmless: the server rejects it."""
        pod, node = request.pod, request.node
        latest = self._view.get_latest_pod(pod)
        is_bindable = latest is not None and not latest.node and not latest.terminating
        if not (is_bindable and self._view.is_node_unchanged(node, request.decision_time)):
            await self._resolve_request(request, "")
            return True
        metadata = pod.metadata
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid},
            "target": {"kind": "Node", "name": node.key},
        }
        try:
            await self._client.send_request("POST", f"{build_pod_path(pod)}/binding", binding)
        except ApiError as error:
            return await self._handle_error(request, error)
        self._record_success(request)
        return True

    async def _handle_error(self, request: BindingRequest, error: ApiError) -> bool:
        """Return False if `request` must be retried."""
        self._metrics.write_failures.labels(error.code).inc()
        request.may_be_bound |= error.is_indeterminate or error.code == 409
        request.failure_count += 1
        await asyncio.sleep(error.retry_after)  # blocks the worker, so that an overloaded server gets fewer requests
        # A request that timed out may still be executed, so only a definite response ends the retries.
        if error.code in (0, 429, 504) or (error.is_transient and request.failure_count < _MAX_ATTEMPTS):
            return False
        await self._resolve_request(request, f'running Bind plugin "DefaultBinder": {error}')
        return True

    async def _resolve_request(self, request: BindingRequest, error_message: str) -> None:
        """Finish a `request` that is not sent again, according to whether an earlier attempt bound the pod."""
        pod = request.pod
        node_name = await self._fetch_node_name(pod) if request.may_be_bound else ""
        if node_name == request.node.key:
            self._record_success(request)
        elif (latest := self._view.get_latest_pod(pod)) and not latest.node:
            if node_name:  # another client bound it
                self._view.assume_pod(pod, node_name)
            else:
                self._on_failure(request, error_message)

    async def _fetch_node_name(self, pod: Pod) -> str:
        """Return the nodeName of `pod` on the API server, or "" if it is unbound or deleted."""
        delays = generate_backoff_delays()
        while (latest := self._view.get_latest_pod(pod)) and not latest.node:
            try:
                summary = await self._client.get(build_pod_path(pod), _PodSummary)
            except ApiError as error:
                if error.code == 404:
                    return ""
                await asyncio.sleep(max(next(delays), error.retry_after))
            else:
                return summary.spec.node_name if summary.metadata.uid == pod.metadata.uid else ""
        return latest.node if latest else ""

    def _record_success(self, request: BindingRequest) -> None:
        self._metrics.schedule_attempts.labels("scheduled").inc()
        self._metrics.binding_seconds.observe(monotonic() - request.decision_time)
        self._events.record_scheduled(request.pod, request.node.key)
