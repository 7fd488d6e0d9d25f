"""The requests of a pod's unallocated claims, and how each device relates to them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.api.meta.quantities import Quantity, parse_milli
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.devices import DeviceCapacity, DeviceClass, DeviceResult, DeviceSubRequest, ResourceClaimSpec
from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, Taint, find_toleration
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.plugins.devices.pools import CounterId, PoolDevice, PoolView, list_consumed_counters
from berth.scheduler.plugins.devices.search import Candidate, Eligibility, Option, PoolOffer
from berth.scheduler.plugins.devices.selectors import SelectorError
lazy from berth.scheduler.plugins.devices.attribute_references import find_attribute_names

type DeviceUsage = Mapping[str, Mapping[str, list[DeviceResult]]]  # by device name, then claim key


class RejectingSelector(NamedTuple):
    is_class_selector: bool
    selector_index: int
    error: SelectorError | None


class Alternative(NamedTuple):
    """A request with `exactly`, or one entry of its `firstAvailable`."""

    claim_index: int
    name: str
    spec: DeviceSubRequest
    device_class: DeviceClass
    rank: int | None  # its index in `firstAvailable`

    def find_rejecting_selector(self, device: PoolDevice) -> RejectingSelector | None:
        """Return the first selector, of the class and then of the request, that is not true for `device`."""
        for is_class_selector, selectors in ((True, self.device_class.spec.selectors), (False, self.spec.selectors)):
            for index, selector in enumerate(selectors):
                if (result := device.selector_input.evaluate_selector(selector.cel.expression)) is not True:
                    return RejectingSelector(is_class_selector, index, result or None)
        return None

    def find_untolerated_taint(self, device: PoolDevice) -> Taint | None:
        blocking = (taint for taint in device.taints if taint.effect in (NO_SCHEDULE, NO_EXECUTE))
        return next((taint for taint in blocking if find_toleration(taint, self.spec.tolerations) is None), None)

    def compute_demands(self, device: PoolDevice) -> tuple[int, ...] | None:
        """Return what one allocation consumes of each capacity of `device`, or None if it can never be met."""
        requests, capacities = self.spec.capacity.requests if self.spec.capacity else {}, device.spec.capacity
        if not requests.keys() <= capacities.keys():
            return None
        demands = []
        for name, capacity in capacities.items():
            demand = _round_up_request(requests.get(name), capacity)
            if demand is None or demand > parse_milli(capacity.value):
                return None
            demands.append(demand)
        return tuple(demands)


class RequestSet:
    """Every class that `specs` name must be in `classes`. Indexes into `alternatives` and `options` are the same."""

    def __init__(
        self, specs: Sequence[ResourceClaimSpec], classes: Mapping[str, DeviceClass], release: KubernetesRelease
    ) -> None:
        reverts = Feature.ALL_DEVICES_IN_ALTERNATIVES not in release
        self.alternatives: list[Alternative] = []
        self.options: list[Option] = []
        self.requests: list[range] = []
        self.constraint_attributes: list[str] = []
        for claim_index, spec in enumerate(specs):
            constraints = list(enumerate(spec.devices.constraints, len(self.constraint_attributes)))
            self.constraint_attributes += [item.match_attribute or item.distinct_attribute for _, item in constraints]
            for request in spec.devices.requests:
                first_index = len(self.options)
                for rank, (name, subrequest) in enumerate(request.list_alternatives()):
                    device_class, is_ranked = classes[subrequest.device_class_name], request.exactly is None
                    self.alternatives.append(
                        Alternative(claim_index, name, subrequest, device_class, rank if is_ranked else None)
                    )
                    applied = tuple(
                        (index, not constraint.match_attribute)
                        for index, constraint in constraints
                        if not constraint.requests or name in constraint.requests or request.name in constraint.requests
                    )
                    count = None if subrequest.allocation_mode == "All" else subrequest.count or 1
                    omits = count is None and Feature.ALL_INCLUDES_EXHAUSTED_DEVICES not in release
                    self.options.append(Option(claim_index, count, subrequest.admin_access, applied, reverts, omits))
                if len(self.options) > first_index:
                    self.requests.append(range(first_index, len(self.options)))
        self.has_ranks = any(alternative.rank is not None for alternative in self.alternatives)
        self.attribute_names = self._find_attribute_names()
        self._candidates: BoundedCache[bytes, list[tuple[int, Candidate]]] = BoundedCache()  # by a view's signature

    def list_candidates(self, view: PoolView) -> list[tuple[PoolDevice, Candidate]]:
        """Return the devices of `view` that some alternative may select, each as a candidate in an unused pool."""
        signature, devices = view.get_signature(self.attribute_names), view.devices
        if (candidates := self._candidates.get(signature)) is None:
            candidates = self._candidates.put(signature, list(self._generate_candidates(view)))
        return [(devices[index], candidate) for index, candidate in candidates]

    def _find_attribute_names(self) -> frozenset[str] | None:
        """Return the attributes that any selector or constraint reads, or None if that may be all of them."""
        names = frozenset(name.rpartition("/")[2] for name in self.constraint_attributes)
        for alternative in self.alternatives:
            for selector in (*alternative.device_class.spec.selectors, *alternative.spec.selectors):
                if (selector_names := find_attribute_names(selector.cel.expression)) is None:
                    return None
                names |= selector_names
        return names

    def _generate_candidates(self, view: PoolView) -> Iterator[tuple[int, Candidate]]:
        counter_indexes = {counter: index for index, counter in enumerate(view.counters)}
        for device_index, device in enumerate(view.devices):
            evaluations = [self._evaluate_device(alternative, device) for alternative in self.alternatives]
            if all(eligibility is Eligibility.MISMATCH for eligibility, _ in evaluations):
                continue
            spec, is_shared = device.spec, device.spec.allow_multiple_allocations
            yield (
                device_index,
                Candidate(
                    tuple(eligibility for eligibility, _ in evaluations),
                    False,
                    tuple(map(device.get_attribute, self.constraint_attributes)),
                    tuple(parse_milli(capacity.value) for capacity in spec.capacity.values()) if is_shared else None,
                    tuple(demands for _, demands in evaluations) if is_shared else (),
                    tuple((counter_indexes[counter], amount) for counter, amount in list_consumed_counters(spec)),
                ),
            )

    def _evaluate_device(self, alternative: Alternative, device: PoolDevice) -> tuple[Eligibility, tuple[int, ...]]:
        if selector := alternative.find_rejecting_selector(device):
            return Eligibility.SELECTOR_ERROR if selector.error else Eligibility.MISMATCH, ()
        demands = alternative.compute_demands(device)
        if demands is None:
            return Eligibility.MISMATCH, ()
        is_untolerated = device.taints and alternative.find_untolerated_taint(device)
        return Eligibility.UNTOLERATED if is_untolerated else Eligibility.ELIGIBLE, demands


def build_offer(view: PoolView, candidates: Sequence[tuple[PoolDevice, Candidate]], usage: DeviceUsage) -> PoolOffer:
    """Return `candidates` and the counters of their pool, less what `usage` has taken."""
    free_counters: dict[CounterId, int] = view.counters.copy() if candidates else {}
    for spec in view.all_devices if free_counters else ():
        for counter, amount in list_consumed_counters(spec) if spec.name in usage else ():
            free_counters[counter] -= amount
    remaining = [
        _subtract_usage(device, candidate, usage[device.spec.name]) if device.spec.name in usage else candidate
        for device, candidate in candidates
    ]
    return PoolOffer(tuple(remaining), tuple(free_counters.values()))


def _subtract_usage(device: PoolDevice, candidate: Candidate, holders: Mapping[str, list[DeviceResult]]) -> Candidate:
    results = [result for claim_results in holders.values() for result in claim_results]
    if candidate.free_capacity is None or not all(result.share_id for result in results):
        return Candidate(candidate.eligibility, True, *candidate[2:])
    free_capacity = tuple(
        capacity - sum(parse_milli(result.consumed_capacity.get(name, 0)) for result in results)
        for name, capacity in zip(device.spec.capacity, candidate.free_capacity, strict=True)
    )
    return candidate._replace(free_capacity=free_capacity, counters=())


def _round_up_request(request: Quantity | None, capacity: DeviceCapacity) -> int | None:
    """Apply the request policy of `capacity`, whose steps are counted in whole units. None means no fit."""
    policy = capacity.request_policy
    if request is None:
        return parse_milli(capacity.value if policy is None or policy.default is None else policy.default)
    amount = parse_milli(request)
    if policy is not None and policy.valid_range is not None:
        valid_range = policy.valid_range
        minimum = parse_milli(valid_range.min)
        if amount >= minimum and valid_range.step is not None:
            start, step, units = (-(-milli // 1000) for milli in (minimum, parse_milli(valid_range.step), amount))
            amount = (start - (start - units) // max(step, 1) * step) * 1000
        amount = max(amount, minimum)
        return amount if valid_range.max is None or amount <= parse_milli(valid_range.max) else None
    if policy is not None and policy.valid_values:
        return next((value for value in map(parse_milli, policy.valid_values) if value >= amount), None)
    return amount
