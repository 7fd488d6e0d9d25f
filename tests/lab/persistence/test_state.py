"""`berth up --state`."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from berth.api.errors import InputError
from berth.lab.persistence.state_file import StateFile
from tests.lab.harness import (
    BERTH,
    CONFIG_MAPS,
    DEPLOYMENTS,
    NODES,
    PODS,
    Lab,
    build_config_map,
    build_deployment,
    build_pod,
    wait_until,
)

COLLECTION_PATHS = ("/api/v1/pods", NODES, CONFIG_MAPS, DEPLOYMENTS, "/api/v1/services", "/api/v1/endpoints")


def test_killed_lab_is_restored_and_resumes(tmp_path):
    state = tmp_path / "lab.db"
    with Lab("--state", state) as lab:
        lab.request_ok("POST", DEPLOYMENTS, build_deployment("web", 6))
        wait_until(lambda: lab.get_json(f"{DEPLOYMENTS}/web")["status"].get("readyReplicas"), 6)
        lab.request_ok("DELETE", f"{NODES}/worker-6")
        lab.request_ok("POST", "/berth/skip", {"duration": "2m"})
        lab.request_ok("POST", "/berth/use", {"pod": "coredns", "memory": "1Gi"})
        lab.request_ok("POST", "/berth/fail", {"target": "worker-1"})
        lab.request_ok("POST", "/berth/scheduler", {"state": "off"})
        second_process = subprocess.run([BERTH, "up", "--state", state], capture_output=True, text=True, timeout=60)
        assert (second_process.returncode, "in use" in second_process.stderr) == (2, True)
        lab.request_ok("POST", CONFIG_MAPS, build_config_map("last", word="kept"))
        before = [lab.get_json(path)["items"] for path in COLLECTION_PATHS]
        lab.process.kill()
    shutil.rmtree(lab.kubeconfig.parent)
    with Lab("--state", state) as lab:
        assert [lab.get_json(path)["items"] for path in COLLECTION_PATHS] == before
        assert lab.get_json("/apis/metrics.k8s.io/v1beta1/nodes/control-plane-1")["usage"]["memory"] == "1094Mi"
        lab.request_ok("POST", PODS, build_pod("waits"))
        lab.request_ok("POST", "/berth/skip", {"duration": "1m"})
        assert lab.get_json(f"{NODES}/worker-1")["spec"]["taints"][0]["key"] == "node.kubernetes.io/unreachable"
        assert "nodeName" not in lab.get_json(f"{PODS}/waits")["spec"]


def test_unread_events_are_saved_at_shutdown(tmp_path):
    with Lab("--state", tmp_path / "lab.db") as lab:
        lab.request_ok("POST", PODS, build_pod("reported"))
        wait_until(lambda: lab.get_json(f"{PODS}/reported")["status"]["phase"], "Running")
    with Lab("--state", tmp_path / "lab.db") as lab:
        assert [event["reason"] for event in lab.get_json("/api/v1/namespaces/default/events")["items"]] == [
            "Scheduled"
        ]


def test_sqlite_memory_name_is_treated_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(StateFile(Path(":memory:"))) as file:
        file.write_entries([("entry", b"kept")])
    with closing(StateFile(Path(":memory:"))) as file:
        assert file.read_entries() == {"entry": b"kept"}


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def corrupt_live_row(path):
    """Flip one bit in every copy of a row: a page split leaves stale copies in free space, which SQLite never reads."""
    path.write_bytes(path.read_bytes().replace(b"entry 50abc", b"entry 50abb"))
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT content FROM entries WHERE name = 'entry 50'").fetchone()[0].startswith(b"abb")


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        pytest.param(lambda path: path.write_text("my notes\n" * 200), "not a database", id="another kind of file"),
        pytest.param(lambda path: path.write_bytes(b"x"), "not a berth state file", id="a single byte"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:9000]), "malformed", id="truncated"),
        pytest.param(corrupt_live_row, "corrupt", id="flipped bit"),
        pytest.param(
            lambda path: execute_sql(path, "PRAGMA application_id = 1"), "not a berth", id="another application ID"
        ),
        pytest.param(
            lambda path: execute_sql(path, "PRAGMA user_version = 3"), "format version 3", id="a later format"
        ),
    ],
)
def test_invalid_file_is_rejected_and_not_modified(tmp_path, corrupt_file, expected_message):
    path = tmp_path / "lab.db"
    with closing(StateFile(path)) as file:
        file.write_entries((f"entry {index}", b"abc" * 100) for index in range(100))
    corrupt_file(path)
    content = path.read_bytes()
    with pytest.raises(InputError, match=expected_message), closing(StateFile(path)) as file:
        file.read_entries()
    assert path.read_bytes() == content


def test_empty_file_is_accepted_with_mode_0600_and_a_pipe_is_rejected(tmp_path):
    (path := tmp_path / "lab.db").touch(0o644)
    StateFile(path).close()
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        StateFile(pipe)
