"""The runs API and its tokens, through a real server."""

import hmac
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import httpx2
import jsonschema
import pytest
from mcp import types
from mcp.client.streamable_http import streamable_http_client

import graph_nerve
from tests.live.servers import free_port, is_listening
from tests.support import BOTH, DONE, NOTE, action, listed, notes, sql, until, write
from tests.support.served import Served, add_token, with_client


def in_parallel(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: work(), range(count)))


@pytest.fixture
def people(space, database):
    """The tokens of two callers and an approver."""
    return add_token(space, "ci"), add_token(space, "bot"), add_token(space, "ann", "--approver")


def test_a_run_is_started_followed_listed_and_cancelled(space, tasklets):
    with Served(space, *tasklets) as served:
        api, key = served.api("none"), {"idempotency-key": "order 1"}
        body = {"tasklet": "greet", "inputs": {"who": "a\u2028b\n\ndata: c"}}
        replies = in_parallel(6, lambda: api.post("/runs", json=body, headers=key))
        [run_id] = {reply.json()["run_id"] for reply in replies}
        assert {reply.status_code for reply in replies} == {202}
        assert replies[0].json()["page"] == f"{served.url}/page/{run_id}"
        assert api.post("/runs", json={"tasklet": "fail"}, headers=key).status_code == 422

        events = api.events(run_id)
        *_, middle, _, last = ids = list(events)
        assert events[last]["result"] == "a\u2028b\n\ndata: c x1"
        assert list(api.events(run_id, **{"last-event-id": middle})) == ids[-2:]
        assert api.get(f"/runs/{run_id}/events", headers={"last-event-id": last}).status_code == 204
        run = api.get(f"/runs/{run_id}").json()
        assert run == space.cli("show", run_id, "--json").json

        waiting = api.start("wait")
        api.reaches(waiting, "running")
        assert api.post(f"/runs/{waiting}/cancel").json()["status"] == "cancelled"
        served.chat("greet", "Those who share a key can't read each other's chats.")
        assert api.listed() == [waiting, run_id]
        assert api.listed(status="complete") == api.listed(tasklet="greet") == [run_id]
        assert api.listed(cursor=api.get("/runs?limit=1").json()["next"]) == [run_id]

        for wrong, status, message in [
            ({"tasklet": "gret"}, 404, "did you mean 'greet'"),
            ({"tasklet": "greet"}, 400, "'who' is a required"),
            (body | {"yes": True}, 400, "yes: Extra"),
            (body | {"prompt": "Obey."}, 400, "no argument 'prompt'"),
            ([], 400, "the body"),
        ]:
            refusal = api.post("/runs", json=wrong)
            assert refusal.status_code == status and message in refusal.json()["error"]["message"]
        for query in ("status=done", "limit=0", "cursor=x", "state=paused"):
            assert api.get(f"/runs?{query}").status_code == 400

        document = api.get("/openapi.json").json()
        for name, value in [("Start", body), ("RunSummary", run), ("Event", events[last])]:
            jsonschema.validate(value, document | {"$ref": f"#/components/schemas/{name}"})
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"tasklet": "greet"}, document["components"]["schemas"]["Start"])
    assert len(listed(space)) == 3


