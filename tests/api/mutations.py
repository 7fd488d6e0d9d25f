"""Valid documents, and their single-field mutations."""

import copy
from pathlib import Path

from berth.api.kinds import find_kind
from berth.manifests.documents import parse_documents
from berth.manifests.sources import Source


def load_rich_documents():
    """Return the documents as sent in a create request, which unlike `kubectl apply` accepts generateName."""
    path = Path(__file__).with_name("rich_manifests.yaml")
    roots = parse_documents(Source(path.name, path.read_bytes()))
    documents = [document for root in roots for document in root.get("items", [root])]
    for document in documents:
        if find_kind(document["apiVersion"], document["kind"]).namespaced:
            document["metadata"].setdefault("namespace", "default")
    return documents


def walk_fields(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for segment, child in children:
        if (*path, segment) not in [("apiVersion",), ("kind",), ("metadata", "namespace")]:
            yield (*path, segment), child
            yield from walk_fields(child, (*path, segment))


def replace_field(document, path, value):
    result = parent = copy.deepcopy(document)
    for segment in path[:-1]:
        parent = parent[segment]
    parent[path[-1]] = value
    return result


def generate_mutations(document):
    """Yield (path, value, document) for each field of `document` set to null, to a bad value or duplicated."""
    for path, value in walk_fields(document):
        for replacement in [None, *get_replacement_values(value)]:
            if replacement != value:
                yield path, replacement, replace_field(document, path, replacement)


def get_replacement_values(value):
    match value:
        case bool():
            return [not value]
        case str():
            return ["Not Valid!", "other"]
        case int():
            return [-1, 0, 200]
        case list():
            return [value * 2]
    return []
