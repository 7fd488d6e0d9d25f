"""Event conversion between the core group and events.k8s.io, which differ in field names."""

from berth.api.meta.objects import Json

_EVENTS_NAMES_BY_CORE_NAME = {
    "involvedObject": "regarding",
    "message": "note",
    "source": "deprecatedSource",
    "count": "deprecatedCount",
    "firstTimestamp": "deprecatedFirstTimestamp",
    "lastTimestamp": "deprecatedLastTimestamp",
    "reportingComponent": "reportingController",
}
_FIELD_RENAMES = {
    ("v1", "events.k8s.io/v1"): _EVENTS_NAMES_BY_CORE_NAME,
    ("events.k8s.io/v1", "v1"): {name: core_name for core_name, name in _EVENTS_NAMES_BY_CORE_NAME.items()},
}


def convert_fields(document: Json, api_version: str) -> Json:
    """Return `document` with the field names of `api_version`."""
    renames = _FIELD_RENAMES.get((document["apiVersion"], api_version), {})
    return {renames.get(name, name): value for name, value in document.items()}
