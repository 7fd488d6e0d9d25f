"""A node label as a column, which is also a partition of the nodes into topology domains."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from berth.api.meta.selectors import Requirement
from berth.scheduler.cache.arrays import MASK_DTYPE, Mask, Rows

_UNLISTED_VALUE = "\0"  # represents every value that a requirement does not name
_MAX_DOMAINS_FOR_BYTE_SEARCH = 32
_FASTEST_TAKE_MODE: Final = "wrap"


class Topology:
    """`domain_ids[row]` indexes `values`. Nodes in no domain share the last id, `domain_count`. Immutable."""

    def __init__(self, domain_ids: Rows, values: list[str]) -> None:
        self.domain_ids, self.values, self.domain_count = domain_ids, values, len(values)
        self.unlabeled: Mask = domain_ids == self.domain_count
        self.covers_all_nodes = not self.unlabeled.any()
        self.is_per_node = self.covers_all_nodes and self.domain_count == len(domain_ids)  # then an id is a row

    @classmethod
    def from_labels(cls, label_values: Sequence[str | None]) -> Topology:
        """Number the domains in the order in which they first appear in `label_values`, which has one for each row."""
        values = [value for value in dict.fromkeys(label_values) if value is not None]
        ids: dict[str | None, int] = dict(zip((*values, None), range(len(values) + 1), strict=True))
        return cls(np.fromiter(map(ids.__getitem__, label_values), np.intp, len(label_values)), values)

    @cached_property
    def id_by_value(self) -> dict[str, int]:
        return dict(zip(self.values, range(self.domain_count), strict=True))

    @cached_property
    def with_empty_value(self) -> Topology:
        """This topology with the unlabeled nodes in the domain of the empty value, if some node has that value."""
        empty_id = self.id_by_value.get("")
        return self if empty_id is None else Topology(np.where(self.unlabeled, empty_id, self.domain_ids), self.values)

    @cached_property
    def populated_ids(self) -> Rows:
        """The domains that have a node."""
        return np.bincount(self.domain_ids, minlength=self.domain_count + 1)[: self.domain_count].nonzero()[0]

    @cached_property
    def _ids_as_bytes(self) -> NDArray[np.uint8]:
        return (self.domain_ids + 1).astype(np.uint8)

    def restrict_to(self, mask: Mask) -> Topology:
        """Return a topology with the same ids, in which only the nodes of `mask` have a domain."""
        return self if mask.all() else Topology(np.where(mask, self.domain_ids, self.domain_count), self.values)

    def expand_to_nodes[Array: NDArray[Any]](self, by_domain: Array) -> Array:
        """Return each node's entry of `by_domain`. The result may be a view of the argument."""
        by_node: Any = (
            by_domain[:-1] if self.is_per_node else by_domain.take(self.domain_ids, None, None, _FASTEST_TAKE_MODE)
        )
        return by_node  # type: ignore[no-any-return]

    def count_domains(self, mask: Mask) -> int:
        """Return how many domains the nodes of `mask` are in. Having no domain counts as one more."""
        if self.domain_count > _MAX_DOMAINS_FOR_BYTE_SEARCH:
            return int(np.count_nonzero(np.bincount(self.domain_ids[mask])))
        present_ids = (self._ids_as_bytes * mask.view(np.uint8)).tobytes()  # searching bytes is several times faster
        return sum(map(present_ids.__contains__, range(1, self.domain_count + 2)))

    def match_requirement(self, requirement: Requirement) -> Mask:
        by_domain = np.empty(self.domain_count + 1, MASK_DTYPE)
        by_domain.fill(requirement.matches_value(_UNLISTED_VALUE))
        for value in self.values if requirement.operator in ("Gt", "Lt") else requirement.values:
            if value in self.id_by_value:
                by_domain[self.id_by_value[value]] = requirement.matches_value(value)
        by_domain[-1] = requirement.matches_value(None)
        return self.expand_to_nodes(by_domain)