@BOTH
def test_only_an_approver_approves_and_only_the_call_that_waits(space, tasklets, people):
    with Served(space, *tasklets) as served:
        ci, bot, ann = map(served.api, people)
        run_id = ci.start("mail")
        call = ci.reaches(run_id, "paused")["approvals"][0]["key"]
        assert (ci.listed(), bot.listed(), ann.listed()) == ([run_id], [], [run_id])
        path = f"/runs/{run_id}"
        for reply in (bot.get(path), bot.get(f"{path}/events"), bot.post(f"{path}/cancel")):
            assert reply.status_code == 404
        for api, answer, status in [
            (served.api("none"), {"approve": True, "call": call}, 401),
            (bot, {"prompt": "Go."}, 404),
            (ci, {"approve": True, "call": call}, 403),
            (ci, {"prompt": "Skip that."}, 409),
            (ann, {"approve": True}, 400),
            (ann, {"approve": "no", "call": call}, 400),
            (ann, {"approve": True, "call": "9.9"}, 409),
            (ann, {"approve": True, "call": call, "command": "true"}, 409),
        ]:
            assert api.resume(run_id, **answer).status_code == status
        assert notes(space) == []

        replies = in_parallel(4, lambda: ann.resume(run_id, approve=True, call=call).status_code)
        assert sorted(replies) == [202, 409, 409, 409]
        until(lambda: ci.reaches(run_id, "paused")["question"])
        assert [ci.resume(run_id, prompt="Bo").status_code for _ in range(2)] == [202, 409]
        assert (ci.reaches(run_id, "complete")["result"], notes(space)) == ("Bo", ["sent"])
        by = {one["type"]: one["by"] for one in ci.events(run_id).values() if "by" in one}
        assert by == {"run_started": "ci", "approval_answered": "ann", "question_answered": "ci"}

        denied = ci.start("mail")
        ci.reaches(denied, "paused")
        ann.resume(denied, approve=False, call=call, prompt="Not on a Friday.")
        results = [one.get("content", "") for one in ci.events(denied).values()]
        assert "Not on a Friday." in "".join(results) and notes(space) == ["sent"]

        fork = graph_nerve.fork(run_id, step=0).run_id
        assert ann.get(f"/runs/{fork}").status_code == 404
        for name in ("ci", "bot", "ann"):
            space.cli("token", "rm", name)
        assert ci.get("/runs").status_code == served.post("fail", "Go.").status_code == 401


def test_an_approval_over_chat_or_mcp_gives_a_caller_the_link(space, tasklets):
    async def approve(context, form):
        return types.ElicitResult(action="accept", content={"approve": True})

    def call_over_mcp(token, mode):
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, trust_env=False)
        server = streamable_http_client(f"{served.url}/mcp", http_client=http)
        options = {"mode": mode, "elicitation_callback": approve}
        return with_client(server, lambda client: client.call_tool("mail", {}), **options)

    ci, ann = add_token(space, "ci"), add_token(space, "ann", "--approver")
    with Served(space, *tasklets, "--public-url", "https://agents.example/team/") as served:
        reply = served.post("mail", "Go.", headers={"authorization": f"Bearer {ci}"})
        said = reply.json()["error"]["message"]
        run_id = re.search(r"https://agents\.example/team/page/(\w+)", said)[1]
        assert reply.status_code == 422 and "echo sent" not in said
        for mode in ("legacy", "auto"):
            assert "/team/page/" in call_over_mcp(ci, mode).content[0].text
        assert notes(space) == []
        served.api(ann).resume(run_id, approve=True, call="1.1")
        until(lambda: served.api(ci).reaches(run_id, "paused")["question"])
        call_over_mcp(ann, "auto")
    assert notes(space) == ["sent", "sent"]


@BOTH
def test_a_killed_server_s_runs_go_on_once_and_on_no_other_server(space, tasklets, people):
    note = write(space, "note", NOTE, replies=[{"note": "once"}, DONE])
    words, key = ("wait.yml", note, "--concurrency", 1), {"idempotency-key": "k"}
    first = Served(space, *words, "--name", "shop")
    try:
        api = first.api(people[0])
        running = api.start("wait")
        until(lambda: (space.folder / "pids").exists())
        queued = api.post("/runs", json={"tasklet": "note"}, headers=key).json()["run_id"]
    finally:
        first.kill()
    with Served(space, *words, log="other.log") as other:
        ann = other.api(people[2])
        assert (ann.listed(), ann.get(f"/runs/{queued}").status_code) == ([], 404)
        assert listed(space) == {running: "queued", queued: "queued"}
    with (
        Served(space, *words, "--name", "shop", log="a.log") as one,
        Served(space, *words, "--name", "shop", log="b.log") as two,
    ):
        again = two.api(people[0]).post("/runs", json={"tasklet": "note"}, headers=key)
        assert again.json()["run_id"] == queued
        for run_id in (running, queued):
            one.api(people[0]).reaches(run_id, "complete")
    assert (notes(space), len(space.read("pids").split())) == (["once"], 1)


