"""No output, error or snapshot shows the value of a private field."""

import base64
import copy
import json
import random
import re
import subprocess

import pytest
import yaml

import berth
from berth.analysis.fixes.edits import generate_json_patch
from berth.api.kinds import find_preferred_kind
from berth.cli.group import run_cli
from berth.live.snapshot.redactor import Redactor
from tests.analysis.builders import build_anti_affinity, build_job, build_node, build_object, build_service
from tests.analysis.manifests import build_deployment, build_pod

MARKER = "7319046"  # in every secret value; digits, so that a value can also be a number
COMMANDS = (["plan"], ["why"], ["drill", "--each", "node"], ["fit"], ["resolve", "web"])
FORMATS = ("text", "json", "markdown", "html")
STYLES = {
    "block": lambda documents: yaml.safe_dump_all(documents, sort_keys=False),
    "mixed": lambda documents: yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None),
    "flow": lambda documents: "---\n".join(
        yaml.safe_dump(document, sort_keys=False, default_flow_style=True) for document in documents
    ),
    "json": lambda documents: "\n---\n".join(json.dumps(document, indent=2) for document in documents),
    "json lines": lambda documents: "\n---\n".join(map(json.dumps, documents)),
}
NODES = [build_node("n1", disk="ssd"), build_node("n2", zone="b", disk="hdd", taints=["a:NoSchedule"])]
UNSCHEDULABLE_BUILDERS = (
    lambda: build_deployment("web", 1, "6"),
    lambda: build_deployment("web", 2, nodeSelector={"disk": "sdd"}),
    lambda: build_deployment("web", 2, **build_anti_affinity("web")),
    lambda: build_pod("web", labels={"app": "web"}, nodeSelector={"disk": "hdd"}),
    lambda: build_job("web", "6"),
)


def generate_documents(rng, workload=None):
    """Return an unschedulable workload and its configuration, with the keys of each mapping in random order."""

    def generate_secret():
        return f"v{MARKER}{rng.randrange(10**6)}"

    workload = workload or rng.choice(UNSCHEDULABLE_BUILDERS)()
    template = workload["spec"].get("template", workload)
    for owner in (workload, template):
        owner.setdefault("metadata", {})["annotations"] = {"note": generate_secret()}
    template["spec"]["containers"][0] |= {
        "env": [
            {"name": "PASSWORD", "value": generate_secret()},
            {"name": "KEY", "value": f"{generate_secret()}\n{generate_secret()}\n"},
        ],
        "args": [f"--token={generate_secret()}"],
        "command": [generate_secret()],
        "readinessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Key", "value": generate_secret()}]}},
    }
    template["spec"]["volumes"] = [
        {"name": "a", "csi": {"driver": "d", "volumeAttributes": {"key": generate_secret()}}},
        {"name": "b", "nfs": {"server": generate_secret(), "path": f"/{generate_secret()}"}},
        {"name": "c", "rbd": {"monitors": [generate_secret()], "image": generate_secret(), "readOnly": True}},
        {"name": "d", "azureDisk": {"diskName": generate_secret(), "diskURI": generate_secret()}},
    ]
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "mountOptions": [generate_secret()]}
    documents = [
        workload,
        build_service("web"),
        build_object(
            "v1", "Secret", "keys", stringData={"pin": generate_secret()}, data={"key": f"{MARKER}A"}, immutable=True
        ),
        build_object("v1", "ConfigMap", "settings", data={"key": generate_secret()}, immutable=True),
        build_object(
            "v1", "PersistentVolume", "disk", spec=volume | {"csi": {"driver": "d", "volumeHandle": generate_secret()}}
        ),
    ]
    return [shuffle_keys(rng, document) for document in rng.sample(documents, len(documents))]


def shuffle_keys(rng, value):
    if isinstance(value, dict):
        return {key: shuffle_keys(rng, value[key]) for key in rng.sample(list(value), len(value))}
    return [shuffle_keys(rng, item) for item in value] if isinstance(value, list) else value


