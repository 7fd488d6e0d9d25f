"""Runs the lint checks on each applied object, once the cluster is idle."""

from collections.abc import Iterable
from itertools import chain

from berth.analysis.lint.context import LintContext
from berth.analysis.lint.pods import check_daemon_selector, check_pod_spec
from berth.analysis.lint.quantities import check_missing_numbers, check_units
from berth.analysis.lint.rollouts import check_rollout
from berth.analysis.lint.rules import LintRule, Violations
from berth.analysis.lint.shared_claims import find_sibling_conflict
from berth.analysis.results import LintWarning
from berth.analysis.workloads import iter_applied_objects, list_active_pods
from berth.api.codec import get_pod_template
from berth.api.meta.objects import Labels, Object
from berth.api.meta.selectors import Selector, build_selector, compile_selector
from berth.api.registry import SCALABLE_TYPES, WORKLOAD_TYPES
from berth.api.types.network import Service
from berth.api.types.pods import Pod
from berth.api.types.policy import PodDisruptionBudget
from berth.api.types.storage import PersistentVolumeClaim
from berth.api.types.workloads import DaemonSet
from berth.api.well_known import HOSTNAME_LABEL
from berth.manifests.loader import Manifest
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.lifecycle.disruption import DisruptionController
from berth.simulator.network.backends import resolve_target_port


def find_lint_warnings(cluster: Cluster, manifests: Iterable[Manifest]) -> list[LintWarning]:
    """Return the warnings for `manifests`, which have been applied to `cluster`."""
    context = LintContext(cluster)
    return [
        LintWarning(obj.metadata.namespace, obj.metadata.name, obj.kind, rule.value, message, str(manifest.origin))
        for manifest, obj in iter_applied_objects(cluster, manifests)
        for rule, message in dict.fromkeys(
            chain(check_missing_numbers(manifest.document), _check_object(context, obj), check_rollout(cluster, obj))
        )
    ]


def _check_object(context: LintContext, obj: Object) -> Violations:
    namespace = obj.metadata.namespace
    if isinstance(obj, Pod):
        yield from check_pod_spec(context, namespace, obj.metadata.labels, obj.spec)
    elif isinstance(obj, WORKLOAD_TYPES):
        template = get_pod_template(obj)
        yield from check_pod_spec(context, namespace, template.metadata.labels, template.spec)
        if isinstance(obj, DaemonSet):
            yield from check_daemon_selector(context, template.spec)
        elif isinstance(obj, SCALABLE_TYPES) and obj.spec.replicas > 1:
            pods = list_active_pods(context.cluster, obj)
            yield from _check_single_node(context, pods)
            yield from _check_shared_claim(context, pods)
    elif isinstance(obj, Service) and obj.spec.selector and obj.spec.type != "ExternalName":
        yield from _check_selector(context, namespace, build_selector(obj.spec.selector), obj.spec.selector)
        yield from _check_named_ports(context, obj)
    elif isinstance(obj, PodDisruptionBudget):
        yield from _check_budget(context, obj)
    elif isinstance(obj, PersistentVolumeClaim):
        yield from check_units(obj.spec.resources.requests, "the claim")


def _check_selector(context: LintContext, namespace: str, selector: Selector, match_labels: Labels) -> Violations:
    if context.matches_no_pod(namespace, selector):
        suggestion = context.suggest_label_correction(namespace, match_labels)
        if suggestion or namespace not in context.operator_namespaces:
            yield LintRule.SELECTOR, f"its selector {selector} matches no pod{suggestion}"


def _check_named_ports(context: LintContext, service: Service) -> Violations:
    if named_ports := [port for port in service.spec.ports if isinstance(port.target_port, str)]:
        pods = context.cluster.store.select_pods(service.metadata.namespace, build_selector(service.spec.selector))
        for port in named_ports if pods else ():
            if all(resolve_target_port(port, pod.spec) is None for pod in pods):
                message = f"port {port.port} has no endpoints: none of its pods has a port named {port.target_port}"
                yield LintRule.PORT, message


def _check_budget(context: LintContext, budget: PodDisruptionBudget) -> Violations:
    spec, status, namespace = budget.spec, budget.status, budget.metadata.namespace
    if spec.selector is None:
        yield LintRule.SELECTOR, "it has no selector, so it protects no pod"
        return
    selector = compile_selector(spec.selector)
    yield from _check_selector(context, namespace, selector, spec.selector.match_labels)
    if 0 < status.expected_pods <= status.desired_healthy:
        setting = f"minAvailable: {spec.min_available}"
        if spec.min_available is None:
            setting = f"maxUnavailable: {spec.max_unavailable}"
        pod_phrase = "its one pod" if status.expected_pods == 1 else f"any of its {status.expected_pods:,} pods"
        yield LintRule.BUDGET, f"{setting} never lets {pod_phrase} be evicted, so a drain never completes"
    elif pods := context.cluster.store.select_pods(namespace, selector):
        matching_budgets = context.cluster.get_controller(DisruptionController).list_matching_budgets(pods[0])
        if other_name := next((other.metadata.name for other in matching_budgets if other.key != budget.key), None):
            message = f"the budget {other_name} covers the same pods, and a pod under two budgets cannot be evicted"
            yield LintRule.BUDGET, message


def _check_single_node(context: LintContext, pods: list[Pod]) -> Violations:
    node_names = {pod.node for pod in pods}
    if len(pods) > 1 and len(node_names) == 1 and pods[0].node and context.nodes.size > 1:
        is_intentional = (pods[0].spec.node_selector or {}).get(HOSTNAME_LABEL)
        if not is_intentional:
            yield LintRule.ONE_NODE, f"all {len(pods):,} replicas land on {pods[0].node}, so they fail together"


def _check_shared_claim(context: LintContext, pods: list[Pod]) -> Violations:
    if sibling_conflict := find_sibling_conflict(context.cluster, pods):
        blocked_pod, attached_pod, conflict = sibling_conflict
        if blocked_pod.metadata.controller == attached_pod.metadata.controller:  # otherwise `check_rollout` reports it
            node_count = len({pod.node for pod in pods} - {""})
            yield (
                LintRule.SHARED_CLAIM,
                f"its pods land on {node_count:,} nodes, but share {conflict.volume.description}: "
                "only those on one node can start",
            )
