"""Save one release's discovery data and OpenAPI documents in berth's package data, and keep those of the others.

    K8S_BIN=DIRECTORY python -m scripts.generate_schema VERSION [--openapi-directory DIRECTORY]

The API server in K8S_BIN is that of VERSION. With --openapi-directory it is a newer one, which emulates VERSION for
discovery. Emulation does not hide newer fields, so the documents are then read from api/openapi-spec/v3 of VERSION.
"""

import argparse
import gzip
import json
import lzma
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from berth.api.releases import RELEASES
from reference.control_plane import ControlPlane

DATA_DIRECTORY = Path(__file__).parent.parent / "src" / "berth" / "api" / "data"

# Types that OpenAPI describes by reference although they are written as scalars or free-form JSON.
SCALARS = {
    "Quantity": "quantity",
    "IntOrString": "int-or-string",
    "Time": "time",
    "MicroTime": "time",
    "RawExtension": "any",
    "FieldsV1": "any",
    "JSON": "any",
    "JSONSchemaPropsOrArray": "any",
    "JSONSchemaPropsOrBool": "any",
    "JSONSchemaPropsOrStringArray": "any",
    "CustomResourceSubresourceStatus": "any",
}
EXTENSIONS = {
    "x-kubernetes-patch-merge-key": "merge_key",
    "x-kubernetes-patch-strategy": "patch_strategy",
    "x-kubernetes-list-type": "list_type",
    "x-kubernetes-list-map-keys": "list_keys",
    "x-kubernetes-map-type": "map_type",
    "enum": "enum",
}


def get_root_path(api_version):
    return "api/v1" if api_version == "v1" else f"apis/{api_version}"


def generate_kinds(api_version, preferred, resources):
    group, _, version = api_version.rpartition("/")
    for resource in resources:
        if "/" in resource["name"]:
            continue
        yield {
            "group": group,
            "version": version,
            "kind": resource["kind"],
            "plural": resource["name"],
            "singular": resource["singularName"],
            "namespaced": resource["namespaced"],
            "preferred": preferred,
            "verbs": resource["verbs"],
            "short_names": resource.get("shortNames", []),
            "categories": resource.get("categories", []),
            "subresources": [
                {"name": subresource["name"].partition("/")[2]}
                | {key: subresource[key] for key in ("kind", "verbs", "group", "version") if key in subresource}
                for subresource in resources
                if subresource["name"].startswith(resource["name"] + "/")
            ],
        }


def compact_field(node, schemas):
    """Return the field schema `node` without descriptions, in the form of `berth.api.schema.Schema`."""
    result = {}
    if reference := node.get("allOf", [node])[0].get("$ref"):
        name = reference.rpartition("/")[2]
        scalar = SCALARS.get(name.rpartition(".")[2])
        result = {"type": scalar} if scalar else {"type": "object", "name": name}
        if "x-kubernetes-map-type" in schemas[name]:
            result["map_type"] = schemas[name]["x-kubernetes-map-type"]
    elif node["type"] == "array":
        result = {"type": "list", "items": compact_field(node["items"], schemas)}
    elif node["type"] == "object":
        result = {"type": "map", "items": compact_field(node["additionalProperties"], schemas)}
    elif node["type"] == "integer":
        result = {"type": node.get("format", "int64")}
    else:
        result = {"type": "bytes" if node.get("format") == "byte" else node["type"]}
    if "default" in node:
        result["default"] = node["default"]
    return result | {attribute: node[extension] for extension, attribute in EXTENSIONS.items() if extension in node}


def compact_schemas(schemas):
    roots, types = {}, {}
    for name, schema in sorted(schemas.items()):
        if name.rpartition(".")[2] in SCALARS:
            continue
        types[name] = {
            "fields": {field: compact_field(node, schemas) for field, node in schema.get("properties", {}).items()},
            "required": schema.get("required", []),
        }
        for gvk in schema.get("x-kubernetes-group-version-kind", []):
            roots[f"{gvk['group']}/{gvk['version']}/{gvk['kind']}".lstrip("/")] = name
    return {"roots": roots, "types": types}


class EmulatingControlPlane(ControlPlane):
    def __init__(self, emulated_version):
        super().__init__()
        self.emulated_version = emulated_version

    def start(self, name, command):
        flags = [f"--emulated-version={self.emulated_version}"] if name == "apiserver" else []
        super().start(name, [*command, *flags])


def fetch_release(control_plane):
    """Return the kinds that `control_plane` serves, and its OpenAPI documents by API version."""
    kinds, documents, is_preferred_by_version = [], {}, {"v1": True}
    for group in control_plane.request("GET", "/apis")["groups"]:
        is_preferred_by_version |= {
            version["groupVersion"]: version == group["preferredVersion"] for version in group["versions"]
        }
    for api_version, preferred in is_preferred_by_version.items():
        resources = control_plane.request("GET", f"/{get_root_path(api_version)}")["resources"]
        kinds += generate_kinds(api_version, preferred, resources)
        documents[api_version] = control_plane.request("GET", f"/openapi/v3/{get_root_path(api_version)}")
    return kinds, documents


