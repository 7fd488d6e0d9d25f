"""Routing of Kubernetes API requests, by URL path and method, to their handlers."""

from aiohttp import web

from berth.api.kinds import Kind
from berth.api.meta.objects import Json
from berth.api.schema import read_openapi_document
from berth.lab.apiserver import authorization, errors, metrics
from berth.lab.apiserver.reads import ReadHandler, ResponseFormatter
from berth.lab.apiserver.request_info import RequestTarget, parse_bool_parameter
from berth.lab.apiserver.subresources import SubresourceHandler
from berth.lab.apiserver.validation import WriteOptions
from berth.lab.apiserver.writes import DeleteOptions, WriteHandler, patch_document
from berth.lab.realtime import RealTimeEngine
from berth.lab.resources import discovery
from berth.lab.resources.conversion import build_served_document, get_nested_value
from berth.lab.resources.registry import METRICS_KINDS
from berth.lab.resources.serialization import APPLY_PATCH, JSON, build_response, get_media_type, parse_body, read_object
from berth.simulator.apiserver.errors import StatusError

_VERB_BY_METHOD_AND_HAS_NAME = {
    ("GET", False): "list",
    ("GET", True): "get",
    ("POST", False): "create",
    ("PUT", True): "update",
    ("PATCH", True): "patch",
    ("DELETE", True): "delete",
    ("DELETE", False): "deletecollection",
}
_CREATED_BY_UPDATE = frozenset({
    "Endpoints", "Event", "Lease", "LimitRange", "RuntimeClass", "Service",
    "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding",
})  # fmt: skip


