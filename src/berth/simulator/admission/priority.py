"""The Priority admission plugin."""

from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import ObjectMeta
from berth.api.types.pods import Pod
from berth.api.types.policy import PriorityClass
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin, ValidatingPlugin
from berth.simulator.admission.policy_index import PolicyIndex
from berth.simulator.apiserver.denials import Denial, DenialCause

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Priority(MutatingPlugin, ValidatingPlugin):
    """Sets the priority and preemption policy of a new pod, and allows only one default PriorityClass."""

    object_types = (Pod, PriorityClass)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Any]) -> None:
        if request.old is not None or not isinstance(pod := request.obj, Pod):
            return
        spec = pod.spec
        if (priority_class := self._find_priority_class(spec.priority_class_name)) is None:
            detail = f"no PriorityClass with name {spec.priority_class_name} was found"
            request.deny(Denial(detail, DenialCause.MISSING_CLASS, PriorityClass.kind))
            return
        value, policy = priority_class.value, priority_class.preemption_policy
        for description, provided_value, computed_value in (
            ("integer value of priority", spec.priority, value),
            ("string value of PreemptionPolicy", spec.preemption_policy, policy),
        ):
            if provided_value is not None and provided_value != computed_value:
                detail = (
                    f"the {description} ({provided_value}) must not be provided in pod spec; "
                    f"priority admission controller computed {computed_value} from the given PriorityClass name"
                )
                request.deny(Denial(detail))
                if spec.priority is None:  # an input pod is loaded despite the denial
                    request.obj = replace(pod, spec=replace(spec, priority=value))
                return
        spec = replace(spec, priority=value, priority_class_name=priority_class.metadata.name, preemption_policy=policy)
        request.obj = replace(pod, spec=spec)

    def validate(self, request: AdmissionRequest[Any]) -> None:
        new, old = request.obj, request.old
        if isinstance(new, PriorityClass) and new.global_default and not (old and old.global_default):
            for other in self.cluster.store.get_all(PriorityClass).values():
                if other.global_default:
                    detail = f"PriorityClass {other.key} is already marked as default. Only one default can exist"
                    request.deny(Denial(detail))

    def _find_priority_class(self, name: str | None) -> PriorityClass | None:
        policies = self.cluster.get_controller(PolicyIndex)
        if not name:
            return policies.get_default_priority_class()
        priority_class = policies.find_class(PriorityClass, name)
        if priority_class is None and name in SYSTEM_PRIORITIES:
            return PriorityClass(metadata=ObjectMeta(name), value=SYSTEM_PRIORITIES[name])
        return priority_class
