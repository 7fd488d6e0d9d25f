"""The Table responses that `kubectl get` prints. The server defines every column."""

from collections.abc import Sequence

from berth.api.kinds import Kind, find_kind
from berth.api.meta.objects import Json
from berth.lab.tables.built_in import COLUMNS
from berth.lab.tables.columns import AGE, NAME, Column
from berth.lab.tables.custom import build_printer_columns

META_API_VERSION = "meta.k8s.io/v1"


def get_columns(kind: Kind, printer_columns: Sequence[Json] = ()) -> Sequence[Column]:
    """Return the columns of `kind`. `printer_columns` are the additionalPrinterColumns of a custom resource."""
    if printer_columns:
        return (NAME, *build_printer_columns(printer_columns))
    return COLUMNS.get(kind.kind, (NAME, AGE)) if find_kind(kind.api_version, kind.kind) else (NAME, AGE)


def build_row(columns: Sequence[Column], document: Json, now: float, include_object: str) -> Json:
    cells = {"cells": [column.compute_cell(document, now) for column in columns]}
    if include_object == "None":
        return cells
    return {**cells, "object": document if include_object == "Object" else build_partial_metadata(document)}


def build_table(columns: Sequence[Column], rows: Sequence[object], metadata: Json) -> Json:
    definitions = [column.build_definition() for column in columns]
    return {
        "kind": "Table",
        "apiVersion": META_API_VERSION,
        "metadata": metadata,
        "columnDefinitions": definitions,
        "rows": rows,
    }


def build_partial_metadata(document: Json) -> Json:
    return {"kind": "PartialObjectMetadata", "apiVersion": META_API_VERSION, "metadata": document["metadata"]}
