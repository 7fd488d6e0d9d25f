"""Status objects and errors, with kube-apiserver's messages."""

from collections.abc import Iterable

from berth.api.kinds import Kind
from berth.api.meta.objects import Json
from berth.api.validation import FieldError
from berth.simulator.apiserver import errors
from berth.simulator.apiserver.errors import StatusError

_MAX_CAUSES = 100


def build_failure_status(error: StatusError) -> Json:
    return _build_status("Failure", error.code, error.details) | {"message": error.message, "reason": error.reason}


def build_success_status(code: int = 200, details: Json | None = None) -> Json:
    return _build_status("Success", code, details)


def build_status_details(kind: Kind, name: str) -> Json:
    return {"name": name, "kind": kind.plural} | ({"group": kind.group} if kind.group else {})


def build_path_not_found_error() -> StatusError:
    return StatusError(404, "the server could not find the requested resource")


def build_method_not_allowed_error() -> StatusError:
    return StatusError(405, "the server does not allow this method on the requested resource")


def build_not_found_error(kind: Kind, name: str) -> StatusError:
    return errors.build_not_found_error(kind.qualified_plural, name, build_status_details(kind, name))


def build_conflict_error(kind: Kind, name: str, detail: str) -> StatusError:
    return errors.build_conflict_error(kind.qualified_plural, name, detail, build_status_details(kind, name))


def build_invalid_error(kind: Kind, name: str, field_errors: Iterable[FieldError]) -> StatusError:
    reported_errors = list(field_errors)[:_MAX_CAUSES]
    causes = [{"reason": error.reason, "message": error.message, "field": error.field} for error in reported_errors]
    summary = str(reported_errors[0]) if len(reported_errors) == 1 else f"[{', '.join(map(str, reported_errors))}]"
    details = build_status_details(kind, name) | {"kind": kind.kind, "causes": causes}
    return errors.build_invalid_error(kind.qualified_kind, name, summary, details)


def build_apply_conflict_error(conflicts: list[tuple[str, str]]) -> StatusError:
    reported_conflicts = [(f'conflict with "{manager}"', field) for manager, field in conflicts[:_MAX_CAUSES]]
    causes = [
        {"reason": "FieldManagerConflict", "message": message, "field": field} for message, field in reported_conflicts
    ]
    summary = "; ".join(f"{message}: {field}" for message, field in reported_conflicts)
    return StatusError(
        409, f"Apply failed with {len(conflicts)} conflict{'s' * (len(conflicts) > 1)}: {summary}", {"causes": causes}
    )


def _build_status(outcome: str, code: int, details: Json | None) -> Json:
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": outcome, "code": code}
    return status | {"details": details} if details else status
