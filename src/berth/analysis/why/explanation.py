"""`berth.why`: a pod's failure reasons on every node, or each plugin's score for its feasible nodes."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from berth.analysis.failure_reasons import group_failure_reasons, rank_rejected_nodes
from berth.analysis.inputs import Inputs, Paths, read_inputs
from berth.analysis.lookup import PodNotFoundError, find_pod, matches_workload
from berth.analysis.owners import get_workload, list_unbound_pods
from berth.analysis.pending_pods import format_unsupported_reason
from berth.analysis.pod_signature import compute_pod_signatures
from berth.analysis.results import Finding, FindingCause, StageResult, Workload
from berth.analysis.stages import list_assumptions, simulate_apply, simulate_initial_stage
from berth.analysis.why.blocked_pods import find_blocked_workloads
from berth.analysis.why.eviction_rank import compute_memory_rank
from berth.analysis.why.resource_claims import reset_resource_claims
from berth.analysis.why.results import ClaimReference, PodExplanation, Preemption, WhyResult
from berth.analysis.workload_diagnosis import get_unavailable_workloads
from berth.analysis.workloads import list_active_pods
from berth.api.errors import InputError
from berth.api.meta.quantities import format_resource_amount
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.workloads import Job
from berth.manifests.loader import Input
from berth.manifests.sources import Progress
from berth.scheduler.scheduler import Scheduler
from berth.simulator.admission.strategies import SCHEDULING_GATED_MESSAGE
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.batch.jobs import get_terminal_condition
from berth.simulator.scheduling import SchedulerController
lazy from berth.analysis.fixes.finder import add_why_fixes

_MAX_POD_NODE_PAIRS = 2_000_000  # several hundred megabytes of JSON
_CAUSES_WITHOUT_UNBOUND_POD = (
    FindingCause.REFUSED,
    FindingCause.REPLACEMENT_LOOP,
    FindingCause.MISSING_NODE,
    FindingCause.PAUSED,
)
_USE_FILES_HINT = "`why` creates none from -c, so give manifests with -f"


def why(
    pod: str | None = None,
    *,
    files: Paths = (),
    cluster: Paths = (),
    nodes: str | Iterable[str] = (),
    namespace: str | None = None,
    scheduler_config: Input | None = None,
    kubernetes_version: str | None = None,
    everything: bool = False,
) -> WhyResult:
    """Explain the scheduling of `pod`, a pod or workload given as [NAMESPACE/]NAME, or else of every unbound pod.

    With `files`, the plan is simulated first. Otherwise each pod is evaluated independently against the unchanged
    cluster. Beyond two million pod-node pairs, pods are only counted in `left_out`, unless `everything` is set. The
    other arguments are those of `berth.plan`.
    """
    inputs = Inputs(
        files=files,
        cluster=cluster,
        nodes=nodes,
        namespace=namespace,
        scheduler_config=scheduler_config,
        kubernetes_version=kubernetes_version,
    )
    return run_why(inputs, pod, everything=everything)


def run_why(
    inputs: Inputs,
    query: str | None,
    progress: Progress | None = None,
    *,
    max_signatures: int | None = None,
    everything: bool = False,
) -> WhyResult:
    """Read `inputs` and explain the pod that `query` names, or up to `max_signatures` groups of unbound pods."""
    loaded_inputs = read_inputs(inputs, progress, is_query=query is not None)
    cluster = loaded_inputs.build_cluster()
    stuck: list[Finding] = []
    if loaded_inputs.manifests:
        simulate_initial_stage(cluster, explain=False)
        stuck = _list_findings_without_pod(simulate_apply(cluster, loaded_inputs.manifests, explain=False), query)
    cluster.dispatch_changes()
    if query is None:
        requested_pods = list_unbound_pods(cluster.store)
        stuck += find_blocked_workloads(cluster, None)
    else:
        try:
            pod = find_pod(cluster.store, query, inputs.default_namespace)
        except PodNotFoundError:
            if not (stuck := stuck or _diagnose_workload_without_pods(cluster, query)):
                raise
            requested_pods = []
        else:
            requested_pods = [pod]
            # `query` may also have matched a workload of the same name in another namespace.
            stuck = [finding for finding in stuck if finding.namespace == pod.metadata.namespace]
            stuck += find_blocked_workloads(cluster, pod)
    pods = requested_pods if everything else _limit_pods(cluster, requested_pods, max_signatures)
    result = explain_pods(cluster, pods, progress)
    result.stuck = stuck
    if not (requested_pods or stuck or loaded_inputs.manifests) and _list_workloads_without_pods(cluster):
        result.notes.append(f"some workloads have no pod yet: {_USE_FILES_HINT}")
    if stuck or any(
        explanation.node is None and explanation.judged and not explanation.ok for explanation in result.pods
    ):
        add_why_fixes(result, cluster, loaded_inputs, inputs.context)
    result.left_out = len(requested_pods) - len(pods)
    result.notes += loaded_inputs.notes
    if result.left_out and max_signatures is None:
        result.notes.append(
            f"Only {len(pods):,} of {len(requested_pods):,} unbound pods are evaluated. Name one, or add --all."
        )
    return result


def explain_pods(cluster: Cluster, pods: list[Pod] | None = None, progress: Progress | None = None) -> WhyResult:
    """Explain `pods`, or every unbound pod if it is None, without changing `cluster`."""
    cluster.dispatch_changes()
    pods = list_unbound_pods(cluster.store) if pods is None else pods
    signatures = compute_pod_signatures(cluster.get_controller(SchedulerController).scheduler, pods)
    pods_by_signature = dict(zip(signatures, pods, strict=True))
    by_signature: dict[Hashable, PodExplanation] = {}
    for position, (signature, pod) in enumerate(pods_by_signature.items(), 1):
        if progress is not None:
            progress(f"Evaluating pod {position:,} of {len(pods_by_signature):,}")
        by_signature[signature] = _explain_pod(cluster, pod)
    explanations = [
        replace(by_signature[signature], name=pod.metadata.name, workload=get_workload(pod, cluster.store.tables))
        for signature, pod in zip(signatures, pods, strict=True)
    ]
    return WhyResult(
        pods=explanations, kubernetes_version=cluster.release.version, assumptions=list_assumptions(cluster)
    )


def _explain_pod(cluster: Cluster, pod: Pod) -> PodExplanation:
    scheduler = cluster.get_controller(SchedulerController).scheduler
    result = PodExplanation(
        pod.metadata.namespace,
        pod.metadata.name,
        workload=get_workload(pod, cluster.store.tables),
        node=pod.node or None,
        requests={
            resource: format_resource_amount(resource, units)
            for resource, units in pod.get_requests(cluster.release).items()
            if units and resource != "pods"
        },
        claims=[
            ClaimReference(entry.name, entry.resource_claim_name or None, entry.resource_claim_template_name or None)
            for entry in pod.spec.resource_claims
        ],
        memory=compute_memory_rank(cluster, pod),
        gates=[gate.name for gate in pod.spec.scheduling_gates],
    )
    if pod.status.phase == "Failed":
        result.failure = ": ".join(filter(None, (pod.status.reason, pod.status.message))) or "its containers failed"
    with reset_resource_claims(cluster, pod) as evaluated_pod:
        if unsupported_reason := scheduler.get_unsupported_reason(evaluated_pod):
            result.judged, result.message = False, format_unsupported_reason(unsupported_reason)
            return result
        explanation = scheduler.explain_pod(evaluated_pod)
        rejected_nodes = rank_rejected_nodes(cluster, evaluated_pod, explanation)
    result.feasible, result.best, result.scores = explanation.feasible, explanation.best, explanation.scores
    result.message, result.obstacles = explanation.message, group_failure_reasons(rejected_nodes)
    result.blockers = {node: [reason.text for reason in reasons] for node, reasons in rejected_nodes}
    if result.gates:  # a gated pod has no scheduling attempt, but its failure reasons are still useful
        result.feasible, result.best, result.scores, result.message = [], [], {}, SCHEDULING_GATED_MESSAGE
    elif (preemption := explanation.preemption) is not None:
        result.preemption = Preemption(preemption.node, [victim.key for victim in preemption.victims])
    return result


def _list_findings_without_pod(result: StageResult, query: str | None) -> list[Finding]:
    """Return the stuck workloads that match `query` and have no unbound pod that would show the cause."""
    findings = (finding for finding in result.stuck if finding.cause in _CAUSES_WITHOUT_UNBOUND_POD)
    return [finding for finding in findings if query is None or matches_workload(query, finding.subject)]


def _diagnose_workload_without_pods(cluster: Cluster, query: str) -> list[Finding]:
    """If `query` names a workload without pods, run the controllers and return the reason that none is created."""
    workloads = [workload for workload in _list_workloads_without_pods(cluster) if matches_workload(query, workload)]
    if not workloads:
        return []
    if findings := _list_findings_without_pod(simulate_initial_stage(cluster, explain=False), query):
        return findings
    raise InputError(f"{workloads[0]} has no pod yet\n  {_USE_FILES_HINT}")


def _list_workloads_without_pods(cluster: Cluster) -> list[Workload]:
    return [
        Workload(obj.metadata.namespace, obj.metadata.name, obj.kind)
        for obj in get_unavailable_workloads(cluster).values()
        if obj.metadata.controller is None
        and not (isinstance(obj, Job) and get_terminal_condition(obj))
        and not list_active_pods(cluster, obj)
    ]


def _limit_pods(cluster: Cluster, pods: list[Pod], max_signatures: int | None) -> list[Pod]:
    """Return the `pods` to explain. If some must be omitted, unschedulable ones are kept, so no finding is hidden."""
    max_pods = _MAX_POD_NODE_PAIRS // (len(cluster.store.get_all(Node)) or 1)
    if len(pods) <= (max_signatures or max_pods):
        return pods
    scheduler = cluster.get_controller(SchedulerController).scheduler
    entries = list(zip(compute_pod_signatures(scheduler, pods), pods, strict=True))
    is_schedulable = {signature: _is_schedulable(scheduler, pod) for signature, pod in dict(entries).items()}
    if max_signatures is None:
        return [pod for _, pod in sorted(entries, key=lambda entry: is_schedulable[entry[0]])[:max_pods]]
    selected_signatures = set(sorted(is_schedulable, key=is_schedulable.__getitem__)[:max_signatures])
    return [pod for signature, pod in entries if signature in selected_signatures]


def _is_schedulable(scheduler: Scheduler, pod: Pod) -> bool:
    return not (
        pod.spec.scheduling_gates or scheduler.get_unsupported_reason(pod) or scheduler.schedule_pod(pod).node is None
    )
