"""The binding, eviction and scale subresources, and the errors for those that a lab does not serve."""

from typing import Any

from aiohttp import web
from msgspec.structs import replace

from berth.api.kinds import KINDS
from berth.api.meta.objects import Json
from berth.api.patch.patches import apply_merge_patch
from berth.api.types.pods import Pod
from berth.lab import tables
from berth.lab.apiserver import errors
from berth.lab.apiserver.reads import ReadHandler
from berth.lab.apiserver.request_info import RequestTarget, negotiate_representation
from berth.lab.apiserver.validation import WriteOptions, bind_to_target, decode_document, is_dry_run
from berth.lab.apiserver.writes import (
    MERGE_PATCH,
    DeleteOptions,
    Preconditions,
    WriteHandler,
    patch_document,
    require_preconditions,
    require_same_object,
)
from berth.lab.resources.conversion import build_served_document, get_nested_value
from berth.lab.resources.serialization import APPLY_PATCH, JSON, build_response, get_media_type, parse_body, read_object
from berth.lab.tables.built_in import SCALE_COLUMNS
from berth.lab.tables.columns import format_labels, format_selector
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.eviction import DisruptionBudgetError, evict_pod

_POD_KIND = next(kind for kind in KINDS if kind.kind == Pod.kind)
_NO_CONTAINER_MESSAGE = "a berth lab's nodes are virtual and run no container"
_UNSUPPORTED_HINTS = {
    "log": f"{_NO_CONTAINER_MESSAGE}, so there are no logs; use `kubectl describe pod` or `kubectl events`",
    **dict.fromkeys(
        ("exec", "attach", "ephemeralcontainers"),
        f"{_NO_CONTAINER_MESSAGE}; use `berth resolve --live NAME --from POD` or `dig` for DNS, "
        "and `berth lab use` for memory",
    ),
    **dict.fromkeys(
        ("portforward", "proxy"),
        f"{_NO_CONTAINER_MESSAGE}, so nothing listens; use `kubectl get endpointslices` to see where traffic would go",
    ),
    "token": "a lab has one user; use the token in its kubeconfig",
    "finalize": "a lab removes a deleted namespace as soon as it is empty; remove the finalizers of what is left in it",
    "approval": "a lab signs no certificates; use the status subresource to record a decision",
}