def wait_until_ready(control_plane):
    """Wait for /readyz. Until then, discovery lacks the groups that are not registered yet."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with closing(control_plane.connect()) as connection:
            connection.request("GET", "/readyz", headers={"Authorization": f"Bearer {control_plane.token}"})
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise TimeoutError("the API server was not ready within 120 s")


def get_field_nodes(document):
    """Return the schema of each field in `document`, or of its items if it is a list, by type and field name."""
    return {
        (name, field): node.get("items", node)
        for name, schema in document["components"]["schemas"].items()
        for field, node in schema.get("properties", {}).items()
    }


def add_enums(document, newer_document, previous_document):
    """Add enums to `document`, which upstream generates without them, from the releases before and after it."""
    newer_nodes, previous_nodes = get_field_nodes(newer_document), get_field_nodes(previous_document or newer_document)
    for key, node in get_field_nodes(document).items():
        newer_values = newer_nodes.get(key, {}).get("enum", [])
        previous_values = previous_nodes[key].get("enum") if key in previous_nodes else newer_values
        if newer_values and previous_values:
            description = node.get("description", "")
            node["enum"] = [value for value in newer_values if value in previous_values or value in description]


def read_source_documents(directory, kinds, newer_documents, previous_documents):
    """Return the OpenAPI documents in `directory`, and remove from `kinds` the subresources that they lack."""
    documents = {}
    for api_version, newer_document in newer_documents.items():
        path = directory / f"{get_root_path(api_version).replace('/', '__')}_openapi.json"
        documents[api_version] = json.loads(path.read_bytes())
        add_enums(documents[api_version], newer_document, previous_documents.get(api_version))
    for kind in kinds:
        paths = documents[f"{kind['group']}/{kind['version']}".lstrip("/")]["paths"]
        kind["subresources"] = [
            subresource
            for subresource in kind["subresources"]
            if any(path.endswith(f"/{kind['plural']}/{{name}}/{subresource['name']}") for path in paths)
        ]
    return documents


def load_package_data():
    """Return the saved kinds and OpenAPI documents, each by release."""
    documents = defaultdict(dict)
    for path in sorted((DATA_DIRECTORY / "openapi").glob("*.json.xz")):
        for version, document in json.loads(lzma.decompress(path.read_bytes())).items():
            documents[version][path.name.removesuffix(".json.xz").replace("_", "/")] = document
    return json.loads(gzip.decompress((DATA_DIRECTORY / "kinds.json.gz").read_bytes())), documents


def save_package_data(kinds, documents):
    """Save `kinds` and `documents`, each by release. A type is saved only for the releases that change it."""
    roots, types, documents_by_api_version = {}, defaultdict(dict), defaultdict(dict)
    for version in RELEASES:
        schemas = {}
        for api_version, document in sorted(documents.get(version, {}).items()):
            documents_by_api_version[api_version][version] = document
            schemas |= document["components"]["schemas"]
        index = compact_schemas(schemas)
        roots |= index["roots"]
        for name, definition in index["types"].items():
            if definition != next(reversed(types[name].values()), None):
                types[name][version] = definition
    for api_version, versions in documents_by_api_version.items():  # xz stores the text that they share only once
        path = DATA_DIRECTORY / "openapi" / f"{api_version.replace('/', '_')}.json.xz"
        path.write_bytes(lzma.compress(encode_json(versions)))
    for name, content in ("kinds", kinds), ("schemas", {"roots": roots, "types": types}):
        (DATA_DIRECTORY / f"{name}.json.gz").write_bytes(gzip.compress(encode_json(content), mtime=0))


def encode_json(document):
    return json.dumps(document, separators=(",", ":")).encode()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("version", choices=RELEASES)
    parser.add_argument("--openapi-directory", type=Path)
    options = parser.parse_args()
    version, (kinds, documents) = options.version, load_package_data()
    with EmulatingControlPlane(version) as control_plane:
        wait_until_ready(control_plane)
        server_version = "{major}.{minor}".format(**control_plane.request("GET", "/version"))
        if server_version != version and not options.openapi_directory:
            parser.error(f"the API server is {server_version}, so {version} needs --openapi-directory")
        kinds[version], documents[version] = fetch_release(control_plane)
    if options.openapi_directory:
        previous_version = list(RELEASES)[max(list(RELEASES).index(version) - 1, 0)]
        documents[version] = read_source_documents(
            options.openapi_directory, kinds[version], documents[version], documents[previous_version]
        )
    save_package_data(kinds, documents)


if __name__ == "__main__":
    main()
