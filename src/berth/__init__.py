"""Know where every pod will land, before you apply."""

lazy from berth.analysis.drill.simulation import drill
lazy from berth.analysis.fit.capacity import fit
lazy from berth.analysis.plan.simulation import plan
lazy from berth.analysis.resolve.resolver import resolve
lazy from berth.analysis.why.explanation import why
lazy from berth.api.errors import InputError

__all__ = ["InputError", "drill", "fit", "plan", "resolve", "why"]
