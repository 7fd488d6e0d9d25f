"""The section of `berth why` on a bound pod's rank for node-pressure eviction and for the OOM killer."""

from collections.abc import Sequence

from berth.analysis.why.results import EvictionRank, OomRank, PodExplanation
from berth.api.meta.quantities import format_resource_amount
from berth.report.blocks import (
    Block,
    Cell,
    Paragraph,
    Section,
    Table,
    Text,
    style_faint,
    style_strong,
)
from berth.report.formatting import format_count

_TOP_RANK_COUNT = 4


def build_memory_section(pod: PodExplanation) -> Section:
    title, ranks = f"If {pod.node} runs short of memory", pod.memory
    if ranks is None:
        return Section(title, [])
    eviction_rows: list[list[Cell]] = [
        [
            entry.place,
            entry.qos_class,
            entry.priority,
            _format_memory(entry.use),
            _format_memory(entry.request),
            _format_name(entry, pod),
        ]
        for entry in _select_entries(ranks.eviction_order, pod)
    ]
    oom_rows: list[list[Cell]] = [
        [
            entry.place,
            _format_memory(entry.use),
            entry.oom_score_adj,
            entry.score,
            _format_name(entry, pod, f" ({entry.container})"),
        ]
        for entry in _select_entries(ranks.oom_order, pod)
    ]
    eviction_text = "The kubelet never evicts it, because it is critical."
    if ranks.eviction_place is not None:
        rank_text = _format_rank(ranks.eviction_place, ranks.eviction_order, "pod")
        eviction_text = (
            f"The kubelet evicts it {rank_text}: first go pods over their request or without one, "
            "then those of lower priority, then those furthest over. The class does not count."
        )
    blocks: list[Block] = [
        Paragraph(("Its QoS class is ", style_strong(ranks.qos_class), ". ", eviction_text)),
        Table(("Rank", "Class", "Priority", "Uses", "Requests", "Pod"), eviction_rows, "pods"),
    ]
    if ranks.oom_place is not None:
        rank_text = _format_rank(ranks.oom_place, ranks.oom_order, "container")
        oom_text = (
            f"If memory runs out before the kubelet acts, the kernel kills it {rank_text}. "
            "The score is the use in thousandths of the memory limit for all pods, plus oom_score_adj."
        )
        blocks += [
            Paragraph(oom_text),
            Table(("Rank", "Uses", "oom_score_adj", "Score", "Container"), oom_rows, "containers"),
        ]
    assumption = "Pods are assumed to use what they request; `berth drill --use` tries other figures."
    return Section(title, [*blocks, Paragraph(style_faint(assumption))])


def _select_entries[Entry: (EvictionRank, OomRank)](entries: Sequence[Entry], pod: PodExplanation) -> list[Entry]:
    """Return the first `_TOP_RANK_COUNT` of `entries`, and those that belong to `pod`."""
    return [entry for index, entry in enumerate(entries) if index < _TOP_RANK_COUNT or entry.key == pod.key]


def _format_rank(rank: int, entries: Sequence[EvictionRank | OomRank], noun: str) -> str:
    text = f"at rank {rank} of {format_count(len(entries), noun)}"
    tie_count = sum(entry.place == rank for entry in entries) - 1
    return f"{text}, tied with {format_count(tie_count, 'other')}" if tie_count else text


def _format_name(entry: EvictionRank | OomRank, pod: PodExplanation, suffix: str = "") -> Text:
    return style_strong(entry.key + suffix) if entry.key == pod.key else entry.key + suffix


def _format_memory(byte_count: int) -> str:
    return format_resource_amount("memory", byte_count)
