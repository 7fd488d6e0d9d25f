"""Compares the scheduler with one case recorded from kube-scheduler."""

from types import SimpleNamespace

import msgspec

from berth.api.meta.quantities import parse_resource_list
from berth.api.types.devices import EXTENDED_CLAIM_ANNOTATION, Allocation, ResourceClaim
from berth.api.types.pods import Pod
from reference import parity
from reference.oracle import EXTENDED_CLAIM_KEY
from tests.scheduler.loading import load_cluster_and_scheduler, to_recording_format


def compute_allocations(scheduler, pod, node_name):
    """Return the allocations that `pod` gets if the tie between the best nodes is broken in favour of `node_name`."""
    scheduler.tie_breaker = SimpleNamespace(choice=lambda rows: scheduler.cache.infos[node_name].row)
    reservations = scheduler.schedule_pod(pod).reservations
    scheduler.tie_breaker = None
    written = [write.updated for reservation in reservations for write in reservation.writes]
    return {
        EXTENDED_CLAIM_KEY if EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations else claim.key: (
            normalize_allocation(msgspec.to_builtins(claim.status.allocation))
        )
        for claim in written
        if isinstance(claim, ResourceClaim)
    }


def normalize_allocation(document):
    allocation = msgspec.convert(document, Allocation)
    allocation.allocation_timestamp = None
    for result in allocation.devices.results:
        result.share_id = ""
        result.consumed_capacity = parse_resource_list(result.consumed_capacity)  # 4G may be written as 3906250Ki
    return msgspec.json.decode(msgspec.json.encode(allocation))


def has_defined_device_order(case):
    """Before 1.36 kube-scheduler searches the slices of a node in random order. Only `device-search` has several."""
    return parity.get_case_version(case) >= "1.36" or not case["name"].startswith("device-search")


def iter_result_pairs(case):
    """Yield each pod key of `case`, with berth's result and the recorded one in the same format."""
    cluster, scheduler = load_cluster_and_scheduler(case["objects"], case["config"], parity.get_case_version(case))
    for key, recorded in case["expected"].items():
        pod = cluster.store.get(Pod, key)
        if pod.spec.scheduling_gates:  # PreEnqueue rejects it, which only the command reports
            continue
        explanation = scheduler.explain_pod(pod)
        actual, expected = parity.normalize_result(to_recording_format(explanation)), parity.normalize_result(recorded)
        if (devices := recorded.get("devices")) and actual == expected and has_defined_device_order(case):
            actual["allocations"] = compute_allocations(scheduler, pod, devices["node"])
            expected["allocations"] = {key: normalize_allocation(item) for key, item in devices["allocations"].items()}
        assert scheduler.schedule_pod(pod).node == next(iter(explanation.best), None), f"{case['name']} {key}"
        assert all(explanation.reasons.values()) and explanation.reasons.keys().isdisjoint(explanation.feasible)
        yield key, actual, expected
