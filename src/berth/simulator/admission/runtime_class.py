"""The RuntimeClass admission plugin."""

from msgspec.structs import replace

from berth.api.meta.quantities import parse_resource_list
from berth.api.types.nodes import Toleration
from berth.api.types.pods import Pod
from berth.api.types.policy import RuntimeClass
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin
from berth.simulator.admission.policy_index import PolicyIndex
from berth.simulator.apiserver.denials import Denial, DenialCause


class RuntimeClassPlugin(MutatingPlugin):
    """Adds the overhead, node selector and tolerations of its RuntimeClass to a new pod."""

    object_types = (Pod,)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Pod]) -> None:
        if request.old is not None:
            return
        name = request.obj.spec.runtime_class_name
        runtime_class = self.cluster.get_controller(PolicyIndex).find_class(RuntimeClass, name) if name else None
        if name and runtime_class is None:
            detail = f'pod rejected: RuntimeClass "{name}" not found'
            request.deny(Denial(detail, DenialCause.MISSING_CLASS, RuntimeClass.kind))
        elif _set_overhead(request, runtime_class) and runtime_class is not None:
            _merge_scheduling(request, runtime_class)


def _set_overhead(request: AdmissionRequest[Pod], runtime_class: RuntimeClass | None) -> bool:
    """Set the pod's overhead from `runtime_class`, or deny `request` and return False if they conflict."""
    spec = request.obj.spec
    if runtime_class and runtime_class.overhead:
        overhead = runtime_class.overhead.pod_fixed
        if spec.overhead and parse_resource_list(spec.overhead) != parse_resource_list(overhead):
            request.deny(Denial("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead"))
            return False
        request.obj = replace(request.obj, spec=replace(spec, overhead=overhead))
    elif spec.overhead:
        request.deny(Denial("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead"))
        return False
    return True


def _merge_scheduling(request: AdmissionRequest[Pod], runtime_class: RuntimeClass) -> None:
    if not (scheduling := runtime_class.scheduling):
        return
    spec = request.obj.spec
    pod_selector = spec.node_selector or {}
    for key, value in scheduling.node_selector.items():
        if pod_selector.get(key, value) != value:
            class_entry = f"runtimeClass.scheduling.nodeSelector[{key}] = {value}"
            request.deny(Denial(f"conflict: {class_entry}; pod.spec.nodeSelector[{key}] = {pod_selector[key]}"))
            return
    tolerations = _remove_redundant_tolerations(spec.tolerations + scheduling.tolerations)
    spec = replace(spec, node_selector=pod_selector | scheduling.node_selector or None, tolerations=tolerations)
    request.obj = replace(request.obj, spec=spec)


def _remove_redundant_tolerations(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    """Drop each toleration that a retained or later one covers, so that a lower tolerationSeconds never applies."""
    remaining_tolerations = list(tolerations)
    retained_tolerations: list[Toleration] = []
    while remaining_tolerations:
        candidate = remaining_tolerations.pop(0)
        others = retained_tolerations + [later for later in remaining_tolerations if later != candidate]
        if not any(_covers_toleration(other, candidate) for other in others):
            retained_tolerations.append(candidate)
    return tuple(retained_tolerations)


def _covers_toleration(wider: Toleration, narrower: Toleration) -> bool:
    """Return whether `wider` covers `narrower`. As upstream, an omitted operator means Equal only in `wider`."""
    wider_seconds, narrower_seconds = wider.toleration_seconds, narrower.toleration_seconds
    return wider == narrower or (
        wider.key in ("", narrower.key)
        and wider.effect in ("", narrower.effect)
        and (wider_seconds is None or (narrower_seconds is not None and narrower_seconds <= wider_seconds))
        and (wider.operator == "Exists" or (narrower.operator == "Equal" and narrower.value == wider.value))
    )
