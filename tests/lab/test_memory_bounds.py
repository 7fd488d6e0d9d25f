"""A lab that creates and deletes workloads indefinitely retains a bounded amount of state."""

from berth.analysis.inputs import Inputs
from berth.api.codec import from_document
from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Namespace, ObjectMeta
from berth.api.types.pods import Pod
from berth.lab.apiserver import watch_cache
from berth.lab.persistence import state_pruning
from berth.lab.startup import start_engine
from berth.simulator import faults
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.names import NAME_COUNTERS
from berth.simulator.network.endpoints import EndpointsController
from tests.lab.harness import build_deployment, build_pod


def create_and_delete_namespace(cluster, name):
    namespace = operations.create_object(cluster, Namespace(metadata=ObjectMeta(name)))
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}
    template = {"spec": build_pod("web", restartPolicy="Never")["spec"]}
    failing_job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template, "activeDeadlineSeconds": 1}}
    for document in (build_deployment("web", 3), service, failing_job):
        operations.create_object(
            cluster, from_document(with_defaults(document | {"metadata": {"name": "web", "namespace": name}}))
        )
    cluster.run_until_idle()
    faults.set_memory_usage(cluster, next(pod for pod in cluster.store.get_all(Pod).values() if pod.ready), 2**20)
    operations.delete_object(cluster, namespace)
    cluster.run_until_idle()


def test_state_indexes_and_watch_logs_stop_growing(monkeypatch):
    monkeypatch.setattr(watch_cache, "MAX_LOG_BYTES", 100_000)
    monkeypatch.setattr(state_pruning, "MIN_REVISIONS_BETWEEN_PASSES", 1)
    monkeypatch.setattr(state_pruning, "MAX_NAME_COUNTERS", 5)
    engine, _ = start_engine(Inputs(nodes=("count=1",)), None, lambda _: None)
    cluster, sizes = engine.cluster, []
    for index in range(60):
        create_and_delete_namespace(cluster, f"namespace-{index}")
        engine.publish_changes()
        assert sum(log.byte_count for log in engine.watch_cache._logs.values()) <= 100_000
        sizes.append(
            sum(map(len, cluster.state.tables.values()))
            + len(cluster.history)
            + len(cluster.store._pod_label_index._scopes)
            + len(cluster.get_controller(EndpointsController)._slices)
        )
    assert engine.watch_cache.get_log("Pod").compacted_revision > engine.watch_cache.get_log("Node").compacted_revision
    assert cluster.state[NAME_COUNTERS]
    assert max(sizes[30:]) <= max(sizes[:30])
