"""What the API server sets and checks on the kinds of dynamic resource allocation, beyond their validation."""

from msgspec.structs import replace

from berth.api.meta.objects import EMPTY_JSON, Namespace
from berth.api.types.devices import (
    EXTENDED_CLAIM_ANNOTATION,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimStatus,
    ResourceSlice,
)
from berth.api.types.nodes import Taint
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin
from berth.simulator.apiserver.denials import Denial

_ADMIN_ACCESS_LABEL = "resource.kubernetes.io/admin-access"


class ResourceClaimStrategy(MutatingPlugin):
    """Resets the status of a new claim, and restricts admin access to the namespaces that are labelled for it."""

    object_types = (ResourceClaim,)

    def mutate(self, request: AdmissionRequest[ResourceClaim]) -> None:
        if request.old is not None:
            return
        claim = request.obj
        is_from_scheduler = EXTENDED_CLAIM_ANNOTATION in claim.metadata.annotations  # its two writes are one here
        if (claim.status.allocation or claim.status.reserved_for) and not is_from_scheduler:
            request.obj = replace(claim, status=ResourceClaimStatus())
        for index, device_request in enumerate(claim.spec.devices.requests):
            if device_request.exactly and device_request.exactly.admin_access and self._forbids_admin_access(claim):
                detail = (
                    f"spec.devices.requests[{index}].adminAccess: Forbidden: admin access to devices requires the "
                    f"`{_ADMIN_ACCESS_LABEL}: true` label on the containing namespace"
                )
                request.deny(Denial(detail, is_invalid=True))

    def _forbids_admin_access(self, claim: ResourceClaim) -> bool:
        namespace = self.cluster.store.get(Namespace, claim.metadata.namespace)
        if namespace is None or namespace.metadata.labels.get(_ADMIN_ACCESS_LABEL) == "true":
            return False
        if namespace.source is EMPTY_JSON and not self.cluster.settings.real_time:  # inferred, with unknown labels
            self.cluster.record_assumption(f"Namespace {namespace.key} is assumed to allow admin access to devices.")
            return False
        return True


class DeviceTaintStrategy(MutatingPlugin):
    """Sets the `timeAdded` of device taints, from which `tolerationSeconds` count."""

    object_types = (ResourceSlice, DeviceTaintRule)

    def mutate(self, request: AdmissionRequest[ResourceSlice | DeviceTaintRule]) -> None:
        def with_time(taint: Taint) -> Taint:
            return replace(taint, time_added=taint.time_added or self.cluster.timestamp)

        if isinstance(obj := request.obj, DeviceTaintRule):
            request.obj = replace(obj, spec=replace(obj.spec, taint=with_time(obj.spec.taint)))
        elif obj.list_taints():
            devices = tuple(replace(device, taints=tuple(map(with_time, device.taints))) for device in obj.spec.devices)
            request.obj = replace(obj, spec=replace(obj.spec, devices=devices))
