"""Which servers a transport trusts, given that the certificates are loaded once or late."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from graph_nerve import SetupError
from graph_nerve.machine.network import make_transport
from tests.support import DONE, loopback

SELF_SIGNED = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
    "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out own.pem"
)


class NoContent(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def secure_url(space):
    subprocess.run(SELF_SIGNED.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.pem", "key.pem")
    with HTTPServer(("127.0.0.1", 0), NoContent) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/"
        server.shutdown()


def status_of(url):
    with httpx2.Client(transport=make_transport(httpx2.HTTPTransport, url)) as client:
        return client.get(url, follow_redirects=True).status_code


def test_a_server_is_trusted_only_while_its_certificate_is_named(space, secure_url, monkeypatch):
    with loopback(lambda *_: (302, {"Location": secure_url}, b"")) as address:
        for url in secure_url, f"http://{address}/":
            monkeypatch.setenv("SSL_CERT_FILE", str(space.folder / "own.pem"))
            assert status_of(url) == 204
            monkeypatch.delenv("SSL_CERT_FILE")
            with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                status_of(url)


def test_a_missing_file_of_certificates_is_named(secure_url, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "gone.pem")
    with pytest.raises(SetupError, match=r"gone\.pem can't be read .*SSL_CERT_FILE"):
        status_of(secure_url)


def test_fetch_says_how_to_trust_a_certificate(space, secure_url, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    space.tasklet(using=["web", "task"], allow_hosts=["127.0.0.1"])
    assert "SSL_CERT_FILE" in space.play({"fetch": secure_url}, DONE).outputs[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(space.folder / "own.pem"))
    assert "HTTP 204" in space.play({"fetch": secure_url}, DONE).outputs[0]