class SubresourceHandler:
    def __init__(self, reads: ReadHandler, writes: WriteHandler) -> None:
        self.reads, self.writes, self.engine = reads, writes, reads.engine

    async def handle_request(self, target: RequestTarget, request: web.Request, options: WriteOptions) -> web.Response:
        if hint := _UNSUPPORTED_HINTS.get(target.subresource):
            raise StatusError(400, f"{target.kind.plural}/{target.subresource} is not served: {hint}")
        if target.subresource == "scale":
            return build_response(await self._handle_scale(target, request, options), 200, options.warnings)
        if request.method != "POST" or not target.namespace:
            raise errors.build_method_not_allowed_error()
        handle_body = self._evict_pod if target.subresource == "eviction" else self._bind_pod
        handle_body(target, await read_object(request), options)
        return build_response(errors.build_success_status(201), 201, options.warnings)

    def _bind_pod(self, target: RequestTarget, body: Json, options: WriteOptions) -> None:
        binding, _ = decode_document(bind_to_target(body, target, "v1", "Binding"), {}, options, target.kind.release)
        pod, node_name = self._get_pod(target, binding), get_nested_value(binding, "target.name")
        if get_nested_value(binding, "target.kind", "Node") != "Node":
            raise StatusError(
                422, f'target.kind: Unsupported value: "{binding["target"]["kind"]}": supported values: "Node"'
            )
        if not node_name:
            raise StatusError(422, "target.name: Required value")
        require_preconditions(_POD_KIND, pod, Preconditions(get_nested_value(binding, "metadata.uid")))
        if annotations := get_nested_value(binding, "metadata.annotations"):
            pod = replace(pod, metadata=replace(pod.metadata, annotations=pod.metadata.annotations | annotations))
        cluster = self.engine.cluster
        with self.engine.begin_write(options.dry_run):
            record_count = len(cluster.history)
            operations.bind_pod(cluster, pod, node_name)
            del cluster.history[record_count:]  # only a scheduler emits the Scheduled event

    def _evict_pod(self, target: RequestTarget, body: Json, options: WriteOptions) -> None:
        if body.get("apiVersion") == "policy/v1beta1":  # the only resource for which a real server still accepts it
            body = body | {"apiVersion": "policy/v1"}
        eviction, _ = decode_document(
            bind_to_target(body, target, "policy/v1", "Eviction"), {}, options, target.kind.release
        )
        pod = self._get_pod(target, eviction)
        delete_options = DeleteOptions.from_values(get_nested_value(eviction, "deleteOptions", {}))
        require_preconditions(_POD_KIND, pod, delete_options.preconditions)
        try:
            with self.engine.begin_write(options.dry_run or is_dry_run(delete_options.dry_run)):
                evict_pod(self.engine.cluster, pod, delete_options.grace_period_seconds)
        except DisruptionBudgetError as error:
            causes = [{"reason": "DisruptionBudget", "message": error.cause_message}]
            raise StatusError(error.code, error.message, {"causes": causes}) from None

    def _get_pod(self, target: RequestTarget, body: Json) -> Any:
        name = get_nested_value(body, "metadata.name", "")
        if target.name not in ("", name):
            raise StatusError(400, f"name in URL does not match name in {body['kind']} object")
        return self.reads.get_object(RequestTarget(_POD_KIND, target.namespace, name))

    async def _handle_scale(self, target: RequestTarget, request: web.Request, options: WriteOptions) -> Json:
        old, media_type = self.reads.get_object(target), get_media_type(request)
        live = build_served_document(old, target.kind)
        paths = get_nested_value(self.engine.registry.get_definition(target.kind), "subresources.scale", {})
        scale = _build_scale(live, paths)
        if request.method == "GET" and negotiate_representation(request.headers.get("Accept", "")) == "Table":
            row = tables.build_row(
                SCALE_COLUMNS, scale, self.engine.cluster.now, request.query.get("includeObject", "Metadata")
            )
            return tables.build_table(SCALE_COLUMNS, [row], {"resourceVersion": str(old.version)})
        if request.method == "GET":
            return scale
        if request.method == "PUT":
            body = await read_object(request)
        elif request.method == "PATCH":
            patch = parse_body(await request.read(), media_type if media_type == APPLY_PATCH else JSON)
            body = patch_document(scale, MERGE_PATCH if media_type == APPLY_PATCH else media_type, patch)
        else:
            raise errors.build_method_not_allowed_error()
        desired_scale, _ = decode_document(
            bind_to_target(body, target, "autoscaling/v1", "Scale"), {}, options, target.kind.release
        )
        require_same_object(target, old, desired_scale)
        change = get_nested_value(desired_scale, "spec.replicas", 0)
        for key in reversed(_get_replicas_path(paths, "spec").split(".")):
            change = {key: change}
        return _build_scale(self.writes.update_object(target, old, apply_merge_patch(live, change), options), paths)


def _get_replicas_path(paths: Json, section: str) -> str:
    """Return the dotted path of the replica count in `section` ("spec" or "status"), which a CRD sets in `paths`."""
    return str(paths.get(f"{section}ReplicasPath", f"{section}.replicas")).removeprefix(".")


def _build_scale(document: Json, paths: Json) -> Json:
    metadata_keys = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    if paths:
        selector = get_nested_value(document, paths.get("labelSelectorPath", "").removeprefix("."), "")
    else:
        selector = (format_labels if document["kind"] == "ReplicationController" else format_selector)(
            get_nested_value(document, "spec.selector", {})
        )
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {key: value for key, value in document["metadata"].items() if key in metadata_keys},
        "spec": {"replicas": get_nested_value(document, _get_replicas_path(paths, "spec"), 0)},
        "status": {
            "replicas": get_nested_value(document, _get_replicas_path(paths, "status"), 0),
            "selector": selector,
        },
    }