class ApiServer:
    def __init__(self, engine: RealTimeEngine) -> None:
        self.engine, self.registry = engine, engine.registry
        self.reads, self.writes = ReadHandler(engine), WriteHandler(engine.registry, engine.begin_write)
        self.subresources = SubresourceHandler(self.reads, self.writes)

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        await request.read()  # before anything else, so that no other task runs between a read and its write
        self.engine.sync_clock()
        match request.path.strip("/").split("/"):
            case ["api", "v1", "watch", first, *rest] if request.method == "GET":  # the legacy watch path
                return await self._handle_watch(self._parse_target("v1", [first, *rest]), request)
            case ["apis", group, version, "watch", first, *rest] if request.method == "GET":
                return await self._handle_watch(self._parse_target(f"{group}/{version}", [first, *rest]), request)
            case ["api", "v1", first, *rest]:
                return await self._handle_resource(self._parse_target("v1", [first, *rest]), request)
            case ["apis", group, version, first, *rest]:
                return await self._handle_resource(self._parse_target(f"{group}/{version}", [first, *rest]), request)
            case path if request.method == "GET":
                return self._handle_non_resource(path, request)
        raise errors.build_method_not_allowed_error()

    def _handle_non_resource(self, path: list[str], request: web.Request) -> web.Response:
        kinds = self.registry.list_kinds()
        match path:
            case ["version"]:
                return build_response(discovery.build_version_info(self.registry.cluster.release))
            case ["healthz" | "livez" | "readyz"]:
                return web.Response(text="ok")
            case ["api" | "apis" as root] if discovery.AGGREGATED_MEDIA_TYPE in request.headers.get("Accept", ""):
                root_kinds = (kind for kind in kinds if bool(kind.group) == (root == "apis"))
                return build_response(
                    discovery.build_aggregated_discovery(root_kinds), media_type=discovery.AGGREGATED_MEDIA_TYPE
                )
            case ["api"]:
                return build_response(discovery.build_core_versions(request.host))
            case ["apis"]:
                groups = discovery.build_groups(kind for kind in kinds if kind.group)
                return build_response({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
            case ["apis", group] if groups := discovery.build_groups(kind for kind in kinds if kind.group == group):
                return build_response({"kind": "APIGroup", "apiVersion": "v1", **groups[0]})
            case ["openapi", "v2"]:  # kubectl requires a response for a `kind: List`, and accepts an empty one
                return web.Response(content_type="application/octet-stream")
            case ["openapi", "v3"]:
                return build_response(discovery.build_openapi_index(kinds))
            case ["openapi", "v3", *root] if version_kinds := _find_kinds_at_path(root, kinds):
                return self._build_openapi_response(version_kinds)
            case root if version_kinds := _find_kinds_at_path(root, kinds):
                return build_response(discovery.build_resource_list(version_kinds))
        raise errors.build_path_not_found_error()

    def _build_openapi_response(self, kinds: list[Kind]) -> web.Response:
        if document := read_openapi_document(kinds[0].api_version, self.registry.cluster.release):
            return web.Response(body=document, content_type=JSON)
        schemas = {
            kind: get_nested_value(self.registry.get_definition(kind), "schema.openAPIV3Schema", {}) for kind in kinds
        }
        return build_response(discovery.build_custom_openapi(schemas, self.registry.cluster.release))

    def _parse_target(self, api_version: str, path: list[str]) -> RequestTarget:
        namespace = ""
        if len(path) > 2 and path[0] == "namespaces" and path[2] not in ("status", "finalize"):
            _, namespace, *path = path
        plural, name, subresource = (*path, "", "")[:3]
        kind = self.registry.find_kind(api_version, plural)
        if kind is None or (namespace and not kind.namespaced) or (name and kind.namespaced and not namespace):
            raise errors.build_path_not_found_error()
        if subresource and subresource not in (declared_subresource.name for declared_subresource in kind.subresources):
            raise errors.build_path_not_found_error()
        if len(path) > 3 and subresource != "proxy":
            raise errors.build_path_not_found_error()
        return RequestTarget(kind, namespace, name, subresource)

    async def _handle_watch(self, target: RequestTarget, request: web.Request) -> web.StreamResponse:
        if target.subresource or "watch" not in target.kind.verbs:
            raise errors.build_method_not_allowed_error()
        return await self.reads.watch_objects(target, request)

    async def _handle_resource(self, target: RequestTarget, request: web.Request) -> web.StreamResponse:
        kind, verb = target.kind, _VERB_BY_METHOD_AND_HAS_NAME.get((request.method, bool(target.name)))
        options = WriteOptions(request.query, request.headers.get("User-Agent", ""))
        if target.subresource not in ("", "status", "resize") or kind.kind == "Binding":
            return await self.subresources.handle_request(target, request, options)
        if verb not in kind.verbs or (target.subresource and verb == "delete"):
            raise errors.build_method_not_allowed_error()
        if kind in METRICS_KINDS:
            return build_response(metrics.build_metrics_response(self.engine.cluster, target, request.query))
        if verb in ("get", "list"):
            return await self._handle_read(target, request)
        if kind.namespaced and not target.namespace:
            raise errors.build_method_not_allowed_error()
        if verb in ("delete", "deletecollection"):
            return build_response(await self._handle_delete(target, request))
        code, document = await (self._handle_patch if verb == "patch" else self._handle_create_or_update)(
            target, request, options
        )
        return build_response(document, code, options.warnings)

    async def _handle_read(self, target: RequestTarget, request: web.Request) -> web.StreamResponse:
        if parse_bool_parameter(request.query, "watch"):
            return await self.reads.watch_objects(target, request)
        if not target.name:
            return build_response(await self.reads.list_objects(target, request))
        formatter = ResponseFormatter(self.engine, target, request)
        document = build_served_document(self.reads.get_object(target), target.kind)
        return build_response(formatter.format_object(document))

    async def _handle_create_or_update(
        self, target: RequestTarget, request: web.Request, options: WriteOptions
    ) -> tuple[int, Json]:
        body = await read_object(request)
        if target.name and not self._is_create_on_update(target):
            return 200, self.writes.update_object(target, self.reads.get_object(target), body, options)
        if target.name:
            return 201, self.writes.create_by_update(target, body, options)
        if "get" not in target.kind.verbs:
            return 201, authorization.build_review_response(target, body, options)
        return 201, self.writes.create_object(target, body, options)

    def _is_create_on_update(self, target: RequestTarget) -> bool:
        allows_create = target.kind.kind in _CREATED_BY_UPDATE and not self.registry.get_definition(target.kind)
        return allows_create and not target.subresource and self.reads.find_object(target) is None

    async def _handle_patch(
        self, target: RequestTarget, request: web.Request, options: WriteOptions
    ) -> tuple[int, Json]:
        media_type = get_media_type(request)
        patch = parse_body(await request.read(), media_type if media_type == APPLY_PATCH else JSON)
        if media_type != APPLY_PATCH:
            old = self.reads.get_object(target)
            return 200, self.writes.update_object(
                target, old, patch_document(build_served_document(old, target.kind), media_type, patch), options
            )
        if not request.query.get("fieldManager"):
            raise StatusError(422, "fieldManager: Required value: is required for apply patch")
        existing_object = self.reads.get_object(target) if target.subresource else self.reads.find_object(target)
        return 200 if existing_object else 201, self.writes.apply_object(
            target, existing_object, patch, options, force=parse_bool_parameter(request.query, "force")
        )

    async def _handle_delete(self, target: RequestTarget, request: web.Request) -> Json:
        options = DeleteOptions.from_values({**request.query, **await read_object(request)})
        if target.name:
            return self.writes.delete_object(target.kind, self.reads.get_object(target), options)
        formatter, store = ResponseFormatter(self.engine, target, request), self.engine.cluster.store
        objects = self.reads.build_selector(target, request).select_objects(store)
        metadata = {"resourceVersion": str(store.revision)}
        self.writes.delete_collection(target.kind, objects, options)
        return await formatter.format_list(objects, metadata)  # the objects as they were before deletion


def _find_kinds_at_path(root: list[str], kinds: list[Kind]) -> list[Kind]:
    return [kind for kind in kinds if discovery.get_root_path(kind.api_version) == "/".join(root)]
