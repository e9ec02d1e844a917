"""Going on with the next listed generator, tested through the real clients."""

import json
import threading

import pytest

import graph_nerve
from graph_nerve.core.text import count_tokens
from graph_nerve.machine.stop import StopSignal
from tests.support import DONE, ECHO, END, action
from tests.support.server import Raw, Server, error

BUSY = error(503, "first is busy")


@pytest.fixture(autouse=True)
def tasklet(space, monkeypatch):
    monkeypatch.setattr(StopSignal, "sleep", lambda self, seconds: None)
    write_tasklet(space)


def write_tasklet(space, **keys):
    space.tasklet(action("echo", payload="text"), using=["task"], **keys)


@pytest.fixture
def spare(monkeypatch):
    spare = Server(monkeypatch)
    yield spare
    spare.close()
    assert not spare.breaches


@pytest.fixture
def models(server, spare):
    first, second = server.generator("http", "first"), spare.generator("http", "second")
    return {"generator": first, "fallback": [second], "retries": 0}


@pytest.fixture
def configure(space, monkeypatch):
    def configure(**keys):
        monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(space.write("user/config.yml", keys)))

    return configure


def changes(played):
    return [
        (notice.gave_up_on, notice.fallback) for notice in played.of("notice") if notice.fallback
    ]


def test_a_fallback_gets_its_own_model_key_and_options(space, server, spare, monkeypatch):
    """https://github.com/rohitg00/agentmemory/issues/778: it got the first one's model name."""
    for vendor, mock in ("OPENAI", server), ("GROQ", spare):
        mock.key = f"the-key-of-{vendor}"
        monkeypatch.setenv(f"{vendor}_API_KEY", mock.key)
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"{mock.url}/openai/v1")
    options = {"service_tier": "flex"}
    write_tasklet(space, generator="openai://big", fallback="groq://small", model_options=options)
    server.script(ECHO, BUSY, BUSY)
    spare.script(ECHO, DONE)
    played = space.play(retries=1)
    assert played.run.status == "complete"
    assert changes(played) == [("openai://big", "groq://small")]
    assert (len(server.requests), server.requests[0].body["service_tier"]) == (3, "flex")
    body = spare.requests[0].body
    assert (body["model"], body.get("service_tier") == "flex", spare.requests[0].last) == (
        "small",
        False,
        "hi",
    )


def test_a_spent_quota_inside_a_200_falls_back(space, server, spare, models):
    """https://github.com/mastra-ai/mastra/issues/9564: the second model was never asked."""
    server.script(Raw(200, {"error": {"code": "insufficient_quota", "message": "Pay up."}}))
    spare.script(DONE)
    assert space.play(**models | {"retries": 5}).run.status == "complete"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        error(402, "pay"),
        error(400, "You have reached your specified API usage limits."),
        error(429, "later", headers={"Retry-After": "3600"}),
        Raw(None),
    ],
)
def test_an_outage_falls_back(space, server, spare, models, fault):
    server.script(fault)
    spare.script(DONE)
    assert space.play(**models).run.status == "complete"


@pytest.mark.parametrize("scheme", ["http", "ollama", "anthropic"])
def test_a_server_that_is_not_running_falls_back(space, spare, monkeypatch, scheme):
    gone = Server(monkeypatch)
    first = gone.generator(scheme)
    gone.close()
    spare.script(DONE)
    printed = space.cli("task.yml", "-G", first, "--fallback", spare.generator("http"))
    assert (printed.code, printed.out) == (0, "done\n")
    assert f"going on with {spare.url}#m" in printed.err


@pytest.mark.parametrize(
    "fault", [error(401, "no"), error(404, "no"), error(400, "no"), error(400, "content_filter")]
)
def test_a_fault_of_the_request_does_not(space, server, spare, models, fault):
    server.script(fault)
    assert (space.play(**models).run.status, spare.requests) == ("failed", [])


