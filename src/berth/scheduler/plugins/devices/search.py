"""The search for devices on one node. It is a pure function of plain values, so that equal nodes share one result.

It returns the solution that kube-scheduler finds: the first in depth-first order over requests, their alternatives,
and devices. Three rules prune only branches that hold no solution, and so make an impossible request fail quickly.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from berth.api.types.devices import MAX_DEVICES_PER_CLAIM

_MAX_STEPS = 20_000  # replaces kube-scheduler's timeout of ten seconds


class Eligibility(Enum):
    MISMATCH = auto()  # a selector rejects the device, or it could never meet the capacity request
    SELECTOR_ERROR = auto()
    UNTOLERATED = auto()
    ELIGIBLE = auto()


class Option(NamedTuple):
    """One way to satisfy one request."""

    claim_index: int
    device_count: int | None  # None means all matching devices
    has_admin_access: bool
    constraints: tuple[tuple[int, bool], ...]  # the index of each that applies, and whether values must be distinct
    # A defect of older releases: after one device, a request for all of them continues as the first alternative.
    reverts_to_first_option: bool = False
    # In older releases, a request for all devices omits a shared one whose free capacity is too small.
    omits_exhausted_devices: bool = False


class Candidate(NamedTuple):
    """All that the search reads of a device. Amounts are in thousandths."""

    eligibility: tuple[Eligibility, ...]  # by option
    is_allocated: bool  # exclusively
    attributes: tuple[Hashable, ...]  # by constraint; None if the device lacks the attribute
    free_capacity: tuple[int, ...] | None  # None unless the device allows multiple allocations
    demands: tuple[tuple[int, ...], ...]  # by option, then like `free_capacity`
    counters: tuple[tuple[int, int], ...]  # what a first allocation takes from its pool, by counter index


class PoolOffer(NamedTuple):
    candidates: tuple[Candidate, ...]
    free_counters: tuple[int, ...]


class Choice(NamedTuple):
    option_index: int
    candidate_index: int  # over the candidates of all pools


class SearchFailure(Enum):
    SELECTOR_ERROR = auto()
    CONSTRAINT_ERROR = auto()  # a request for all devices includes one that violates a constraint
    TOO_MANY_DEVICES = auto()
    TIMEOUT = auto()


class SearchError(Exception):
    """Ends the search. For TOO_MANY_DEVICES, `choice.candidate_index` is the number of devices requested."""

    def __init__(self, failure: SearchFailure, choice: Choice) -> None:
        self.failure, self.choice = failure, choice


def _has_capacity(candidate: Candidate, option_indexes: tuple[int, ...]) -> bool:
    """Return whether the free capacity of `candidate` covers one allocation for each of `option_indexes`."""
    demands = [candidate.demands[index] for index in option_indexes] if candidate.free_capacity else []
    return all(sum(amounts) <= free for free, *amounts in zip(candidate.free_capacity or (), *demands, strict=False))


class DeviceSearch:
    """`requests` lists, for each request of each claim, the indexes of its `options` in order of preference."""

    def __init__(self, options: Sequence[Option], requests: Sequence[range], offers: Sequence[PoolOffer]) -> None:
        self._options, self._requests = options, requests
        self._candidates = [candidate for offer in offers for candidate in offer.candidates]
        self._pool_indexes = [index for index, offer in enumerate(offers) for _ in offer.candidates]
        self._free_counters = [list(offer.free_counters) for offer in offers]
        self._matches = [
            [
                index
                for index, item in enumerate(self._candidates)
                if item.eligibility[option] is not Eligibility.MISMATCH
                and (not options[option].omits_exhausted_devices or _has_capacity(item, (option,)))
            ]
            for option in range(len(options))
        ]
        # A selector error ends the search only if it is reached, so no branch may be skipped while there is one.
        self._may_prune = not any(Eligibility.SELECTOR_ERROR in item.eligibility for item in self._candidates)
        self._choices: list[Choice] = []
        self._users: list[list[int]] = [[] for _ in self._candidates]  # the options that have chosen each
        self._constraint_values: dict[int, list[Hashable]] = {}
        self._claim_sizes: Counter[int] = Counter()
        self._step_count = 0

    def find_solution(self) -> list[Choice] | None:
        """Return the chosen devices, or None if the requests cannot all be met. Raises SearchError."""
        self._validate_requests()
        return self._choices if self._solve_requests(0) else None

    def _validate_requests(self) -> None:
        for claim_index in dict.fromkeys(self._options[request[0]].claim_index for request in self._requests):
            requests = [request for request in self._requests if self._options[request[0]].claim_index == claim_index]
            for option_index in (index for request in requests for index in request):
                for candidate_index in (
                    self._matches[option_index] if self._options[option_index].device_count is None else ()
                ):
                    self._raise_selector_error(Choice(option_index, candidate_index))
            device_count = sum(min(map(self._get_count, request)) for request in requests)
            if device_count > MAX_DEVICES_PER_CLAIM:
                raise SearchError(SearchFailure.TOO_MANY_DEVICES, Choice(requests[0][0], device_count))

    def _solve_requests(self, request_index: int) -> bool:
        if request_index == len(self._requests):
            return True
        if self._may_prune and request_index + 1 < len(self._requests) and self._lacks_devices(request_index):
            return False
        return any(self._solve_option(request_index, option_index, 0) for option_index in self._requests[request_index])

    def _solve_option(self, request_index: int, option_index: int, chosen_count: int) -> bool:
        """Choose all but the first `chosen_count` devices of an option, then solve the later requests."""
        option, total_count = self._options[option_index], self._get_count(option_index)
        count, matches = max(total_count - chosen_count, 0), self._matches[option_index]
        if not total_count or self._claim_sizes[option.claim_index] + count > MAX_DEVICES_PER_CLAIM:
            return False
        if option.device_count is None:
            return self._choose_all_devices(request_index, option_index, matches[chosen_count:])
        return self._choose_devices(request_index, option_index, matches, count)

    def _choose_devices(self, request_index: int, option_index: int, indexes: list[int], count: int) -> bool:
        """Choose `count` more devices from `indexes`, then solve the later requests."""
        if not count:
            return self._solve_requests(request_index + 1)
        self._count_step(option_index)
        usable = [index for index in indexes if self._is_usable(Choice(option_index, index))]
        if self._may_prune and self._count_choosable(option_index, usable) < count:
            return False
        tried: set[Hashable] = set()
        for position, index in enumerate(usable):
            choice, candidate = Choice(option_index, index), self._candidates[index]
            self._raise_selector_error(choice)
            symmetry_key = (candidate, tuple(self._users[index]), candidate.counters and self._pool_indexes[index])
            if symmetry_key in tried:  # an interchangeable device has already failed here
                continue
            tried.add(symmetry_key)
            self._apply_choice(choice, 1)
            if self._choose_devices(request_index, option_index, usable[position + 1 :], count - 1):
                return True
            self._apply_choice(choice, -1)
        return False

    def _choose_all_devices(self, request_index: int, option_index: int, indexes: list[int]) -> bool:
        choice_count, first_option = len(self._choices), self._requests[request_index][0]
        for index in indexes:
            choice = Choice(option_index, index)
            if not self._is_available(choice):
                break
            if not self._satisfies_constraints(choice):
                raise SearchError(SearchFailure.CONSTRAINT_ERROR, choice)
            if not self._has_free_capacity(choice):
                break
            self._apply_choice(choice, 1)
            if self._options[option_index].reverts_to_first_option and option_index != first_option:
                if self._solve_option(request_index, first_option, 1):
                    return True
                break
        else:
            if self._solve_requests(request_index + 1):
                return True
        while len(self._choices) > choice_count:
            self._apply_choice(self._choices[-1], -1)
        return False

    def _lacks_devices(self, request_index: int) -> bool:
        """Return whether a remaining request is impossible by itself, or all need more devices than they can use."""
        needed_count, usable_by_any, is_countable = 0, set(), True
        for request in self._requests[request_index:]:
            counts = []
            for option_index in request:
                option, matches = self._options[option_index], self._matches[option_index]
                if option.device_count is None:  # it may end the search with an error, which must not be skipped
                    return False
                usable = [index for index in matches if self._is_usable(Choice(option_index, index))]
                if self._count_choosable(option_index, usable) >= option.device_count:
                    counts.append(option.device_count)
                    usable_by_any.update(usable)
                    is_countable &= not option.has_admin_access
            if not counts:
                return True
            needed_count += min(counts)
        is_countable &= all(self._candidates[index].free_capacity is None for index in usable_by_any)
        return is_countable and needed_count > len(usable_by_any)

    def _count_choosable(self, option_index: int, usable: list[int]) -> int:
        """Return an upper bound on how many of `usable` one option can have together."""
        bound = len(usable)
        for constraint_index, is_distinct in self._options[option_index].constraints:
            value_counts = Counter(self._candidates[index].attributes[constraint_index] for index in usable)
            bound = min(bound, len(value_counts) if is_distinct else max(value_counts.values(), default=0))
        return bound

    def _count_step(self, option_index: int) -> None:
        self._step_count += 1
        if self._step_count > _MAX_STEPS:
            raise SearchError(SearchFailure.TIMEOUT, Choice(option_index, 0))

    def _get_count(self, option_index: int) -> int:
        count = self._options[option_index].device_count
        return len(self._matches[option_index]) if count is None else count

    def _raise_selector_error(self, choice: Choice) -> None:
        if self._candidates[choice.candidate_index].eligibility[choice.option_index] is Eligibility.SELECTOR_ERROR:
            raise SearchError(SearchFailure.SELECTOR_ERROR, choice)

    def _is_usable(self, choice: Choice) -> bool:
        """A device with a selector error counts as usable unless it is taken, so that the search reaches the error."""
        if self._candidates[choice.candidate_index].eligibility[choice.option_index] is Eligibility.SELECTOR_ERROR:
            return not self._is_taken(choice)
        return self._is_available(choice) and self._has_free_capacity(choice) and self._satisfies_constraints(choice)

    def _is_taken(self, choice: Choice) -> bool:
        option, candidate = self._options[choice.option_index], self._candidates[choice.candidate_index]
        users = self._users[choice.candidate_index] if candidate.free_capacity is None else ()
        if option.has_admin_access:
            return any(self._options[user].claim_index == option.claim_index for user in users)
        return candidate.is_allocated or bool(users)

    def _is_available(self, choice: Choice) -> bool:
        option_index, index = choice
        candidate = self._candidates[index]
        if candidate.eligibility[option_index] is not Eligibility.ELIGIBLE or self._is_taken(choice):
            return False
        if not (counters := list(self._list_charged_counters(index))):
            return True
        free_counters = self._free_counters[self._pool_indexes[index]]
        return min(free_counters) >= 0 and all(amount <= free_counters[counter] for counter, amount in counters)

    def _has_free_capacity(self, choice: Choice) -> bool:
        option_index, index = choice
        candidate = self._candidates[index]
        return candidate.free_capacity is None or _has_capacity(candidate, (*self._users[index], option_index))

    def _list_charged_counters(self, index: int) -> Iterator[tuple[int, int]]:
        """A shared device consumes its counters once."""
        candidate = self._candidates[index]
        if candidate.free_capacity is None or not self._users[index]:
            yield from candidate.counters

    def _satisfies_constraints(self, choice: Choice) -> bool:
        for constraint_index, is_distinct in self._options[choice.option_index].constraints:
            value = self._candidates[choice.candidate_index].attributes[constraint_index]
            values = self._constraint_values.get(constraint_index)
            if value is None or (values and (value in values) == is_distinct):
                return False
        return True

    def _apply_choice(self, choice: Choice, sign: int) -> None:
        """Make `choice` if `sign` is 1. Undo it, which must be the last one made, if `sign` is -1."""
        option_index, index = choice
        option = self._options[option_index]
        if sign < 0:
            self._choices.pop()
            self._users[index].pop()
        for counter, amount in self._list_charged_counters(index):
            self._free_counters[self._pool_indexes[index]][counter] -= sign * amount
        for constraint_index, _ in option.constraints:
            values = self._constraint_values.setdefault(constraint_index, [])
            values[:] = [*values, self._candidates[index].attributes[constraint_index]] if sign > 0 else values[:-1]
        self._claim_sizes[option.claim_index] += sign
        if sign > 0:
            self._choices.append(choice)
            self._users[index].append(option_index)
