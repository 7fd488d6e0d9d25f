"""The steps of a drill. A step's text form is its command-line option without the dashes."""

from enum import StrEnum, auto

from msgspec import Struct

from berth.api.errors import InputError
from berth.api.meta.timestamps import parse_duration
from berth.api.types.nodes import Node, Taint
from berth.api.well_known import ZONE
from berth.simulator.faults import parse_memory_usage
lazy from berth.manifests.node_spec import parse_taint


class StepVerb(StrEnum):
    FAIL = auto()
    RECOVER = auto()
    DRAIN = auto()
    TAINT = auto()
    USE = auto()
    WAIT = auto()
    EACH = auto()


SWEEPS = ("node", "zone", "drain")
NODE_FAULT_VERBS = (StepVerb.FAIL, StepVerb.DRAIN, StepVerb.TAINT)
_VERBS_WITH_ARGUMENT = (StepVerb.TAINT, StepVerb.USE)
_MAX_WAIT_SECONDS = 30 * 24 * 3600
_USAGE_BY_VERB = {
    StepVerb.FAIL: "TARGET",
    StepVerb.RECOVER: "TARGET",
    StepVerb.DRAIN: "TARGET",
    StepVerb.TAINT: "TARGET KEY=VALUE:EFFECT",
    StepVerb.USE: "NAMESPACE/POD memory=QUANTITY",
    StepVerb.WAIT: "DURATION",
    StepVerb.EACH: "|".join(SWEEPS),
}


class Step(Struct, frozen=True):
    """The constructor raises InputError if `target` or `argument` is invalid for `verb`."""

    verb: StepVerb
    target: str
    argument: str = ""  # the taint, or memory=QUANTITY

    def __post_init__(self) -> None:
        if (
            not self.target
            or bool(self.argument) != (self.verb in _VERBS_WITH_ARGUMENT)
            or (self.verb is StepVerb.EACH and self.target not in SWEEPS)
        ):
            raise InputError(f"expected `{self.verb} {_USAGE_BY_VERB[self.verb]}`, not `{self}`")
        match self.verb:
            case StepVerb.TAINT:
                self.get_taint()
            case StepVerb.USE:
                self.get_memory_bytes()
            case StepVerb.WAIT:
                self.get_seconds()

    def __str__(self) -> str:
        return f"{self.verb} {self.target} {self.argument}".rstrip()

    def get_taint(self) -> Taint:
        try:
            return Taint(**parse_taint(self.argument))
        except ValueError as error:
            raise InputError(str(error)) from None

    def get_memory_bytes(self) -> int:
        return parse_memory_usage(self.argument)

    def get_seconds(self) -> float:
        if (seconds := parse_duration(self.target)) > _MAX_WAIT_SECONDS:
            raise InputError(f"wait at most 30d, not {self.target}")
        return seconds


def parse_step(text: str) -> Step:
    """Parse `text` such as "fail node-1", "taint disk=hdd old=yes:NoExecute" or "use shop/web memory=2Gi"."""
    verb_text, _, operands = text.strip().removeprefix("--").partition(" ")
    if verb_text not in StepVerb:
        raise InputError(f"there is no step {verb_text!r}; the steps are {', '.join(StepVerb)}")
    verb = StepVerb(verb_text)
    if verb in _VERBS_WITH_ARGUMENT:
        target, _, argument = operands.rpartition(" ")
        return Step(verb, target.strip(), argument)
    return Step(verb, operands.strip())


def expand_sweep(sweep: str, nodes: list[Node]) -> list[Step]:
    """Return the step that replaces `each` in each scenario of `sweep`, which is one of SWEEPS."""
    if sweep != "zone":
        return [Step(StepVerb.FAIL if sweep == "node" else StepVerb.DRAIN, node.key) for node in nodes]
    beta_labelled_zones = {node.zone for node in nodes if ZONE not in node.metadata.labels}
    zones = sorted({node.zone for node in nodes} - {""})
    if not zones:
        raise InputError(f"no node has the label {ZONE}, so there is no zone to fail")
    return [Step(StepVerb.FAIL, f"{'zone' if zone in beta_labelled_zones else ZONE}={zone}") for zone in zones]
