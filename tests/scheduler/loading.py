"""Loads documents into a cluster, and converts a ScheduleExplanation to the format of the recorded cases."""

from berth.api.releases import get_release
from berth.api.types.pods import Pod
from berth.manifests.loader import read_cluster
from berth.scheduler.config import API_VERSION, KIND, load_profiles
from berth.simulator.cluster import Settings
from berth.simulator.loading.loader import load_cluster
from berth.simulator.scheduling import SchedulerController


def build_profiles(config):
    return load_profiles({"apiVersion": API_VERSION, "kind": KIND, **config}) if config else None


def build_list(documents):
    return {"apiVersion": "v1", "kind": "List", "items": documents}


def load_cluster_and_scheduler(documents, config=None, version="1.34"):
    cluster = load_cluster(
        read_cluster([build_list(documents)]), Settings(release=get_release(version)), profiles=build_profiles(config)
    )
    return cluster, cluster.get_controller(SchedulerController).scheduler


def explain_pod(documents, version):
    """Return the explanation for the pod `p` among `documents`."""
    cluster, scheduler = load_cluster_and_scheduler(documents, version=version)
    return scheduler.explain_pod(cluster.store.get(Pod, "default/p"))


def to_recording_format(explanation):
    preemption = explanation.preemption
    return {
        "feasible": explanation.feasible,
        "best": explanation.best,
        "scores": explanation.scores,
        "message": explanation.message,
        "preemption": preemption and {"node": preemption.node, "victims": [pod.key for pod in preemption.victims]},
    }
