"""Each vectorized computation over all nodes equals a loop over the nodes."""

import random

import numpy as np
import pytest

from berth.api.codec import from_document
from berth.api.releases import LATEST_RELEASE
from berth.api.types.nodes import Toleration, find_toleration
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.cache.arrays import SCORE_DTYPE
from berth.scheduler.plugins.resources.ufunc_replay import UfuncReplay
from berth.scheduler.plugins.volumes.claim_matching import match_claims
from berth.scheduler.plugins.volumes.lister import VolumeLister
from berth.scheduler.plugins.volumes.volume_index import can_bind_available_volume, get_volume_capacity
from berth.scheduler.plugins.volumes.volume_topology import get_volume_selector
from berth.scheduler.scheduler import Scheduler
from reference.random_clusters import build_manifest
from reference.workloads import ZONE
from tests.scheduler.builders import build_node, build_pod

NODE_NAMES, ACCESS_MODES = "abcdef", ["ReadWriteOnce", "ReadWriteMany"]
EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"]


def add_object(scheduler, document):
    scheduler.observe_change(None, obj := from_document(document))
    return obj


def build_random_volume(name, rng):
    key, values = rng.choice(
        [(HOSTNAME_LABEL, rng.sample(NODE_NAMES, 1)), (HOSTNAME_LABEL, rng.sample(NODE_NAMES, 2)), (ZONE, ["0"])]
    )
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]
    spec = {"capacity": {"storage": rng.randint(1, 4)}, "accessModes": ACCESS_MODES[: rng.randint(1, 2)]}
    spec |= {
        "storageClassName": "local",
        "nodeAffinity": rng.choice([None, *[{"required": {"nodeSelectorTerms": terms}}] * 5]),
    }
    return build_manifest("PersistentVolume", name, spec=spec)


def build_random_claim(name, rng):
    spec = {"resources": {"requests": {"storage": rng.randint(1, 4)}}, "accessModes": [rng.choice(ACCESS_MODES)]}
    return build_manifest("PersistentVolumeClaim", name, spec=spec | {"storageClassName": "local"})


@pytest.mark.parametrize("seed", range(10))
def test_each_claim_takes_the_smallest_volume_that_remains_on_each_node(seed):
    rng, scheduler = random.Random(seed), Scheduler(LATEST_RELEASE)
    add_object(
        scheduler,
        build_manifest("StorageClass", "local", "storage.k8s.io/v1", volumeBindingMode="WaitForFirstConsumer"),
    )
    for index, name in enumerate(NODE_NAMES):
        add_object(scheduler, build_node(name, labels={ZONE: str(index % 2)}))
    volumes = [add_object(scheduler, build_random_volume(f"v{index}", rng)) for index in range(20)]
    nodes, lister = scheduler.cache.update_node_table(), scheduler.listers[VolumeLister]
    stored_volumes = lister.volumes
    for _ in range(30):
        names = [
            add_object(scheduler, build_random_claim(f"c{index}", rng)).metadata.name
            for index in range(rng.randint(1, 3))
        ]
        mounts = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
        matches = match_claims(lister, from_document(build_pod(volumes=mounts)))
        for row in range(nodes.size):
            remaining = [
                volume for volume in stored_volumes.values() if nodes.match_selector(get_volume_selector(volume))[row]
            ]
            for claim, candidates, chosen_indexes in matches:
                bindable = [volume for volume in remaining if can_bind_available_volume(volume, claim)]
                expected = min(bindable, key=lambda volume: (get_volume_capacity(volume), volume.key), default=None)
                assert (candidates[chosen_indexes[row]] if chosen_indexes[row] >= 0 else None) is expected
                remaining = [volume for volume in remaining if volume is not expected]
        changed_volume = rng.choice(volumes)
        if rng.random() < 0.1:
            add_object(scheduler, build_random_volume(changed_volume.key, rng))
        else:
            scheduler.observe_change(changed_volume, None if changed_volume.key in stored_volumes else changed_volume)


@pytest.mark.parametrize("seed", range(10))
def test_untolerated_taints_are_counted_on_each_node(seed):
    rng, scheduler = random.Random(seed), Scheduler(LATEST_RELEASE)
    all_taints = [
        {"key": key, "value": value, "effect": effect} for key in "xy" for value in ("", "1") for effect in EFFECTS
    ]
    nodes = [
        add_object(scheduler, build_node(name, taints=rng.sample(all_taints, rng.randint(0, 4)))) for name in NODE_NAMES
    ]
    scheduler.cache.update_node_table()
    choices = (["", "x", "y"], ["", "Equal", "Exists"], ["", "1"], ["", *EFFECTS])
    for _ in range(50):
        tolerations = tuple(Toleration(*map(rng.choice, choices)) for _ in range(rng.randint(0, 3)))
        effects = rng.sample(EFFECTS, 2)
        expected = [
            sum(taint.effect in effects and not find_toleration(taint, tolerations) for taint in node.spec.taints)
            for node in nodes
        ]
        assert scheduler.cache.taints.count_untolerated(tolerations, *effects).tolist() == expected


def test_replays_that_share_buffers_read_current_inputs_and_do_not_overwrite_results():
    def compute_scores(column, scalar):
        return (np.minimum((column + scalar) / 3, 9.0) * column).astype(SCORE_DTYPE) // 2

    rng, buffer_pool = np.random.default_rng(0), []
    columns = rng.random((2, 50))
    replays = [
        UfuncReplay(lambda watch, scalars, column=column: compute_scores(watch(column), *scalars), 1, buffer_pool)
        for column in columns
    ]
    for scalar in (0.0, 2.5, -7.0):
        columns[:] = rng.random((2, 50)) * 40
        results = [replay.run([scalar]) for replay in replays]
        assert np.array_equal(results, compute_scores(columns, scalar))
