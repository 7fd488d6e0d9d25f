"""The nodes that passed the filters. Scores are computed for all rows, but only these rows count."""

from typing import Any

import numpy as np

from berth.scheduler.cache.arrays import SCORE_DTYPE, BoundedCache, Mask, Scores, to_operand
from berth.scheduler.cache.topology import Topology

_SIGN_BIT = to_operand(-(2**31), SCORE_DTYPE)


class FeasibleNodes:
    __slots__ = ("_sign_bits", "cache", "count", "rejected")

    def __init__(self, rejected: Mask) -> None:
        self.rejected = rejected
        self.count = len(rejected) - int(np.count_nonzero(rejected))
        self.cache: BoundedCache[object, Any] = BoundedCache()  # by the object that computed the value for these nodes
        self._sign_bits: Scores | None = None  # set for the rejected nodes

    @property
    def mask(self) -> Mask:
        return ~self.rejected

    def find_best_row(self, scores: Scores) -> int:
        """Return the first feasible row with the highest of `scores`, which must not be negative on those rows."""
        if self._sign_bits is None:
            self._sign_bits = self.rejected.astype(SCORE_DTYPE)
            self._sign_bits *= _SIGN_BIT
        return int((scores | self._sign_bits).argmax())

    def find_min_and_max(self, values: Scores) -> tuple[int, int]:
        """Return the extremes of `values` over feasible rows. Often they are those of all rows, which saves masking."""
        min_row, max_row = values.argmin(), values.argmax()
        overall_min, overall_max = minimum, maximum = values.item(min_row), values.item(max_row)
        if self.rejected[max_row]:
            maximum = values.item(self.find_best_row(values - overall_min if overall_min < 0 else values))
        if self.rejected[min_row]:
            minimum = values.item(self.find_best_row(overall_max - values))
        return minimum, maximum

    def count_domains(self, topology: Topology) -> int:
        count: int = self.cache.get(topology) or self.cache.put(topology, topology.count_domains(~self.rejected))
        return count
