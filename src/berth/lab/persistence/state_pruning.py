"""Bounds the state tables of a long-running lab by the number of its objects."""

from itertools import islice

from berth.simulator.apiserver.names import NAME_COUNTERS
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller
from berth.simulator.controllers.missing_owners import MISSING_OWNERS

MIN_REVISIONS_BETWEEN_PASSES = 10_000
MAX_NAME_COUNTERS = 10_000


class StatePruner(Controller):
    """Deletes the state of deleted objects. A pass reads all N objects, so passes are at least N revisions apart."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._next_pass_revision = self.store.revision + MIN_REVISIONS_BETWEEN_PASSES

    def process_queue(self, limit: int | None) -> bool:
        if self.store.revision >= self._next_pass_revision and not self.cluster.in_rollback_scope:
            state = self.cluster.state
            live_uids = {obj.metadata.uid for obj in self.store}.union(state[MISSING_OWNERS].values())
            state.delete_orphaned_entries(live_uids)
            # A prefix whose counter is pruned restarts its sequence, and `create_object` skips the names in use.
            counters = state[NAME_COUNTERS]
            for prefix in list(islice(counters, max(0, len(counters) - MAX_NAME_COUNTERS))):
                state.delete(NAME_COUNTERS, prefix)
            self._next_pass_revision = self.store.revision + max(MIN_REVISIONS_BETWEEN_PASSES, len(live_uids))
        return False
