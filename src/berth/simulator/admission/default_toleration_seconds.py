"""The DefaultTolerationSeconds admission plugin."""

from functools import lru_cache

from msgspec.structs import replace

from berth.api.types.nodes import NO_EXECUTE, Toleration
from berth.api.types.pods import Pod
from berth.api.well_known import NOT_READY_TAINT, UNREACHABLE_TAINT
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin

DEFAULT_TOLERATIONS = tuple(
    Toleration(key, "Exists", "", NO_EXECUTE, 300) for key in (NOT_READY_TAINT, UNREACHABLE_TAINT)
)


class DefaultTolerationSeconds(MutatingPlugin):
    object_types = (Pod,)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Pod]) -> None:
        spec = request.obj.spec
        if request.old is None or spec is not request.old.spec:
            spec = replace(spec, tolerations=add_default_tolerations(spec.tolerations))
            request.obj = replace(request.obj, spec=spec)


@lru_cache(maxsize=1 << 10)
def add_default_tolerations(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    """Return `tolerations` with the defaults that they do not cover. Upstream compares only the key and the effect."""
    covered_keys = {toleration.key for toleration in tolerations if toleration.effect in ("", NO_EXECUTE)}
    return tolerations + tuple(default for default in DEFAULT_TOLERATIONS if not covered_keys & {default.key, ""})
