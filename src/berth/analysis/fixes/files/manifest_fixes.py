"""Makes a fix in the manifests before they are applied, and verifies it by simulating the apply again."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from berth.analysis.fixes.changes import ChangeKind, ChangeSet, sum_costs
from berth.analysis.fixes.commands import Action, ChangeRejectedError
from berth.analysis.fixes.edits import Edit, ObjectId, apply_edits
from berth.analysis.fixes.files.diffs import format_diff, is_editable
from berth.analysis.fixes.goals import WorkloadGoal
from berth.analysis.fixes.search import FixSearch, Offer, SearchBudget
from berth.analysis.fixes.targets import FixTarget, find_owner
from berth.analysis.inputs import LoadedInputs
from berth.analysis.results import Fix, StageResult, Workload
from berth.analysis.stages import find_failed_workloads, simulate_apply
from berth.api.errors import InputError
from berth.api.meta.objects import make_key
from berth.api.patch.patches import apply_merge_patch
from berth.api.releases import KubernetesRelease
from berth.api.types.pods import Pod
from berth.api.validation import validate_document
from berth.manifests.loader import Manifest
from berth.simulator.cluster import Cluster
from berth.simulator.kubectl.apply import apply_manifests
from berth.simulator.network.endpoints import EndpointsController

_WRITES_PER_MANIFEST = 20  # the charge for applying it again and parsing its text for the diff


class ManifestFixer:
    def __init__(self, inputs: LoadedInputs, budget: SearchBudget) -> None:
        self._inputs, self._manifests, self._budget = inputs, inputs.manifests, budget
        self._has_editable_file = any(map(is_editable, {manifest.origin.file for manifest in inputs.manifests}))

    @cached_property
    def _cluster(self) -> Cluster:
        """The idle cluster before any manifest is applied."""
        cluster = self._inputs.rebuild_cluster()
        cluster.get_controller(EndpointsController).enabled = False
        cluster.run_until_idle()
        return cluster

    def add_patch(self, offer: Offer, workload: Workload) -> None:
        """Set `offer.fix.patch`. It omits a higher maxUnavailable if only the rollout of the fix needs that."""
        changes, fix = offer
        if not self._has_editable_file:
            return
        rollout_changes = [change for change in changes if change.kind is ChangeKind.RAISE_MAX_UNAVAILABLE]
        other_changes = tuple(change for change in changes if change.kind is not ChangeKind.RAISE_MAX_UNAVAILABLE)
        if rollout_changes and other_changes and (patch := self._build_patch(workload, other_changes)):
            omitted_summary = " or ".join(change.summary for change in rollout_changes)
            fix.patch = patch
            fix.effects.append(f"In the file, before it is applied, there is no need to {omitted_summary}.")
        else:
            fix.patch = self._build_patch(workload, changes)

    def find_cheaper_fixes(self, offers: list[Offer], workload: Workload) -> list[Fix]:
        """Return a fix that lowers a request in the manifests, if it costs less than all of `offers`.

        After the apply, the running pods of `workload` occupy capacity during its rollout, so `offers` may have had to
        lower the request further.
        """
        if self._budget.is_exhausted or workload.kind == Pod.kind:
            return []
        with self._cluster.rollback_scope():
            self._simulate_apply(self._manifests)
            if (owner := find_owner(self._cluster, workload)) is None:
                return []
            goal = _ManifestGoal(FixTarget(self._cluster, owner), self._manifests, self._budget)
        for verified_fix in FixSearch(goal, self._budget).find_fixes()[:1]:
            if all(verified_fix.cost < sum_costs(offer.changes) for offer in offers):
                fix = verified_fix.to_fix(str(workload))
                fix.summary += ", before it is applied"
                edited_manifests = _edit_manifests(self._manifests, verified_fix.changes, self._inputs.release)
                fix.patch = format_diff(self._manifests, edited_manifests or self._manifests)
                return [fix]
        return []

    def _build_patch(self, workload: Workload, changes: ChangeSet) -> str:
        """Return the diff for `changes`, or "" unless editing the manifests alone fixes `workload`."""
        if (
            self._budget.is_exhausted
            or (edited_manifests := _edit_manifests(self._manifests, changes, self._inputs.release)) is None
        ):
            return ""
        with self._cluster.rollback_scope():
            try:
                result = self._simulate_apply(edited_manifests)
            except InputError:  # for example, a change to an immutable field
                return ""
        failed_workloads = find_failed_workloads(result) | {finding.subject for finding in result.skewed}
        return "" if workload in failed_workloads else format_diff(self._manifests, edited_manifests)

    def _simulate_apply(self, manifests: Sequence[Manifest]) -> StageResult:
        start_revision = self._cluster.store.revision
        self._budget.charge_attempt(len(manifests) * _WRITES_PER_MANIFEST)
        result = simulate_apply(self._cluster, manifests, explain=False)
        self._budget.charge_attempt(self._cluster.store.revision - start_revision)
        return result


class _ManifestGoal(WorkloadGoal):
    """Construct it while `manifests` are applied, and search it after that apply has been rolled back."""

    def __init__(self, target: FixTarget, manifests: list[Manifest], budget: SearchBudget) -> None:
        super().__init__(target)
        self._manifests, self._budget = manifests, budget
        self._initial_candidates = [
            changes
            for changes in super().build_initial_candidates()
            if any(change.kind is ChangeKind.LOWER_REQUEST for change in changes)
        ]

    def build_initial_candidates(self) -> list[ChangeSet]:
        return self._initial_candidates

    def apply_changes(self, changes: ChangeSet) -> list[Action]:
        if (edited_manifests := _edit_manifests(self._manifests, changes, self.cluster.release)) is None:
            raise ChangeRejectedError
        self.first_record_index = len(self.cluster.history)
        self._budget.charge_attempt(len(edited_manifests) * _WRITES_PER_MANIFEST)
        try:
            apply_manifests(self.cluster, edited_manifests)
        except InputError:
            raise ChangeRejectedError from None
        return []


def _edit_manifests(
    manifests: Sequence[Manifest], changes: ChangeSet, release: KubernetesRelease
) -> list[Manifest] | None:
    """Return `manifests` with `changes` applied, or None unless `changes` only edit them and leave them valid."""
    if any(change.actions for change in changes):
        return None
    edits_by_object: defaultdict[ObjectId, list[Edit]] = defaultdict(list)
    for edit in (edit for change in changes for edit in change.edits):
        edits_by_object[edit.target].append(edit)
    edited_manifests = []
    for manifest in manifests:
        document, metadata = manifest.document, manifest.document["metadata"]
        key = make_key(metadata.get("namespace", ""), metadata.get("name", ""))
        if edits := edits_by_object.pop((document["kind"], key), None):
            try:
                document = apply_edits(document, edits)
            except LookupError:
                return None
            if validate_document(apply_merge_patch(None, document), release):  # kubectl apply discards null fields
                return None
        edited_manifests.append(Manifest(document, manifest.origin))
    return None if edits_by_object else edited_manifests