def find_secret_entries(value):
    """Yield each (parent, key) in `value` whose item contains MARKER."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if MARKER in json.dumps(item):
            yield value, key
            if isinstance(item, dict | list):
                yield from find_secret_entries(item)


def corrupt_documents(rng, documents):
    documents = copy.deepcopy(documents)
    parent, key = rng.choice(list(find_secret_entries(documents)))
    item = parent[key]
    if isinstance(item, str) and isinstance(parent, dict) and rng.random() < 0.3:
        parent[f"{key}{rng.choice(':=')}{parent.pop(key)}"] = rng.choice([None, ""])  # a missing space in flow style
    else:
        parent[key] = rng.choice([[item], {"extra": item}, json.dumps(item), int(MARKER), f"!{MARKER} "])
    return documents


def corrupt_text(rng, text):
    start = rng.choice([match.start() for match in re.finditer(f"v{MARKER}", text)])
    insertion = rng.choice(
        ["*", "&", "!", "!!", "%", "@", "`", '"', "'", "{{ ", "[", "a: ", "\t", "\n", "\\", "\x01", "a,", "\n---\n"]
    )
    return text[:start] + insertion + text[start:]


@pytest.fixture
def run_checked(tmp_path, monkeypatch, capsys):
    """A function that runs a command, asserts that it prints no secret value, and returns its status and output."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodes.yaml").write_text(yaml.safe_dump_all(NODES))

    def run_command(arguments, manifests=None, dump=None):
        for option, name, text in (("-f", "app.yaml", manifests), ("-c", "dump.yaml", dump)):
            if text is not None:
                (tmp_path / name).write_text(text)
                arguments = [*arguments, option, name]
        status = run_cli([*arguments, "-c", "nodes.yaml"])
        output = "".join(capsys.readouterr())
        assert MARKER not in output, output
        assert base64.b64encode(f"v{MARKER}".encode()[:6]).decode() not in output
        return status, output

    return run_command


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_valid_input(run_checked, command, style):
    rng = random.Random(f"{command} {style}")
    for output_format in FORMATS:
        text = STYLES[style](generate_documents(rng))
        status, output = run_checked([*command, "-o", output_format], text, rng.choice([None, text]))
        assert status in (0, 1), output


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("source", ["manifests", "dump"])
def test_invalid_input(run_checked, source, style):
    rng, statuses = random.Random(f"{source} {style}"), []
    for _ in range(30):
        documents = generate_documents(rng, build_deployment("web"))
        for text in (STYLES[style](corrupt_documents(rng, documents)), corrupt_text(rng, STYLES[style](documents))):
            statuses.append(run_checked([*rng.choice(COMMANDS), "-o", rng.choice(FORMATS)], **{source: text})[0])
    assert statuses.count(2) >= 10


@pytest.mark.parametrize("workload", [build_job("web"), build_pod("web")], ids=["Job", "Pod"])
@pytest.mark.parametrize("kinds", [("Job", "Pod"), ("Secret",), ("ConfigMap",)])
def test_immutable_field_errors(run_checked, workload, kinds):
    old, new = (generate_documents(random.Random(seed), copy.deepcopy(workload)) for seed in (1, 2))
    for document in (*old, *new):
        document["metadata"]["namespace"] = "default"
    new = [document for document in new if document["kind"] in kinds]
    status, output = run_checked(["plan"], STYLES["block"](new), STYLES["block"](old))
    assert status == 2
    assert re.search("immutable|may not change", output)


