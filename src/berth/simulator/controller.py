"""The base class of controllers: changes and timers enqueue keys, and each queued key is reconciled."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from berth.api.meta.objects import Object
from berth.simulator.cluster import Cluster
from berth.simulator.cluster import Observer as Observer
from berth.simulator.store import Change


class Controller:
    """Subclasses override `get_watches` and `reconcile`.

    To support rollback, a controller keeps only three kinds of state: indexes that its observers derive from changes
    (they also receive the reverting changes), timers, and entries in `cluster.state`.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.store = cluster.store
        self.dirty_keys: dict[str, None] = {}

    def get_watches(self) -> Mapping[type[Object], Observer]:
        """Return the observer of each watched kind. An observer of `Object` receives the changes of every kind.

        Observers receive changes in batches, oldest first. They enqueue keys and update indexes, and never write to the
        store.
        """
        return {}

    def reconcile(self, key: str) -> None:
        """Act on the current state of `key`, whose object may be deleted. Must be idempotent."""

    def requeue_unfinished_keys(self) -> None:
        """Enqueue the keys with unfinished work after the store and `cluster.state` were restored without timers.

        Restored objects are observed as additions, so override this only for keys that additions do not enqueue.
        """

    def enqueue_changed_keys(self, changes: list[Change[Any]]) -> None:
        """Enqueue the key of each object in `changes`."""
        for old, new in changes:
            changed_object: Any = new or old
            self.dirty_keys[changed_object.key] = None

    def requeue_at(self, key: str, deadline: float | None, *, background: bool = False) -> None:
        """Set the timer of `key` to `deadline`, or cancel it if that is None.

        `Cluster.run_until_idle` does not wait for a `background` timer.
        """
        self.cluster.timers.set_deadline(self, key, deadline, background=background)

    def process_queue(self, limit: int | None) -> bool:
        """Reconcile up to `limit` queued keys, and return whether there were any."""
        if not self.dirty_keys:
            return False
        keys = list(islice(self.dirty_keys, limit))
        if len(keys) == len(self.dirty_keys):
            self.dirty_keys.clear()
        else:
            for key in keys:
                del self.dirty_keys[key]
        for key in keys:
            self.reconcile(key)
        return True

    def save_checkpoint(self) -> Any:
        """Return the value that `restore_checkpoint` receives after a rollback's changes are dispatched."""
        return self.dirty_keys.copy()

    def restore_checkpoint(self, checkpoint: Any) -> None:
        self.dirty_keys = checkpoint
