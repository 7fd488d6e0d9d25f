"""Runs a cluster in real time, in short time slices between which requests are served."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from berth.api.errors import InputError
from berth.lab.apiserver.watch_cache import WatchCache
from berth.lab.events import EVENT_TABLE, EventRecorder
from berth.lab.persistence.checkpoint import CheckpointWriter
from berth.lab.resources.registry import ResourceRegistry
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster

_SLICE_SECONDS = 0.02
_MAX_ITEMS_PER_STEP = 200
_MAX_CONSECUTIVE_FAILURES = 10
_PAUSE_SECONDS = 0.002  # a request takes several event loop iterations, and must not wait a slice for each


class RealTimeEngine:
    def __init__(self, cluster: Cluster, checkpoint_writer: CheckpointWriter | None = None) -> None:
        self.cluster, self._checkpoint_writer = cluster, checkpoint_writer
        self.watch_cache = cluster.add_controller(WatchCache(cluster))
        self.registry = cluster.add_controller(ResourceRegistry(cluster))
        self._event_recorder = EventRecorder(cluster)
        self.clock_offset = cluster.now - time.time()  # seconds that the cluster's clock is ahead of the real one
        self._wakeup = asyncio.Event()
        self._consecutive_failures = 0
        self._remaining_skip_seconds = 0.0

    async def run(self) -> None:
        while True:
            self._wakeup.clear()
            await self.run_until_idle()
            deadline = self.cluster.timers.get_next_deadline()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if deadline is None else deadline - self.cluster.now):
                    await self._wakeup.wait()

    async def run_until_idle(self) -> None:
        """Process all work and timers that are due."""
        while self._run_slice():
            await asyncio.sleep(_PAUSE_SECONDS)

    async def advance_clock(self, seconds: float) -> None:
        """Advance the clock by `seconds`, firing each timer at its deadline."""
        self._remaining_skip_seconds += seconds
        try:
            await self.run_until_idle()
        finally:
            self._remaining_skip_seconds = 0  # the request may have been cancelled
            self._wakeup.set()  # the timeout that `run` is waiting on is now too long

    def sync_clock(self) -> None:
        self.cluster.now = max(self.cluster.now, time.time() + self.clock_offset)

    @contextmanager
    def begin_write(self, dry_run: bool = False) -> Iterator[None]:
        """Enclose a write. On exit it is in the state file and visible to watchers, or rolled back if `dry_run`."""
        try:
            with self.cluster.rollback_scope() if dry_run else self._save_or_roll_back():
                yield
        finally:
            self._wakeup.set()
            self.publish_changes()

    @contextmanager
    def _save_or_roll_back(self) -> Iterator[None]:
        if self._checkpoint_writer is None:
            yield
            return
        with self.watch_cache.discard_on_error(), self.cluster.transaction():
            yield
            self.cluster.dispatch_changes()
            try:
                self._checkpoint_writer.flush(self.clock_offset)
            except InputError as error:
                raise StatusError(500, f"the write was rolled back: {error}") from None

    def publish_changes(self, *, include_events: bool = False) -> None:
        """Save the changes, then publish them to watchers. Events are stored if `include_events` or if watched."""
        self._event_recorder.collect_history()
        if include_events or self.watch_cache.get_log(EVENT_TABLE).watchers:
            self._event_recorder.store_events()
        self.cluster.dispatch_changes()
        if self._checkpoint_writer:
            self._checkpoint_writer.flush(self.clock_offset)
        self.watch_cache.publish_changes()

    def save_events(self) -> None:
        """Write pending Events to the state file. Call it at shutdown, because Events are stored only on demand."""
        if self._checkpoint_writer:
            self.publish_changes(include_events=True)

    def _run_slice(self) -> bool:
        """Process work for at most one time slice, and return whether more is pending."""
        self.sync_clock()
        deadline = time.monotonic() + _SLICE_SECONDS
        while (has_work := self._run_step() or self._jump_to_next_timer()) and time.monotonic() < deadline:
            pass
        self.publish_changes()
        return has_work

    def _jump_to_next_timer(self) -> bool:
        """During a skip, advance to the next timer and return True. All jumps of a slice share one state file write."""
        if self._remaining_skip_seconds <= 0:
            return False
        deadline = self.cluster.timers.get_next_deadline()
        jump_seconds = (
            self._remaining_skip_seconds
            if deadline is None
            else min(self._remaining_skip_seconds, max(deadline - self.cluster.now, 0))
        )
        self.clock_offset += jump_seconds
        self._remaining_skip_seconds -= jump_seconds
        self.sync_clock()
        return True

    def _run_step(self) -> bool:
        """Run one step and return whether work remains. A controller's exception is logged, and raised if it recurs."""
        try:
            has_work = self.cluster.run_step(_MAX_ITEMS_PER_STEP)
        except Exception:
            self._consecutive_failures += 1
            if self._consecutive_failures > _MAX_CONSECUTIVE_FAILURES:
                raise
            logging.getLogger("berth").exception("A controller failed, which is a bug in berth. The lab continues.")
            return True
        self._consecutive_failures = 0
        return has_work
