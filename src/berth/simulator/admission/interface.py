"""The interfaces of admission plugins."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from msgspec import Struct

from berth.api.meta.objects import Object
from berth.simulator.apiserver.denials import Denial
from berth.simulator.cluster import Cluster


class AdmissionRequest[Kind: Object](Struct, gc=False):
    """A write under admission. Objects are shared, so a mutation assigns a copy to `obj`."""

    obj: Kind
    old: Kind | None  # the stored value, or None for a create
    denial: Denial | None = None

    def deny(self, denial: Denial) -> None:
        """Deny the write. The first denial is the one that the client receives."""
        self.denial = self.denial or denial


class AdmissionPlugin:
    """A plugin subclasses `MutatingPlugin`, `ValidatingPlugin` or both, and has an entry in `chain.PLUGINS`."""

    object_types: ClassVar[tuple[type[Object], ...]]  # `Object` matches every kind
    # Whether the result for a new pod depends only on its spec, its namespace and `policy_index.POLICY_KINDS`, and
    # changes only its spec and annotations. Replicas then share one cached result.
    is_cacheable_by_spec: ClassVar[bool] = False

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster


class MutatingPlugin(AdmissionPlugin, ABC):
    @abstractmethod
    def mutate(self, request: AdmissionRequest[Any]) -> None:
        """Replace `request.obj`, or deny `request`."""


class ValidatingPlugin(AdmissionPlugin, ABC):
    @abstractmethod
    def validate(self, request: AdmissionRequest[Any]) -> None:
        """Deny `request` if its object is not acceptable. Runs after every mutating plugin."""
