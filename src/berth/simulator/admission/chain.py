"""The admission chain: every mutating plugin in the order of `PLUGINS`, then every validating plugin."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from berth.api.defaulting.pods import with_label_keys_merged
from berth.api.meta.objects import Labels, Object, ObjectMeta
from berth.api.releases import Feature
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodSpec
from berth.simulator.admission.default_toleration_seconds import DefaultTolerationSeconds
from berth.simulator.admission.devices import DeviceTaintStrategy, ResourceClaimStrategy
from berth.simulator.admission.interface import AdmissionPlugin, AdmissionRequest, MutatingPlugin, ValidatingPlugin
from berth.simulator.admission.limit_ranger import LimitRanger
from berth.simulator.admission.policy_index import POLICY_KINDS, PolicyIndex
from berth.simulator.admission.priority import Priority
from berth.simulator.admission.resource_quota import ResourceQuotaPlugin
from berth.simulator.admission.runtime_class import RuntimeClassPlugin
from berth.simulator.admission.storage import DefaultStorageClass, StorageObjectInUseProtection
from berth.simulator.admission.strategies import (
    JobStrategy,
    NamespaceStrategy,
    PodLevelDefaults,
    PodStrategy,
    ServiceStrategy,
    StorageStrategy,
    build_initial_status,
)
from berth.simulator.admission.topology_labels import with_topology_labels
from berth.simulator.apiserver.denials import Denial
from berth.simulator.apiserver.errors import build_denial_error
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer

# The plugins after the strategies are in upstream's order. A "Plugin" suffix avoids the name of a kind.
PLUGINS: tuple[type[AdmissionPlugin], ...] = (
    PodStrategy,
    NamespaceStrategy,
    ServiceStrategy,
    JobStrategy,
    StorageStrategy,
    ResourceClaimStrategy,
    DeviceTaintStrategy,
    LimitRanger,
    Priority,
    DefaultTolerationSeconds,
    DefaultStorageClass,
    StorageObjectInUseProtection,
    RuntimeClassPlugin,
    PodLevelDefaults,
    ResourceQuotaPlugin,
)
_MAX_CACHED_SPECS = 1 << 12


class SpecAdmission(Struct, frozen=True, gc=False):
    """The result of the cacheable steps for one pod spec."""

    spec: PodSpec
    annotations: Labels = {}  # to add to the pod
    denial: Denial | None = None


class _Step(Struct, frozen=True):
    plugin: AdmissionPlugin
    run: Callable[[AdmissionRequest[Any]], None]


def admit_object[Kind: Object](cluster: Cluster, obj: Kind, old: Kind | None) -> Kind:
    """Return `obj` as it is to be stored, or raise StatusError. `old` is the stored value, or None for a create."""
    admitted_object: Kind = cluster.get_controller(AdmissionChain).admit_object(obj, old)
    return admitted_object


class AdmissionChain(Controller):
    """Runs `PLUGINS` on each write.

    For a new pod, the leading steps that are `is_cacheable_by_spec` run once for each spec instance and namespace,
    until a policy changes. Replicas therefore still share one spec after admission.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._policies = cluster.get_controller(PolicyIndex)
        plugins = [plugin_type(cluster) for plugin_type in PLUGINS]
        self._steps = [_Step(plugin, plugin.mutate) for plugin in plugins if isinstance(plugin, MutatingPlugin)]
        self._steps += [_Step(plugin, plugin.validate) for plugin in plugins if isinstance(plugin, ValidatingPlugin)]
        self._steps_by_type: dict[type[Object], list[_Step]] = {}
        pod_steps = self._get_steps(Pod)
        self._spec_steps = list(takewhile(lambda step: step.plugin.is_cacheable_by_spec, pod_steps))
        self._per_pod_steps = pod_steps[len(self._spec_steps) :]
        # By (spec id, namespace). An entry references its spec, so that the id is not reused.
        self._cache: dict[tuple[int, str], tuple[PodSpec, Labels, SpecAdmission]] = {}

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return dict.fromkeys(POLICY_KINDS, lambda changes: self._cache.clear())

    def admit_object(self, obj: Any, old: Object | None) -> Any:
        if old is None and type(obj) is Pod:
            return _run_steps(self._per_pod_steps, self._admit_pod_spec(obj), None)
        obj = _run_steps(self._get_steps(type(obj)), obj, old)
        if type(old) is Pod and obj.spec is not old.spec and obj.spec == old.spec:
            return replace(obj, spec=old.spec)  # observers detect a spec change by identity
        return obj

    def evaluate_spec(self, spec: PodSpec, namespace: str) -> SpecAdmission:
        """Run the cacheable steps on `spec`. They continue after a denial, so the spec gets every possible default."""
        request = AdmissionRequest(Pod(metadata=ObjectMeta(namespace=namespace), spec=spec), None)
        for step in self._spec_steps:
            step.run(request)
        return SpecAdmission(replace(request.obj.spec, node_name=""), request.obj.metadata.annotations, request.denial)

    def get_cached_admission(self, spec: PodSpec, namespace: str, labels: Labels) -> SpecAdmission:
        """Return the result of `evaluate_spec`, with its matchLabelKeys merged from `labels`."""
        self._policies.dispatch_policy_changes()
        entry = self._cache.get((id(spec), namespace))
        if entry is not None and entry[1] == labels:
            return entry[2]
        cached = entry[2] if entry else None
        is_reusable = cached is not None and with_label_keys_merged(spec, labels) is spec
        admission = cached if cached and is_reusable else self.evaluate_spec(spec, namespace)
        merged_spec = with_label_keys_merged(admission.spec, labels)
        admission = cached if cached and merged_spec == cached.spec else replace(admission, spec=merged_spec)
        self._cache_admission(spec, namespace, labels, admission)
        return admission

    def mark_admitted(self, pod: Pod, template_admission: SpecAdmission | None = None) -> None:
        """Have the cacheable steps leave the spec of `pod` unchanged, because an equivalent spec was admitted.

        That was either `template_admission`, or in a real cluster, whose policies may be missing from the input.
        """
        self._policies.dispatch_policy_changes()
        admission = replace(template_admission, spec=pod.spec) if template_admission else SpecAdmission(pod.spec)
        self._cache_admission(pod.spec, pod.metadata.namespace, pod.metadata.labels, admission)

    def _admit_pod_spec(self, pod: Pod) -> Pod:
        """Return the new `pod` with the result of the cacheable steps and its initial status."""
        meta, node_name, release = pod.metadata, pod.node or pod.spec.node_name, self.cluster.release
        if node_name and Feature.POD_TOPOLOGY_LABELS in release:
            meta = with_topology_labels(meta, self.store.get(Node, node_name))
        admission = self.get_cached_admission(pod.spec, meta.namespace, meta.labels)
        if admission.denial is not None:
            raise build_denial_error(pod, admission.denial)
        if admission.annotations:
            meta = replace(meta, annotations=meta.annotations | admission.annotations)
        spec = admission.spec
        gated_since = self.cluster.timestamp if spec.scheduling_gates else None
        status = build_initial_status(spec.get_qos_class(release), gated_since)
        return replace(pod, metadata=meta, spec=spec, status=status, node=node_name)

    def _cache_admission(self, spec: PodSpec, namespace: str, labels: Labels, admission: SpecAdmission) -> None:
        if len(self._cache) >= _MAX_CACHED_SPECS:
            self._cache.clear()
        self._cache[id(spec), namespace] = (spec, labels, admission)

    def _get_steps(self, object_type: type[Object]) -> list[_Step]:
        if (steps := self._steps_by_type.get(object_type)) is None:
            steps = [step for step in self._steps if issubclass(object_type, step.plugin.object_types)]
            self._steps_by_type[object_type] = steps
        return steps


def _run_steps(steps: Sequence[_Step], obj: Object, old: Object | None) -> Object:
    request = AdmissionRequest(obj, old)
    for step in steps:
        step.run(request)
        if request.denial is not None:
            raise build_denial_error(obj, request.denial)
    return request.obj
