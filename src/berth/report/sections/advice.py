"""The sections on fixes, lint warnings and tie-break replays."""

from collections import defaultdict
from collections.abc import Sequence

from berth.analysis.plan.results import PlacementFrequency, TieBreakReplay
from berth.analysis.results import CONTEXT_VARIABLE, UNKNOWN_CONTEXT, Fix, LintWarning
from berth.report.blocks import (
    Block,
    Cell,
    Code,
    ItemList,
    ListItem,
    Paragraph,
    Section,
    Span,
    Table,
    style_bad,
    style_faint,
    style_good,
    style_strong,
    style_warning,
)
from berth.report.formatting import format_count


def build_fix_blocks(fixes: Sequence[Fix]) -> list[Block]:
    """Return the blocks that list `fixes`, which are alternatives for one finding."""
    if not fixes:
        return []
    first_with_patch = next((fix for fix in fixes if fix.patch), None)  # only JSON output has every patch
    items = [_build_fix_item(fix, show_patch=fix is first_with_patch) for fix in fixes]
    intro = "This fixes it" if len(fixes) == 1 else "Any one of these fixes it"
    blocks: list[Block] = [
        Paragraph((style_good(intro), " (tried in simulation):")),
        ItemList(items, "fixes", numbered=True),
    ]
    if any(UNKNOWN_CONTEXT in fix.command for fix in fixes):
        blocks.append(Paragraph(style_faint(f"First set {CONTEXT_VARIABLE} to the cluster's kubeconfig context.")))
    return blocks


def build_fixes_section(fixes: Sequence[Fix]) -> Section:
    """Return a section that groups `fixes` by the finding that each resolves."""
    fixes_by_finding: defaultdict[str, list[Fix]] = defaultdict(list)
    for fix in fixes:
        fixes_by_finding[fix.cures].append(fix)
    items = [ListItem(style_strong(finding), build_fix_blocks(group)) for finding, group in fixes_by_finding.items()]
    return Section("Fixes", [ItemList(items, "findings")])


def build_lint_section(warnings: Sequence[LintWarning]) -> Section:
    items = [
        ListItem(
            (
                style_faint(f"{warning.kind} "),
                style_strong(warning.key),
                f": {warning.text} ",
                style_faint(f"({warning.origin})"),
            )
        )
        for warning in warnings
    ]
    return Section(style_warning("Likely mistakes, which the API server accepts"), [ItemList(items, "mistakes")])


def build_ties_section(replay: TieBreakReplay | None) -> Section:
    if replay is None:
        return Section("Ties", [])
    runs_text = f"{format_count(replay.runs, 'time')} with random ties and arrival order"
    intro = (
        f"Replayed {runs_text}."
        if replay.asked
        else f"Some pods barely fit, or barely do not, so this was replayed {runs_text}."
    )
    if not replay.asked and not replay.matter:
        return Section("Ties", [Paragraph(style_faint(f"{intro} No workload's outcome varied."))])
    rows: list[list[Cell]] = [
        [_format_frequency(frequency, replay.runs), (style_faint(f"{frequency.kind} "), frequency.key)]
        for frequency in replay.workloads
        if replay.asked or frequency.placed != "always"
    ]
    table = Table(("All pods placed", "Workload"), rows, "workloads")
    return Section(style_warning("It depends on ties") if replay.matter else "Ties", [Paragraph(intro), table])


def summarize_advice(warnings: Sequence[LintWarning], replay: TieBreakReplay | None) -> list[Span]:
    parts = [style_warning(format_count(len(warnings), "likely mistake"))] if warnings else []
    if replay is not None and replay.matter:
        parts.append(
            style_warning(f"but it depends on ties: {replay.clean_runs:,} of {replay.runs:,} replays place everything")
        )
    return parts


def _build_fix_item(fix: Fix, *, show_patch: bool) -> ListItem:
    details: list[Block] = [Paragraph((style_warning("Trade-off: "), fix.gives_up))] if fix.gives_up else []
    details.append(Paragraph(style_faint(" ".join(fix.effects))))
    if show_patch:
        details += [Paragraph(style_faint("In the file:")), Code(fix.patch.rstrip("\n"))]
    if fix.command:
        details += [Paragraph(style_faint("Or once it is applied:"))] * show_patch + [Code(fix.command)]
    return ListItem(style_strong(fix.summary), details)


def _format_frequency(frequency: PlacementFrequency, run_count: int) -> Span:
    if frequency.placed == "sometimes":
        return style_warning(f"sometimes ({frequency.placed_runs:,} of {run_count:,})")
    return style_good(frequency.placed) if frequency.placed == "always" else style_bad(frequency.placed)
