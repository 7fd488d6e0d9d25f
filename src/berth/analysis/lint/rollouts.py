"""Lint checks for a Deployment whose rollout would time out or deadlock."""

from berth.analysis.lint.rules import LintRule, Violations
from berth.analysis.lint.shared_claims import find_sibling_conflict
from berth.analysis.workloads import list_active_pods
from berth.api.codec import get_pod_template
from berth.api.meta.objects import Object
from berth.api.types.workloads import Deployment
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.pod_status import get_readiness_delay


def check_rollout(cluster: Cluster, obj: Object) -> Violations:
    if not isinstance(obj, Deployment) or not obj.spec.replicas:
        return
    delay_seconds, deadline_seconds = (
        get_readiness_delay(get_pod_template(obj).spec),
        obj.spec.progress_deadline_seconds,
    )
    if delay_seconds > deadline_seconds:
        yield (
            LintRule.DEADLINE,
            f"its pods take {delay_seconds:,} s to be Ready, over progressDeadlineSeconds: {deadline_seconds}, "
            "so `kubectl rollout status` fails before the rollout ends",
        )
    if sibling_conflict := find_sibling_conflict(cluster, list_active_pods(cluster, obj)):
        new_pod, old_pod, conflict = sibling_conflict
        if new_pod.metadata.controller != old_pod.metadata.controller:
            yield (
                LintRule.SHARED_CLAIM,
                f"its new pod lands on {new_pod.node} while the old one holds {conflict.volume.description} on "
                f"{old_pod.node}, so each waits for the other; use strategy Recreate",
            )
