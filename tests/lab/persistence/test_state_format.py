"""State file format 2, and the migration from format 1.

`fixtures/state-format-1.db.gz` was written by the last release with format 1, and the lab was then killed. It has an
entry in every table that such a lab could leave behind, with these timers pending: the Job pod `working` succeeds and
the container of `killed` restarts in 10 s, `relapsing` retries in 10 s, `orphan` is collected in 40 s, and `stranded`
is evicted from the failed node in 290 s.
"""

import gzip
import json
import math
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from berth.analysis.inputs import Inputs
from berth.api.codec import to_document
from berth.api.errors import InputError
from berth.api.types.pods import Pod
from berth.api.types.workloads import Job
from berth.lab.persistence.checkpoint import decode_state_entry, encode_state_entry, read_checkpoint
from berth.lab.persistence.migration import TABLE_NAMES
from berth.lab.persistence.state_file import StateFile
from berth.lab.startup import start_engine
from berth.simulator.controllers.lifecycle.taint_eviction import _DEADLINES
from berth.simulator.state_tables import StateTable
from tests.lab.harness import DEPLOYMENTS, PODS, Lab, build_deployment, wait_until

FIXTURE_WRITE_TIME = 1799404841.4


@pytest.fixture
def format_1_path(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: FIXTURE_WRITE_TIME)
    path = tmp_path / "lab.db"
    path.write_bytes(gzip.decompress((Path(__file__).parent / "fixtures/state-format-1.db.gz").read_bytes()))
    return path


def read_file(path):
    with closing(StateFile(path)) as file:
        return file.get_format_version(), file.read_entries()


def start_cluster(path):
    with closing(StateFile(path)) as file:
        return start_engine(Inputs(), file, lambda _: None)[0].cluster


@pytest.mark.usefixtures("no_explicit_version")
def test_a_format_1_file_is_kubernetes_1_34(format_1_path):
    assert start_cluster(format_1_path).release.version == "1.34"


def test_migration_keeps_every_object_and_state_entry(format_1_path):
    version, before = read_file(format_1_path)
    cluster = start_cluster(format_1_path)
    new_version, after = read_file(format_1_path)
    assert (version, new_version) == (1, 2)
    objects = {name: json.loads(content) for name, content in before.items() if name.startswith("object ")}
    assert {f"object {obj.table} {obj.key}": [obj.version, to_document(obj)] for obj in cluster.store} == objects
    assert {name: json.loads(after[name]) for name in objects} == objects
    assert {"object Widget.example.com default/w", "object Node node-3"} <= objects.keys()
    old_entries = [msgspec.msgpack.decode(content) for name, content in before.items() if name.startswith("memory ")]
    topics = {topic for topic, _, _ in old_entries}
    unexercised = {topic for topic in TABLE_NAMES.keys() - topics if not topic.startswith("refusals of ")}
    assert unexercised == {"refused before", "released volumes"}  # one is for plans only, the other lasts one step
    with closing(StateFile(format_1_path)) as file:
        tables = {}
        for table, key, value in read_checkpoint(file).state_entries:
            tables.setdefault(table.storage_name, {})[key] = value
    for topic in topics - {"lab scheduler"}:
        assert len(tables[TABLE_NAMES[topic]]) == sum(entry[0] == topic for entry in old_entries), topic
    assert tables["scheduler_disabled"] == {"": True}
    assert tables["memory_overrides"]["default/large"][1] == 2**30
    assert list(tables["unlisted_quota_usage"].values()) == [{"requests.cpu": 2890}]
    assert tables["inferred_classes"]["PriorityClass", "unlisted"].value == 7
    assert tables["pending_replacements"]["limited/owned"].node == "node-1"
    assert [(owner.api_version, owner.name) for owner, _ in tables["uncounted_job_pods"]] == [("batch/v1", "working")]
    assert [
        msgspec.to_builtins(failure)["consecutive_failures"] for failure in tables["replacement_failures"].values()
    ] == [4]
    assert [
        msgspec.to_builtins(failure)["is_replacement_failure"]
        for failure in tables["create_failures.ReplicaSet"].values()
    ] == [True]
    assert msgspec.to_builtins(tables["node_memory_states"]["node-1"])["remaining_kills"] == 9


@pytest.mark.parametrize("start_count", [1, 2], ids=["from format 1", "from format 2"])
def test_timers_resume(format_1_path, start_count):
    for _ in range(start_count):
        cluster = start_cluster(format_1_path)
    start_time, pods = cluster.now, cluster.store.get_all(Pod)

    def get_fired_timers(elapsed_seconds):
        cluster.run_until_idle(until=start_time + elapsed_seconds)
        fired = {
            "job": cluster.store.get(Job, "default/working").status.succeeded == 1,
            "restart": pods["default/killed"].ready,
            "retry": sum(key.startswith("default/relapsing-") for key in pods) > 4,
            "collection": "default/orphan" not in pods,
            "eviction": pods["default/stranded"].terminating,
        }
        return {name for name, has_fired in fired.items() if has_fired}

    assert get_fired_timers(8) == set()
    assert get_fired_timers(12) == {"job", "restart", "retry"}
    assert get_fired_timers(285) == {"job", "restart", "retry", "collection"}
    assert "eviction" in get_fired_timers(292)