def test_a_smaller_window_is_fitted_with_the_fallbacks_own_call_format(space, server, spare):
    space.tasklet(action("count", "seq", "3"), using=["task"], compaction="drop")
    second = spare.generator("ollama")
    first = server.generator("ollama", "first")
    server.shown = server.shown | {"parameters": "num_ctx 64000"}
    spare.shown = {"capabilities": ["completion"], "model_info": {"m.context_length": 4096}}
    server.script(*[{"count": str(700 + n)} for n in range(5)], BUSY)
    spare.script(DONE)
    played = space.play(generator=first, fallback=second, retries=0)
    assert (played.run.status, len(played.of("history_cut"))) == ("complete", 1)
    assert (spare.requests[0].format, spare.requests[0].body["options"]["num_ctx"]) == (
        "json",
        4096,
    )


def test_half_a_reply_is_paid_for_and_not_sent_on(space, server, spare, models):
    piece = json.dumps({"choices": [{"delta": {"content": "Half a thought"}}]})
    stream = f'data: {piece}\n\ndata: {{"error": {{"code": 503}}}}\n\n'
    server.script(Raw(200, stream, {"Content-Type": "text/event-stream"}))
    spare.script(DONE)
    played = space.play(on_delta=lambda delta: None, **models)
    assert (played.run.result, "Half a" in spare.requests[0].text) == ("done", False)
    assert played.of("model_replied")[0].usage.output_tokens > 0


def test_a_resume_stays_on_the_fallback_and_the_next_run_does_not(space, server, spare, models):
    server.script(BUSY, DONE)
    spare.script(ECHO, DONE)
    paused = space.play(pause_after=1, **models).run
    assert graph_nerve.resume(paused).status == "complete"
    assert (len(server.requests), len(spare.requests)) == (1, 2)
    assert space.play(**models).run.status == "complete"
    assert len(server.requests) == 2


def test_when_all_fail_each_is_named_and_a_resume_starts_on_the_first(space, server, spare, models):
    server.script(BUSY, DONE)
    spare.script(error(402, "second is unpaid"))
    failed = space.play(**models).run
    assert failed.status == "failed"
    assert "first is busy" in failed.reason
    assert "second is unpaid" in failed.reason
    assert graph_nerve.resume(failed).status == "complete"


def test_the_first_is_tried_again_when_the_fallback_fails_later(space, server, spare, models):
    server.script(BUSY, ECHO, DONE)
    spare.script(ECHO, BUSY)
    assert space.play(**models).run.status == "complete"


def test_stages_share_what_the_run_has_learnt(space, server, spare, models):
    server.script(BUSY)
    spare.script(DONE, DONE)
    stages = {"a": {"tasklet": "task.yml"}, "b": {"tasklet": "task.yml"}}
    flow = space.write("flow.yml", {"tasks": stages})
    assert space.play(tasklet=flow, **models).run.status == "complete"


def test_a_stage_can_refuse_to_fall_back(space, server, spare, models):
    write_tasklet(space, fallback=[])
    server.script(BUSY)
    options = {"generator": models["generator"], "retries": 0}
    flow = space.write(
        "flow.yml", {"tasks": {"a": {"tasklet": "task.yml"}}, "fallback": models["fallback"]}
    )
    assert (space.play(tasklet=flow, **options).run.status, spare.requests) == ("failed", [])


def test_the_parts_of_a_long_input_fall_back(space, server, spare, models):
    space.tasklet(using=[], ends_on="text")
    server.script("- a note", BUSY)
    spare.script(*["- a note"] * 20)
    text = "\n".join(f"Line {number} says little." for number in range(900))
    played = space.play(attach=space.write("long.txt", text), context_window=2048, **models)
    assert (played.run.status, len(changes(played))) == ("complete", 1)


def test_the_notes_of_a_cut_fall_back(space, server, spare, models):
    def answer(request):
        return DONE if request.offered else "The notes."

    def until_notes(request):
        return {"echo": f"step {len(server.requests)}"} if request.offered else BUSY(request)

    server.script(*[until_notes] * 20)
    spare.script(answer, answer)
    played = space.play(window=4, **models)
    assert (played.run.status, len(played.of("notice"))) == ("complete", 1)
    assert "The notes." in spare.requests[-1].text


