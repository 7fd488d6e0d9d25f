"""A simulated cluster: the store, a virtual clock, and the loop that runs the controllers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from msgspec import Struct

from berth.api.meta.objects import Object
from berth.api.meta.timestamps import format_timestamp
from berth.api.releases import KubernetesRelease
from berth.simulator.history import Assumption, HistoryRecord
from berth.simulator.state_tables import ControllerState, StateTable
from berth.simulator.store import Change, Store
from berth.simulator.timers import Timers

type Observer = Callable[[list[Change[Any]]], None]

BATCH_SIZE = 128  # the number of changes that stay in the CPU cache while each observer reads them
ASSUMPTIONS = StateTable[str, None]("assumptions")  # by text


class Settings(Struct, frozen=True, kw_only=True):
    """The modelled release, and the simulation settings in which the lab differs from a plan."""

    release: KubernetesRelease
    max_grace_seconds: float | None = None  # caps the termination grace period of a pod on a live node
    real_time: bool = False  # CronJobs follow their schedules, and a controller whose pods keep failing backs off
    burst_replicas: int = 2**31  # the maximum number of pods that a ReplicaSet creates or deletes in one step


class ControlLoop(Protocol):
    """The interface through which a `Cluster` runs a controller. See `controller.Controller`."""

    dirty_keys: dict[str, None]

    def get_watches(self) -> Mapping[type[Object], Observer]: ...

    def process_queue(self, limit: int | None) -> bool: ...

    def requeue_unfinished_keys(self) -> None: ...

    def save_checkpoint(self) -> Any: ...

    def restore_checkpoint(self, checkpoint: Any) -> None: ...


class Cluster:
    """A cluster without controllers. `factory.create_cluster` returns one with all of them."""

    def __init__(self, now: float, settings: Settings) -> None:
        self.now = now
        self.settings = settings
        self.release = self.settings.release
        self.store = Store()
        self.state = ControllerState()
        self.in_rollback_scope = False
        self.timers: Timers[ControlLoop] = Timers()
        self.history: list[HistoryRecord] = []
        self.input_pod_keys: frozenset[str] = frozenset()  # of the input's pods; generated names exclude them
        self.controllers: list[ControlLoop] = []
        self.on_progress: Callable[[], None] | None = None  # called between batches of work in `run_until_idle`
        self._controllers_by_type: dict[type[ControlLoop], Any] = {}
        self._observers: defaultdict[str, list[Observer]] = defaultdict(list)

    @property
    def timestamp(self) -> str:
        return format_timestamp(self.now)

    def add_controller[Loop: ControlLoop](self, controller: Loop) -> Loop:
        """Register `controller` before any object is stored. Controllers run in the order of registration."""
        self.controllers.append(controller)
        self._controllers_by_type[type(controller)] = controller
        for object_type, observer in controller.get_watches().items():
            self._observers["" if object_type is Object else object_type.kind].append(observer)
        return controller

    def get_controller[Loop: ControlLoop](self, controller_type: type[Loop]) -> Loop:
        controller: Loop = self._controllers_by_type[controller_type]
        return controller

    def record_assumption(self, text: str) -> None:
        """Record `text` as an assumption for the report, unless it is already recorded."""
        if text not in self.state[ASSUMPTIONS]:
            self.state.set(ASSUMPTIONS, text, None)
            self.history.append(Assumption(self.now, text))

    def dispatch_changes(self) -> None:
        """Pass the store's pending changes to the observers, without reconciling any key."""
        pending_changes = self.store.pending_changes
        while pending_changes:
            table = next(iter(pending_changes))
            changes = pending_changes.pop(table)
            observers = (*self._observers[table], *self._observers[""])
            for start in range(0, len(changes), BATCH_SIZE):
                batch = changes[start : start + BATCH_SIZE]
                for observer in observers:
                    observer(batch)

    def run_step(self, limit: int | None = None) -> bool:
        """Have the first controller with queued work process up to `limit` keys. Return whether any had work."""
        self.dispatch_changes()
        for controller, key in self.timers.pop_expired(self.now):
            controller.dirty_keys[key] = None
        return any(controller.process_queue(limit) for controller in self.controllers)

    def run_until_idle(self, until: float | None = None) -> None:
        """Run the controllers, advancing the clock from timer to timer.

        Stop when no work and no foreground timer remains or, if `until` is given, at exactly that time.
        """
        while True:
            while self.run_step():
                if self.on_progress is not None:
                    self.on_progress()
            deadline = self.timers.get_next_deadline()
            if deadline is None or (not self.timers.foreground_count if until is None else deadline > until):
                break
            self.now = max(self.now, deadline)
        self.now = max(self.now, until or 0.0)

    def rollback_scope(self) -> AbstractContextManager[None]:
        """Roll back every change made in the block, in time proportional to the changes. Scopes may nest."""
        return self.transaction(commit=False)

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        """Roll back every change made inside if the block raises or `commit` is false."""
        self.dispatch_changes()
        store, state = self.store, self.state
        outer_scope = store.journal, state.journal, self.in_rollback_scope
        self.in_rollback_scope = self.in_rollback_scope or not commit
        changes = store.journal = [] if store.journal is None else store.journal
        state_changes = state.journal = [] if state.journal is None else state.journal
        change_count, state_change_count = len(changes), len(state_changes)
        now, revision, record_count, timers = self.now, store.revision, len(self.history), self.timers.copy()
        checkpoints = [controller.save_checkpoint() for controller in self.controllers]
        is_committed = False
        try:
            yield
            is_committed = commit
        finally:
            if not is_committed:
                self.dispatch_changes()
                store.revert_changes(changes[change_count:])
                self.now = now
                self.dispatch_changes()
                # Revert the state last, to include what observers wrote while the store was reverted.
                for table, key, value in reversed(state_changes[state_change_count:]):
                    state.set(table, key, value)
                del changes[change_count:], state_changes[state_change_count:], self.history[record_count:]
                store.revision, self.timers = revision, timers
            store.journal, state.journal, self.in_rollback_scope = outer_scope
            for controller, checkpoint in () if is_committed else zip(self.controllers, checkpoints, strict=True):
                dirty_keys = controller.dirty_keys
                controller.restore_checkpoint(checkpoint)
                if commit:  # outside a rollback scope, observers drop their caches without preparing for a rollback
                    controller.dirty_keys |= dirty_keys
