"""Containers and their statuses."""

from msgspec import field

from berth.api.meta.objects import ApiStruct, FrozenApiStruct, make_serialized_default
from berth.api.meta.quantities import Quantity


class Resources(ApiStruct):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(FrozenApiStruct, frozen=True):
    name: str = ""
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""  # empty means TCP


class Probe(FrozenApiStruct, frozen=True):
    initial_delay_seconds: int = 0


class RestartRule(FrozenApiStruct, frozen=True):
    action: str = ""


class Container(ApiStruct):
    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    readiness_probe: Probe | None = None
    startup_probe: Probe | None = None

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running alongside the regular containers."""
        return self.restart_policy == "Always"


class StateDetail(FrozenApiStruct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(FrozenApiStruct, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(ApiStruct):
    name: str = ""
    image: str = ""
    image_id: str | None = field(default=None, name="imageID")
    ready: bool = make_serialized_default(False)
    restart_count: int = make_serialized_default(0)
    started: bool | None = None
    state: ContainerState | None = None
    last_state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None
