"""Pairs each kubectl command with the equivalent simulated write, so that the command offered is the one verified."""

import json
import shlex
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
from msgspec import Struct

from berth.analysis.results import UNKNOWN_CONTEXT
from berth.api.codec import from_document, to_document
from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Json, Object
from berth.api.patch.patches import apply_json_patch
from berth.api.types.devices import ResourceClaim, ResourceClaimTemplate
from berth.api.validation import validate_document
from berth.api.well_known import CLAIM_PROTECTION_FINALIZER
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster

COUNTER_PLACEHOLDER = "<number>"  # in the JSON of a repeated action; replaced with 1, 2, and so on

type Arguments = tuple[str, ...]


class ChangeRejectedError(Exception):
    """The API server would reject the change."""


class Action(Struct, frozen=True):
    pipeline: tuple[Arguments, ...]  # kubectl's arguments at each stage; empty if there is no kubectl equivalent
    simulate: Callable[[Cluster], object]
    side_effect: str = ""  # a sentence for the user
    stdin: Json | None = None
    repeat_count: int = 0  # if not 0, `pipeline` contains COUNTER_PLACEHOLDER
    requires_context: bool = False  # it is safe only in the cluster that was read, so an unknown context omits it


def format_shell_command(actions: Iterable[Action], kube_context: str | None) -> str:
    """Return `actions` as one POSIX command, or "" if any has no kubectl equivalent.

    If `kube_context` is None, the shell refuses to run kubectl until the user sets CONTEXT_VARIABLE.
    """
    kubectl = "kubectl --context=" + (shlex.quote(kube_context) if kube_context else UNKNOWN_CONTEXT)
    commands = []
    for action in actions:
        if not action.pipeline or (action.requires_context and not kube_context):
            return ""
        stages = [f"{kubectl} {shlex.join(arguments)}" for arguments in action.pipeline]
        if action.stdin is not None:
            stages.insert(0, f"printf %s {shlex.quote(format_json(action.stdin))}")
        command = " |\n  ".join(stages)
        if action.repeat_count > 1:
            body = command.replace(COUNTER_PLACEHOLDER, "'$n'")
            command = f"for n in $(seq {action.repeat_count}); do {body}; done"
        elif action.repeat_count:
            command = command.replace(COUNTER_PLACEHOLDER, "1")
        commands.append(command)
    return " &&\n".join(commands)


def format_json(value: object) -> str:
    """Return compact JSON in ASCII, so that no control character in `value` reaches the terminal."""
    return json.dumps(value, separators=(",", ":"))


def build_arguments(obj: Object, verb: str, *options: str) -> Arguments:
    """Return the arguments of `kubectl VERB KIND/NAME`. The kind prefix keeps a name from being parsed as an option."""
    namespace_options = ("-n", obj.metadata.namespace) if obj.metadata.namespace else ()
    return (*namespace_options, verb, f"{obj.kind.lower()}/{obj.metadata.name}", *options)


def build_local_patch_stages(obj: Object, patch_type: str, patch: object) -> tuple[Arguments, Arguments]:
    """Return the pipeline stages that print `obj` with `patch` applied, without writing it."""
    local_patch = ("patch", "--local", "-f", "-", "-o", "json", f"--type={patch_type}", "-p", format_json(patch))
    return build_arguments(obj, "get", "-o", "json"), local_patch


def build_create_action(fields: Json) -> Action:
    """Return the action that creates an object from `fields`, whose values may be API structs."""
    document = msgspec.json.decode(msgspec.json.encode(fields))

    def create_object(cluster: Cluster) -> None:
        if validate_document(document, cluster.release):
            raise ChangeRejectedError
        operations.create_object(cluster, from_document(with_defaults(document, cluster.release)))

    return Action((("create", "-f", "-"),), create_object, stdin=document)


def build_copy_action(obj: Object, patch: list[Json], side_effect: str = "") -> Action:
    """Return the action that creates an object from `obj` and the JSON `patch`, which must set new metadata.

    The command reads `obj` from the cluster, so it shows none of its fields, and keeps those that a snapshot omits.
    """
    creation = build_create_action(apply_json_patch(to_document(obj), patch))
    return Action((*build_local_patch_stages(obj, "json", patch), *creation.pipeline), creation.simulate, side_effect)


def build_template_from_claim_action(claim: ResourceClaim, name: str) -> Action:
    """Return the action that creates the ResourceClaimTemplate `name` with the spec of `claim`."""
    patch: list[Json] = [
        {"op": "replace", "path": "/kind", "value": ResourceClaimTemplate.kind},
        {"op": "replace", "path": "/metadata", "value": {"name": name, "namespace": claim.metadata.namespace}},
        {"op": "remove", "path": "/status"},
        {"op": "add", "path": "/spec/spec", "value": {}},
        {"op": "move", "from": "/spec/devices", "path": "/spec/spec/devices"},
    ]
    return build_copy_action(claim, patch)


def build_delete_action(obj: Object, *options: str) -> Action:
    return Action((build_arguments(obj, "delete", *options),), partial(delete_immediately, obj=obj))


def delete_immediately(cluster: Cluster, obj: Object) -> None:
    """Remove `obj` from the store, since `kubectl delete` returns only once the object is removed."""
    operations.delete_object(cluster, obj, grace_seconds=0)
    if (terminating_object := cluster.store.tables[obj.table].get(obj.key)) is not None:
        operations.remove_finalizer(cluster, terminating_object, CLAIM_PROTECTION_FINALIZER)
    cluster.dispatch_changes()
