"""The device search of releases in which `distinctAttribute` stores only the last value of each request.

Undoing a choice deletes that value, so the solution depends on the branches that failed before, and none is pruned.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from berth.scheduler.plugins.devices.search import Choice, DeviceSearch, Option, PoolOffer


def has_distinct_devices_in_one_request(options: Sequence[Option]) -> bool:
    """Return whether LastValueSearch can differ from DeviceSearch for `options`."""
    return any(is_distinct for option in options if option.device_count != 1 for _, is_distinct in option.constraints)


class LastValueSearch(DeviceSearch):
    def __init__(self, options: Sequence[Option], requests: Sequence[range], offers: Sequence[PoolOffer]) -> None:
        super().__init__(options, requests, offers)
        self._may_prune = False
        self._request_indexes = {option: index for index, request in enumerate(requests) for option in request}
        self._last_values: defaultdict[int, dict[int, Hashable]] = defaultdict(dict)  # by constraint, then request

    def _choose_devices(self, request_index: int, option_index: int, indexes: list[int], count: int) -> bool:
        if not count:
            return self._solve_requests(request_index + 1)
        self._count_step(option_index)
        for position, index in enumerate(indexes):
            if self._is_usable(choice := Choice(option_index, index)):
                self._raise_selector_error(choice)
                self._apply_choice(choice, 1)
                if self._choose_devices(request_index, option_index, indexes[position + 1 :], count - 1):
                    return True
                self._apply_choice(choice, -1)
        return False

    def _satisfies_constraints(self, choice: Choice) -> bool:
        """A violated constraint undoes the choice in the constraints before it."""
        constraints = self._options[choice.option_index].constraints
        for position, (constraint_index, is_distinct) in enumerate(constraints):
            value = self._candidates[choice.candidate_index].attributes[constraint_index]
            values = self._constraint_values.get(constraint_index)
            if is_distinct:
                values = list(self._last_values[constraint_index].values())
            if value is None or (values and (value in values) == is_distinct):
                for earlier_index, _ in constraints[:position]:
                    self._last_values[earlier_index].pop(self._request_indexes[choice.option_index], None)
                return False
        return True

    def _apply_choice(self, choice: Choice, sign: int) -> None:
        super()._apply_choice(choice, sign)
        request_index, candidate = self._request_indexes[choice.option_index], self._candidates[choice.candidate_index]
        for constraint_index, _ in self._options[choice.option_index].constraints:
            if sign > 0:
                self._last_values[constraint_index][request_index] = candidate.attributes[constraint_index]
            else:
                self._last_values[constraint_index].pop(request_index, None)
