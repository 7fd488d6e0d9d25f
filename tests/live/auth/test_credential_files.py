"""Static credentials and their rotation. A test that takes `program` runs against both berth and the real kubectl."""

import base64

import pytest

from berth.live.auth import renewal
from berth.live.client import kubeconfig
from tests.live.auth.auth_clients import Berth
from tests.live.auth.auth_servers import Authority

NO_AUTHORITY = {"certificate-authority": None}
INSECURE = {"insecure-skip-tls-verify": True}


@pytest.mark.parametrize(
    ("cluster", "connects"), [({}, True), (NO_AUTHORITY, False), (NO_AUTHORITY | INSECURE, True), (INSECURE, False)]
)
def test_tls_is_verified_unless_explicitly_disabled(program, configure_user, api_server, cluster, connects):
    configure_user({"token": "a"}, **cluster)
    assert (program.run_once().returncode == 0, bool(api_server.identities)) == (connects, connects)


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"token": "inline", "tokenFile": "token"}, "from-file"),
        ({"token": "inline", "tokenFile": "absent"}, "inline"),
        ({"username": "me", "password": "pass"}, "Basic bWU6cGFzcw=="),
        ({"client-certificate": "client.crt", "client-key": "client.key"}, "client"),
    ],
)
def test_static_credentials(program, configure_user, api_server, authority, tmp_path, user, expected):
    (tmp_path / "token").write_text("from-file\n")
    for name, pem in zip(("client.crt", "client.key"), authority.issue_key_pair("client"), strict=True):
        (tmp_path / name).write_text(pem)
    configure_user(user)
    assert program.run_once().returncode == 0
    assert set(api_server.identities) == {expected}


def test_an_inline_certificate_with_impersonation(program, configure_user, api_server, authority):
    certificate, key = (base64.b64encode(pem.encode()).decode() for pem in authority.issue_key_pair("client"))
    impersonation = {"as": "guest", "as-user-extra": {"acme.com/team": ["shop"]}}
    configure_user({"client-certificate-data": certificate, "client-key-data": key} | impersonation)
    assert program.run_once().returncode == 0
    assert set(api_server.identities) == {"client"}
    assert api_server.last_headers["Impersonate-Extra-acme.com%2Fteam"] == "shop"


def test_a_rotated_authority_is_trusted_once_its_file_changes(program, configure_user, api_server, authority, tmp_path):
    api_server.keep_alive = False
    configure_user({"token": "a"})
    with Berth().open_session() as send_request:
        assert send_request() == 200
        rotated = Authority(tmp_path / "rotated.crt")
        api_server.set_authority(rotated)
        assert program.run_once().returncode != 0
        assert send_request() == 0
        authority.path.write_bytes(rotated.path.read_bytes())
        assert program.run_once().returncode == 0
        assert send_request() == 200


def test_rotated_certificate_files_replace_open_connections(
    configure_user, api_server, authority, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(renewal, "_MAX_AGE", 0)
    configure_user({"client-certificate": "crt", "client-key": "key"})
    first, second = authority.issue_key_pair("first"), authority.issue_key_pair("second")
    with Berth().open_session() as send_request:
        for certificate, key in (first, (second[0], first[1]), second):
            (tmp_path / "crt").write_text(certificate)
            (tmp_path / "key").write_text(key)
            assert send_request() == 200
    assert api_server.identities == ["first", "first", "second"]
    assert "not a matching" in caplog.text


@pytest.mark.usefixtures("no_kubeconfig")
def test_a_rotated_service_account_token_is_reread(api_server, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api_server.server_port))
    (tmp_path / "token").write_text("first")
    with Berth().open_session() as send_request:
        assert send_request() == 200
        (tmp_path / "token").write_text("second")
        api_server.revoked.add("first")
        assert [send_request(), send_request()] == [401, 200]
    assert api_server.identities[-1] == "second"
