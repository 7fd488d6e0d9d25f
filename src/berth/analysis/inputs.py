"""Reads the input options that every analysis shares, and builds the cluster from them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from msgspec import Struct

from berth.api.codec import decode_object, deduplicate_pod_specs
from berth.api.errors import InputError
from berth.api.limits import MAX_MANIFEST_FILE_BYTES
from berth.api.meta.objects import Json, Object
from berth.api.release_selection import find_explicit_release, select_release
from berth.api.releases import KubernetesRelease
from berth.api.types.devices import DeviceClass
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.manifests.loader import Input, Manifest, read_cluster, read_manifests
from berth.manifests.sources import Progress
from berth.scheduler.framework.profile import Profile
from berth.simulator.apiserver.errors import get_kind
from berth.simulator.cluster import Cluster, Settings
from berth.simulator.loading.loader import load_cluster
from berth.simulator.scheduling import SchedulerController
lazy from berth.manifests.alias_resolution import resolve_aliases
lazy from berth.manifests.device_templates import list_resource_slices
lazy from berth.manifests.documents import parse_documents
lazy from berth.manifests.node_spec import make_default_nodes, make_device_objects, make_nodes, parse_node_group
lazy from berth.manifests.sources import open_sources
lazy from berth.manifests.zones import assign_zones
lazy from berth.scheduler.config import load_profiles

type Paths = Input | Iterable[Input]  # a file, a directory, `-`, a parsed object, or several of them

DEFAULT_CLUSTER_ASSUMPTION = (
    "The input has no node, so this is the default cluster: a tainted control-plane node and six workers of 4 cpu and "
    "16Gi in three zones. Describe yours with --nodes, -c or --live."
)


class Inputs(Struct, frozen=True, kw_only=True):
    """The values of the shared command-line options."""

    files: Paths = ()  # -f
    cluster: Paths = ()  # -c
    nodes: str | Iterable[str] = ()  # --nodes
    namespace: str | None = None  # -n
    scheduler_config: Input | None = None
    kubernetes_version: str | None = None
    server_version: str = ""  # of the API server of --live, or of a state file
    live_objects: Sequence[Object] | None = None  # the objects that --live listed
    notes: Sequence[str] = ()  # warnings from listing them
    context: str | None = None  # the kubeconfig context of --live, which suggested commands name
    context_namespace: str = "default"  # the namespace of that context
    allow_no_nodes: bool = False  # if True, the default cluster is not substituted for an input without nodes

    @property
    def default_namespace(self) -> str:
        """The namespace of objects and pod names that specify none."""
        return self.namespace or self.context_namespace


class LoadedInputs(Struct, kw_only=True):
    """The parsed and validated inputs."""

    release: KubernetesRelease
    objects: list[Object]
    manifests: list[Manifest]
    profiles: dict[str, Profile] | None
    notes: list[str]
    uses_default_cluster: bool
    progress: Progress | None = None
    scheduler_config: Json | None = None  # the document that `profiles` was read from

    def build_cluster(self) -> Cluster:
        """Return a cluster that owns `objects`, with no controller run and no manifest applied. Call it only once."""
        cluster = load_cluster(self.objects, Settings(release=self.release), self.profiles)
        if self.uses_default_cluster:
            cluster.record_assumption(DEFAULT_CLUSTER_ASSUMPTION)
        if (progress := self.progress) is not None:
            pods = cluster.store.get_all(Pod)
            assigned_pods = cluster.get_controller(SchedulerController).scheduler.cache.assigned_pods
            cluster.on_progress = lambda: progress(
                f"Simulating: {len(assigned_pods):,} of {len(pods):,} pods are on a node"
            )
        return cluster

    def rebuild_cluster(self) -> Cluster:
        """Return an independent cluster in the initial state, by decoding the source of `objects` again."""
        objects = deduplicate_pod_specs(
            decode_object(obj.source, obj.api_version, get_kind(obj), obj.metadata.namespace) for obj in self.objects
        )
        return load_cluster(objects, Settings(release=self.release), self.profiles)


def read_inputs(inputs: Inputs, progress: Progress | None = None, *, is_query: bool = False) -> LoadedInputs:
    """Parse and validate `inputs`, and select the Kubernetes release.

    `is_query` means that the command looks names up in `inputs.namespace`. That namespace then applies to the objects
    of `inputs.cluster` only if there are `inputs.files`, which must be in the same namespace to update them.
    """
    files, snapshots, node_specs = _to_list(inputs.files), _to_list(inputs.cluster), _to_list(inputs.nodes)
    configs = [] if inputs.scheduler_config is None else [inputs.scheduler_config]
    for parameter, values in ("files", files), ("cluster", snapshots), ("scheduler_config", configs):
        _check_types(parameter, values, (str, os.PathLike, Mapping), "a path or a parsed object")
    for parameter, values in ("nodes", node_specs), ("namespace", [inputs.default_namespace]):
        _check_types(parameter, values, (str,), "a string")
    if [*files, *snapshots, *configs].count("-") > 1:
        raise InputError("standard input (-) can be read only once; give the other input as a file")
    notes = list(inputs.notes)
    config, profiles = read_scheduler_config(configs[0]) if configs else (None, None)
    explicit_release = find_explicit_release(inputs.kubernetes_version)
    snapshot_namespace = inputs.context_namespace if is_query and not files else inputs.default_namespace
    snapshot_versions: list[str] = []
    objects = read_cluster(snapshots, progress, notes, snapshot_namespace, snapshot_versions) if snapshots else []
    release, release_notes = select_release(
        explicit_release,
        [inputs.server_version] if inputs.server_version else snapshot_versions,
        _iter_kubelet_versions(chain(inputs.live_objects or (), objects)),
    )
    notes += release_notes
    manifests = read_manifests(files, inputs.default_namespace, notes, progress, release) if files else []
    if objects and manifests:
        objects = resolve_aliases(objects, manifests, notes)
    if inputs.live_objects:
        objects = [*inputs.live_objects, *objects]
    if node_specs:
        objects += _build_nodes_from_specs(node_specs, objects, manifests, notes, release)
    uses_default_cluster = not inputs.allow_no_nodes and not _has_node(objects, manifests)
    if uses_default_cluster:
        _check_default_cluster_allowed(
            objects, is_live=inputs.live_objects is not None, has_node_specs=bool(node_specs)
        )
        objects += make_default_nodes(release)
    return LoadedInputs(
        release=release,
        objects=objects,
        manifests=manifests,
        profiles=profiles,
        scheduler_config=config,
        notes=notes,
        uses_default_cluster=uses_default_cluster,
        progress=progress,
    )


def _iter_kubelet_versions(objects: Iterable[Object]) -> Iterator[str]:
    for obj in objects:
        if type(obj) is Node and obj.status.node_info:
            yield obj.status.node_info.kubelet_version


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]


def _check_types(parameter: str, values: list[Any], types: tuple[type, ...], expected: str) -> None:
    for value in values:
        if not isinstance(value, types):
            raise InputError(f"{parameter}: expected {expected}, but found {type(value).__name__}")


def _has_node(objects: list[Object], manifests: list[Manifest]) -> bool:
    applied_kinds = ((manifest.document.get("apiVersion"), manifest.document.get("kind")) for manifest in manifests)
    return Node in map(type, objects) or (Node.group_version, Node.kind) in applied_kinds


def _build_nodes_from_specs(
    node_specs: list[str],
    objects: list[Object],
    manifests: list[Manifest],
    notes: list[str],
    release: KubernetesRelease,
) -> list[Object]:
    existing_nodes = {obj.key: obj for obj in objects if type(obj) is Node}
    groups = [assign_zones(parse_node_group(spec), existing_nodes.values(), notes) for spec in node_specs]
    nodes, device_objects = make_nodes(groups, existing_nodes, release), list[Object]()
    remaining_nodes = iter(nodes)
    slices = list_resource_slices(objects, manifests) if any(group.devices for group in groups) else []
    for group in groups:
        class_names = (
            {obj.key for obj in (*objects, *device_objects) if type(obj) is DeviceClass} if group.devices else ()
        )
        device_objects += make_device_objects(group, list(islice(remaining_nodes, group.count)), class_names, slices)
    return [*nodes, *device_objects]


def _check_default_cluster_allowed(objects: list[Object], *, is_live: bool, has_node_specs: bool) -> None:
    """Raise InputError if an input without nodes was evidently meant to have its own."""
    if is_live:
        raise InputError("the live cluster has no node; describe some with --nodes")
    if has_node_specs:
        raise InputError("--nodes gives no node; give it a count of 1 or more")
    for obj in objects:
        if type(obj) is Pod and obj.node:
            raise InputError(
                f"pod {obj.key} is on node {obj.node}, but the cluster has no node\n"
                "  add the output of `kubectl get nodes -o json` with another -c"
            )


def read_profiles(config: Input) -> dict[str, Profile]:
    return read_scheduler_config(config)[1]


def read_scheduler_config(config: Input) -> tuple[Json, dict[str, Profile]]:
    """Return the KubeSchedulerConfiguration document in `config`, and its profiles."""
    if isinstance(config, Mapping):
        return dict(config), load_profiles(dict(config))
    sources = open_sources(config, MAX_MANIFEST_FILE_BYTES, [])
    documents = [document for source in sources for document in parse_documents(source)]
    try:
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise InputError("expected one KubeSchedulerConfiguration")
        return documents[0], load_profiles(documents[0])
    except InputError as error:
        raise InputError(f"{os.fspath(config)}: {error}") from None
