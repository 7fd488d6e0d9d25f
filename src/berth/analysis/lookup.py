"""Finds a pod from a user-supplied pod or workload name."""

from berth.analysis.owners import get_workload
from berth.analysis.results import Workload
from berth.api.errors import InputError
from berth.api.meta.objects import make_key
from berth.api.suggestions import format_suggestion
from berth.api.types.pods import Pod
from berth.simulator.store import Store

_KIND_BY_ALIAS = {
    alias: kind
    for kind, short_name in {
        "Pod": "po",
        "Deployment": "deploy",
        "StatefulSet": "sts",
        "DaemonSet": "ds",
        "ReplicaSet": "rs",
        "Job": "job",
        "CronJob": "cj",
    }.items()
    for alias in (kind.lower(), f"{kind.lower()}s", short_name)
}
MAX_SUGGESTION_CANDIDATES = 2000  # "did you mean" compares the name with every candidate


class PodNotFoundError(InputError):
    """No pod matches the query, which may still name a workload that has no pod."""


def find_pod(store: Store, query: str, namespace: str | None = None) -> Pod:
    """Return the pod that `query`, [NAMESPACE/][KIND/]NAME, names; for a workload, one of its pods, Pending first.

    A `query` without a namespace is searched for in `namespace` or `default`, and then in all namespaces.
    """
    pods, namespace = store.get_all(Pod), namespace or "default"
    if (pod := pods.get(query) or pods.get(make_key(namespace, query))) is not None:
        return pod
    *qualifiers, name = query.split("/")
    matches = _list_matching_pods(store, name, qualifiers) if len(qualifiers) < 3 else []
    matches = [pod for pod in matches if pod.metadata.namespace == namespace] or matches
    namespaces = sorted({pod.metadata.namespace for pod in matches})
    if len(namespaces) > 1:
        raise InputError(f"{query!r} is in {len(namespaces)} namespaces; specify one, as in {namespaces[0]}/{query}")
    if not matches:
        raise PodNotFoundError(
            f"there is no pod, and no workload with pods, named {query!r}{_format_name_hint(store, name)}"
        )
    return min(matches, key=lambda pod: (pod.metadata.name != name, pod.finished, bool(pod.node)))


def matches_workload(query: str, workload: Workload) -> bool:
    *qualifiers, name = query.split("/")
    return name == workload.name and _matches_qualifiers(qualifiers, workload.namespace, workload.kind)


def _matches_qualifiers(qualifiers: list[str], namespace: str, kind: str) -> bool:
    """Return whether each of `qualifiers` is either `namespace` or an alias of `kind`."""
    return all(qualifier == namespace or _KIND_BY_ALIAS.get(qualifier.lower()) == kind for qualifier in qualifiers)


def _list_matching_pods(store: Store, name: str, qualifiers: list[str]) -> list[Pod]:
    matches = []
    for pod in store.get_all(Pod).values():
        workload = get_workload(pod, store.tables)
        kind = Pod.kind if pod.metadata.name == name else workload.kind if workload.name == name else None
        if kind and _matches_qualifiers(qualifiers, workload.namespace, kind):
            matches.append(pod)
    return matches


def _format_name_hint(store: Store, name: str) -> str:
    candidates: dict[str, None] = {}
    for pod in store.get_all(Pod).values():
        workload = get_workload(pod, store.tables)
        for candidate in (workload.name, pod.metadata.name):
            if candidate == name:
                return f'\n  did you mean "{make_key(workload.namespace, name)}"?'
            shares_edge_character = candidate[:1] == name[:1] or candidate[-1:] == name[-1:]
            if shares_edge_character and len(candidates) < MAX_SUGGESTION_CANDIDATES:
                candidates[candidate] = None
    suggestion = format_suggestion(name, candidates)
    return f"\n  {suggestion}" if suggestion else ""
