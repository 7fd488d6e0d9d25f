"""Discovery documents: the server version, API groups, resources and OpenAPI."""

from collections.abc import Iterable, Sequence

from berth.api.kinds import Kind
from berth.api.meta.objects import Json
from berth.api.releases import KubernetesRelease
from berth.lab import PLATFORM

AGGREGATED_MEDIA_TYPE = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


def build_version_info(release: KubernetesRelease) -> Json:
    major, minor = release.version.split(".")
    empty_keys = ("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler")  # clients require these keys
    version_info = {"major": major, "minor": minor, "gitVersion": release.git_version, "platform": PLATFORM}
    return version_info | dict.fromkeys(empty_keys, "")


def get_root_path(api_version: str) -> str:
    return f"{'apis' if '/' in api_version else 'api'}/{api_version}"


def build_core_versions(address: str) -> Json:
    addresses = [{"clientCIDR": "0.0.0.0/0", "serverAddress": address}]
    return {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses}


def build_groups(kinds: Iterable[Kind]) -> list[Json]:
    groups = []
    for group, versions in _group_by_version(kinds).items():
        group_versions = [{"groupVersion": f"{group}/{version}", "version": version} for version in versions]
        groups.append({"name": group, "versions": group_versions, "preferredVersion": group_versions[0]})
    return groups


def build_resource_list(kinds: Sequence[Kind]) -> Json:
    """Return the APIResourceList of `kinds`, which share one group version."""
    resources: list[Json] = []
    for kind in kinds:
        common = {"singularName": kind.singular, "namespaced": kind.namespaced, "kind": kind.kind}
        resources.append({"name": kind.plural, **common, "verbs": kind.verbs, **_get_aliases(kind)})
        for subresource in kind.subresources:
            overrides = {
                "name": f"{kind.plural}/{subresource.name}",
                "singularName": "",
                "kind": subresource.kind,
                "verbs": subresource.verbs,
            }
            resources.append(
                common
                | overrides
                | ({"group": subresource.group, "version": subresource.version} if subresource.version else {})
            )
    return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": kinds[0].api_version, "resources": resources}


def build_aggregated_discovery(kinds: Iterable[Kind]) -> Json:
    """Return all `kinds` in one document, which saves kubectl a request per group version."""
    items = [
        {
            "metadata": {"name": group},
            "versions": [
                {
                    "version": version,
                    "resources": [_build_aggregated_resource(kind) for kind in version_kinds],
                    "freshness": "Current",
                }
                for version, version_kinds in versions.items()
            ],
        }
        for group, versions in _group_by_version(kinds).items()
    ]
    return {"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items}


def build_openapi_index(kinds: Iterable[Kind]) -> Json:
    paths = (get_root_path(kind.api_version) for kind in kinds)
    return {"paths": {path: {"serverRelativeURL": f"/openapi/v3/{path}"} for path in paths}}


def build_custom_openapi(schemas: dict[Kind, Json], release: KubernetesRelease) -> Json:
    """Return the OpenAPI document for `schemas`, sufficient for `kubectl explain` and server-side field validation."""
    paths, components = {}, {}
    for kind, schema in schemas.items():
        identity = {"group": kind.group, "version": kind.version, "kind": kind.kind}
        operation = {
            "x-kubernetes-group-version-kind": identity,
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
            "responses": {"200": {"description": "OK"}},
        }
        collection = f"/{get_root_path(kind.api_version)}{'/namespaces/{namespace}' * kind.namespaced}/{kind.plural}"
        paths[collection] = {"get": operation}
        paths[collection + "/{name}"] = {"get": operation, "patch": operation}
        name = ".".join((*reversed(kind.group.split(".")), kind.version, kind.kind))
        components[name] = {**schema, "x-kubernetes-group-version-kind": [identity]}
    info = {"title": "Kubernetes CRD Swagger", "version": release.git_version}
    return {"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": components}}


def _group_by_version(kinds: Iterable[Kind]) -> dict[str, dict[str, list[Kind]]]:
    kinds_by_group: dict[str, dict[str, list[Kind]]] = {}
    for kind in kinds:
        kinds_by_group.setdefault(kind.group, {}).setdefault(kind.version, []).append(kind)
    return kinds_by_group


def _build_aggregated_resource(kind: Kind) -> Json:
    group_version = {"group": kind.group, "version": kind.version}
    return {
        "resource": kind.plural,
        "responseKind": {**group_version, "kind": kind.kind},
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "singularResource": kind.singular,
        "verbs": kind.verbs,
        **_get_aliases(kind),
        "subresources": [
            {
                "subresource": subresource.name,
                "responseKind": {
                    **(
                        {"group": subresource.group, "version": subresource.version}
                        if subresource.version
                        else group_version
                    ),
                    "kind": subresource.kind,
                },
                "verbs": subresource.verbs,
            }
            for subresource in kind.subresources
        ],
    }


def _get_aliases(kind: Kind) -> Json:
    return {key: names for key, names in (("shortNames", kind.short_names), ("categories", kind.categories)) if names}
