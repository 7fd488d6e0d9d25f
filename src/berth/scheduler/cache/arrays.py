"""Type aliases for the arrays that hold one value for each node, and size bounds for caches."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type Rows = NDArray[np.intp]
type Scores = NDArray[np.int32]
type Amounts = NDArray[np.float64]  # integers: float division is exact at these sizes, and far faster than integer

MASK_DTYPE, SCORE_DTYPE, AMOUNT_DTYPE = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.float64)
to_operand = np.array  # for a constant: a ufunc takes a 0-d array faster than a Python number

_MAX_ENTRIES_PER_LIVE_ENTRY = 2
_MIN_COMPACTION_SIZE = 64


def get_compaction_threshold(live_count: int) -> int:
    """Return the size above which a collection with `live_count` live entries is mostly stale, and is rebuilt."""
    return _MAX_ENTRIES_PER_LIVE_ENTRY * live_count + _MIN_COMPACTION_SIZE


class BoundedCache[Key: Hashable, Value](dict[Key, Value]):
    """Empties itself when full, which bounds memory use even if no two pods are equivalent."""

    MAX_SIZE = 2048

    def put(self, key: Key, value: Value) -> Value:
        if len(self) >= self.MAX_SIZE:
            self.clear()
        self[key] = value
        return value
