"""A scheduler that is updated incrementally returns the same results as one rebuilt from the final state."""

import copy

import pytest
from msgspec.structs import replace

from berth.api.meta.objects import Namespace
from berth.api.types.nodes import Node, Taint
from berth.api.types.pods import Pod
from berth.api.types.policy import PodDisruptionBudget
from berth.scheduler.scheduler import Scheduler
from berth.simulator.scheduling import SchedulerController
from reference import workloads
from reference.families import FAMILIES, generate_cluster
from reference.random_clusters import EFFECTS, NODE_LABELS, POD_LABELS, RandomCluster
from tests.scheduler.loading import load_cluster_and_scheduler, to_recording_format

DELETION_TIME = "2026-01-02T00:00:00Z"


def replace_metadata(obj, **changes):
    return replace(obj, metadata=replace(obj.metadata, **changes))


def replace_status(obj, **changes):
    return replace(obj, status=replace(obj.status, **changes))


class RandomHistory:
    """Random changes to a random cluster, dispatched to its scheduler one at a time."""

    def __init__(self, family, seed):
        self.rng = RandomCluster(f"{family}-{seed}")
        self.cluster, self.scheduler = load_cluster_and_scheduler(*generate_cluster(family, seed))
        self.store = self.cluster.store
        self.nodes = list(self.store.get_all(Node))
        self.pending_pods = [pod for pod in self.store.get_all(Pod).values() if not pod.node]
        # Objects with the same names and other contents, used as updates.
        other_store = load_cluster_and_scheduler(generate_cluster(family, f"{seed}-other")[0])[0].store
        self.variants = [
            obj
            for obj in (*self.store, *other_store)
            if type(obj) in self.scheduler.watched_kinds and type(obj) is not Pod
        ]
        self.replica_count = 0

    def sample_objects(self, object_type, predicate=lambda _: True):
        matches = sorted(filter(predicate, self.store.get_all(object_type).values()), key=lambda obj: obj.key)
        return [self.rng.choice(matches)] if matches else []

    def build_replica(self, pod):
        self.replica_count += 1
        name = f"{pod.metadata.name}-{self.replica_count}"
        return replace(replace_metadata(pod, name=name, uid=name), key=f"{pod.metadata.namespace}/{name}")

    def apply_random_change(self):
        rng, put = self.rng, self.store.put
        assigned_pods, node_name = self.sample_objects(Pod, lambda pod: pod.node), rng.choice(self.nodes)
        nominated_pods = self.sample_objects(Pod, lambda pod: not pod.node and pod.status.nominated_node_name)
        taints = tuple(Taint(key, "x", rng.choice(EFFECTS)) for key in ["gpu", "spot"] if rng.draw_bool(0.3))
        changes = [
            [replace(self.build_replica(rng.choice(self.pending_pods)), node=node_name)],
            [replace_status(self.build_replica(rng.choice(self.pending_pods)), nominated_node_name=node_name)],
            [replace_status(pod, nominated_node_name=rng.choice([node_name, ""])) for pod in nominated_pods],
            [replace(pod, node=pod.status.nominated_node_name) for pod in nominated_pods],
            [replace_metadata(pod, labels=rng.draw_labels(POD_LABELS)) for pod in assigned_pods + nominated_pods],
            [replace_metadata(pod, deletion_timestamp=DELETION_TIME) for pod in assigned_pods],
            [replace_status(pod, phase="Succeeded") for pod in assigned_pods],
            [replace_status(pod, start_time=f"2026-01-01T00:{rng.randint(0, 59):02}:30Z") for pod in assigned_pods],
            [
                replace_metadata(node, labels=node.metadata.labels | rng.draw_labels(NODE_LABELS))
                for node in self.sample_objects(Node)
            ],
            [
                replace(node, spec=replace(node.spec, taints=taints, unschedulable=rng.draw_bool(0.2)))
                for node in self.sample_objects(Node)
            ],
            [
                replace_metadata(namespace, labels=rng.draw_labels({"team": ["red", "blue"]}))
                for namespace in self.sample_objects(Namespace)
            ],
            [
                replace_status(budget, disruptions_allowed=rng.randint(0, 3))
                for budget in self.sample_objects(PodDisruptionBudget)
            ],
            *([copy.copy(rng.choice(self.variants))] for _ in range(3)),
        ]
        if rng.draw_bool(0.25):
            for obj in self.sample_objects(rng.choice([Pod, Pod, type(rng.choice(self.variants))])):
                self.store.remove(obj)
        else:
            for obj in rng.choice(changes):
                put(obj)
        self.cluster.dispatch_changes()

    def schedule_and_commit(self, pod):
        """Schedule `pod` and store the writes of the result, as SchedulerController does."""
        result = self.scheduler.schedule_pod(pod)
        if result.node:
            self.store.put(replace(pod, node=result.node))
            for reservation in result.reservations:
                for write in reservation.writes:
                    self.store.put(write.updated)
        elif preemption := result.preemption:
            self.store.put(replace_status(pod, nominated_node_name=preemption.node))
            for victim in preemption.victims:
                if self.rng.draw_bool(0.5):
                    self.store.remove(victim)
                else:
                    self.store.put(replace_metadata(victim, deletion_timestamp=DELETION_TIME))
        self.cluster.dispatch_changes()


