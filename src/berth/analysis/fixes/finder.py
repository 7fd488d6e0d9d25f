"""Adds fixes to the results of `plan` and `why`, within limits that bound the time on a cluster with many findings."""

import numpy as np

from berth.analysis.fixes.goals import PodGoal, SpreadGoal, WorkloadGoal
from berth.analysis.fixes.search import MAX_FIXES, FixGoal, FixSearch, Offer, SearchBudget
from berth.analysis.fixes.targets import FixTarget, find_owner
from berth.analysis.inputs import LoadedInputs
from berth.analysis.isolation import isolate_changes, suspend_progress
from berth.analysis.owners import get_workload, list_unbound_pods
from berth.analysis.plan.results import Plan
from berth.analysis.results import Finding, FindingCause, Fix, Workload
from berth.analysis.why.results import WhyResult
from berth.api.meta.objects import make_key
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.scheduler.framework.reasons import InsufficientResource
from berth.simulator.cluster import Cluster
from berth.simulator.scheduling import SchedulerController
lazy from berth.analysis.fixes.files.manifest_fixes import ManifestFixer

MAX_PLAN_WORKLOADS, MAX_WHY_WORKLOADS = 20, 50  # searched per result
MAX_WRITES = 60_000  # simulated per result
_NODES_PER_WRITE = 25  # the time of an attempt also grows with the node count, which is charged as writes
_RELOAD_WRITES_PER_OBJECT = 2
_MAX_COMPETING_PODS = 200


def add_plan_fixes(plan: Plan, cluster: Cluster, inputs: LoadedInputs, kube_context: str | None) -> None:
    """Add fixes to the Pending groups of `plan`, largest first, and then to its stuck and skewed workloads."""
    finder = FixFinder(cluster, kube_context, is_idle=True, max_workloads=MAX_PLAN_WORKLOADS)
    searched_groups = []
    for group in plan.waiting:
        pod = cluster.store.get(Pod, make_key(group.workload.namespace, group.pods[0]))
        if pod is not None and not pod.node:
            group.fixes = finder.find_pod_fixes(pod)
            if group.workload in finder.offers:
                searched_groups.append((group, pod))
    finder.add_stuck_fixes(plan.stuck)
    for finding in plan.skewed:
        finding.fixes = finder.find_workload_fixes(finding.subject, SpreadGoal)
    if manifest_fixer := finder.add_patches(inputs):
        for group, pod in searched_groups:
            if _has_insufficient_resources(cluster, pod):
                group.fixes[:0] = manifest_fixer.find_cheaper_fixes(finder.offers[group.workload], group.workload)
    plan.notes += finder.notes


def add_why_fixes(why: WhyResult, cluster: Cluster, inputs: LoadedInputs, kube_context: str | None) -> None:
    """Add fixes to the unschedulable pods and the stuck workloads of `why`."""
    finder = FixFinder(cluster, kube_context, is_idle=bool(inputs.manifests), max_workloads=MAX_WHY_WORKLOADS)
    for explanation in why.pods:
        if explanation.node is None and explanation.judged and not explanation.ok:
            explanation.fixes = finder.find_pod_fixes(cluster.store.get_all(Pod)[explanation.key])
    finder.add_stuck_fixes(why.stuck)
    finder.add_patches(inputs)
    why.notes += finder.notes


