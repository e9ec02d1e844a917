"""Which requests go through a proxy, and what is said when one fails."""

import os
import socket
import sys

import pytest

from graph_nerve.machine.network import proxy_for
from tests.support import DONE, loopback

CLIENTS = ["openai", "groq", "ollama", "anthropic"]


@pytest.fixture
def proxies(monkeypatch):
    def set_only(**values):
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        for name, value in values.items():
            monkeypatch.setenv(name, value)

    return set_only


@pytest.fixture
def play(space, server, monkeypatch):
    """Plays against the loopback server, under a name that passes for another machine's."""
    space.tasklet(using=["task"])
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))

    def play(scheme, *replies, host="model.test"):
        server.script(*replies)
        generator = server.generator(scheme).replace("127.0.0.1", host)
        return space.play(generator=generator, retries=0).run

    return play


@pytest.mark.parametrize("scheme", CLIENTS)
def test_no_proxy_is_honoured_and_a_failing_proxy_is_named(play, proxies, scheme):
    with loopback(lambda *request: (403, {}, b"<html>Denied</html>")) as proxy:
        for kind, exempt in [
            ("socks5", "model.test"),
            ("socks4", "fd00::/8, *.test"),
            ("http", "http://model.test"),
        ]:
            proxies(ALL_PROXY=f"{kind}://{proxy}", NO_PROXY=exempt)
            assert play(scheme, DONE).status == "complete"
        proxies(HTTP_PROXY=f"me:pass-word@{proxy}")
        reasons = [play(scheme).reason]
    reasons.append(play(scheme).reason)
    assert all(f"the proxy {proxy} is in the way" in one and "word" not in one for one in reasons)
    proxies(ALL_PROXY=f"socks4://{proxy}")
    assert "NO_PROXY" in play(scheme).reason


@pytest.mark.parametrize("scheme", CLIENTS)
def test_a_model_on_this_machine_is_reached_without_the_proxy(play, proxies, scheme):
    with loopback(lambda *request: (500, {}, b"Oops")) as proxy:
        proxies(http_proxy=f"http://{proxy}")
        for host in "127.0.0.1", "localhost":
            assert play(scheme, DONE, host=host).status == "complete"


def test_only_this_machine_and_no_proxy_are_exempt(proxies):
    proxies(http_proxy="proxy.test:1", no_proxy="192.0.2.0/25")
    exempt = ["[::1]", "127.8.0.1", "0.0.0.0", "LOCALHOST.", "a.localhost", "192.0.2.1"]
    others = ["localhost.test", "127.0.0.1.test", "192.0.2.200"]
    assert [host for host in exempt + others if proxy_for(f"http://{host}:1")] == others


@pytest.mark.parametrize("status", [404, 500])
def test_any_error_names_the_proxy_in_use(play, proxies, status):
    with loopback(lambda *request: (status, {}, b"Oops")) as proxy:
        proxies(http_proxy=f"http://me:pass-word@{proxy}")
        reason = play("openai").reason
    assert f"through the proxy {proxy}" in reason
    assert "word" not in reason


@pytest.mark.parametrize("kind", ["socks", "socks4"])
def test_ollama_is_imported_despite_a_proxy_that_it_cannot_read(play, proxies, monkeypatch, kind):
    for name in "ollama", "graph_nerve.models.clients.ollama":
        monkeypatch.delitem(sys.modules, name, raising=False)
    for name in [name for name in sys.modules if name.startswith("langchain_ollama")]:
        monkeypatch.delitem(sys.modules, name)
    with loopback(lambda *request: (500, {}, b"Oops")) as proxy:
        proxies(ALL_PROXY=f"{kind}://{proxy}", NO_PROXY="model.test")
        assert play("ollama", DONE).status == "complete"
    assert (os.environ.get("no_proxy"), os.environ["NO_PROXY"]) == (None, "model.test")