def rebuild_scheduler(cluster):
    rebuilt = Scheduler(cluster.release, cluster.get_controller(SchedulerController).scheduler.profiles)
    for object_type in rebuilt.watched_kinds:
        for _, obj in sorted(cluster.store.get_all(object_type).items()):
            rebuilt.observe_change(None, obj)
    return rebuilt


def without_hints(result):
    """Hints, readiness checks and patch generators compare by identity, so only the rest of each write is kept."""
    writes = [[replace(write, generate_patches=None) for write in item.writes] for item in result.reservations]
    return replace(result, hints=(), reservations=writes)


def evaluate_pod(scheduler, pod):
    """Return comparable results for `pod`. `schedule_pod` runs first, since `explain_pod` clears the failure cache."""
    result = scheduler.schedule_pod(pod) if not pod.node else None
    explanation = scheduler.explain_pod(pod)
    reason_texts = {node: sorted(reason.text for reason in reasons) for node, reasons in explanation.reasons.items()}
    return without_hints(result) if result else None, to_recording_format(explanation), reason_texts


@pytest.mark.parametrize("family", FAMILIES)
def test_incremental_state_equals_state_rebuilt_from_scratch(family, seeds=(0, 8)):
    for seed in seeds:
        history = RandomHistory(family, seed)
        rng, scheduler = history.rng, history.scheduler
        template = history.pending_pods[0]
        for step in range(60):
            if rng.draw_bool(0.25):
                template = rng.choice(history.pending_pods)
            pod = history.build_replica(template)
            if rng.draw_bool(0.15):
                pod = (history.sample_objects(Pod, lambda pod: pod.node or pod.status.nominated_node_name) or [pod])[0]
            rebuilt, location = rebuild_scheduler(history.cluster), f"seed {seed}, step {step}, {pod.key}"
            assert evaluate_pod(scheduler, pod) == evaluate_pod(rebuilt, pod), location
            if not pod.node and rng.draw_bool(0.4):
                history.schedule_and_commit(pod)
            else:
                scheduler.schedule_pod(template)
                history.apply_random_change()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rollback_restores_the_scheduler_state(family, seeds=range(1)):
    for seed in seeds:
        history = RandomHistory(family, seed)
        cluster, scheduler, pending_pods = history.cluster, history.scheduler, history.pending_pods[:4]
        before = (
            [evaluate_pod(scheduler, pod) for pod in pending_pods],
            dict(scheduler.queue.pods),
            len(scheduler.queue),
        )
        with cluster.rollback_scope():
            for _ in range(15):
                history.apply_random_change()
                history.schedule_and_commit(history.build_replica(history.rng.choice(pending_pods)))
            cluster.get_controller(SchedulerController).process_queue(None)
            assert not len(scheduler.queue)
        assert (
            [evaluate_pod(scheduler, pod) for pod in pending_pods],
            scheduler.queue.pods,
            len(scheduler.queue),
        ) == before


@pytest.mark.parametrize("workload", workloads.WORKLOADS)
def test_results_stay_correct_over_a_long_run_of_placements(workload, seed=0):
    cluster, scheduler = load_cluster_and_scheduler(
        list(workloads.generate_objects(workload, node_count=24, pod_count=1500, seed=seed))
    )
    for step, pod in enumerate(iter(scheduler.queue.pop, None)):
        result = scheduler.schedule_pod(pod)
        if step % 97 == 0:
            assert without_hints(result) == without_hints(rebuild_scheduler(cluster).schedule_pod(pod)), f"step {step}"
        if result.node:
            cluster.store.put(replace(pod, node=result.node))
            cluster.dispatch_changes()


@pytest.mark.parametrize("family", FAMILIES)
def test_no_pod_stays_unschedulable_once_it_fits(family, seeds=range(2)):
    for seed in seeds:
        history = RandomHistory(family, seed)
        for step in range(30):
            history.apply_random_change()
            while history.cluster.get_controller(SchedulerController).process_queue(None):
                history.cluster.dispatch_changes()
            for pod in history.scheduler.queue.pods.values():
                result, location = history.scheduler.schedule_pod(pod), f"seed {seed}, step {step}, {pod.key}"
                assert result.node is None, location
                assert result.preemption is None or pod.status.nominated_node_name, location
