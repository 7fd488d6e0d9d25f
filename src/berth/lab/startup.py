"""Builds the cluster and the engine from the options of `berth up`."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from berth.analysis.inputs import Inputs, LoadedInputs, read_inputs
from berth.api.codec import deduplicate_pod_specs
from berth.api.meta.timestamps import format_timestamp
from berth.api.releases import KubernetesRelease
from berth.api.types.nodes import Node
from berth.lab import bootstrap
from berth.lab.manifests import apply_manifests
from berth.lab.persistence.checkpoint import Checkpoint, CheckpointWriter, read_checkpoint
from berth.lab.persistence.state_file import StateFile
from berth.lab.persistence.state_pruning import StatePruner
from berth.lab.realtime import RealTimeEngine
from berth.manifests.sources import Progress
from berth.simulator.cluster import ASSUMPTIONS, Cluster, Settings
from berth.simulator.factory import create_cluster
from berth.simulator.kubectl.unapplied_manifests import REJECTED_MANIFESTS
from berth.simulator.loading.loader import load_cluster
from berth.simulator.scheduling import SchedulerController


def start_engine(inputs: Inputs, file: StateFile | None, progress: Progress) -> tuple[RealTimeEngine, list[str]]:
    """Return an engine for the cluster saved in `file`, or else built from `inputs`, and notes for the user."""
    checkpoint = read_checkpoint(file) if file else None
    if file and checkpoint:
        config = checkpoint.scheduler_config if inputs.scheduler_config is None else inputs.scheduler_config
        loaded_inputs = read_inputs(
            replace(
                inputs,
                cluster=(),
                nodes=(),
                live_objects=None,
                allow_no_nodes=True,
                scheduler_config=config,
                server_version=checkpoint.kubernetes_version,
            ),
            progress,
        )
        cluster = _restore_cluster(checkpoint, loaded_inputs)
        has_cluster_options = inputs.cluster or inputs.nodes or inputs.live_objects is not None or inputs.allow_no_nodes
        ignored_note = ", so -c, --nodes, --live and --empty are not used" if has_cluster_options else ""
        loaded_inputs.notes.append(f"the cluster is the one saved in {file.path}{ignored_note}")
    else:
        loaded_inputs = read_inputs(inputs, progress)
        cluster = _build_cluster(loaded_inputs, progress)
    if loaded_inputs.manifests:
        apply_manifests(cluster, loaded_inputs.manifests, inputs.default_namespace, loaded_inputs.notes)
        _run_until_idle(cluster, progress)
    if not checkpoint:
        bootstrap.ensure_system_objects(cluster)
    cluster.add_controller(bootstrap.SystemObjectController(cluster))
    cluster.add_controller(StatePruner(cluster))
    engine = RealTimeEngine(
        cluster,
        cluster.add_controller(CheckpointWriter(cluster, file, loaded_inputs.scheduler_config)) if file else None,
    )
    engine.publish_changes()
    return engine, [
        *loaded_inputs.notes,
        *(() if checkpoint else cluster.state[ASSUMPTIONS]),
        *cluster.state[REJECTED_MANIFESTS].values(),
    ]


def _build_settings(release: KubernetesRelease) -> Settings:
    # `burst_replicas` is small because requests wait while a step runs and is saved.
    return Settings(release=release, max_grace_seconds=1.0, real_time=True, burst_replicas=500)


def _build_cluster(loaded_inputs: LoadedInputs, progress: Progress) -> Cluster:
    now = time.time()
    _default_condition_times((obj for obj in loaded_inputs.objects if type(obj) is Node), format_timestamp(now))
    cluster = load_cluster(loaded_inputs.objects, _build_settings(loaded_inputs.release), loaded_inputs.profiles, now)
    if loaded_inputs.uses_default_cluster:
        bootstrap.add_kube_system(cluster)
    _run_until_idle(cluster, progress)
    return cluster


def _default_condition_times(nodes: Iterable[Node], now: str) -> None:
    """Set missing condition timestamps to `now`. `kubectl describe node` would otherwise show the year 1."""
    for node in nodes:
        node.status.conditions = tuple(
            condition
            if condition.last_transition_time
            else replace(condition, last_transition_time=now, last_heartbeat_time=now)
            for condition in node.status.conditions
        )


def _restore_cluster(checkpoint: Checkpoint, loaded_inputs: LoadedInputs) -> Cluster:
    """Return the cluster of `checkpoint`, with its resource versions. Controllers recreate timers as they reconcile."""
    cluster = create_cluster(checkpoint.now, _build_settings(loaded_inputs.release), loaded_inputs.profiles)
    for table, key, value in checkpoint.state_entries:
        cluster.state.set(table, key, value)
    for obj in deduplicate_pod_specs(checkpoint.objects):
        cluster.store.revision = obj.version - 1
        cluster.store.put(obj)
    cluster.store.revision = checkpoint.revision
    cluster.get_controller(SchedulerController).enabled = bootstrap.is_scheduler_enabled(cluster)
    for controller in cluster.controllers:
        controller.requeue_unfinished_keys()
    return cluster


def _run_until_idle(cluster: Cluster, progress: Progress) -> None:
    cluster.on_progress = lambda: progress(f"Simulating: {cluster.store.revision:,} changes so far")
    cluster.run_until_idle()
    cluster.on_progress = None
