"""The Status errors of the API server."""

from berth.api.meta.objects import Json, Object, Unstructured
from berth.simulator.apiserver.denials import Denial
lazy from berth.api.kinds import find_kind

_REASONS_BY_CODE = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    406: "NotAcceptable",
    409: "Conflict",
    410: "Expired",
    413: "RequestEntityTooLarge",
    415: "UnsupportedMediaType",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
    504: "Timeout",
}


class StatusError(Exception):
    """A failed request, with the fields of its Status. `reason` defaults to the usual one for `code`."""

    def __init__(
        self,
        code: int,
        message: str,
        details: Json | None = None,
        *,
        reason: str | None = None,
        denial: Denial | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.details, self.denial = code, message, details, denial
        self.reason = _REASONS_BY_CODE.get(code, "") if reason is None else reason


def get_kind(obj: Object) -> str:
    return obj.document_kind if isinstance(obj, Unstructured) else obj.kind


def get_resource_name(obj: Object) -> str:
    """Return the qualified resource name of `obj`, such as `pods` or `deployments.apps`."""
    api_version = obj.api_version if isinstance(obj, Unstructured) else obj.group_version
    if built_in := find_kind(api_version, get_kind(obj)):
        return built_in.qualified_plural
    return f"{get_kind(obj).lower()}s.{api_version.rpartition('/')[0]}"


def build_denial_error(obj: Object, denial: Denial) -> StatusError:
    if denial.is_invalid:
        return build_invalid_error(get_kind(obj), obj.metadata.name, denial.detail, denial=denial)
    message = f'{get_resource_name(obj)} "{obj.metadata.name}" is forbidden: {denial.detail}'
    return StatusError(403, message, denial=denial)


def build_invalid_error(
    kind: str, name: str, detail: str, details: Json | None = None, *, denial: Denial | None = None
) -> StatusError:
    return StatusError(422, f'{kind} "{name}" is invalid: {detail}', details, denial=denial)


def build_not_found_error(
    resource: str, name: str, details: Json | None = None, *, denial: Denial | None = None
) -> StatusError:
    return StatusError(404, f'{resource} "{name}" not found', details, denial=denial)


def build_conflict_error(resource: str, name: str, detail: str, details: Json | None = None) -> StatusError:
    return StatusError(409, f'Operation cannot be fulfilled on {resource} "{name}": {detail}', details)
