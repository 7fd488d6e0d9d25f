"""Checks a cluster's final state. It shares no code with berth, and covers only the constraints that the tests use."""

from collections import Counter, defaultdict

from tests.live.harness import REQUIRED, ZONE


def get_name(obj):
    return obj["metadata"]["name"]


def find_violations(nodes, pods, deleted_nodes=()):
    """Return a message for each violation. The pods on `deleted_nodes` still count for topology spread."""
    pods_by_node = defaultdict(list)  # the pending pods are under None
    for pod in pods:
        pods_by_node[pod["spec"].get("nodeName")].append(pod)
    violations = []
    for node in nodes:
        assigned = pods_by_node[get_name(node)]
        for pod in assigned:
            failures = _find_filter_failures(pod, node, [other for other in assigned if other is not pod])
            violations += [f"{get_name(pod)} on {get_name(node)} {failure}" for failure in failures]
        violations += [
            f"{get_name(pod)} is pending but fits {get_name(node)}"
            for pod in pods_by_node[None]
            if not any(_find_filter_failures(pod, node, assigned))
        ]
    violations += [f"{get_name(pod)} is bound but marked unschedulable" for pod in pods if _has_stale_condition(pod)]
    violations += _find_skew_violations([*nodes, *deleted_nodes], pods)
    return violations + _find_unnecessary_victims(nodes, pods_by_node)


def _parse_millis(quantity):
    return int(quantity[:-1]) if quantity.endswith("m") else 1000 * int(quantity)


def _get_cpu_millis(pod):
    return sum(_parse_millis(container["resources"]["requests"]["cpu"]) for container in pod["spec"]["containers"])


def _get_app(pod):
    return pod["metadata"]["labels"]["app"]


def _find_filter_failures(pod, node, other_pods):
    """Yield the reasons why `pod` may not run on `node` together with `other_pods`."""
    spec, allocatable = pod["spec"], node["status"]["allocatable"]
    if sum(map(_get_cpu_millis, [pod, *other_pods])) > _parse_millis(allocatable["cpu"]):
        yield "overcommits cpu"
    if len(other_pods) >= int(allocatable["pods"]):
        yield "overcommits pod slots"
    if not spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
        yield "violates its node selector"
    tolerated_keys = {toleration["key"] for toleration in spec.get("tolerations", [])}
    if any(taint["key"] not in tolerated_keys for taint in node["spec"].get("taints", [])):
        yield "does not tolerate a taint"
    if REQUIRED in spec.get("affinity", {}).get("podAntiAffinity", {}) and _get_app(pod) in map(_get_app, other_pods):
        yield "violates its anti-affinity"


def _has_stale_condition(pod):
    statuses = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return "nodeName" in pod["spec"] and statuses.get("PodScheduled") == "False"


def _find_skew_violations(nodes, pods):
    zones = {get_name(node): node["metadata"]["labels"][ZONE] for node in nodes}
    counts_by_app = defaultdict(lambda: Counter(dict.fromkeys(zones.values(), 0)))
    for pod in pods:
        if "topologySpreadConstraints" in pod["spec"] and "nodeName" in pod["spec"]:
            counts_by_app[_get_app(pod)][zones[pod["spec"]["nodeName"]]] += 1
    return [
        f"{app} exceeds maxSkew: {dict(counts)}"
        for app, counts in counts_by_app.items()
        if max(counts.values()) - min(counts.values()) > 1
    ]


def _find_unnecessary_victims(nodes, pods_by_node):
    """Without a kubelet, victims remain terminating. One is unnecessary if it fits beside the nominated pods."""
    violations = []
    for node in nodes:
        assigned = pods_by_node[get_name(node)]
        remaining = [pod for pod in assigned if "deletionTimestamp" not in pod["metadata"]]
        nominated = [pod for pod in pods_by_node[None] if pod["status"].get("nominatedNodeName") == get_name(node)]
        violations += [
            f"{get_name(pod)} was an unnecessary victim"
            for pod in assigned
            if "deletionTimestamp" in pod["metadata"]
            and not any(_find_filter_failures(pod, node, remaining + nominated))
        ]
    return violations
