"""The oidc auth provider. A test that takes `program` runs against both berth and the real kubectl."""

import json
import os

import pytest
import yaml

from berth.api.errors import InputError
from berth.live.auth import kubeconfig_writer
from berth.live.client.kubeconfig import find_context
from berth.live.client.lister import list_live_objects
from tests.live.auth.auth_clients import Berth
from tests.live.auth.auth_servers import Authority, Issuer, create_id_token


@pytest.fixture
def issuer(authority):
    with Issuer(authority) as server:
        yield server


@pytest.fixture
def configure_oidc(configure_user, issuer, authority):
    def write_config(**overrides):
        config = {
            "idp-issuer-url": issuer.url,
            "idp-certificate-authority": str(authority.path),
            "client-id": "berth",
            "client-secret": "SECRET/client",
            "id-token": create_id_token("expired", -60),
            "refresh-token": issuer.refresh_token,
        }
        config = {field: value for field, value in (config | overrides).items() if value}
        return configure_user({"auth-provider": {"name": "oidc", "config": config}})

    return write_config


def read_saved_tokens():
    config = find_context().user["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize("accepts_basic", [True, False])
def test_both_rotated_tokens_are_saved(program, configure_oidc, issuer, api_server, accepts_basic):
    issuer.accepts_basic = accepts_basic
    configure_oidc()
    assert [program.run_once().returncode for _ in range(2)] == [0, 0]
    [id_token] = issuer.id_tokens
    assert read_saved_tokens() == (id_token, "SECRET-refresh-1")
    assert set(api_server.identities) == {id_token}


def test_a_refresh_token_that_is_not_rotated_is_kept(program, configure_oidc, issuer):
    issuer.omitted_field = "refresh_token"
    configure_oidc(**{"id-token": None})
    assert program.run_once().returncode == 0
    assert read_saved_tokens() == (issuer.id_tokens[0], "SECRET-refresh-0")


def test_a_running_client_uses_the_tokens_that_another_process_saved(program, configure_oidc, issuer, api_server):
    issuer.lifetime = 0
    configure_oidc()
    with Berth().open_session() as send_request:
        assert send_request() == 200
        issuer.lifetime = 3600
        assert program.run_once().returncode == 0
        assert send_request() == 200
    assert len(issuer.id_tokens) == 2
    assert api_server.identities[-1] == issuer.id_tokens[1]


def test_only_the_file_that_defines_the_user_changes(program, configure_oidc, issuer, tmp_path, monkeypatch):
    first = configure_oidc()
    document = json.loads(first.read_text())
    users = document.pop("users")
    first.write_text(json.dumps(document))
    target, link, shadowed = tmp_path / "users.yaml", tmp_path / "link", tmp_path / "shadowed"
    shadowed.write_text(json.dumps({"users": users}))
    target.write_text(yaml.safe_dump({"users": users}) + '- {name: "y", user: {token: "1e3"}}\n')
    target.chmod(0o640)
    link.symlink_to(target)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [first, link, shadowed])))
    before = first.read_text(), shadowed.read_text(), set(tmp_path.iterdir())
    assert program.run_once().returncode == 0
    assert read_saved_tokens() == (issuer.id_tokens[0], "SECRET-refresh-1")
    assert (first.read_text(), shadowed.read_text(), set(tmp_path.iterdir())) == before
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert '"1e3"' in target.read_text()


@pytest.mark.parametrize("other_authority", [False, True], ids=["system roots", "another authority"])
def test_an_untrusted_issuer_receives_no_request(program, configure_oidc, issuer, tmp_path, other_authority):
    path = str(Authority(tmp_path / "other.crt").path) if other_authority else None
    configure_oidc(**{"idp-certificate-authority": path})
    result = program.run_once()
    assert (bool(result.returncode), issuer.request_count) == (True, 0)
    assert "certificate" in result.stderr


def test_the_issuer_is_verified_against_the_system_roots(program, configure_oidc, authority, monkeypatch):
    configure_oidc(**{"idp-certificate-authority": None})
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    assert program.run_once().returncode == 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"refresh-token": "SECRET-revoked"}, r"status 400 \(invalid_grant\)"),
        ({"refresh-token": None}, "has no refresh-token"),
        ({"id-token": "SECRET"}, "not a valid JWT"),
        ({"idp-certificate-authority": "-----BEGIN SECRET"}, "cannot read the file"),
    ],
)
def test_a_failed_refresh_changes_nothing_and_prints_no_secret(configure_oidc, api_server, overrides, expected):
    path = configure_oidc(**overrides)
    before = path.read_text(), set(path.parent.iterdir())
    with pytest.raises(InputError, match=expected) as failure:
        list_live_objects()
    assert "SECRET" not in str(failure.value)
    assert (path.read_text(), set(path.parent.iterdir()), api_server.identities) == (*before, [])


def test_a_token_endpoint_without_tls_is_refused(configure_oidc, issuer):
    issuer.token_endpoint = issuer.token_endpoint.replace("https", "http")
    configure_oidc()
    with pytest.raises(InputError, match="must be https"):
        list_live_objects()


def test_the_refresh_token_is_saved_even_without_an_id_token(configure_oidc, issuer):
    issuer.omitted_field = "id_token"
    configure_oidc()
    with pytest.raises(InputError, match="no id_token"):
        list_live_objects()
    assert read_saved_tokens()[1] == "SECRET-refresh-1"


def test_no_refresh_while_the_kubeconfig_is_locked(configure_oidc, issuer, monkeypatch):
    monkeypatch.setattr(kubeconfig_writer, "_LOCK_TIMEOUT", 0)
    lock_path = configure_oidc().with_suffix(".lock")
    lock_path.touch()
    with pytest.raises(InputError, match="lock exists"):
        list_live_objects()
    assert (issuer.request_count, lock_path.exists()) == (0, True)


def test_no_refresh_if_the_kubeconfig_is_not_writable(configure_oidc, issuer, monkeypatch):
    configure_oidc()
    monkeypatch.setattr(os, "access", lambda *_: False)  # file modes do not restrict root
    with pytest.raises(InputError, match="not writable"):
        list_live_objects()
    assert issuer.request_count == 0
