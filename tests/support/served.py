"""`graph-nerve serve` as a process of its own, and the official clients that talk to it."""

import asyncio
import json
import re
import time

import httpx
import mcp
import openai

from tests.support import until

PATIENCE = 180  # Seconds. Only a failing test waits this long, and a busy machine needs many.
_CLIENT = {"trust_env": False, "timeout": PATIENCE}


def add_token(space, name, *flags):
    return space.cli("token", "add", name, *flags).out.strip()


class Api(httpx.Client):
    """A caller of the runs API."""

    def start(self, tasklet, **body):
        response = self.post("/runs", json={"tasklet": tasklet} | body)
        assert response.status_code == 202, response.text
        return response.json()["run_id"]

    def reaches(self, run_id, status):
        def read():
            run = self.get(f"/runs/{run_id}").json()
            return run if run["status"] == status else time.sleep(0.05)

        return until(read, 60)

    def resume(self, run_id, **body):
        return self.post(f"/runs/{run_id}/resume", json=body)

    def events(self, run_id, **headers):
        """The ids and the events of a run, up to its next stop."""
        lines = self.get(f"/runs/{run_id}/events", headers=headers).text.splitlines()
        ids = [line[4:] for line in lines if line.startswith("id: ")]
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
        return dict(zip(ids, events, strict=True))

    def listed(self, **filters):
        return [run["run_id"] for run in self.get("/runs", params=filters).json()["runs"]]


class Served:
    """If it fails to start or to stop, the `space` fixture kills it."""

    def __init__(self, space, *words, port=0, command="serve", log="serve.log"):
        self.space, self.log = space, space.write(log, "")
        log, ready = self.log, "chat at (.*)/v1" if command == "serve" else "at (.*)/sign-in"
        with log.open("w") as file:
            self.process = space.spawn(command, *words, "--port", port, stdout=file, stderr=file)
        until(
            lambda: re.search(ready, log.read_text()) or self.process.poll() is not None, PATIENCE
        )
        assert self.process.poll() is None, log.read_text()
        self.url = re.search(ready, log.read_text())[1]
        self.http = httpx.Client(base_url=self.url, **_CLIENT)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none")

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        if failure:  # At once, so that the test's own error shows, and no client waits on.
            self.process.kill()
            return
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def own_token(self):
        return re.search(r"token=(\w+)", self.log.read_text())[1]

    def api(self, token):
        return Api(base_url=self.url, headers={"authorization": f"Bearer {token}"}, **_CLIENT)

    def browse(self, token):
        """A client with the cookie that signing in gives."""
        browser = httpx.Client(base_url=self.url, follow_redirects=True, **_CLIENT)
        assert browser.post("/sign-in", data={"token": token}).status_code == 200
        return browser

    def chat(self, model, *said, **keys):
        messages = [{"role": "user", "content": one} if "role" not in one else one for one in said]
        return self.openai.chat.completions.create(model=model, messages=messages, **keys)

    def post(self, model, text, **keys):
        body = {"model": model, "messages": [{"role": "user", "content": text}]}
        return self.http.post("/v1/chat/completions", json=body, **keys)

    def mcp(self, use, **options):
        return with_client(f"{self.url}/mcp", use, **options)


def with_client(server, use, **options):
    async def session():
        async with mcp.Client(server, **options) as client:
            return await use(client)

    return asyncio.run(session())
