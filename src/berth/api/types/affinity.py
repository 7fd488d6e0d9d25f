"""Node affinity, pod affinity and topology spread constraints."""

from msgspec import Struct, field

from berth.api.meta.objects import ApiStruct, FrozenApiStruct
from berth.api.meta.selectors import LabelSelector, Selector, compile_selector
from berth.api.types.nodes import NodeSelector, NodeSelectorTerm

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class PreferredNodeTerm(FrozenApiStruct, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(FrozenApiStruct, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=PREFERRED)


class PodAffinityTerm(ApiStruct):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(ApiStruct):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = field(default_factory=PodAffinityTerm)


class PodAffinity(ApiStruct):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=PREFERRED)


class Affinity(ApiStruct):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(ApiStruct):
    topology_key: str = ""
    max_skew: int = 0
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class AffinityTerm(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod affinity or anti-affinity term with compiled selectors."""

    selector: Selector
    topology_key: str
    namespaces: tuple[str, ...]  # if empty and `namespace_selector` is None, the namespace of the term's pod
    namespace_selector: Selector | None
    required: bool
    weight: int  # negative for anti-affinity; 1 or -1 if required


def compile_affinity_terms(affinity: Affinity) -> tuple[AffinityTerm, ...]:
    terms = []
    for pod_affinity, sign in ((affinity.pod_affinity, 1), (affinity.pod_anti_affinity, -1)):
        if pod_affinity is not None:
            for term in pod_affinity.required:
                terms.append(_compile_term(term, True, sign))
            for preferred_term in pod_affinity.preferred:
                terms.append(_compile_term(preferred_term.pod_affinity_term, False, sign * preferred_term.weight))
    return tuple(terms)


def _compile_term(term: PodAffinityTerm, required: bool, weight: int) -> AffinityTerm:
    namespace_selector = None if term.namespace_selector is None else compile_selector(term.namespace_selector)
    return AffinityTerm(
        compile_selector(term.label_selector), term.topology_key, term.namespaces, namespace_selector, required, weight
    )
