"""Compare another scheduler's binding with berth's result for the same pod."""

from collections import Counter
from typing import Literal

import msgspec

from berth.api.types.pods import Pod
from berth.live.client.undecodable import UndecodableIndex, format_evaluation_error, get_decode_error
from berth.scheduler.framework.queueing_hints import ClusterEvent
from berth.scheduler.framework.results import ScheduleExplanation
from berth.scheduler.plugins.registry import PLUGINS
from berth.scheduler.scheduler import Scheduler

type Outcome = Literal["agree", "sampled", "concurrent", "not judged", "disagree"]

_MIN_SAMPLE_SIZE = 100
_MAX_BEST_NODES = 5


class BindingComparison(msgspec.Struct, tag="binding"):
    namespace: str
    name: str
    node: str
    outcome: Outcome
    reason: str = ""
    best: list[str] = []  # the first few of the nodes with berth's highest score

    def __str__(self) -> str:
        line = f"{self.outcome}: {self.namespace}/{self.name} on {self.node}"
        return f"{line}: {self.reason}" if self.reason else line


class ComparisonSummary(msgspec.Struct, tag="tally"):
    bindings: int
    agree: int
    sampled: int
    concurrent: int
    not_judged: int
    disagree: int

    @classmethod
    def from_counts(cls, counts: Counter[str]) -> ComparisonSummary:
        return cls(counts.total(), *(counts[name.replace("_", " ")] for name in cls.__struct_fields__[1:]))

    def __str__(self) -> str:
        agreed_count = self.agree + self.sampled
        evaluated_count = agreed_count + self.disagree
        percentage = f" ({1000 * agreed_count // evaluated_count / 10:g}%)" if evaluated_count else ""
        counts = {
            "of them allowing for node sampling": self.sampled,
            "disagree": self.disagree,
            "more were concurrent with other changes": self.concurrent,
            "more could not be evaluated": self.not_judged,
        }
        details = [f"{count} {description}" for description, count in counts.items() if count]
        return "; ".join([f"agreement: {agreed_count} of {evaluated_count} bindings{percentage}", *details])


def compute_sample_size(node_count: int, percentage: int) -> int:
    """Return the number of feasible nodes at which kube-scheduler stops filtering. `percentage` 0 is its default."""
    return max(_MIN_SAMPLE_SIZE, node_count * (percentage or max(5, 50 - node_count // 125)) // 100)


def compare_binding(
    scheduler: Scheduler,
    undecodable: UndecodableIndex,
    pod: Pod,
    node_name: str,
    *,
    sample_size: int,
    is_concurrent: bool,
) -> BindingComparison:
    """Evaluate the binding of the still unbound `pod` to `node_name`.

    `is_concurrent` means that the other scheduler may have observed a different cluster state.
    """
    binding = pod.metadata.namespace, pod.metadata.name, node_name
    if decode_error := get_decode_error(pod):
        return BindingComparison(*binding, "not judged", decode_error)
    if undecodable.affects_node(node_name):
        return BindingComparison(*binding, "not judged", _format_unknown_capacity(node_name))
    try:
        explanation = scheduler.explain_pod(pod, include_reasons=False)
        if node_name not in explanation.scores:
            outcome, reason = _classify_infeasible(
                scheduler.explain_pod(pod), undecodable, pod, node_name, is_concurrent
            )
        elif unsupported_reason := scheduler.get_unsupported_reason(pod):
            outcome, reason = "not judged", f"it fits, but {unsupported_reason}"
        else:
            outcome, reason = _classify_feasible(explanation, undecodable, node_name, sample_size, is_concurrent)
    except Exception as error:  # one tenant's pod must not crash the process
        return BindingComparison(*binding, "not judged", format_evaluation_error(error, pod))
    return BindingComparison(*binding, outcome, reason, explanation.best[:_MAX_BEST_NODES])


def _classify_infeasible(
    explanation: ScheduleExplanation, undecodable: UndecodableIndex, pod: Pod, node_name: str, is_concurrent: bool
) -> tuple[Outcome, str]:
    if not (reasons := explanation.reasons.get(node_name)):
        nominated_node = pod.status.nominated_node_name
        text = (
            f"it was nominated to {nominated_node}, where it fits"
            if nominated_node in explanation.scores
            else "no such node"
        )
        return "concurrent" if is_concurrent else "disagree", text
    text = "; ".join(reason.text for reason in reasons)
    if all(_reads_undecodable_kind(reason.plugin, undecodable) for reason in reasons):
        return "not judged", f"{text}, but berth cannot decode an object that this depends on"
    is_order_dependent = all(_depends_on_binding_order(reason.plugin) for reason in reasons)
    return "concurrent" if is_concurrent and is_order_dependent else "disagree", text


def _classify_feasible(
    explanation: ScheduleExplanation,
    undecodable: UndecodableIndex,
    node_name: str,
    sample_size: int,
    is_concurrent: bool,
) -> tuple[Outcome, str]:
    if node_name in explanation.best:
        return "agree", ""
    scores = explanation.scores
    totals = {name: sum(by_plugin.values()) for name, by_plugin in scores.items() if not undecodable.affects_node(name)}
    best_name = max(totals, key=totals.__getitem__)
    if totals[best_name] == totals[node_name]:  # only nodes with unreliable scores rank higher
        return "not judged", _format_unknown_capacity(explanation.best[0])
    differences = {plugin: score - scores[node_name][plugin] for plugin, score in scores[best_name].items()}
    detail = ", ".join(f"{plugin} {difference:+}" for plugin, difference in differences.items() if difference)
    text = f"it scores {totals[node_name]}, and {best_name} scores {totals[best_name]} ({detail})"
    higher_count = sum(total > totals[node_name] for total in totals.values())
    if len(scores) - higher_count >= sample_size:  # some sample has no node with a higher score
        return "sampled", text
    return "concurrent" if is_concurrent else "disagree", text


def _depends_on_binding_order(plugin_name: str) -> bool:
    """Return whether the binding of another pod, which may commit later, can lift a rejection by this plugin."""
    return plugin_name in PLUGINS and ClusterEvent.POD_ADDED in PLUGINS[plugin_name].requeue_events


def _reads_undecodable_kind(plugin_name: str, undecodable: UndecodableIndex) -> bool:
    lister_types = PLUGINS[plugin_name].lister_types if plugin_name in PLUGINS else ()
    return any(undecodable.has_kind(model) for lister_type in lister_types for model in lister_type.kinds)


def _format_unknown_capacity(node_name: str) -> str:
    return f"the free capacity of {node_name} is unknown: berth cannot decode the node, its CSINode or one of its pods"
