"""Exec plugins. A test that takes `program` runs against both berth and the real kubectl."""

import base64
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from berth.api.errors import InputError
from berth.live.auth import exec_plugin
from berth.live.client.lister import list_live_objects
from tests.live.auth.auth_clients import Berth
from tests.live.harness import BERTH, wait_until

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
EXPIRED = "2001-01-01T00:00:00Z"


@pytest.fixture
def install_plugin(configure_user, tmp_path):
    """Configure a shell script as the plugin. It runs in `tmp_path`, and logs KUBERNETES_EXEC_INFO to `calls`."""

    def write_plugin(script="cat output", user=None, cluster=None, **fields):
        path = tmp_path / "plugin"
        path.write_text(f'#!/bin/sh\ncd "$DIRECTORY"\nprintf "%s\\n" "$KUBERNETES_EXEC_INFO" >> calls\n{script}\n')
        path.chmod(0o700)
        environment = [{"name": "DIRECTORY", "value": str(tmp_path)}]
        config = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never", "env": environment} | fields
        configure_user({"exec": config} | (user or {}), **(cluster or {}))

    return write_plugin


def format_credential(api_version=V1, **status):
    return json.dumps({"apiVersion": api_version, "kind": "ExecCredential", "status": status})


@pytest.fixture
def set_output(tmp_path):
    return lambda *arguments, **status: (tmp_path / "output").write_text(format_credential(*arguments, **status))


@pytest.fixture
def read_calls(tmp_path):
    path = tmp_path / "calls"
    return lambda: [json.loads(line) for line in path.read_text().splitlines() if line] if path.exists() else []


@pytest.mark.parametrize("api_version", [V1, V1BETA1])
def test_the_plugin_runs_once_with_its_arguments_and_exec_info(
    program, install_plugin, set_output, read_calls, api_server, api_version
):
    install_plugin('cat "$1"', apiVersion=api_version, args=["output"])
    set_output(api_version, token="first")
    assert program.run_once().returncode == 0
    assert set(api_server.identities) == {"first"}
    assert read_calls() == [{"kind": "ExecCredential", "apiVersion": api_version, "spec": {"interactive": False}}]


def test_provide_cluster_info(program, install_plugin, set_output, read_calls, api_server, authority):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}
    install_plugin(provideClusterInfo=True, cluster={"extensions": [extension], "tls-server-name": "127.0.0.1"})
    set_output(token="first")
    assert program.run_once().returncode == 0
    assert read_calls()[0]["spec"]["cluster"] == {
        "server": api_server.url,
        "tls-server-name": "127.0.0.1",
        "certificate-authority-data": base64.b64encode(authority.path.read_bytes()).decode(),
        "config": {"audience": "shop"},
    }


def test_an_expired_token_is_renewed_and_a_valid_one_is_cached(program, install_plugin, set_output, api_server):
    install_plugin()
    with program.open_session() as send_request:
        for token, expiry in [("a", EXPIRED), ("b", "2999-01-01T00:00:00Z"), ("c", EXPIRED)]:
            set_output(token=token, expirationTimestamp=expiry)
            assert send_request() == 200
    assert api_server.identities == ["a", "b", "b"]


def test_a_rejected_token_is_renewed(program, install_plugin, set_output, api_server):
    install_plugin()
    set_output(token="a")
    with program.open_session() as send_request:
        assert send_request() == 200
        set_output(token="b")
        api_server.revoked.add("a")
        assert [send_request(), send_request()] == [401, 200]
    assert api_server.identities == ["a", "a", "b"]


def test_live_continues_after_a_rejected_first_token(install_plugin, set_output, api_server):
    install_plugin("cat output; sed s/revoked/valid/ output > next; mv next output")
    set_output(token="revoked")
    api_server.revoked.add("revoked")
    assert list_live_objects()[:2] == ([], [])
    assert api_server.identities.count("revoked") == 1


def test_an_expired_certificate_is_renewed_on_a_new_connection(
    program, install_plugin, set_output, api_server, authority
):
    def set_certificate(name, **status):
        certificate, key = authority.issue_key_pair(name)
        set_output(clientCertificateData=certificate, clientKeyData=key, **status)

    install_plugin()
    with program.open_session() as send_request:
        expires_at = int(time.time()) + 2
        set_certificate("first", expirationTimestamp=datetime.fromtimestamp(expires_at, UTC).isoformat())
        assert send_request() == 200
        set_certificate("second")
        wait_until(lambda: time.time() > expires_at)
        assert send_request() == 200
    assert api_server.identities == ["first", "second"]


