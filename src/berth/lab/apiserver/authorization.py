"""The reviews behind `kubectl auth can-i` and `auth whoami`. A lab has one user, with every permission."""

from berth.api.meta.objects import Json
from berth.lab.apiserver.request_info import RequestTarget
from berth.lab.apiserver.validation import WriteOptions, bind_to_target, decode_document
from berth.lab.credentials import CONTEXT_NAME

_ALL_RULES = {
    "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}],
    "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    "incomplete": False,
}
_STATUS_BY_KIND: dict[str, Json] = {
    "SelfSubjectReview": {"userInfo": {"username": CONTEXT_NAME, "groups": ["system:masters", "system:authenticated"]}},
    "SelfSubjectRulesReview": _ALL_RULES,
    "TokenReview": {"authenticated": False, "error": "a berth lab does not support token reviews"},
}
_ALLOWED_STATUS = {"allowed": True, "reason": "a berth lab stores RBAC objects and does not enforce them"}


def build_review_response(target: RequestTarget, body: Json, options: WriteOptions) -> Json:
    review, _ = decode_document(bind_to_target(body, target), {}, options, target.kind.release)
    return review | {"status": _STATUS_BY_KIND.get(target.kind.kind, _ALLOWED_STATUS)}