def test_a_sub_agents_outage_moves_its_parent_too(space, server, spare, models):
    write_tasklet(space, file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"), using=["task"])
    server.script({"ask": "Help."}, BUSY)
    spare.script(DONE, DONE)
    assert space.play(**models).run.status == "complete"


def test_a_querys_question_falls_back(space, server, spare, models, embedder):
    space.write("docs/owls.txt", "Owls hunt at night.")
    rag = {"source_path": "docs", "data_path": "index"}
    space.tasklet(action("ask", query={"top_k": 1}), using=["task"], rag=rag)
    server.script({"ask": "When?"}, BUSY)
    spare.script("At night.", DONE)
    assert space.play(embedder=embedder, **models).outputs[0] == "At night."


def test_a_querys_passages_are_split_again_for_a_smaller_window(space, server, spare, embedder):
    for number in range(6):
        space.write(f"docs/{number}.txt", f"Fact{number}. " + "owls hunt at night " * 90)
    rag = {"source_path": "docs", "data_path": "index"}
    space.tasklet(action("ask", query={"top_k": 30}), using=["task"], rag=rag)
    spare.shown = spare.shown | {"model_info": {"m.context_length": 2048}}
    server.script({"ask": "When do owls hunt?"}, BUSY)
    spare.script(*[lambda request: DONE if request.offered else "At night."] * 20)
    first, second = server.generator("ollama"), spare.generator("ollama")
    played = space.play(generator=first, fallback=second, retries=0, embedder=embedder)
    questions = [request.text for request in spare.requests if not request.offered]
    assert (played.run.status, "".join(questions).count("Fact")) == ("complete", 6)
    assert max(map(count_tokens, questions)) < 2048 < count_tokens(server.requests[-1].text)


def test_branches_that_fail_together_both_fall_back(space, server, spare, models):
    together = threading.Barrier(2, timeout=20)

    def busy(request):
        together.wait()
        return BUSY(request)

    server.script(busy, busy)
    spare.script(DONE, DONE)
    stages = {name: {"tasklet": "task.yml", "needs": []} for name in "ab"}
    played = space.play(tasklet=space.write("flow.yml", {"tasks": stages}), **models)
    assert (played.run.status, len(changes(played))) == ("complete", 2)


def test_each_row_of_a_batch_finds_the_outage_for_itself(space, server, spare, models):
    write_tasklet(
        space, prompt="Greet $NAME.", **{key: models[key] for key in ("generator", "fallback")}
    )
    space.write("rows.csv", "NAME\nAnn\nBo\n")
    server.script(BUSY, DONE)
    spare.script(DONE)
    assert space.cli("run", "task.yml", "--each", "rows.csv", "--retries", 0).code == 0
    assert (len(server.requests), len(spare.requests)) == (2, 1)


def test_a_compiled_graph_stays_on_it_for_one_invocation(server, spare, models):
    graph = graph_nerve.compile("task.yml", **models)
    server.script(BUSY, DONE)
    spare.script(ECHO, DONE)
    assert [graph.invoke({"messages": "Go."})["status"] for _ in range(2)] == ["complete"] * 2
    assert (len(server.requests), len(spare.requests)) == (2, 2)


def test_the_config_lists_aliases_with_their_own_prices(space, server, spare, models, configure):
    aliases = {"main": models["generator"], "spare": models["fallback"][0]}
    prices = {"main": {"input": 0, "output": 0}, "spare": {"input": 1, "output": 1}}
    configure(aliases=aliases, fallback=["spare"], prices=prices)
    server.script(BUSY, BUSY)
    spare.script(DONE)
    assert space.play(generator="main", retries=0, max_cost=1).run.usage.cost > 0
    assert space.cli("task.yml", "-G", "main", "--retries", 0, "--fallback", "none").code == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--fallback", "mistral://m"], "MISTRAL_API_KEY"),
        (["--fallback", "olama://m"], "no provider 'olama'"),
        (["--fallback", "fast"], "'fast' is not a generator"),
        (["--fallback", "http://localhost:1#m", "--max-cost", "1"], "price of the fallback"),
    ],
)
def test_a_fallback_that_cannot_work_is_found_at_the_start(space, server, flags, cause):
    printed = space.cli("task.yml", "-G", server.generator("ollama"), *flags)
    assert (printed.code in (2, 3), cause in printed.err, server.requests) == (True, True, [])


