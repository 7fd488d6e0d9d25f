"""The entry point for rendering. Imports are lazy, so that a command loads only its own result type and format."""

from berth.report.blocks import Paragraph, Report, Span
from berth.report.sections.common import build_notes_section
lazy from berth.analysis.drill.results import DrillResult
lazy from berth.analysis.fit.results import FitResult
lazy from berth.analysis.plan.results import Plan
lazy from berth.analysis.resolve.resolver import Resolution
lazy from berth.analysis.why.results import WhyResult
lazy from berth.report.formats.html import render_html
lazy from berth.report.formats.markdown import render_markdown
lazy from berth.report.formats.text import render_text
lazy from berth.report.sections.drill import build_drill_report
lazy from berth.report.sections.fit import build_fit_report
lazy from berth.report.sections.plan import build_plan_report
lazy from berth.report.sections.resolve import build_resolve_report
lazy from berth.report.sections.why import build_why_report

type Result = Plan | WhyResult | DrillResult | FitResult | Resolution


def build_report(result: Result) -> Report:
    """Return the report of `result`. Its notes and version are added here, so that no report can omit them."""
    match result:  # each case that is tested imports its class, so the cheapest imports come first
        case Plan():
            report = build_plan_report(result)
        case WhyResult():
            report = build_why_report(result)
        case DrillResult():
            report = build_drill_report(result)
        case FitResult():
            report = build_fit_report(result)
        case Resolution():
            report = build_resolve_report(result)
        case _:
            raise TypeError(f"expected a result of plan, why, drill, fit or resolve, not {type(result).__name__}")
    version_line = Paragraph(Span(f"Kubernetes {result.kubernetes_version}", "faint"))
    report.blocks = [build_notes_section(result.notes), *report.blocks, version_line]
    return report


def draw(
    result: Result, output: str = "text", *, width: int = 80, colour: bool = False, everything: bool = False
) -> str:
    """Return `result` rendered in the format `output`: "text", "markdown" or "html".

    Long lists are truncated unless `everything` is true. `width` and `colour` apply to text only.
    """
    match output:
        case "text":
            return render_text(build_report(result), width=width, colour=colour, show_all=everything)
        case "markdown":
            return render_markdown(build_report(result), show_all=everything)
        case "html":
            return render_html(build_report(result), show_all=everything)
    raise ValueError(f"output must be text, markdown or html, not {output!r}")
