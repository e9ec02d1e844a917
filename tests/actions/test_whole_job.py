"""One job in YAML alone: read a site, post the finding, and outlast a kill and an outage."""

import json
import re
import signal
from contextlib import closing

from graph_nerve.machine.home import data_folder
from tests.actions.test_http_actions import TOKEN, api  # noqa: F401
from tests.support import loopback, pdf, report, until
from tests.support.server import Server

LINKS = {"/": "docs/a.html", "/docs/a.html": "b.html", "/docs/b.html": "../spec.pdf"}
TASKLET = """
    generator: {first}
    fallback: {second}
    system_prompt: You look facts up, and post them.
    prompt: Find the pump's limit, starting from (http://{site}/).
    using: [task, web]
    allow_hosts: ["{site}"]
    tool_box:
      - tools:
          - name: post
            description: Posts a finding.
            http:
              method: POST
              url: {api}/findings
              headers: {{Authorization: Bearer $SHOP}}
              body: {{text: $PAYLOAD}}
"""


def model(request):
    """Answers from the request alone, so it finds only what the pages have led it to."""
    finding = re.search(r"\d+ bar", request.text)
    if not finding:
        return {"fetch": {"url": re.findall(r"\((http://\S+?)\)", request.last)[-1]}}
    if "outcome is unknown" not in request.last:
        return {"post": {"payload": finding[0]}}
    return {"task_complete": {"result": f"{finding[0]}, perhaps posted"}}


def test_a_finding_is_posted_once_across_a_kill_and_an_outage(space, api, monkeypatch):  # noqa: F811
    visited = []

    def respond(method, path, body):
        visited.append(path)
        if path in LINKS:
            page = f'<p>See <a href="{LINKS[path]}">the next part</a>.</p>'
            return 200, {"Content-Type": "text/html"}, page.encode()
        return 200, {"Content-Type": "application/pdf"}, pdf("The limit is 42 bar.")

    api.answers.append(None)  # The kill comes when the POST has arrived and has no answer.
    with loopback(respond) as site, closing(Server(monkeypatch)) as second:
        with closing(Server(monkeypatch)) as first:
            first.script(*[model] * 5)
            second.script(model)
            names = {"first": first.generator("http"), "second": second.generator("http")}
            space.write("task.yml", TASKLET.format(site=site, api=api.url, **names))
            process = space.spawn("task.yml", "--run-id", "r", "--retries", 0)
            until(lambda: api.seen or process.poll() is not None, seconds=60)
            process.kill()
            assert process.wait() == -signal.SIGKILL, process.communicate()
        printed = space.cli("resume", "r")

    assert (printed.code, printed.out) == (0, "42 bar, perhaps posted\n")
    assert f"going on with {names['second']}" in printed.err
    assert (len(first.requests), len(second.requests)) == (5, 1)
    assert visited == [*LINKS, "/spec.pdf"]
    [post] = api.seen
    assert post.headers["Authorization"] == f"Bearer {TOKEN}"
    assert json.loads(post.body) == {"text": "42 bar"}

    shown = [*process.communicate(), printed.err, report(space, "r")]
    assert TOKEN not in repr([shown, first.requests, second.requests])
    files = [file for file in data_folder().rglob("*") if file.is_file()]
    assert files and not any(TOKEN.encode() in file.read_bytes() for file in files)
