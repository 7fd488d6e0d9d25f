import asyncio
import json
import os

import pytest

from berth.api.errors import InputError
from berth.live.auth.credentials import find_credentials
from berth.live.client.kubeconfig import find_context
from berth.live.client.rest import Client


def build_config(name="a", user=None, current=True, **cluster):
    return {
        "current-context": name if current else "",
        "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
        "users": [{"name": name, "user": user or {"token": "t"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


def get_client_config(credentials):
    Client(credentials)  # validates the server's URL
    return asyncio.run(credentials.get_client_config())


@pytest.fixture
def set_kubeconfigs(tmp_path, monkeypatch):
    def write_files(*documents):
        paths = [tmp_path / f"{index}.yaml" for index in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            path.write_text(document if isinstance(document, str) else json.dumps(document))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *paths])))

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return write_files


def test_the_first_file_that_defines_an_entry_wins(set_kubeconfigs):
    set_kubeconfigs("", build_config("a", current=False), build_config("b"), build_config("a", {"token": "later"}))
    assert find_context().name == "b"
    assert find_context("a").user == {"token": "t"}


def test_paths_are_relative_to_the_directory_of_the_kubeconfig(set_kubeconfigs, tmp_path):
    set_kubeconfigs(
        build_config("a", {"exec": {"command": "./login"}, "client-key": "k"}),
        build_config("b", {"exec": {"command": "aws"}}),
    )
    assert find_context().user == {"exec": {"command": str(tmp_path / "login")}, "client-key": str(tmp_path / "k")}
    assert find_context("b").user["exec"]["command"] == "aws"


def test_a_token_file_is_reread(set_kubeconfigs, tmp_path):
    set_kubeconfigs(build_config(user={"tokenFile": "token"}))
    credentials = find_credentials()
    for token in ("first", "second"):
        (tmp_path / "token").write_text(f"{token}\n")
        assert get_client_config(credentials).headers == (("Authorization", f"Bearer {token}"),)


def test_a_token_is_never_sent_without_tls(set_kubeconfigs):
    set_kubeconfigs(build_config(server="http://127.0.0.1:1"))
    assert get_client_config(find_credentials()).headers == ()


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        pytest.param("", "no current context in", id="an empty file"),
        pytest.param("a: [", "is not a kubeconfig", id="invalid YAML"),
        pytest.param("clusters: 3", "is not a kubeconfig", id="a wrong type"),
        pytest.param(build_config() | {"current-context": "z"}, "no context 'z'; it has a", id="an unknown context"),
        pytest.param(build_config() | {"clusters": []}, "has no server", id="a missing cluster"),
        pytest.param(build_config(server="ftp://127.0.0.1"), "is not an http", id="an unsupported scheme"),
        pytest.param(build_config(server="https://127.0.0.1:x"), "is not an http", id="an invalid port"),
        pytest.param(build_config(**{"certificate-authority": "absent"}), "certificate-authority", id="a missing CA"),
        pytest.param(
            build_config(**{"certificate-authority-data": "AAAA"}), "certificate authority", id="an invalid CA"
        ),
        pytest.param(build_config(user={"token": "a\r\nX: y"}), "line break", id="a token that would add a header"),
        pytest.param(build_config(user={"tokenFile": "absent"}), "cannot read the token", id="a missing token file"),
        pytest.param(build_config(user={"as-groups": "admins"}), "not valid.*as-groups", id="a string for a list"),
        pytest.param(
            build_config(**{"insecure-skip-tls-verify": "false"}), "not valid.*insecure", id="a string for a boolean"
        ),
        pytest.param(
            build_config(user={"auth-provider": {"name": "gcp"}}), "kubectl has dropped", id="a removed provider"
        ),
    ],
)
def test_an_invalid_kubeconfig_error_names_the_cause(set_kubeconfigs, document, expected):
    set_kubeconfigs(document)
    with pytest.raises(InputError, match=expected):
        get_client_config(find_credentials())


@pytest.mark.parametrize(
    "document",
    [
        "users: [{name: a, user: {token: *SECRET}}]",
        "users: [{name: a, user: {token: !SECRET x}}]",
        "users: [{name: a, user: {token: !!int SECRET}}]",
        "users: [{name: a, user: {token: 'SECRET}}]",
        build_config(server="https://me:SECRET@127.0.0.1:x"),
        build_config(user={"token": "SECRET\0"}),
        build_config(user={"client-certificate-data": "U0VDUkVU", "client-key": "-----BEGIN SECRET"}),
        build_config(user={"exec": {"command": "./absent", "env": ["SECRET"]}}),
    ],
)
def test_a_kubeconfig_error_never_quotes_a_secret(set_kubeconfigs, document):
    set_kubeconfigs(document)
    with pytest.raises(InputError) as failure:
        get_client_config(find_credentials())
    assert "SECRET" not in str(failure.value)
