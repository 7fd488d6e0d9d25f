"""The result of the device search on every node, for one set of requests. Only changed nodes are searched again."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.api.releases import Feature
from berth.api.types.devices import MAX_ALTERNATIVES, MAX_DEVICES_PER_CLAIM
from berth.scheduler.cache.arrays import BoundedCache, Scores
from berth.scheduler.plugins.devices.last_value_search import LastValueSearch, has_distinct_devices_in_one_request
from berth.scheduler.plugins.devices.lister import DeviceLister
from berth.scheduler.plugins.devices.pools import PoolDevice, PoolId, PoolView
from berth.scheduler.plugins.devices.requests import Alternative, RequestSet, build_offer
from berth.scheduler.plugins.devices.search import (
    Candidate,
    Choice,
    DeviceSearch,
    PoolOffer,
    SearchError,
    SearchFailure,
)

_OPTIONAL_FIELD_ADVICE = (
    ". consider using CEL optional chaining (.? followed by orValue()) or guarding the check with has() for "
    "optional fields"
)
_MAX_INTERNED_OFFERS = 1 << 16


class NodeOutcome(IntEnum):
    ALLOCATED = 0
    UNSATISFIABLE = 1
    INVALID_POOL = 2
    TIMED_OUT = 3
    ERROR = 4  # ends the whole attempt, if the node passes the earlier filters


OUTCOME_MESSAGES = {
    NodeOutcome.UNSATISFIABLE: "cannot allocate all claims",
    NodeOutcome.INVALID_POOL: "invalid resource pools were encountered",
    NodeOutcome.TIMED_OUT: "timed out trying to allocate devices",
}


class _PoolState(NamedTuple):
    view: PoolView
    candidates: list[tuple[PoolDevice, Candidate]]
    offer_id: int


class Allocator:
    """Valid for one generation of `lister`. Call `update_outcomes` before reading `outcomes` or `raw_scores`."""

    def __init__(self, lister: DeviceLister, requests: RequestSet) -> None:
        self.requests, self._lister, self._release = requests, lister, lister.cache.release
        node_count = lister.cache.nodes.size
        self.outcomes: NDArray[np.int8] = np.zeros(node_count, np.int8)
        self.raw_scores: Scores = np.zeros(node_count, np.int32)
        self._log_offset: int | None = None
        self._pool_states: dict[int, _PoolState] = {}  # by the id of the view
        self._offer_ids: dict[PoolOffer, int] = {}
        self._offer_ids_by_usage: BoundedCache[tuple[bytes, tuple[bool, ...]], int] = BoundedCache()
        self._offers: list[PoolOffer] = []
        self._solutions: BoundedCache[tuple[int, ...], list[Choice] | SearchError | None] = BoundedCache()
        has_defect = Feature.DISTINCT_VALUES_BY_DEVICE not in self._release
        is_affected = has_defect and has_distinct_devices_in_one_request(requests.options)
        self._search_type = LastValueSearch if is_affected else DeviceSearch
        alternatives = zip(requests.alternatives, requests.options, strict=True)
        self._all_devices_request = next((item for item, option in alternatives if option.device_count is None), None)

    def update_outcomes(self) -> None:
        change_log, cache = self._lister.change_log, self._lister.cache
        if self._log_offset is None or len(self._offers) > _MAX_INTERNED_OFFERS:
            self._pool_states, self._offer_ids, self._offers, self._solutions = {}, {}, [], BoundedCache()
            self._offer_ids_by_usage.clear()
            rows = set(range(cache.nodes.size))
        else:
            rows, names = set(), set()
            for change in set(change_log[self._log_offset :]):
                for nodes in self._update_pool(change) if isinstance(change, PoolId) else [change]:
                    if isinstance(nodes, str):
                        names.add(nodes)
                    else:
                        rows.update(nodes.nonzero()[0].tolist())
            rows.update(info.row for name in names if (info := cache.infos.get(name)) and info.row >= 0)
        self._log_offset = len(change_log)
        for row in rows:
            self.outcomes[row], self.raw_scores[row] = self._evaluate_node(row)

    def list_chosen_devices(self, row: int) -> list[tuple[Alternative, PoolDevice]]:
        """Return the allocation on the node in `row`, whose outcome must be ALLOCATED."""
        states = self._list_pool_states(self._lister.list_node_views(row))
        solution, devices = self._solve_pools(states), [device for state in states for device, _ in state.candidates]
        assert isinstance(solution, list)
        return [(self.requests.alternatives[option_index], devices[index]) for option_index, index in solution]

    def format_error(self, row: int, claim_keys: Sequence[str]) -> str:
        """Return kube-scheduler's message for the node in `row`, whose outcome must be ERROR or TIMED_OUT."""
        views = self._lister.list_node_views(row)
        if message := self._find_pool_error(views, claim_keys):
            return message
        states = self._list_pool_states(views)
        error = self._solve_pools(states)
        assert isinstance(error, SearchError)
        if error.failure is SearchFailure.TIMEOUT:
            return f"node {self._lister.cache.nodes.names[row]}: timed out trying to allocate devices"
        alternative, index = self.requests.alternatives[error.choice.option_index], error.choice.candidate_index
        claim = f"claim {claim_keys[alternative.claim_index]}"
        if error.failure is SearchFailure.TOO_MANY_DEVICES:
            return f"{claim}: number of requested devices {index} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}"
        device = [device for state in states for device, _ in state.candidates][index]
        if error.failure is SearchFailure.CONSTRAINT_ERROR:
            request = f"{claim}, request {alternative.name.rpartition('/')[2]}"
            return f"{request}: cannot add device {device} because a claim constraint would not be satisfied"
        return self._format_selector_error(claim, alternative, device)

    def _format_selector_error(self, claim: str, alternative: Alternative, device: PoolDevice) -> str:
        selector = alternative.find_rejecting_selector(device)
        assert selector is not None and selector.error is not None
        owner = f"class {alternative.device_class.key}" if selector.is_class_selector else claim
        if Feature.DETAILED_SELECTOR_ERRORS not in self._release:
            return f"{owner}: selector #{selector.selector_index}: {selector.error}"
        advice = _OPTIONAL_FIELD_ADVICE if selector.error.is_missing_key else ""
        return f"{owner}: selector #{selector.selector_index} on device {device}: {selector.error}{advice}"

    def _evaluate_node(self, row: int) -> tuple[NodeOutcome, int]:
        views = self._lister.list_node_views(row)
        if self._find_pool_error(views, None):
            return NodeOutcome.ERROR, 0
        solution = self._solve_pools(self._list_pool_states(views))
        if solution is None:
            has_invalid_pool = any(view.invalid_reason and not view.is_incomplete for view in views)
            return NodeOutcome.INVALID_POOL if has_invalid_pool else NodeOutcome.UNSATISFIABLE, 0
        if isinstance(solution, SearchError):
            is_local = (
                solution.failure is SearchFailure.TIMEOUT and Feature.DEVICE_SEARCH_TIMEOUT_ERROR not in self._release
            )
            return NodeOutcome.TIMED_OUT if is_local else NodeOutcome.ERROR, 0
        ranks = [self.requests.alternatives[index].rank for index in {choice.option_index for choice in solution}]
        return NodeOutcome.ALLOCATED, sum(MAX_ALTERNATIVES - rank for rank in ranks if rank is not None)

    def _find_pool_error(self, views: list[PoolView], claim_keys: Sequence[str] | None) -> str | None:
        unusable = [view for view in views if view.is_incomplete or view.invalid_reason]
        for view in unusable if Feature.SKIP_UNUSABLE_POOLS not in self._release else ():
            if view.invalid_reason:
                return f"pool {view.pool.name} is invalid: {view.invalid_reason}"
        if not unusable or (alternative := self._all_devices_request) is None:
            return None
        request = (
            f"claim {claim_keys and claim_keys[alternative.claim_index]}, request {alternative.name.rpartition('/')[2]}"
        )
        state = "being updated" if unusable[0].is_incomplete else "invalid"
        return f"{request}: asks for all devices, but resource pool {unusable[0].pool} is currently {state}"

    def _list_pool_states(self, views: list[PoolView]) -> list[_PoolState]:
        """Return the states of the usable ones of `views` that have a candidate."""
        states, skips_incomplete = [], Feature.SKIP_UNUSABLE_POOLS in self._release
        for view in views:
            if not view.invalid_reason and not (view.is_incomplete and skips_incomplete):
                state = self._pool_states.get(id(view)) or self._store_state(view, self.requests.list_candidates(view))
                if state.candidates:
                    states.append(state)
        return states

    def _update_pool(self, pool: PoolId) -> list[str | NDArray[np.bool_]]:
        """Return the nodes on which the new usage of `pool` makes a difference to these requests."""
        changed_nodes = []
        for view, nodes in self._lister.list_pool_views(pool):
            old = self._pool_states.get(id(view))
            if old is not None and old.candidates and self._store_state(view, old.candidates).offer_id != old.offer_id:
                changed_nodes.append(nodes)
        return changed_nodes

    def _store_state(self, view: PoolView, candidates: list[tuple[PoolDevice, Candidate]]) -> _PoolState:
        usage, usage_key = self._lister.usage.get(view.pool, {}), None
        if view.has_independent_devices:  # the offer then depends only on which devices are in use
            in_use = tuple([device.spec.name in usage for device, _ in candidates]) if usage else ()
            usage_key = (view.get_signature(self.requests.attribute_names), in_use)
        if usage_key is None or (offer_id := self._offer_ids_by_usage.get(usage_key)) is None:
            offer = build_offer(view, candidates, usage)
            offer_id = self._offer_ids.setdefault(offer, len(self._offers))
            if offer_id == len(self._offers):
                self._offers.append(offer)
            if usage_key is not None:
                self._offer_ids_by_usage.put(usage_key, offer_id)
        state = self._pool_states[id(view)] = _PoolState(view, candidates, offer_id)
        return state

    def _solve_pools(self, states: list[_PoolState]) -> list[Choice] | SearchError | None:
        key = tuple([state.offer_id for state in states])
        if key not in self._solutions:
            search = self._search_type(
                self.requests.options, self.requests.requests, [self._offers[index] for index in key]
            )
            try:
                self._solutions.put(key, search.find_solution())
            except SearchError as error:
                self._solutions.put(key, error.with_traceback(None))
        return self._solutions[key]
