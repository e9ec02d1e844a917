"""The web namespace. Names are looked up in a fake, and only our own servers are connected to."""

import gzip
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graph_nerve.actions import http_client
from graph_nerve.spec.hosts import is_listed, is_private, parse_hosts, to_address
from tests.support import DONE

HTML = {"Content-Type": "text/html"}
PUBLIC = "93.184.216.34"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers["Host"], self.path))
        headers, body = self.server.pages.get(self.path, (HTML, b"<p>Hello</p>"))
        self.send_response(302 if "Location" in headers else int(headers.get("Status", 200)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def log_message(self, *ignored):
        pass


@pytest.fixture
def site():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    server.seen, server.pages, server.port = [], {}, server.server_port
    server.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


class Network:
    def __init__(self):
        self.names, self.looked_up, self.dialled = {}, [], []


@pytest.fixture(autouse=True)
def network(monkeypatch, site):
    """Gives each name its answers in turn, and lets a connection reach nothing but `site`."""
    network, real_look_up = Network(), socket.getaddrinfo

    def look_up(host, port, *args, **keywords):
        network.looked_up.append(host)
        answers = network.names.get(host)
        if not answers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        return real_look_up(answer, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)

    def connect(address, *args, **keywords):
        network.dialled.append(address[0])
        connection = socket.socket()
        connection.connect(("127.0.0.1", site.port))
        return connection

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket, "create_connection", connect)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return network


def fetch(space, *urls, hosts=("127.0.0.1",), keys=None, **options):
    space.tasklet(using=["web", "task"], allow_hosts=list(hosts), **keys or {})
    return space.play(*({"fetch": url} for url in urls), DONE, **options)


def test_reported_a_name_cannot_turn_private_between_the_check_and_the_connection(space, network):
    """https://github.com/xelektron/token-enhancer/issues/4"""
    network.names["shop.test"] = [PUBLIC, "127.0.0.1"]
    played = fetch(space, "http://shop.test/", "http://shop.test/", hosts=["shop.test"])
    assert played.errors[:2] == [None, "refused"]
    assert network.dialled == [PUBLIC]


def test_reported_no_spelling_of_a_private_address_is_fetched_even_with_yes(space, site, network):
    """https://github.com/SidhuK/Glyph/pull/177"""
    network.names["inner.test"] = ["::ffff:127.0.0.1"]
    hosts = ["[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "2130706433", "0x7f.1", "0177.0.0.1", "127.1"]
    hosts += ["127.0.0.1.", "localhost", "a.localhost.", "inner.test", "%31%32%37.0.0.1"]
    for some in (hosts[:4], hosts[4:8], hosts[8:]):
        urls = [f"http://{host}:{site.port}/" for host in some]
        assert fetch(space, *urls, hosts=["*"], yes=True).errors[:-1] == ["refused"] * len(urls)
    assert network.dialled == []


def test_reported_a_proxy_reaches_names_unknown_here(space, site, network, monkeypatch):
    """https://github.com/dondai44423/donsetch/issues/83"""
    monkeypatch.setenv("HTTP_PROXY", site.url)
    network.names |= {"fake.test": ["198.18.0.25"], "inner.test": ["127.0.0.1"]}
    urls = ["http://fake.test/", "http://unknown.test/", "http://inner.test/", "http://2130706433/"]
    played = fetch(space, *urls, hosts=["*"])
    assert played.errors[:4] == [None, None, "refused", "refused"]
    assert [path for _, path in site.seen] == urls[:2]


def test_reported_leaving_out_menus_never_costs_the_content(space, site):
    """https://github.com/purrgrammer/fragua/pull/72"""
    menu = b'<nav><a href="/shop">Shop</a></nav>'
    site.pages = {
        "/only": (HTML, b"<title>Index</title>" + menu),
        "/open": (HTML, b'<nav><a href="/">Home</a><div><h1>Prices</h1><p>Tea is 3.</p></div>'),
        "/form": (HTML, menu + b"<form><header>By Ann</header><aside>Tea is 3.</aside></form>"),
    }
    urls = [f"{site.url}{path}" for path in site.pages]
    only, left_open, form, whole, _ = fetch(space, *urls, {"url": urls[2], "menus": True}).outputs
    assert f"[Shop]({site.url}/shop)" in only
    assert "Tea is 3." in left_open
    assert all(text in form for text in ("By Ann", "Tea is 3.", "[menu left out]"))
    assert "Shop" not in form
    assert "Shop" in whole


def test_a_page_comes_with_its_final_address_and_whole_links(space, site):
    page = b"""<style>p {color: red}</style><script>track()</script><base href="/v2/">
        <p>See <a href="a (1).pdf">terms</a>, <a href="//cdn.test/x?a=1&amp;b=2">this</a>
        and <a href="http://[bad">that</a>."""
    site.pages = {
        "/old": ({"Location": "/docs/new"}, b""),
        "/docs/new": (HTML, page),
        "/moved": (HTML, b'<meta http-equiv="Refresh" content="0; URL=\'next\'">'),
        "/app": (HTML, b"<div id=root></div><script>draw()</script>"),
    }
    text, moved, app, _ = fetch(space, *(site.url + p for p in ("/old", "/moved", "/app"))).outputs
    assert text.startswith(f"Address: {site.url}/docs/new\n")
    assert f"[terms]({site.url}/v2/a%20%281%29.pdf)" in text
    assert "(http://cdn.test/x?a=1&b=2)" in text
    assert "color" not in text
    assert "track" not in text
    assert f"{site.url}/next" in moved
    assert "no text" in app


def test_a_mark_beats_the_header_and_the_header_beats_the_page(space, site):
    latin = {"Content-Type": "text/plain; charset=iso-8859-1"}
    stale = '<meta charset="utf-8"><p>価格</p>'.encode("shift_jis")
    site.pages = {
        "/header": ({"Content-Type": 'TEXT/HTML; charset="Shift_JIS"'}, stale),
        "/meta": (HTML, '<meta charset="gbk"><p>价格</p>'.encode("gbk")),
        "/mark": (latin, "café".encode("utf-16")),
        "/superset": (latin, "5 €".encode("cp1252")),
        "/none": ({}, b"caf\xe9"),
    }
    outputs = fetch(space, *(site.url + path for path in site.pages)).outputs
    assert [text.splitlines()[-1] for text in outputs[:4]] == ["価格", "价格", "café", "5 €"]
    assert "stands for unread bytes" in outputs[4]


def test_a_document_is_read_whatever_its_type_says_and_other_bytes_are_not_shown(space, site):
    pdf = (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources"
        b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
        b"4 0 obj<</Length 40>>stream\nBT /F 12 Tf 20 100 Td (Total is 42)Tj ET\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>\nstartxref\n0\n%%EOF"
    )
    site.pages = {
        "/get?id=1": (HTML, pdf),
        "/login.pdf": (HTML | {"Status": "403"}, b"<p>Log in first</p>"),
        "/logo": ({"Content-Type": "image/png"}, b"\x89PNG\0\0"),
    }
    played = fetch(space, *(site.url + path for path in site.pages))
    assert played.errors[:3] == [None, "failed", "failed"]
    assert "Total is 42" in played.outputs[0]
    assert "HTTP 403" in played.outputs[1]
    assert "Log in first" in played.outputs[1]
    assert "binary (image/png)" in played.outputs[2]
    space.tasklet(using=["http", "task"])
    request = {"http_request": {"method": "GET", "path": "/get?id=1"}}
    played = space.play(request, DONE, variables={"HTTP_TARGET": site.url})
    assert played.outputs[0].endswith("Total is 42")


def test_the_middle_of_a_long_page_can_be_read(space, site):
    site.pages["/"] = ({}, "\n".join(f"Line {n} of many." for n in range(20_000)).encode())
    space.tasklet(using=["web", "task"], allow_hosts="127.0.0.1")
    played = space.play({"fetch": site.url}, {"read_output": {"search": "Line 9876 of"}}, DONE)
    assert "Line 9876 " not in played.outputs[0]
    assert "Line 9877 " in played.outputs[1]


def test_a_bomb_a_slow_body_and_a_loop_all_end(space, site, monkeypatch):
    def drip():
        for _ in range(200):
            time.sleep(0.05)
            yield b"x"

    monkeypatch.setattr(http_client, "MAX_DOWNLOAD", 2_000_000)
    site.pages = {
        "/bomb": (HTML | {"Content-Encoding": "gzip"}, gzip.compress(b" " * 10**6) * 5000),
        "/slow": ({}, drip()),
        "/loop": ({"Location": "/loop"}, b""),
    }
    played = fetch(space, *(site.url + path for path in site.pages), keys={"timeout": 1})
    assert played.errors[:3] == ["failed", "timeout", "failed"]
    assert "over 2 MB" in played.outputs[0]
    assert "redirects" in played.outputs[2]


def test_an_unlisted_host_asks_before_its_name_is_even_looked_up(space, site, network):
    network.names["xn--bcher-kva.test"] = [PUBLIC]
    space.tasklet(using=["web", "task"], allow_hosts="bucher.test")
    steps = {"fetch": "http://bücher.test/a"}, {"fetch": "http://bücher.test/b"}, DONE
    printed = space.cli("run", "task.yml", "--read-only", "-G", space.script(*steps))
    assert (printed.code, network.looked_up) == (4, [])
    assert "xn--bcher-kva.test is not in allow_hosts" in printed.out + printed.err
    played = space.play(*steps, yes=True)
    assert played.errors == [None, None, None]
    assert site.seen[0] == ("xn--bcher-kva.test", "/a")


def test_a_redirect_to_an_unlisted_host_is_reported_and_not_followed(space, site, network):
    network.names |= {"a.test": [PUBLIC], "b.test": [PUBLIC]}
    targets = ["http://b.test/?q=1", "http://a.test:8080/", "file:///x", f"{site.url}/", "/here"]
    site.pages = {f"/{n}": ({"Location": target}, b"") for n, target in enumerate(targets)}
    played = fetch(space, *(f"http://a.test{path}" for path in site.pages), hosts=[], yes=True)
    assert all(played.errors[:4])
    assert played.errors[4] is None
    assert "http://b.test/?q=1" in played.outputs[0]
    assert {host for host, _ in site.seen} == {"a.test"}
    assert fetch(space, "http://a.test/0", hosts=["*.test"]).errors[0] is None


def test_a_user_name_or_another_scheme_is_refused(space, network):
    urls = ["http://a.test@b.test/", "http://a.test\\@b.test/", "file:///x", "http://", "http://["]
    assert fetch(space, *urls, hosts=["*"]).errors[:5] == ["refused"] * 5
    assert network.looked_up == []


@pytest.mark.parametrize(
    ("entry", "covered", "others"),
    [
        ("Shop.Test.", ["shop.test:80", "shop.test:81"], ["a.shop.test:80", "shop.test.evil:80"]),
        ("*.shop.test", ["a.b.shop.test:80"], ["shop.test:80", "myshop.test:80"]),
        ("shop.test:443", ["shop.test:443"], ["shop.test:80"]),
        ("bücher.test", ["xn--bcher-kva.test:80"], ["bucher.test:80"]),
        ("10.0.0.0/8", ["10.1.2.3:80"], ["11.0.0.1:80", "10.evil:80"]),
        ("[::1]:80, ::2", ["::1:80", "::2:81"], ["::1:81"]),
    ],
)
def test_what_an_entry_covers(entry, covered, others):
    for place in covered + others:
        host, _, port = place.rpartition(":")
        assert is_listed(host, int(port), parse_hosts(entry)) == (place in covered), place


def test_which_addresses_are_private():
    private = "10.0.0.1 169.254.1.1 100.64.0.1 0 224.0.0.1 012.1 :: fd00::1 fe80::1 fec0::1"
    private += " ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::"
    public = f"{PUBLIC} ::ffff:{PUBLIC} 64:ff9b::{PUBLIC} 2606:2800::1"
    assert [text for text in private.split() if not is_private(to_address(text))] == []
    assert [text for text in public.split() if is_private(to_address(text))] == []


@pytest.mark.parametrize("entry", ["https://a.test/docs", "a*.test", "me@a.test", "a.test:99999"])
def test_a_bad_entry_stops_the_run_before_it_starts(space, entry):
    space.tasklet(using=["web", "task"], allow_hosts=[entry])
    printed = space.cli("check", "task.yml")
    assert printed.code == 2
    assert f"'{entry}' is no host" in printed.out + printed.err
    printed = space.cli("run", "research", "-P?", f"-DHOSTS={entry}", "-G", space.script("Hm."))
    assert printed.code == 2
    assert f"'{entry}' is no host" in printed.err


def test_neither_a_row_nor_a_model_can_add_a_host(space, site):
    setter = {"name": "choose", "example_payload": "x", "store_to": "HOST"}
    space.tasklet(setter, using=["web", "task"], allow_hosts="$HOST||a.test")
    played = space.play({"choose": "127.0.0.1"}, {"fetch": site.url}, DONE)
    assert (played.errors[1], site.seen) == ("refused", [])
    space.tasklet(using=["web", "task"], allow_hosts="$HOST")
    space.write("rows.csv", "HOST\n127.0.0.1\n")
    printed = space.cli("run", "task.yml", "--each", "rows.csv", "-G", space.script(DONE))
    assert printed.code == 2
    assert "could widen 'allow_hosts'" in printed.err


def test_research_takes_no_claim_without_a_source(space, site, network):
    network.names["localhost"] = ["127.0.0.1"]
    url = f"http://localhost:{site.port}/"
    claim = {"claim": "It greets.", "quote": "Hello"}
    answers = [
        {"task_complete": {"result": {"claims": [found], "answer": "A greeting."}}}
        for found in (claim, claim | {"source": url})
    ]
    options = {"prompt": f"What is at {url}?", "variables": {"HOSTS": "a.test,localhost"}}
    played = space.play({"fetch": url}, *answers, tasklet="research", **options)
    assert played.errors == [None, "invalid", None]
    assert played.outputs[0].endswith("Hello")


def test_a_refusal_names_the_port_that_is_not_listed(space, site):
    played = fetch(space, site.url, hosts=[f"127.0.0.1:{site.port - 1}"])
    assert f"with the port {site.port} or with no port" in played.outputs[0]
    assert not site.seen


def test_research_is_told_where_the_fields_of_its_result_go(space):
    found = {"claims": [], "answer": "No page says."}
    steps = {"task_complete": found}, {"task_complete": {"result": found}}
    played = space.play(*steps, tasklet="research", prompt="What is the limit?")
    assert "put it inside the object 'result'" in repr(played.events)
    assert played.run.status == "complete"