@pytest.mark.parametrize(
    ("fields", "has_terminal", "expected_token"),
    [
        ({"interactiveMode": "Always"}, True, "typed"),
        ({"interactiveMode": "IfAvailable"}, True, "typed"),
        ({"interactiveMode": None, "apiVersion": V1BETA1}, True, "typed"),
        ({"interactiveMode": "Never"}, True, "no-input"),
        ({"interactiveMode": "IfAvailable"}, False, "no-input"),
        ({"interactiveMode": "Always"}, False, None),
    ],
)
def test_interactive_mode_depends_on_standard_input(
    program, install_plugin, read_calls, api_server, fields, has_terminal, expected_token
):
    credential = format_credential(fields.get("apiVersion", V1), token="%s")
    install_plugin(f"echo Password: >&2; read token; printf '{credential}' \"${{token:-no-input}}\"", **fields)
    writer, reader = os.openpty() if has_terminal else reversed(os.pipe())
    try:
        os.write(writer, b"typed\n")
        result = program.run_once(stdin=reader)
    finally:
        os.close(writer)
        os.close(reader)
    if expected_token is None:
        assert (read_calls(), api_server.identities) == ([], [])
        assert "standard input is not a terminal" in result.stderr
    else:
        assert (result.returncode, set(api_server.identities)) == (0, {expected_token})
        assert read_calls()[0]["spec"]["interactive"] == (expected_token == "typed")
        assert "Password:" in result.stderr


def test_a_plugin_can_prompt_on_the_controlling_terminal(program, install_plugin, api_server):
    install_plugin(f"read token < /dev/tty; printf '{format_credential(token='%s')}' $token")
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    controller, terminal = os.openpty()
    try:
        os.write(controller, b"typed\n")
        subprocess.run([sys.executable, "-c", login, *program.command], stdin=terminal, timeout=120, check=True)
    finally:
        os.close(controller)
        os.close(terminal)
    assert set(api_server.identities) == {"typed"}


def test_a_static_token_takes_precedence(program, install_plugin, read_calls, api_server):
    install_plugin(user={"token": "static"})
    assert program.run_once().returncode == 0
    assert (set(api_server.identities), read_calls()) == ({"static"}, [])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"command": "berth-test-absent", "installHint": "Use brew."}, "Use brew."),
        ({"script": "echo log in first >&2; exit 3"}, "log in first"),
        ({"interactiveMode": None}, "interactiveMode"),
        ({"apiVersion": "client.authentication.k8s.io/v1alpha1"}, "v1alpha1"),
    ],
)
def test_a_plugin_that_cannot_run_is_explained(program, install_plugin, api_server, fields, expected):
    install_plugin(**fields)
    result = program.run_once()
    assert (result.returncode, api_server.identities) == (2 if isinstance(program, Berth) else 1, [])
    assert expected in result.stderr


@pytest.mark.parametrize(
    "output",
    [
        "SECRET",
        '{"status": {"token": "SECRET"',
        "token: *SECRET",
        "token: !!int SECRET",
        format_credential(V1BETA1, token="SECRET"),
        format_credential("SECRET", token="SECRET"),
        format_credential(token=["SECRET"]),
        format_credential(token="SECRET\nX: y"),
        format_credential(token="a", expirationTimestamp="SECRET"),
        format_credential(clientKeyData="SECRET"),
        format_credential(clientCertificateData="SECRET", clientKeyData="SECRET"),
        format_credential(),
    ],
)
def test_invalid_output_is_refused_and_never_quoted(install_plugin, api_server, tmp_path, output):
    install_plugin()
    (tmp_path / "output").write_text(output)
    with pytest.raises(InputError, match="cannot get credentials") as failure:
        list_live_objects()
    assert "SECRET" not in str(failure.value)
    assert api_server.identities == []


def test_unbounded_output_is_refused(install_plugin):
    install_plugin("exec yes")
    with pytest.raises(InputError, match="printed more than"):
        list_live_objects()


# A child of the plugin that ignores SIGTERM and holds a lock until it exits.
HANGING_CHILD = f"""'{sys.executable}' -c '
import fcntl, os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
fcntl.flock(os.open("lock", os.O_CREAT), fcntl.LOCK_EX)
open("started", "w").close()
time.sleep(100)'"""


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("successful_runs", [0, 1])
@pytest.mark.parametrize("arguments", [["snapshot"], ["run", "--listen=127.0.0.1:0"]], ids=["snapshot", "run"])
def test_a_signal_ends_berth_and_a_hung_plugin(
    install_plugin, set_output, tmp_path, arguments, successful_runs, signal_number
):
    install_plugin(f"if [ -e output ]; then cat output; rm output; exit; fi\n{HANGING_CHILD}; true")
    if successful_runs:
        set_output(token="a", expirationTimestamp=EXPIRED)
    with subprocess.Popen([BERTH, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until((tmp_path / "started").exists)
            process.send_signal(signal_number)
            _, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode == (0 if "run" in arguments else 128 + signal_number)
    assert "Traceback" not in errors
    wait_until(lambda: is_locked(tmp_path / "lock"), False)


def test_a_hung_renewal_times_out_and_is_retried(install_plugin, set_output, api_server, monkeypatch, caplog):
    install_plugin("if [ -e output ]; then cat output; rm output; else exec sleep 100; fi")
    set_output(token="a", expirationTimestamp=EXPIRED)
    with Berth().open_session() as send_request:
        send_request()
        with monkeypatch.context() as patch:
            patch.setattr(exec_plugin, "_RENEWAL_TIMEOUT", 0.1)
            send_request()
        set_output(token="b")
        send_request()
    assert api_server.identities == ["a", "a", "b"]
    assert "did not finish within 0.1 s" in caplog.text
