"""Files, directories, pipes and dicts are read into objects, or rejected with the location of each error."""

import io
import json
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from berth.api.errors import InputError
from berth.api.limits import MAX_CLUSTER_FILE_BYTES
from berth.manifests import documents, yaml_parser
from berth.manifests.loader import read_cluster, read_manifests
from berth.manifests.sources import open_sources

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, annotations: {build: "2.5"}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: idle, resources: {requests: {memory: 1Gi}}}]
      nodeSelector: {fast: "true"}
      tolerations: [{key: team, operator: Equal, value: red, effect: NoExecute}]
      affinity:
        nodeAffinity:
          # a hard rule
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
"""
A, B = ({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": {"by": "Zoë"}}} for name in "ab")
YAML = yaml.safe_dump_all([A, B], allow_unicode=True)
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}
TYPED_LIST = {"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": item["metadata"]} for item in (A, B)]}


def read_cluster_names(*paths, **options):
    return [obj.metadata.name for obj in read_cluster(paths, **options)]


def read_manifest_names(*paths, **options):
    return [manifest.document["metadata"]["name"] for manifest in read_manifests(paths, **options)]


@pytest.fixture(params=[read_cluster_names, read_manifest_names], ids=["-c", "-f"])
def read_names(request):
    return request.param


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_content(content, name="app.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_content


FORMATS = {
    "YAML": YAML,
    "CRLF": YAML.replace("\n", "\r\n"),
    "BOM": YAML.encode("utf-8-sig"),
    "UTF-16": YAML.encode("utf-16"),
    "a Latin-1 comment": "# Zoë\n".encode("latin-1") + YAML.encode(),
    "Helm's comments and empty documents": f"---\n# Source: a.yaml\n---\n\n---\n{YAML}---\n",
    "flow style": yaml.safe_dump(LIST, default_flow_style=True),
    "a YAML List": yaml.safe_dump(LIST),
    "a JSON List": json.dumps(LIST, indent=4),
    "a typed list": json.dumps(TYPED_LIST),
    "a typed list in YAML": yaml.safe_dump(TYPED_LIST),
    "a List in a List": json.dumps(LIST | {"items": [LIST | {"items": [A]}, B]}),
    "a List with null items": json.dumps(LIST | {"items": None}) + json.dumps(LIST),
    "concatenated JSON": json.dumps(A, indent=2) + json.dumps(LIST | {"items": [B]}),
    "concatenated JSON from PowerShell": f"{json.dumps(A)}\r\n{json.dumps(B)}\r\n".encode("utf-16"),
    "JSON with a BOM": json.dumps(LIST).encode("utf-8-sig"),
    "JSON between dashes": f"{json.dumps(A)}\n---\n{json.dumps(B)}",
}


@pytest.mark.parametrize("content", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_objects(read_names, write_file, content):
    assert read_names(write_file(content, "any.txt")) == ["a", "b"]


def test_standard_input_and_dicts_are_accepted(read_names, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(YAML.encode())))
    assert read_names(B, "-", TYPED_LIST) == ["b", "a", "b", "a", "b"]


def test_skipped_files_in_a_directory_are_noted(read_names, write_file):
    write_file(json.dumps(A), "app/a.json")
    write_file(yaml.safe_dump(B), "app/more/b.YML")
    write_file("# Notes: {", "app/README.md")
    write_file("apiVersion: v2\nname: chart", "app/Chart.yaml")
    write_file("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", "app/kustomization.yaml")
    write_file("[1]", "app/list.json")
    write_file(YAML, "app/.git/old.yaml")
    notes = []
    assert read_names("app", notes=notes) == ["a", "b"]
    assert all(name in notes[0] for name in ("README.md", "Chart.yaml", "kustomization.yaml", "list.json", ".git"))


@pytest.mark.parametrize(
    "content",
    [
        DEPLOYMENT.replace("kind:", "knd:"),
        DEPLOYMENT.replace("\nmetadata", "\nmeta"),
        DEPLOYMENT.replace("# a", "// a"),
    ],
)
def test_an_invalid_object_in_a_directory_is_not_skipped(read_names, write_file, content):
    write_file(YAML, "app/good.yaml")
    write_file(content, "app/bad.yaml")
    with pytest.raises(InputError, match=r"bad\.yaml:\d+"):
        read_names("app")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("# nothing\n", "app.yaml: holds no Kubernetes objects"),
        ("just words", "app.yaml:1: expected an object"),
        (DEPLOYMENT.replace(": ", ":\u00a0", 1), "app.yaml:2: not valid yaml.*\n.*no-break space"),
        (f"// a comment\n{json.dumps(LIST, indent=1)}", "not valid yaml"),
        (json.dumps(LIST | {"kind": "LIST"}), 'app.yaml:1: .*\n.*did you mean "List"|no matches for kind "LIST"'),
        ("---\n- a\n", "app.yaml:2: expected an object"),
        ('{"kind": "List",\n"items": [\n{} {}]}', "app.yaml:3: not valid JSON"),
        ('{"kind": "List",\n"items": [', "app.yaml:2: not valid JSON: Input data was truncated"),
        ('{"a":' * 100_000, "app.yaml: nested deeper than the limit"),
        (
            DEPLOYMENT.replace("Deployment", "deployment"),
            "app.yaml:2: .*no matches for kind.*\n.*did you mean.*Deployment",
        ),
        (DEPLOYMENT.replace("apps/v1", "v1"), "no matches for kind.*\n.*apps/v1"),
        (DEPLOYMENT.replace("1Gi", "1GB"), r"app.yaml:9: .*requests\[memory\]: quantities must match"),
        (DEPLOYMENT.replace('"true"', "true"), r"app.yaml:10: .*nodeSelector\[fast\]: .*bool"),
        (DEPLOYMENT.replace("spec:\n  s", "spec:\n  replicas: many\n  s"), "app.yaml:5: .*spec.replicas"),
        (
            DEPLOYMENT.replace("spec:\n  s", "spec:\n  replicas: 2000000000\n  s"),
            "app.yaml:5: .*limit of 500,000 replicas",
        ),
        (json.dumps(LIST | {"items": [A, B | {"spec": {"taints": 1}}]}, indent=1), "app.yaml:25: .*spec.taints"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_input_is_rejected_with_file_line_and_cause(read_names, write_file, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_names(write_file(content))


def test_a_missing_file_suggests_a_similar_name(read_names, write_file):
    write_file(YAML)
    with pytest.raises(InputError, match=r'app.yml: no such file or directory\s+did you mean "app.yaml"'):
        read_names("app.yml")


def test_an_oversized_file_is_rejected_before_it_is_read(read_names, write_file):
    with open(write_file(""), "wb") as sparse:
        sparse.truncate(MAX_CLUSTER_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"app\.yaml: larger than the limit of"):
        read_names("app.yaml")


def test_oversized_piped_input_is_rejected(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"#" * 3 * 2**20)))
    with pytest.raises(InputError, match="<stdin>: larger than the limit of 2 MiB"):
        list(open_sources("-", 2 * 2**20, []))


def test_a_long_yaml_dump_shows_progress_and_recommends_json(write_file, monkeypatch):
    monkeypatch.setattr(yaml_parser, "_PROGRESS_INTERVAL_BYTES", 1)
    monkeypatch.setattr(documents, "_LARGE_YAML_BYTES", 1)
    messages = []
    assert read_cluster_names(write_file(f"{yaml.safe_dump(LIST)}---\n{YAML}"), progress=messages.append) == list(
        "abab"
    )
    assert "-o json" in messages[0]


INVALID_EDITS = [
    ("\nmetadata", "\nmeatadata", 3, 'unknown field "meatadata"', 'did you mean "metadata"?'),
    ("matchLabels", "matchlabels", 5, 'unknown field "spec.selector.matchlabels"', 'did you mean "matchLabels"?'),
    ("matchExpressions", "matchExpressoions", 16, "unknown field", 'did you mean "matchExpressions"?'),
    ("IgnoredDuring", "RequiredDuring", 15, "unknown field", '"requiredDuringSchedulingIgnoredDuringExecution"?'),
    ("image: idle", "image: idle, tolerations: []", 9, "unknown field", "one level up"),
    ("  selector", "  nodeName: a\n  selector", 5, "unknown field", 'did you mean "template.spec.nodeName"?'),
    ("# a", "// a", 15, "yaml: line 15", "a YAML comment starts with #"),
    ("apps/v1", "extensions/v1beta1", 1, 'no matches for kind "Deployment"', "removed in Kubernetes 1.16: use apps/v1"),
    ("apps/v1", "app/v1", 1, 'in version "app/v1"', 'did you mean "apps/v1"?'),
    ("Deployment", "Deploymnet", 2, "no matches for kind", 'did you mean "Deployment"?'),
    ("apiVersion", "apiversion", 1, "apiVersion not set", 'did you mean "apiVersion"'),
    ("selector: {matchLabels: {app: web}}", "", 4, "spec.selector: Required value", "matchLabels"),
    ("{labels: {app: web}}", "{labels: {app: wbe}}", 7, "`selector` does not match template", ""),
    ('"2.5"', "2.5", 3, "number into Go struct field ObjectMeta.metadata.annotations", "put the value in quotes"),
    ("NoExecute", "NoExcute", 11, 'effect: Unsupported value: "NoExcute"', 'did you mean "NoExecute"?'),
    ("Equal", "Equals", 11, 'operator: Unsupported value: "Equals"', 'did you mean "Equal"?'),
    ("name: main", "name: ", 9, "containers[0].name: Required value", ""),
    ("memory", "memroy", 9, "must be a standard resource", 'did you mean "memory"?'),
]


@pytest.mark.parametrize(
    ("original", "replacement", "line", "cause", "hint"), INVALID_EDITS, ids=[row[1] for row in INVALID_EDITS]
)
def test_an_error_has_one_message_with_line_cause_and_hint(write_file, original, replacement, line, cause, hint):
    with pytest.raises(InputError) as error:
        read_manifests([write_file(DEPLOYMENT.replace(original, replacement))])
    message, _, advice = str(error.value).partition("\n")
    assert message.startswith(f"app.yaml:{line}: ")
    assert cause in message
    assert hint in advice
    assert "app.yaml" not in advice


def test_control_characters_in_an_error_are_escaped(write_file):
    with pytest.raises(InputError, match=r"requests\[\\x1b\[2J\]"):
        read_manifests([write_file(DEPLOYMENT.replace("memory", r'"\e[2J"'))])


@pytest.mark.parametrize(
    "body",
    [
        "stringData:\n  url: |\npostgres//app.hunter2@db: x",
        "stringData:\n  url: |\nhunter2: x",
        "stringData:\n  url: |\n  postgres//app.hunter2@db: x",
        "stringData:\n  url: |\n  app.hunter2@db: 5432",
        "data:\n  url: |\n  app.hunter2@db: not base64",
    ],
)
def test_a_misindented_secret_value_is_reported_by_line_only(write_file, body):
    with pytest.raises(InputError, match=r'^app\.yaml:6: Secret "s": .*not shown') as error:
        read_manifests([write_file(f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{body}\n")])
    assert "hunter2" not in str(error.value)


def test_a_misspelled_secret_field_keeps_its_hint(write_file):
    with pytest.raises(InputError, match='did you mean "stringData"'):
        read_manifests([write_file("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringdata: {a: b}\n")])


def test_all_errors_are_listed_up_to_the_limit(write_file):
    with pytest.raises(InputError) as error:
        read_manifests([write_file("---\n".join([DEPLOYMENT.replace("Equal", "Equals")] * 30))])
    assert str(error.value).count("app.yaml:") == 20
    assert "app.yaml:28: " in str(error.value)
    assert "more errors" in str(error.value)


def test_a_manifest_is_as_written_with_its_namespace_and_origin(write_file):
    custom = {"apiVersion": "example.com/v1", "kind": "Node", "metadata": {"name": "c"}, "spec": {"any": 1}}
    web, node, other = read_manifests([write_file(f"{DEPLOYMENT}---\n{json.dumps(A)}"), custom], namespace="shop")
    expected = yaml.safe_load(DEPLOYMENT)
    expected["metadata"]["namespace"] = "shop"
    assert (web.document, node.document, other.document["spec"]) == (expected, A, custom["spec"])
    assert [str(item.origin) for item in (web, node)] == ["app.yaml:1", "app.yaml:18"]


def test_a_kubeconfig_is_not_a_cluster(write_file):
    with pytest.raises(InputError, match="this is a kubeconfig"):
        read_cluster([write_file("apiVersion: v1\nkind: Config\nclusters: []")])


def test_a_cluster_may_have_old_versions_and_unknown_fields(write_file):
    [web] = read_cluster([write_file(DEPLOYMENT.replace("apps/v1", "extensions/v1beta1") + "novelty: 1\n")])
    assert (web.kind, web.key) == ("Deployment", "default/web")


TOKENS = st.sampled_from(["apiVersion", "kind", "metadata", "name", "items", "spec", "v1", "List", "Pod", "PodList"])
TREES = st.recursive(
    TOKENS | st.none() | st.integers() | st.booleans(), lambda inner: st.lists(inner) | st.dictionaries(TOKENS, inner)
)


@given(st.fixed_dictionaries({}, optional=dict.fromkeys(["apiVersion", "kind", "metadata", "items", "spec"], TREES)))
def test_any_document_is_read_or_rejected(document):
    for reader in (read_cluster_names, read_manifest_names):
        try:
            assert all(reader(document))
        except InputError as error:
            assert str(error).startswith("<object 1>")