class FixFinder:
    """Finds fixes on `cluster`, and leaves it unchanged.

    If `is_idle`, the controllers have already run, and other Pending pods compete for capacity that a fix frees.
    """

    def __init__(self, cluster: Cluster, kube_context: str | None, *, is_idle: bool, max_workloads: int = 0) -> None:
        self.cluster, self._kube_context = cluster, kube_context
        self._is_idle, self._max_workloads = is_idle, max_workloads
        self.budget = SearchBudget(MAX_WRITES, len(cluster.store.get_all(Node)) // _NODES_PER_WRITE)
        self.offers: dict[Workload, list[Offer]] = {}
        self._skipped_workloads: set[Workload] = set()

    def find_pod_fixes(self, pod: Pod) -> list[Fix]:
        workload = get_workload(pod, self.cluster.store.tables)
        if workload in self.offers or not self._admit_workload(workload):
            return self._get_fixes(workload)
        target = FixTarget.from_pod(self.cluster, pod)
        self._search_target(target)
        for changes, fix in self.offers[target.workload] if target.workload != workload else ():
            if any(edit.target[0] == Pod.kind for change in changes for edit in change.edits):
                fix.effects.append(f"This changes one pod only: change the template of {workload} likewise.")
        return self._get_fixes(target.workload)

    def find_workload_fixes(self, workload: Workload, goal_type: type[WorkloadGoal] = WorkloadGoal) -> list[Fix]:
        owner = find_owner(self.cluster, workload)
        if owner is not None and workload not in self.offers and self._admit_workload(workload):
            self._search_target(FixTarget(self.cluster, owner), goal_type)
        return self._get_fixes(workload)

    def add_stuck_fixes(self, findings: list[Finding]) -> None:
        """Add fixes to those of `findings` that have no Pending pod to carry them."""
        for finding in findings:
            if finding.cause in (FindingCause.REFUSED, FindingCause.MULTI_ATTACH):
                finding.fixes = self.find_workload_fixes(finding.subject)

    def search_offers(self, goal: FixGoal, subject: str) -> list[Offer]:
        """Return the fixes that meet `goal`, cheapest first. `subject` becomes their `Fix.cures`."""
        with suspend_progress(self.cluster):
            verified_fixes = FixSearch(goal, self.budget).find_fixes()
        return [
            Offer(verified_fix.changes, verified_fix.to_fix(subject, self._kube_context))
            for verified_fix in verified_fixes
        ]

    def add_patches(self, inputs: LoadedInputs) -> ManifestFixer | None:
        """Set `Fix.patch` where possible. Return None if there is no manifest, offer, or budget to reload `inputs`."""
        reload_writes = len(inputs.objects) * _RELOAD_WRITES_PER_OBJECT
        if not inputs.manifests or not self.offers or reload_writes > self.budget.remaining_writes:
            return None
        manifest_fixer = ManifestFixer(inputs, self.budget)
        for rank in range(MAX_FIXES):  # the best fix of every workload first, in case the budget is exhausted
            for workload, offers in self.offers.items():
                if rank < len(offers):
                    manifest_fixer.add_patch(offers[rank], workload)
        return manifest_fixer

    @property
    def notes(self) -> list[str]:
        """A note for the user if a limit was reached."""
        if self._skipped_workloads:
            searched_count = len(self.offers)
            total_count = searched_count + len(self._skipped_workloads)
            return [
                f"fixes were sought for {searched_count:,} of {total_count:,} workloads; `berth why POD` takes any one"
            ]
        if self.budget.is_exhausted:
            return ["the search for fixes reached its limit, so there may be less invasive ones"]
        return []

    def _get_fixes(self, workload: Workload) -> list[Fix]:
        return [offer.fix for offer in self.offers.get(workload, ())]

    def _admit_workload(self, workload: Workload) -> bool:
        """Return whether the limits allow another search. If not, record `workload` as skipped."""
        if len(self.offers) < self._max_workloads and not self.budget.is_exhausted:
            return True
        self._skipped_workloads.add(workload)
        return False

    def _search_target(self, target: FixTarget, goal_type: type[WorkloadGoal] = WorkloadGoal) -> None:
        """Store the offers for `target` in `self.offers`. `goal_type` is ignored if `target` is a single pod."""
        if target.pod_count > MAX_WRITES:  # one attempt would exceed the budget
            self.budget.remaining_writes, self.offers[target.workload] = 0, []
            return
        goal: FixGoal = PodGoal(target)
        queued_pods: list[Pod] = []
        if not target.is_pod:
            goal, queued_pods = goal_type(target), list_unbound_pods(self.cluster.store)
            if not self._is_idle or len(queued_pods) > _MAX_COMPETING_PODS:
                queued_pods = target.list_pending_pods()
        with isolate_changes(self.cluster, queued_pods):
            self.offers[target.workload] = self.search_offers(goal, str(target.workload))


def _has_insufficient_resources(cluster: Cluster, pod: Pod) -> bool:
    """Return whether, on some node, the first check that `pod` fails is for one of its resource requests."""
    scheduler = cluster.get_controller(SchedulerController).scheduler
    if scheduler.get_unsupported_reason(pod):
        return False
    framework = scheduler.get_framework(pod)
    if framework.run_pre_filters(pod):
        return False
    is_feasible = np.ones(framework.nodes.size, np.bool_)
    for result in framework.run_filters(pod):
        for row in np.flatnonzero(result.rejected & is_feasible)[:1].tolist():
            for reason in result.explain_row(row):
                if isinstance(reason.subject, InsufficientResource) and reason.subject.resource != "pods":
                    return True
        is_feasible &= ~result.rejected
    return False
