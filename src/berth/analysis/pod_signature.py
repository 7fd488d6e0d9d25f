"""Groups equivalent pods, so that one scheduling explanation serves a whole group."""

from collections.abc import Hashable, Iterable

import msgspec
from msgspec.structs import replace

from berth.api.types.pods import Pod, PodSpec
from berth.api.types.storage import Volume
from berth.scheduler.scheduler import Scheduler


def compute_pod_signatures(scheduler: Scheduler, pods: Iterable[Pod]) -> list[Hashable]:
    """Return the scheduler's signature of each of `pods`, or the pod's key if it is bound.

    The scheduler compares specs by identity, so each spec is first replaced by the first equivalent one in `pods`.
    """
    specs_by_encoding: dict[bytes, PodSpec] = {}
    specs_by_id: dict[int, PodSpec] = {}  # replicas usually share one spec, which is then encoded once
    signatures: list[Hashable] = []
    for pod in pods:
        if (spec := specs_by_id.get(id(pod.spec))) is None:
            spec = specs_by_id[id(pod.spec)] = specs_by_encoding.setdefault(_encode_spec(pod.spec), pod.spec)
        canonical_pod = pod if spec is pod.spec else replace(pod, spec=spec)
        signatures.append(pod.key if pod.node else scheduler.get_framework(pod).get_signature(canonical_pod))
    return signatures


def _encode_spec(spec: PodSpec) -> bytes:
    """Encode `spec` without volumes that cannot affect scheduling: each real pod's token volume has a unique name."""
    volumes = tuple(volume for volume in spec.volumes if volume != Volume(name=volume.name))
    return msgspec.json.encode(replace(spec, volumes=volumes))
