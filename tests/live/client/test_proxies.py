"""Proxy selection. No connection is opened."""

from urllib.parse import urlsplit

import pytest

from berth.live.client.proxies import find_proxy

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def set_proxy_environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")


@pytest.mark.parametrize(
    ("no_proxy", "direct_hosts", "proxied_hosts"),
    [
        ("", "localhost 127.0.0.2 [::1] [::ffff:127.0.0.1]", "api.test 192.0.2.1"),
        ("a.test, *", "api.test 192.0.2.1", ""),
        ("192.0.2.9/25", "192.0.2.1 192.0.2.127:6443 [::ffff:192.0.2.1]", "192.0.2.128 api.test [2001:db8::1]"),
        ("2001:db8::/64", "[2001:db8::1]:6443", "[2001:db8:1::1] 192.0.2.1"),
        ("2001:DB8:0::1", "[2001:db8::1] [2001:db8::1]:6443", "[2001:db8::2]"),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", "[2001:db8::1]"),
        ("192.0.2.1:443", "192.0.2.1", "192.0.2.1:6443 192.0.2.11"),
        ("Corp.test", "corp.test api.CORP.test:6443", "mycorp.test"),
        (".corp.test", "api.corp.test", "corp.test"),
        ("*.corp.test", "a.b.corp.test", "corp.test"),
        ("corp.test:6443", "api.corp.test:6443", "api.corp.test"),
        ("bücher.test", "xn--bcher-kva.test", "bucher.test"),
        (".2.1, :443,, 192.0.2.0/99, *corp.test", "", "192.0.2.1 mycorp.test api.test."),
    ],
)
def test_no_proxy_matches_as_in_go(monkeypatch, no_proxy, direct_hosts, proxied_hosts):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    expected = dict.fromkeys(direct_hosts.split()) | dict.fromkeys(proxied_hosts.split(), PROXY)
    assert {host: find_proxy(urlsplit(f"https://{host}")) for host in expected} == expected


def test_precedence_is_proxy_url_then_upper_case_then_lower_case(monkeypatch):
    target = urlsplit("https://api.test")
    monkeypatch.setenv("https_proxy", "http://other.test")
    assert find_proxy(target) == PROXY
    assert find_proxy(urlsplit("http://api.test")) is None
    monkeypatch.setenv("no_proxy", "api.test")
    assert find_proxy(target) is None
    assert find_proxy(target, PROXY) == PROXY
