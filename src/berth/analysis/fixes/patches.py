"""Converts edits to actions: `kubectl patch` where the API allows the update, otherwise `kubectl replace --force`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

from berth.analysis.fixes.commands import (
    Action,
    ChangeRejectedError,
    build_arguments,
    build_copy_action,
    build_delete_action,
    build_local_patch_stages,
    delete_immediately,
    format_json,
)
from berth.analysis.fixes.edits import REMOVE, Edit, EditPath, apply_edits, generate_json_patch
from berth.analysis.owners import list_unbound_pods
from berth.api.codec import from_document, to_document
from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Json, Object, make_key
from berth.api.meta.selectors import build_selector, compile_selector
from berth.api.registry import get_template_document
from berth.api.types.devices import ResourceClaim, ResourceClaimTemplate
from berth.api.types.pods import Pod
from berth.api.types.workloads import CronJob, DaemonSet, Deployment, Job, ReplicationController, StatefulSet
from berth.api.validation import validate_document, validate_update
from berth.api.well_known import CONTROLLER_UID_LABEL, LEGACY_CONTROLLER_UID_LABEL, SELECTED_NODE_ANNOTATION
from berth.simulator.admission.chain import AdmissionChain
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.batch.cron_jobs import STARTED_CRON_JOBS
from berth.simulator.controllers.batch.jobs import get_terminal_condition

# Only these kinds may be deleted and recreated.
_REPLACEMENT_SIDE_EFFECTS = {
    "Pod": "The pod is deleted and created again.",
    "Job": "The Job starts again from the beginning, because its template cannot be changed.",
    "PersistentVolumeClaim": "The claim, which holds no data yet, is deleted and created again.",
    "ResourceClaim": "The claim, which has no devices yet, is deleted and created again.",
}
_JOB_UID_LABELS = (LEGACY_CONTROLLER_UID_LABEL, CONTROLLER_UID_LABEL)


def build_edit_actions(cluster: Cluster, edits: Sequence[Edit]) -> Iterator[Action]:
    """Yield the actions that apply `edits`, with one patch per object. Raises ChangeRejectedError."""
    for kind, key in dict.fromkeys(edit.target for edit in edits):
        obj = cluster.store.tables[kind].get(key)
        if obj is None:
            raise ChangeRejectedError
        before = to_document(obj)
        try:
            after = apply_edits(before, [edit for edit in edits if edit.target == (kind, key)])
        except LookupError:
            raise ChangeRejectedError from None
        if after != before:
            yield from _build_update_actions(cluster, obj, before, after)


def redirect_template_reference(cluster: Cluster, reference: Edit) -> Edit:
    """Return `reference`, whose value names a ResourceClaimTemplate, with the name of that template's edited copy."""
    namespace = reference.target[1].partition("/")[0]
    return reference._replace(value=_choose_copy_name(cluster, namespace, reference.value))


def build_pending_pod_deletion(owner: Any) -> Action:
    """Return the action that deletes `owner`'s unbound pods by selector: simulated pod names differ from real ones."""
    namespace = owner.metadata.namespace
    if isinstance(owner, ReplicationController):
        selector = build_selector(owner.spec.selector)
    else:
        selector = compile_selector(owner.spec.selector)

    def delete_pods(cluster: Cluster) -> None:
        for pod in list_unbound_pods(cluster.store):
            if pod.metadata.namespace == namespace and selector.matches(pod.metadata.labels):
                operations.delete_object(cluster, pod)

    arguments = ("-n", namespace, "delete", "pods", "-l", str(selector), "--field-selector=spec.nodeName=")
    return Action((arguments,), delete_pods)


def _build_update_actions(cluster: Cluster, obj: Object, before: Json, after: Json) -> Iterator[Action]:
    invalid_paths = {error.path for error in validate_document(after, cluster.release)}
    if invalid_paths and invalid_paths - {error.path for error in validate_document(before, cluster.release)}:
        raise ChangeRejectedError
    if isinstance(obj, ResourceClaimTemplate):
        yield _build_template_copy(cluster, obj, before, after)
        return
    # kube-scheduler is slow to retry a Pending pod whose labels changed, so that pod is replaced too.
    is_relabeled_pod = isinstance(obj, Pod) and before["metadata"].get("labels") != after["metadata"].get("labels")
    if is_relabeled_pod or isinstance(obj, ResourceClaim) or validate_update(before, after, cluster.release):
        if obj.kind not in _REPLACEMENT_SIDE_EFFECTS:
            raise ChangeRejectedError
        after = _strip_server_fields(cluster, obj, after)
        patch_stages = build_local_patch_stages(obj, "json", list(generate_json_patch(before, after)))
        pipeline = (*patch_stages, ("replace", "--force", "-f", "-"))
        yield Action(pipeline, partial(_replace_object, obj=obj, document=after), _REPLACEMENT_SIDE_EFFECTS[obj.kind])
        return
    changes_template = get_template_document(before) != get_template_document(after)
    arguments = build_arguments(
        obj, "patch", "--type=json", "-p", format_json(list(generate_json_patch(before, after)))
    )
    side_effect = _describe_template_update(obj) if changes_template else ""
    yield Action((arguments,), partial(_update_object, document=after), side_effect)
    if changes_template:
        yield from _build_outdated_deletions(cluster, obj)