KILL_DURING_MIGRATION = """
import os, sys
from pathlib import Path
from berth.lab.startup import start_engine
from berth.lab.persistence.state_file import StateFile
from berth.analysis.inputs import Inputs

file = StateFile(Path(sys.argv[1]))
file._db.execute("PRAGMA cache_size = 1")  # so that uncommitted pages reach the file
file._db.set_trace_callback(lambda statement: statement == "COMMIT" and os._exit(9))
start_engine(Inputs(), file, lambda _: None)
"""


def test_an_interrupted_migration_leaves_the_format_1_file_intact(format_1_path):
    before, original_bytes = read_file(format_1_path), format_1_path.read_bytes()
    process = subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, format_1_path], timeout=120)
    assert (process.returncode, format_1_path.read_bytes() == original_bytes) == (9, False)
    assert read_file(format_1_path) == before
    assert start_cluster(format_1_path).store.get(Pod, "default/stranded")


@pytest.mark.parametrize(
    ("is_migrated", "name", "content", "expected"),
    [
        (False, "memory new ''", msgspec.msgpack.encode(["new", "", 1]), "has the state table 'new'"),
        (True, 'state new ""', b'{"table": "new", "key": "", "value": 1}', "has the state table 'new'"),
        (True, "new", b"{}", "has the entry 'new'"),
        (True, 'state uid_counter ""', b'{"table": "uid_counter", "key": "", "value": "1"}', "is corrupt"),
    ],
)
def test_unknown_state_is_an_error_and_the_file_is_unchanged(format_1_path, is_migrated, name, content, expected):
    if is_migrated:
        start_cluster(format_1_path)
    with closing(StateFile(format_1_path)) as file:
        file.write_entries([(name, content)])
    original_bytes = format_1_path.read_bytes()
    with pytest.raises(InputError, match=expected):
        start_cluster(format_1_path)
    assert format_1_path.read_bytes() == original_bytes


def test_storage_names_are_those_of_format_2():
    added_in_format_2 = {
        *("scheduler_disabled", "scheduler_pod_node", "allowed_sysctls", "rejected_sysctls", "pods_blocked_on_attach"),
        *("pending_detaches", "listed_shared_volumes", "deleted_nodes_with_volumes"),
    }
    only_used_in_rollback_scopes = {"added_nodes"}
    assert StateTable.by_storage_name.keys() - only_used_in_rollback_scopes == {
        "has_running_claim_consumers",
        "pods_waiting_for_claims",
        "unlisted_claim_consumers",
        *TABLE_NAMES.values(),
        *added_in_format_2,
    }
    with pytest.raises(ValueError, match="'uid_counter' is already declared"):
        StateTable[str, int]("uid_counter")


def test_a_state_entry_round_trips_with_an_infinite_float():
    entry = (_DEADLINES, "default/web", ("uid", math.inf, "reason"))
    assert decode_state_entry(encode_state_entry(*entry)[1]) == entry


def test_the_scheduler_configuration_is_stored_until_another_replaces_it(tmp_path):
    def write_config(strategy):
        plugin = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}}
        scores = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}
        config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        (path := tmp_path / "config.yaml").write_text(
            json.dumps(config | {"profiles": [{"plugins": scores, "pluginConfig": [plugin]}]})
        )
        return path

    def count_used_nodes(name, *options):
        with Lab("--state", tmp_path / "lab.db", *options) as lab:
            containers = [{"name": "main", "image": "idle", "resources": {"requests": {"cpu": "200m"}}}]
            lab.request_ok("POST", DEPLOYMENTS, build_deployment(name, 3, containers=containers))
            wait_until(lambda: lab.get_json(f"{DEPLOYMENTS}/{name}")["status"].get("readyReplicas"), 3)
            return len({pod["spec"]["nodeName"] for pod in lab.get_json(f"{PODS}?labelSelector=app={name}")["items"]})

    assert count_used_nodes("first", "--scheduler-config", write_config("MostAllocated")) == 1
    (tmp_path / "config.yaml").unlink()
    assert count_used_nodes("second") == 1
    assert count_used_nodes("third", "--scheduler-config", write_config("LeastAllocated")) == 3
    with closing(sqlite3.connect(tmp_path / "lab.db")) as db:
        assert (
            b"LeastAllocated" in db.execute("SELECT content FROM entries WHERE name = 'scheduler_config'").fetchone()[0]
        )
