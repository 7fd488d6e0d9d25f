"""Why the claims of a pod cannot be allocated on one node: the request, and the selector, taint or holder at fault."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from berth.api.formatting import format_truncated_list
from berth.api.releases import Feature
from berth.api.types.devices import MAX_DEVICES_PER_CLAIM, DeviceSelector, ResourceClaim
from berth.scheduler.framework.reasons import FailureCause, FailureReason, InsufficientDevices
from berth.scheduler.plugins.devices.lister import DeviceLister
lazy from berth.scheduler.plugins.devices.pools import PoolDevice, PoolView
lazy from berth.scheduler.plugins.devices.requests import RequestSet, build_offer
lazy from berth.scheduler.plugins.devices.search import DeviceSearch, Option, PoolOffer, SearchError, SearchFailure

PLUGIN_NAME = "DynamicResources"
_MAX_HOLDERS_NAMED = 3


def explain_node(
    lister: DeviceLister, requests: RequestSet, claims: Sequence[ResourceClaim], row: int
) -> Iterator[FailureReason]:
    """Yield a reason for each request that fails by itself, or else one for the requests together."""
    all_views = lister.list_node_views(row)
    skips_incomplete = Feature.SKIP_UNUSABLE_POOLS in lister.cache.release
    views = [view for view in all_views if not view.invalid_reason and not (view.is_incomplete and skips_incomplete)]
    for view in all_views:
        if view.invalid_reason or view.is_incomplete:
            text = (
                f"the pool {view.pool} is {f'invalid: {view.invalid_reason}' if view.invalid_reason else 'incomplete'}"
            )
            yield FailureReason(PLUGIN_NAME, text, FailureCause.DEVICE_POOL, str(view.pool))
    offers = [build_offer(view, requests.list_candidates(view), lister.usage.get(view.pool, {})) for view in views]
    failing = [
        request
        for request in requests.requests
        if not any(_can_meet_option(requests, index, requests.options[index], offers) for index in request)
    ]
    option_indexes = [option_index for request in failing for option_index in request]
    if not failing:
        try:
            if DeviceSearch(requests.options, requests.requests, offers).find_solution() is not None:
                return  # only the state of a pool rejects the node
        except SearchError as error:
            if error.failure in (SearchFailure.SELECTOR_ERROR, SearchFailure.CONSTRAINT_ERROR):
                option_indexes = [error.choice.option_index]
        if not option_indexes:
            yield from _explain_conflict(lister, requests, claims, views, offers)
    for option_index in option_indexes:
        yield _explain_alternative(lister, requests, option_index, claims, row, views, offers)


def _explain_conflict(
    lister: DeviceLister,
    requests: RequestSet,
    claims: Sequence[ResourceClaim],
    views: list[PoolView],
    offers: list[PoolOffer],
) -> Iterator[FailureReason]:
    """Explain requests that can each be met alone: by their constraints, or else by too few devices for all."""
    unconstrained = [option._replace(constraints=()) for option in requests.options]
    if requests.constraint_attributes and _has_solution(unconstrained, requests.requests, offers):
        for claim in (claim for claim in claims if claim.spec.devices.constraints):
            devices = claim.spec.devices
            attributes = " and ".join(item.match_attribute or item.distinct_attribute for item in devices.constraints)
            names = ", ".join(request.name for request in devices.requests)
            text = f"no free devices for the requests {names} together meet the constraint on {attributes}"
            yield FailureReason(PLUGIN_NAME, text, FailureCause.DEVICE_CONSTRAINT, InsufficientDevices(claim, "", 0, 0))
        return
    names = ", ".join(requests.alternatives[request[0]].name.partition("/")[0] for request in requests.requests)
    holders = _list_holders(lister, [device for view in views for device, _ in requests.list_candidates(view)])
    text = f"the device requests {names} can each be met here, but not all together{_format_holders(holders)}"
    largest = max(
        (requests.alternatives[request[-1]] for request in requests.requests), key=lambda item: item.spec.count
    )
    count = largest.spec.count
    insufficient_devices = InsufficientDevices(
        claims[largest.claim_index], largest.name, count, count - 1, holders=tuple(holders)
    )
    yield FailureReason(
        PLUGIN_NAME, text, FailureCause.DEVICES_IN_USE if holders else FailureCause.NO_DEVICES, insufficient_devices
    )


def _explain_alternative(
    lister: DeviceLister,
    requests: RequestSet,
    option_index: int,
    claims: Sequence[ResourceClaim],
    row: int,
    views: list[PoolView],
    offers: list[PoolOffer],
) -> FailureReason:
    """Apply the tests in the allocator's order, and report the first after which too few devices remain."""
    alternative, option = requests.alternatives[option_index], requests.options[option_index]
    class_name, needed_count = alternative.device_class.key, option.device_count or 1
    claim = claims[alternative.claim_index]
    request = (
        f"{alternative.name} of claim {claim.metadata.name}"
        if len(claims) > 1 and claim.metadata.name
        else alternative.name
    )

    def build_reason(cause: FailureCause, available_count: int, detail: str, **subject: Any) -> FailureReason:
        amount = (
            "all matching devices"
            if option.device_count is None
            else f"{option.device_count} device{'s' * (option.device_count != 1)}"
        )
        text = f"the request {request} needs {amount} of class {class_name}, and {detail}"
        insufficient_devices = InsufficientDevices(claim, alternative.name, needed_count, available_count, **subject)
        return FailureReason(PLUGIN_NAME, text, cause, insufficient_devices)

    if needed_count > MAX_DEVICES_PER_CLAIM:
        detail = f"a claim can have at most {MAX_DEVICES_PER_CLAIM}"
        return build_reason(FailureCause.NO_DEVICES, MAX_DEVICES_PER_CLAIM, detail)
    rejections = [(device, alternative.find_rejecting_selector(device)) for view in views for device in view.devices]
    for device, item in rejections:
        is_examined = option.device_count is None or device.spec.name not in lister.usage.get(device.pool, {})
        if item and item.error and is_examined:  # this ends the search, however many devices match
            selectors = (alternative.device_class.spec if item.is_class_selector else alternative.spec).selectors
            selector_text = format_selector(selectors[item.selector_index])
            detail = f"the {'class ' * item.is_class_selector}selector {selector_text} fails on {device} ({item.error})"
            index = None if item.is_class_selector else item.selector_index
            return build_reason(FailureCause.DEVICE_SELECTOR, 0, detail, selector_index=index)
    rejections = [
        (device, selector) for device, selector in rejections if not (selector and selector.is_class_selector)
    ]
    if len(rejections) < needed_count:
        detail = f"the node has {len(rejections) or 'none'}"
        detail += " in its other pools" * (len(views) < len(lister.list_node_views(row)))
        return build_reason(FailureCause.NO_DEVICES, len(rejections), detail)
    for index, selector_spec in enumerate(alternative.spec.selectors):
        rejections = [(device, item) for device, item in rejections if item is None or item.selector_index > index]
        if len(rejections) < needed_count:
            detail = f"the selector {format_selector(selector_spec)} matches {len(rejections) or 'none'} here"
            return build_reason(FailureCause.DEVICE_SELECTOR, len(rejections), detail, selector_index=index)
    devices = [device for device, _ in rejections if alternative.compute_demands(device) is not None]
    if len(devices) < needed_count:
        amounts = alternative.spec.capacity.requests.items() if alternative.spec.capacity else ()
        capacity = ", ".join(f"{name} {amount}" for name, amount in amounts) or "that it consumes by default"
        detail = f"{len(devices) or 'none'} here can give the capacity {capacity}"
        return build_reason(FailureCause.DEVICE_CAPACITY, len(devices), detail)
    needed_count = option.device_count or len(devices)
    taints = {str(device): taint for device in devices if (taint := alternative.find_untolerated_taint(device))}
    devices = [device for device in devices if str(device) not in taints]
    if len(devices) < needed_count:
        device_name, taint = next(iter(taints.items()))
        detail = f"it does not tolerate the taint {taint} of {device_name}"
        return build_reason(FailureCause.DEVICE_TAINT, len(devices), detail, taint=taint)
    holders = _list_holders(lister, devices)
    unconstrained = option._replace(constraints=())
    if option.constraints and _can_meet_option(requests, option_index, unconstrained, offers):
        attributes = " and ".join(requests.constraint_attributes[index] for index, _ in option.constraints)
        return build_reason(
            FailureCause.DEVICE_CONSTRAINT, 0, f"no such set is free that meets the constraint on {attributes}"
        )
    free_count = next(
        (
            count
            for count in range(min(needed_count, len(devices)) - 1, 0, -1)
            if _can_meet_option(requests, option_index, unconstrained._replace(device_count=count), offers)
        ),
        0,
    )
    detail = f"{free_count} of {len(devices)} can be allocated{_format_holders(holders)}"
    return build_reason(FailureCause.DEVICES_IN_USE, free_count, detail, holders=tuple(holders))