SECRET = "pass-to-the-gateway"


@pytest.mark.parametrize(
    ("scheme", "model"),
    [
        ("mistral", "m"),
        ("openai", "gpt-5.6-luna"),
        ("anthropic", "m"),
        ("groq", "m"),
        ("ollama", "m"),
    ],
)
def test_every_client_sends_headers(space, vendors, configure, monkeypatch, scheme, model):
    monkeypatch.setenv("TEAM", SECRET)
    aliases = {"work": vendors.generator(scheme, model)}
    configure(aliases=aliases, headers={"work": {"X-Team": "blue $TEAM"}})
    vendors.script(END)
    assert space.play(generator="work").run.status == "complete"
    assert vendors.requests[-1].headers["x-team"] == f"blue {SECRET}"


def test_a_headers_secret_goes_nowhere_else(space, server, spare, models, configure, monkeypatch):
    monkeypatch.setenv("TEAM", SECRET)
    space.write("team.txt", SECRET)
    space.tasklet(action("look", "sh -c 'cat team.txt; echo \"[$$TEAM]\"'"), using=["task"])
    configure(headers={models["generator"]: {"X-Team": "$TEAM"}})
    moved = Raw(307, "", {"Location": f"{spare.url}/v1/chat/completions"})
    server.script(error(503, f"{SECRET} is busy"), moved)
    spare.script({"look": {}}, DONE)
    played = space.play(**models)
    assert (played.run.status, played.outputs[0].endswith("[]")) == ("complete", True)
    assert SECRET not in str([played.events, spare.requests])
    stored = (space.folder.parent / "home").rglob("runs.db*")
    assert SECRET.encode() not in b"".join(file.read_bytes() for file in stored)

    spare.key = None  # A redirect to another host drops the key too.
    spare.script(DONE)
    assert space.play(generator=models["generator"]).run.status == "complete"
    assert server.requests[-1].headers["x-team"] == SECRET
    assert "x-team" not in spare.requests[-1].headers


@pytest.mark.parametrize("value", [None, "two\nlines"])
def test_a_header_that_cannot_be_sent_is_named(space, server, configure, monkeypatch, value):
    monkeypatch.delenv("TEAM", raising=False)
    if value:
        monkeypatch.setenv("TEAM", value)
    configure(headers={server.generator(): {"X-Team": "$TEAM"}})
    assert "the header X-Team" in space.play(generator=server.generator()).run.reason


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("scheme", "refusal"),
    [
        ("anthropic", "Schemas contains too many parameters with union types (17 parameters)."),
        (
            "gemini",
            "The specified schema produces a constraint that has too many states for serving.",
        ),
    ],
)
def test_a_schema_that_is_too_much_goes_into_the_prompt(space, vendors, scheme, refusal):
    space.tasklet(using=[], output=CITY)
    vendors.script(error(400, refusal), '{"city": "Oslo"}')
    assert space.play(generator=vendors.generator(scheme)).run.result == {"city": "Oslo"}
    assert "fits this schema" in str(vendors.requests[-1].body)


@pytest.mark.parametrize(
    ("reply", "city"),
    [
        ('Here it is:\n```json\n{"city": "Oslo"}\n```\nAnything else?', "Oslo"),
        ('Sure. ```{"city": "```x```"}``` Done.', "```x```"),
        ('So:\r\n```JSON\r\n{"city": "Oslo"}\r\n```', "Oslo"),
        ('Either\n```\n{"city": "Oslo"}\n```\nor\n```\n{"city": "Rome"}\n```', "asked again"),
    ],
)
def test_json_in_one_fence_is_taken_from_between_sentences(space, reply, city):
    space.tasklet(using=[], output=CITY)
    assert space.play(reply, '{"city": "asked again"}').run.result == {"city": city}
