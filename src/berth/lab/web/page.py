"""The lab's web page: the HTML document, and the two JSON responses that its script fetches."""

from functools import cache
from importlib.resources import files

from msgspec import Struct

from berth.analysis.fixes.finder import FixFinder
from berth.analysis.owners import list_unbound_pods
from berth.analysis.pending_pods import add_unbound_pods
from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.analysis.results import StageFindings
from berth.analysis.why.explanation import explain_pods
from berth.api.errors import InputError
from berth.api.types.pods import Pod
from berth.report.blocks import ItemList
from berth.report.formats.html import render_document, render_fragment
from berth.report.formats.placement_map import PlacementMap, build_placement_map
from berth.report.sections.common import build_pending_item, build_skipped_section
from berth.report.sections.why import build_pod_section
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.node_liveness import NODE_FAILURE_TIMES
from berth.simulator.scheduling import SchedulerController

_MAX_PENDING_GROUPS = 20
_MAX_EXPLAINED_PAIRS = 2_000  # nodes times unbound pods, limited because the page polls every second


class PendingGroup(Struct):
    namespace: str
    pod: str  # the pod that the group's button explains
    html: str


class View(Struct):
    clock: str
    scheduling: bool
    map: PlacementMap
    pending: list[PendingGroup]
    not_evaluated: str  # HTML


class Explanation(Struct):
    html: str


@cache
def render_page() -> str:
    """Return the page as one self-contained document, so that a browser needs only the token in its URL."""
    body, style, script = (
        (files(__package__) / "static" / f"page.{extension}").read_text("utf-8") for extension in ("html", "css", "js")
    )
    return render_document("berth lab", body, style=style, script=script, allow_fetch=True)


def build_view(cluster: Cluster) -> View:
    cluster.dispatch_changes()
    snapshot, unbound, findings = PlacementSnapshot(cluster), list_unbound_pods(cluster.store), StageFindings()
    add_unbound_pods(findings, cluster, unbound, explain=len(snapshot.nodes) * len(unbound) <= _MAX_EXPLAINED_PAIRS)
    pending_groups = [
        PendingGroup(group.workload.namespace, group.pods[0], render_fragment([ItemList([build_pending_item(group)])]))
        for group in findings.waiting[:_MAX_PENDING_GROUPS]
    ]
    return View(
        clock=cluster.timestamp,
        scheduling=cluster.get_controller(SchedulerController).enabled,
        map=build_placement_map(snapshot, cluster.state[NODE_FAILURE_TIMES]),
        pending=pending_groups,
        not_evaluated=render_fragment(build_skipped_section(findings.skipped).blocks),
    )


def explain_pod(cluster: Cluster, key: str) -> Explanation:
    """Return the explanation of the pod with the namespace/name `key`."""
    pod = cluster.store.get(Pod, key)
    if pod is None:
        raise InputError(f"pod {key!r} no longer exists")
    (explanation,) = explain_pods(cluster, [pod]).pods
    is_unschedulable = explanation.node is None and explanation.judged and not explanation.ok
    if is_unschedulable and cluster.get_controller(SchedulerController).enabled:
        explanation.fixes = FixFinder(cluster, None, is_idle=True, max_workloads=1).find_pod_fixes(pod)
    return Explanation(render_fragment([build_pod_section([explanation])]))
