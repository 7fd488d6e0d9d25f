"""The device search is bounded, and its pruning never changes the solution."""

import itertools
import random

import pytest

from berth.scheduler.plugins.devices.search import (
    Candidate,
    DeviceSearch,
    Eligibility,
    Option,
    PoolOffer,
    SearchError,
    SearchFailure,
)
from reference.device_clusters import API_VERSION, GPU_DRIVER
from reference.random_clusters import build_manifest
from tests.scheduler.builders import build_node, build_pod
from tests.scheduler.loading import explain_pod


def build_cluster(devices, requests):
    pool = {"name": "a", "generation": 1, "resourceSliceCount": 1}
    slice_spec = {"driver": GPU_DRIVER, "nodeName": "a", "pool": pool, "devices": devices}
    return [
        build_node(),
        build_manifest("DeviceClass", "gpu", API_VERSION, spec={}),
        build_manifest("ResourceSlice", "a", API_VERSION, spec=slice_spec),
        build_manifest("ResourceClaim", "gpus", API_VERSION, spec={"devices": {"requests": requests}}),
        build_pod(resourceClaims=[{"name": "gpus", "resourceClaimName": "gpus"}]),
    ]


def build_requests(*counts):
    return [{"name": f"r{i}", "exactly": {"deviceClassName": "gpu", "count": count}} for i, count in enumerate(counts)]


def search_exhaustively(options, requests, candidates, free_counter, chosen=()):
    """Return the first solution in depth-first order as (option index, candidate index) pairs, or None."""
    used = [index for _, index in chosen]
    values = [candidates[index].attributes[0] for option, index in chosen if options[option].constraints]
    is_distinct = any(is_distinct for option in options for _, is_distinct in option.constraints)
    if (
        len(set(used)) < len(used)
        or sum(candidates[index].counters[0][1] for index in used) > free_counter
        or len(set(values)) != (len(values) if is_distinct else min(len(values), 1))
    ):
        return None
    if not requests:
        return list(chosen)
    for option in requests[0]:
        usable = [
            index
            for index, candidate in enumerate(candidates)
            if candidate.eligibility[option] is Eligibility.ELIGIBLE and not candidate.is_allocated
        ]
        for indexes in itertools.combinations(usable, options[option].device_count):
            extended = (*chosen, *((option, index) for index in indexes))
            if solution := search_exhaustively(options, requests[1:], candidates, free_counter, extended):
                return solution
    return None


def test_pruning_keeps_the_first_solution():
    solved_count = 0
    for seed in range(300):
        rng = random.Random(seed)
        constraint, requests = (0, rng.random() < 0.5), [range(2), range(2, 3), range(3, 5)]
        options = [Option(0, rng.randint(1, 2), False, rng.choice([(), (constraint,)])) for _ in range(5)]
        candidates = [
            Candidate(
                tuple(rng.choices([Eligibility.ELIGIBLE, Eligibility.MISMATCH], [6, 1], k=len(options))),
                rng.random() < 0.15,
                (rng.randrange(3),),
                None,
                (),
                ((0, rng.randint(1, 2)),),
            )
            for _ in range(6)
        ]
        free_counter = rng.randint(4, 10)
        solution = DeviceSearch(options, requests, [PoolOffer(tuple(candidates), (free_counter,))]).find_solution()
        assert solution == search_exhaustively(options, requests, candidates, free_counter), seed
        solved_count += solution is not None
    assert 50 < solved_count < 250


def test_too_few_devices_fail_without_reaching_the_step_limit():
    devices = [{"name": f"gpu-{index}"} for index in range(31)]
    message = explain_pod(build_cluster(devices, build_requests(8, 8, 8, 8)), "1.37").message
    assert "1 cannot allocate all claims." in message


@pytest.mark.parametrize("version", ["1.34", "1.37"])
def test_a_claim_may_request_32_devices(version):
    devices = [{"name": f"gpu-{index}"} for index in range(40)]
    assert explain_pod(build_cluster(devices, build_requests(16, 16)), version).feasible == ["a"]
    message = explain_pod(build_cluster(devices, build_requests(16, 17)), version).message
    assert message.endswith("claim default/gpus: number of requested devices 33 exceeds the claim limit of 32")


def test_the_step_limit_ends_an_exponential_search():
    """Any 15 of the devices fit the counter and no 16 do, and no two devices are interchangeable."""
    candidates = [Candidate((Eligibility.ELIGIBLE,), False, (), None, (), ((0, 1000 + index),)) for index in range(32)]
    search = DeviceSearch([Option(0, 16, False, ())], [range(1)], [PoolOffer(tuple(candidates), (16_000,))])
    with pytest.raises(SearchError) as error:
        search.find_solution()
    assert error.value.failure is SearchFailure.TIMEOUT


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.35", "0/1 nodes are available: 1 timed out trying to allocate devices."),
        ("1.36", 'running "DynamicResources" filter plugin: node a: timed out trying to allocate devices'),
    ],
)
def test_a_timeout_is_an_error_from_1_36(version, expected, monkeypatch):
    monkeypatch.setattr("berth.scheduler.plugins.devices.search._MAX_STEPS", 1)
    devices = [{"name": f"gpu-{index}"} for index in range(2)]
    assert explain_pod(build_cluster(devices, build_requests(2)), version).message.startswith(expected)
