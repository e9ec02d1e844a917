"""Hugging Face's API, on loopback."""

import hashlib
import json
import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves `files` as me/tiny, and the `others`. A number in place of either is a status."""

    def do_HEAD(self):
        self.server.asked.append(path := self.path.partition("?")[0])
        parts = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/resolve/\w+/(.+))?", path)
        repository, name = parts.groups() if parts else ("", "")
        found = {"me/tiny": self.server.files, **self.server.others}.get(repository, 404)
        if isinstance(found, dict):
            siblings = [{"rfilename": file} for file in found]
            listing = json.dumps({"id": repository, "sha": COMMIT, "siblings": siblings}).encode()
            found = found.get(name, 404) if name else listing
        body, status = (b"", found) if isinstance(found, int) else (found, 200)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.server.fetched += [name] if name and body else []
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.others, server.asked, server.fetched = {}, {}, [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        forget_the_hub_client()
        yield server
        server.shutdown()
    forget_the_hub_client()


def forget_the_hub_client():
    """Unloads `huggingface_hub`, which reads its environment variables only on import."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]:
        del sys.modules[name]