def _can_meet_option(requests: RequestSet, option_index: int, option: Option, offers: list[PoolOffer]) -> bool:
    options = [option if index == option_index else other for index, other in enumerate(requests.options)]
    return _has_solution(options, [range(option_index, option_index + 1)], offers)


def _has_solution(options: list[Option], requests: list[range], offers: list[PoolOffer]) -> bool:
    return _run_search(tuple(options), tuple(requests), tuple(offers))


@lru_cache(maxsize=256)  # equal nodes repeat the same searches
def _run_search(options: tuple[Option, ...], requests: tuple[range, ...], offers: tuple[PoolOffer, ...]) -> bool:
    try:
        return DeviceSearch(options, requests, offers).find_solution() is not None
    except SearchError:
        return False


def _list_holders(lister: DeviceLister, devices: list[PoolDevice]) -> list[ResourceClaim]:
    """Return the claims that hold one of `devices`, or hold counters that one of them needs."""
    claim_keys: set[str] = set()
    for device in devices:
        for name, holders in lister.usage.get(device.pool, {}).items():
            if name == device.spec.name or device.spec.consumes_counters:
                claim_keys.update(holders)
    return [lister.claims[key] for key in sorted(claim_keys)]


def format_selector(selector: DeviceSelector) -> str:
    """Return the expression of `selector` on one line, in parentheses."""
    return f"({' '.join(selector.cel.expression.split())})"


def _format_holders(holders: list[ResourceClaim]) -> str:
    names = list(dict.fromkeys(map(_describe_holder, holders)))
    return f": in use by {format_truncated_list(names, _MAX_HOLDERS_NAMED)}" if names else ""


def _describe_holder(claim: ResourceClaim) -> str:
    pods = [consumer.name for consumer in claim.status.reserved_for if consumer.resource == "pods"]
    return f"pod {claim.metadata.namespace}/{pods[0]}" if pods else f"claim {claim.key}"
