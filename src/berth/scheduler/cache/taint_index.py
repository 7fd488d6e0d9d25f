"""The nodes by taint. Taints change often, so they are kept apart from the columns of the node table."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, Node, Taint, Toleration
from berth.scheduler.cache.arrays import SCORE_DTYPE, BoundedCache, Mask, Scores
from berth.scheduler.cache.node_info import NodeInfo, get_taints
from berth.scheduler.cache.node_table import NodeTable


class _TaintSummary(NamedTuple):
    counts: Scores  # by row
    by_toleration_key: dict[Hashable, list[Taint]]  # under "", the key, and the key with the value


class TaintIndex:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._infos_by_taint: dict[Taint, set[NodeInfo]] = {}
        self._caches: list[BoundedCache[Hashable, object]] = []
        self._summaries: BoundedCache[tuple[str, ...], _TaintSummary] = self.create_cache()
        self._masks: BoundedCache[Taint, Mask] = self.create_cache()

    def create_cache[Key: Hashable, Value](self) -> BoundedCache[Key, Value]:
        """Return a cache for values that depend on the set of nodes, on their labels and on their taints."""
        cache: BoundedCache[Key, Value] = self._nodes.create_cache()
        self._caches.append(cache)  # type: ignore[arg-type]
        return cache

    def update_node(self, info: NodeInfo, old: Node | None, new: Node | None) -> bool:
        """Return whether the taints of `old` and `new` differ."""
        old_taints, new_taints = get_taints(old), get_taints(new)
        if old_taints == new_taints:
            return False
        for taint in set(old_taints):
            self._infos_by_taint[taint].remove(info)
            if not self._infos_by_taint[taint]:
                del self._infos_by_taint[taint]
        for taint in new_taints:
            self._infos_by_taint.setdefault(taint, set()).add(info)
        for cache in self._caches:
            cache.clear()
        return True

    def match_taint(self, taint: Taint) -> Mask:
        mask = self._masks.get(taint)
        if mask is None:
            mask = self._masks.put(taint, ~self._nodes.all_nodes)
            mask[[info.row for info in self._infos_by_taint.get(taint, ())]] = True
        return mask

    def match_untolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        """Return the nodes with a NoSchedule or NoExecute taint that `tolerations` do not match."""
        return self.count_untolerated(tolerations, NO_SCHEDULE, NO_EXECUTE) > 0

    def count_untolerated(self, tolerations: tuple[Toleration, ...], *effects: str) -> Scores:
        """Return, by row, how many taints with one of `effects` are not tolerated. The array is read only."""
        counts = self._summarize_taints(effects).counts
        for taint in self.find_tolerated(tolerations, *effects):
            counts = counts - self.match_taint(taint)
        return counts

    def find_tolerated(self, tolerations: tuple[Toleration, ...], *effects: str) -> set[Taint]:
        """Take time in proportion to the result, because each node may have a taint of its own."""
        by_key = self._summarize_taints(effects).by_toleration_key
        tolerated_taints: set[Taint] = set()
        for toleration in tolerations:
            has_value = toleration.operator != "Exists" and toleration.key
            candidates = by_key.get((toleration.key, toleration.value) if has_value else toleration.key, ())
            tolerated_taints.update(filter(toleration.tolerates, candidates))
        return tolerated_taints

    def _summarize_taints(self, effects: tuple[str, ...]) -> _TaintSummary:
        if (summary := self._summaries.get(effects)) is not None:
            return summary
        rows: list[int] = []
        by_key: dict[Hashable, list[Taint]] = {}
        for taint, infos in self._infos_by_taint.items():
            if taint.effect in effects:
                rows += [info.row for info in infos]
                for key in ("", taint.key, (taint.key, taint.value)):
                    by_key.setdefault(key, []).append(taint)
        counts = np.bincount(np.array(rows, np.intp), minlength=self._nodes.size).astype(SCORE_DTYPE)
        return self._summaries.put(effects, _TaintSummary(counts, by_key))