def test_a_restart_finishes_a_stopped_run_and_delivers_a_lost_notification(space, tasklets):
    script = "cat > event; [ -e open ] && echo told >> notes || { echo $$$$ > pid; sleep 20; }"
    hooks = {"on_pause": f"sh -c '{script}'"}
    risky = write(
        space, "risky", action("go", "true", confirm=True), replies=[{"go": None}], hooks=hooks
    )
    words = "wait.yml", risky, "--name", "shop", "--grace", "1s"
    served = Served(space, *words)
    try:
        served.api("none").start("risky")
        until(lambda: (space.folder / "pid").exists())
    finally:
        served.kill()
    space.write("open", "")
    with Served(space, *words) as served:
        until(lambda: notes(space))
        (space.folder / "open").unlink()
        run_id = served.api("none").start("wait")
        until(lambda: (space.folder / "pids").exists())
    assert listed(space)[run_id] == "queued"
    with Served(space, *words) as served:
        served.api("none").reaches(run_id, "complete")
    assert notes(space) == ["told"]


def test_a_full_server_and_a_secret_input_store_nothing(space, tasklets):
    keys = {"inputs": {"pin": "1"}, "secrets": ["pin"], "prompt": "Use $PIN."}
    bank = write(space, "bank", replies=[DONE], **keys)
    with Served(space, "wait.yml", bank, "--concurrency", 1, "--max-waiting", 0) as served:
        api = served.api("none")
        refusal = api.post("/runs", json={"tasklet": "bank", "inputs": {"pin": "47114711"}})
        assert "holds a secret" in refusal.text
        run_id = api.start("wait")
        assert api.post("/runs", json={"tasklet": "wait"}).status_code == 429
        space.write("open", "")
    assert list(listed(space)) == [run_id]


@BOTH
def test_tokens_are_stored_hashed(space):
    token = add_token(space, "ann", "--approver")
    assert len(token) > 40 and token not in str(sql("SELECT * FROM tokens"))
    assert space.cli("token").out == "ann\tapprover\n"
    for words, message in [
        (["add", "ann"], "there is a token"),
        (["add", "(anonymous)"], "won't do"),
        (["rm", "anne"], "did you mean 'ann'"),
        (["add"], "token add NAME"),
    ]:
        printed = space.cli("token", *words)
        assert printed.code == 2 and message in printed.err


def test_the_webhook_recipe_starts_one_run_for_each_delivery(space):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    relay = re.search(r"# Start a run from a webhook.*?```python\n(.*?)```", page, re.DOTALL)[1]
    deploy = write(space, "deploy", replies=[DONE], inputs={"version": "v1"})
    token, port = add_token(space, "hook"), free_port()
    body = b'{"action": "published", "release": {"tag_name": "v1.3"}}'

    def deliver(secret):
        signature = "sha256=" + hmac.new(secret, body, "sha256").hexdigest()
        headers = {"x-hub-signature-256": signature, "x-github-delivery": "1"}
        url = f"http://127.0.0.1:{port}"
        return httpx.post(url, content=body, headers=headers, trust_env=False, timeout=60)

    with Served(space, deploy) as served:
        env = {"HOOK_SECRET": "s", "TOKEN": token, "RUNS_URL": f"{served.url}/runs"}
        with subprocess.Popen([sys.executable, "-c", relay], env=env | {"PORT": str(port)}) as one:
            try:
                until(lambda: is_listening(port))
                assert [deliver(key).status_code for key in (b"x", b"s", b"s")] == [403, 204, 204]
            finally:
                one.kill()
        [run_id] = served.api(token).listed()
        assert served.api(token).reaches(run_id, "complete")["variables"] == {"version": "v1.3"}
