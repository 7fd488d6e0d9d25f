"""The Eviction API: a pod deletion that is subject to the pod's PodDisruptionBudget."""

from berth.api.disruption_reasons import EVICTION_BY_EVICTION_API
from berth.api.meta.objects import find_condition
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.pods import Pod
from berth.api.types.policy import PodDisruptionBudget
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.lifecycle.disruption import DisruptionController


class DisruptionBudgetError(StatusError):
    """`cause_message` is the message of the Status cause whose reason is DisruptionBudget."""

    def __init__(self, budget: PodDisruptionBudget, release: KubernetesRelease) -> None:
        super().__init__(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        self.budget = budget
        self.cause_message = f"The disruption budget {budget.metadata.name} {_describe_cause(budget, release)}"


def _describe_cause(budget: PodDisruptionBudget, release: KubernetesRelease) -> str:
    status, refusal = budget.status, "does not allow evicting pods currently"
    shortage = f"needs {status.desired_healthy} healthy pods and has {status.current_healthy} currently"
    if Feature.DETAILED_EVICTION_CAUSES not in release:
        return shortage
    condition = find_condition(status.conditions, "DisruptionAllowed")
    reason, message = (condition.reason, condition.message) if condition and condition.status == "False" else ("", "")
    if message and reason == "SyncFailed":
        return f"{refusal} because it failed sync: {message}"
    if status.current_healthy <= status.desired_healthy:
        return shortage
    return f"{refusal} ({reason}): {message}" if message else refusal


def evict_pod(
    cluster: Cluster, pod: Pod, grace_seconds: int | None = None, detail: str = "it was evicted through the API"
) -> Pod:
    """Evict `pod`. Raise DisruptionBudgetError if its budget forbids that, or StatusError if it has several."""
    if pod.status.phase == "Running" and not pod.terminating:
        budgets = cluster.get_controller(DisruptionController).list_matching_budgets(pod)
        if len(budgets) > 1:
            message = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
            raise StatusError(500, message, reason="")
        if budgets and not _allows_eviction(budgets[0], pod):
            raise DisruptionBudgetError(budgets[0], cluster.release)
    return operations.disrupt_pod(
        cluster, pod, EVICTION_BY_EVICTION_API, "Eviction API: evicting", detail, grace_seconds
    )


def _allows_eviction(budget: PodDisruptionBudget, pod: Pod) -> bool:
    status = budget.status
    can_evict_unready = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    can_evict_unready = can_evict_unready or status.current_healthy >= status.desired_healthy > 0
    return status.disruptions_allowed > 0 or (can_evict_unready and not pod.ready)
