"""The unclaimed volumes of one storage class, as columns: there may be several for each node."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from berth.api.meta.quantities import parse_milli
from berth.api.meta.selectors import compile_selector
from berth.api.types.nodes import NodeSelector
from berth.api.types.storage import PersistentVolume, PersistentVolumeClaim
from berth.scheduler.cache.arrays import BoundedCache, Mask, Rows
from berth.scheduler.cache.node_table import NodeTable
lazy from berth.scheduler.plugins.volumes.volume_topology import get_volume_selector


class AvailableVolumeIndex:
    """`volumes` is sorted by capacity. A volume that is claimed later keeps its index.

    `rows_by_selector` caches the nodes of each volume selector, for one generation of `nodes`.
    """

    def __init__(
        self, nodes: NodeTable, volumes: Iterable[PersistentVolume], rows_by_selector: dict[NodeSelector | None, Rows]
    ) -> None:
        self.volumes = sorted(volumes, key=lambda volume: (get_volume_capacity(volume), volume.key))
        self._node_count = nodes.size
        self._index_by_key = {volume.key: index for index, volume in enumerate(self.volumes)}
        self._is_available: Mask = np.ones(len(self.volumes), bool)
        self._matches: BoundedCache[tuple[object, ...], Mask] = BoundedCache()
        ids: dict[NodeSelector | None, int] = {}
        selectors = map(get_volume_selector, self.volumes)
        self._selector_ids: Rows = np.array([ids.setdefault(selector, len(ids)) for selector in selectors], np.intp)
        self._selector_count = len(ids)
        for selector in ids.keys() - rows_by_selector.keys():
            rows_by_selector[selector] = nodes.match_selector(selector).nonzero()[0]
        rows = [rows_by_selector[selector] for selector in ids]
        # Parallel arrays: each selector, with each node that it matches.
        self._pair_selectors: Rows = np.repeat(np.arange(len(ids)), list(map(len, rows)))
        self._pair_rows: Rows = np.concatenate(rows)

    def set_available(self, volume: PersistentVolume, *, is_available: bool) -> bool:
        """Return False, changing nothing, unless this very value of `volume` is in the index."""
        index = self._index_by_key.get(volume.key)
        if index is None or self.volumes[index] is not volume:
            return False
        self._is_available[index] = is_available
        return True

    def choose_volumes(self, claim: PersistentVolumeClaim, earlier_choices: Sequence[Rows]) -> Rows:
        """Return, for each node, the index of the smallest volume for `claim` that no earlier choice took, or -1."""
        no_volume = len(self.volumes)
        candidates, choices = self._is_available & self._match_claim(claim), np.full(self._node_count, no_volume)
        candidates[: bisect_left(self.volumes, get_requested_storage(claim), key=get_volume_capacity)] = False
        for _ in range(len(earlier_choices) + 1):  # the best of each selector, then its next best
            indexes, best = candidates.nonzero()[0], np.full(self._selector_count, no_volume)
            np.minimum.at(best, self._selector_ids[indexes], indexes)
            candidates[best[best < no_volume]] = False
            best = best[self._pair_selectors]
            for taken in earlier_choices:
                best[taken[self._pair_rows] == best] = no_volume
            np.minimum.at(choices, self._pair_rows, best)
        choices[choices == no_volume] = -1
        return choices

    def _match_claim(self, claim: PersistentVolumeClaim) -> Mask:
        spec = claim.spec
        key = (spec.access_modes, spec.volume_mode, spec.volume_attributes_class_name, compile_selector(spec.selector))
        if (mask := self._matches.get(key)) is None:
            mask = self._matches.put(key, np.array([_is_available_for(volume, claim) for volume in self.volumes]))
        return mask


def can_bind_available_volume(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Return whether `volume`, which is unclaimed and of the right class, satisfies `claim`."""
    return get_volume_capacity(volume) >= get_requested_storage(claim) and _is_available_for(volume, claim)


def can_bind_reserved_volume(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Return whether `volume`, whose claimRef names `claim`, satisfies it."""
    return get_volume_capacity(volume) >= get_requested_storage(claim) and _is_compatible(volume, claim)


def get_volume_capacity(volume: PersistentVolume) -> int:
    return parse_milli(volume.spec.capacity.get("storage", 0))


def get_requested_storage(claim: PersistentVolumeClaim) -> int:
    return parse_milli(claim.spec.resources.requests.get("storage", 0))


def _is_available_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        volume.status.phase in ("Available", "")  # a hand-written volume has no status
        and _is_compatible(volume, claim)
        and set(claim.spec.access_modes) <= set(volume.spec.access_modes)
        and (claim.spec.selector is None or compile_selector(claim.spec.selector).matches(volume.metadata.labels))
    )


def _is_compatible(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        volume.spec.volume_mode == claim.spec.volume_mode
        and (volume.spec.volume_attributes_class_name or "") == (claim.spec.volume_attributes_class_name or "")
        and volume.metadata.deletion_timestamp is None
    )