@pytest.mark.parametrize("seed", range(10))
def test_snapshots(seed):
    rng = random.Random(seed)
    for document in generate_documents(rng):
        if document["kind"] not in ("Secret", "ConfigMap", "Service"):  # never listed, or without a secret value
            applied = json.dumps(rng.choice([[document], corrupt_documents(rng, [document])])[0])
            document["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
            _, text = Redactor().redact_object(find_preferred_kind(document["kind"]), json.dumps(document).encode())
            assert MARKER not in text.decode()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (f"stringData: {{pin: {MARKER}}}", "stringData[pin]"),
        (f"stringData: {{pin:{MARKER}: x}}", "Invalid key (not shown"),
        (f"data: {{pin: {MARKER}x!}}", "illegal base64"),
    ],
)
def test_a_secret_error_shows_at_most_a_valid_key(run_checked, fields, expected):
    status, output = run_checked(["plan"], f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{fields}\n")
    assert status == 2
    assert expected in output


POD_WITH_ADJACENT_SECRET = f"""\
apiVersion: v1
kind: Pod
metadata: {{name: web}}
spec:
  containers:
    - name: web
      image: web:1.0
      env:
        - {{name: DB_PASSWORD, value: madeUp{MARKER}}}
      resources:
        requests: {{cpu: "6", memory: 1Gi}}
"""


@pytest.mark.parametrize("suffix", ["", f"      args: [v{MARKER}]\n", f"      # args: [v{MARKER}]\n"])
def test_a_diff_omits_adjacent_values(run_checked, suffix):
    status, output = run_checked(["plan", "-o", "markdown"], POD_WITH_ADJACENT_SECRET + suffix)
    assert status == 1
    assert '-        requests: {cpu: "6", memory: 1Gi}' in output


@pytest.mark.parametrize("style", ["block", "mixed", "json"])
def test_patches_apply_next_to_sensitive_values(tmp_path, monkeypatch, style):
    monkeypatch.chdir(tmp_path)
    rng, path, patch_count = random.Random(style), tmp_path / "app.yaml", 0
    for create_workload in UNSCHEDULABLE_BUILDERS * 2:
        path.write_text(text := STYLES[style](generate_documents(rng, create_workload())))
        for patch in filter(None, (fix.patch for fix in berth.plan("app.yaml", cluster=NODES).waiting[0].fixes)):
            patch_count += 1
            assert MARKER not in patch
            results = set()
            for command in ("patch -p0 --fuzz=0", "git apply -p0 --unidiff-zero", "git apply -p0"):
                path.write_text(text)
                if subprocess.run(command.split(), input=patch, text=True, capture_output=True).returncode == 0:
                    results.add(path.read_text())
                else:  # git may reject a hunk without context, but must never misplace it
                    assert command == "git apply -p0", patch
            assert len(results) == 1
            path.write_text(results.pop())
            assert berth.plan("app.yaml", cluster=NODES, runs=0).ok
    assert patch_count >= 10


def test_a_json_patch_does_not_resend_the_unchanged_items_of_a_shorter_list():
    before = [{"a": MARKER, "b": 1}, {"c": MARKER}, {"d": 1}]
    assert list(generate_json_patch(before, [{"a": MARKER, "b": 2}, {"c": MARKER}])) == [
        {"op": "remove", "path": "/2"},
        {"op": "replace", "path": "/0/b", "value": 2},
    ]


def test_a_command_for_an_unknown_context_does_not_run_until_it_is_set():
    command = berth.plan(build_pod("web", "6"), cluster=NODES).waiting[0].fixes[0].command
    assert command.count("kubectl") == command.count("kubectl --context=") == 3
    result = subprocess.run(
        ["/bin/sh", "-c", f"kubectl() {{ echo ran >&2; }}; {command}"], env={}, capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "ran" not in result.stderr


@pytest.mark.parametrize(
    "source",
    [
        {"awsElasticBlockStore": {"volumeID": f"v{MARKER}"}},
        {"gcePersistentDisk": {"pdName": f"v{MARKER}"}},
        {"iscsi": {"targetPortal": f"v{MARKER}", "iqn": f"iqn.v{MARKER}", "lun": 0}},
        {"rbd": {"monitors": [f"v{MARKER}"], "image": f"v{MARKER}"}},
    ],
    ids=lambda source: next(iter(source)),
)
def test_a_disk_conflict_does_not_name_the_disk(run_checked, source):
    text = STYLES["block"]([build_pod(name, volumes=[{"name": "data", **source}]) for name in ("first", "second")])
    for command in ("plan", "why"):
        for output_format in FORMATS:
            assert run_checked([command, "-o", output_format], text)[0] == 1