def _build_template_copy(cluster: Cluster, template: ResourceClaimTemplate, before: Json, after: Json) -> Action:
    """A template is immutable, and replacing it would change other workloads but none of the claims made from it."""
    namespace, old_name = template.metadata.namespace, template.metadata.name
    metadata = {"name": _choose_copy_name(cluster, namespace, old_name), "namespace": namespace}
    patch = [*generate_json_patch(before, after), {"op": "replace", "path": "/metadata", "value": metadata}]
    side_effect = f"A ResourceClaimTemplate is immutable, so the command uses a changed copy, {metadata['name']}."
    return build_copy_action(template, patch, side_effect)


def _choose_copy_name(cluster: Cluster, namespace: str, template_name: str) -> str:
    names = (f"{template_name}-v{number}" for number in count(2))
    return next(name for name in names if not cluster.store.get(ResourceClaimTemplate, make_key(namespace, name)))


def _describe_template_update(owner: Any) -> str:
    """Return a sentence on how a new template affects the running pods of `owner`, or "" if it has none."""
    if isinstance(owner, CronJob):
        return "It takes effect from the next run."
    if not isinstance(owner, Deployment | StatefulSet | DaemonSet) or _get_strategy_type(owner) == "OnDelete":
        return "Pods that are running keep the old template." if getattr(owner.status, "ready_replicas", 0) else ""
    ready_count = owner.status.number_ready if isinstance(owner, DaemonSet) else owner.status.ready_replicas
    return "The running pods are replaced in a rollout." if ready_count else ""


def _get_strategy_type(owner: Deployment | StatefulSet | DaemonSet) -> str:
    return (owner.spec.strategy if isinstance(owner, Deployment) else owner.spec.update_strategy).type


def _build_outdated_deletions(cluster: Cluster, owner: Object) -> Iterator[Action]:
    """Yield deletions of the Jobs or Pending pods that `owner` would not replace after a template change.

    Only Deployments and RollingUpdate DaemonSets replace a Pending pod automatically.
    """
    store, uid = cluster.store, owner.metadata.uid
    if isinstance(owner, CronJob):
        for job in store.list_owned(Job, uid):
            if not get_terminal_condition(job):
                yield build_delete_action(job, "--ignore-not-found")
    elif isinstance(owner, Deployment) or (isinstance(owner, DaemonSet) and _get_strategy_type(owner) != "OnDelete"):
        return
    elif any(not pod.node for pod in store.list_owned(Pod, uid)):
        yield build_pending_pod_deletion(owner)


def _update_object(cluster: Cluster, document: Json) -> None:
    obj = operations.update_object(cluster, from_document(document))
    if isinstance(obj, CronJob):
        cluster.state.delete(STARTED_CRON_JOBS, obj.key)


def _replace_object(cluster: Cluster, obj: Object, document: Json) -> None:
    delete_immediately(cluster, obj)
    without_status = {key: value for key, value in document.items() if key != "status"}
    operations.create_object(cluster, from_document(with_defaults(without_status, cluster.release)))


def _strip_server_fields(cluster: Cluster, obj: Object, document: Json) -> Json:
    """Return `document` without the fields that the control plane added to `obj` and would reject on creation."""
    paths: list[EditPath] = [("metadata", "annotations", SELECTED_NODE_ANNOTATION)]
    if isinstance(obj, Job) and not obj.spec.manual_selector:
        paths += [("spec", "selector"), *(("spec", "template", "metadata", "labels", key) for key in _JOB_UID_LABELS)]
    if isinstance(obj, Pod):
        paths += _find_merged_requirements(document["spec"], ("spec",))
        if cluster.get_controller(AdmissionChain).evaluate_spec(obj.spec, obj.metadata.namespace).denial:
            paths += [("spec", "priority"), ("spec", "preemptionPolicy")]
    return apply_edits(document, [Edit((obj.kind, obj.key), path, REMOVE) for path in paths])


def _find_merged_requirements(value: Any, path: EditPath) -> Iterator[EditPath]:
    """Yield the paths of the requirements in `value` that came from `matchLabelKeys` and `mismatchLabelKeys`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_merged_requirements(item, (*path, index))
    elif isinstance(value, dict):
        keys = [key for name in ("matchLabelKeys", "mismatchLabelKeys") for key in value.get(name) or ()]
        requirements = (value.get("labelSelector") or {}).get("matchExpressions") or () if keys else ()
        for index, requirement in enumerate(requirements):
            if requirement.get("key") in keys:
                yield (*path, "labelSelector", "matchExpressions", index)
        for name, item in value.items():
            if name != "containers":
                yield from _find_merged_requirements(item, (*path, name))
