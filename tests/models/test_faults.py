"""Which provider faults are retried and which stop a run, tested through the real clients."""

import base64
import json
import time
from email.utils import formatdate

import pytest

from graph_nerve.machine.stop import StopSignal
from tests.support import DONE, END, PNG, action
from tests.support.server import Raw, error

CLIENTS = ["openai", "groq", "ollama"]
BUSY = error(503, "busy")
HALF = {"message": {"role": "assistant", "content": "Half a"}, "done": False}
TRICKLE = Raw(200, " " * 1000, seconds_per_byte=0.02)


class Impatient(StopSignal):
    """A stop signal that records each wait instead of sleeping."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def sleep(self, seconds):
        self.waits += [seconds] if seconds else []


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(action("echo", payload="text"), using=["task"])


@pytest.fixture
def play(space, server, monkeypatch):
    def play(scheme, *replies, **options):
        server.script(*replies)
        stop = Impatient()
        monkeypatch.setattr(
            StopSignal, "sleep", stop.sleep
        )  # A run waits on a `StopSignal` of its own.
        played = space.play(generator=server.generator(scheme), stop=stop, **options)
        played.waits = stop.waits
        return played

    return play


@pytest.mark.parametrize("scheme", CLIENTS)
def test_a_temporary_fault_is_retried_and_costs_no_step(play, server, scheme):
    faults = [
        *(error(status, "later") for status in (408, 429, 500, 529)),
        Raw(502, "<html>Bad gateway</html>"),
        Raw(None),
        Raw(200, '{"choices": [{"mess', {"Content-Length": 999}),
        Raw(200, "<html>Not JSON</html>"),
        Raw(200, ""),
        Raw(200, {"choices": []}),
        error(200, "the upstream failed"),
    ]
    played = play(scheme, *faults, DONE, retries=len(faults))
    assert (played.run.status, played.run.steps) == ("complete", 1)
    assert played.run.usage.invalid_replies == 0
    assert len(played.of("notice")) == len(played.waits) == len(faults)
    assert all(request.body == server.requests[0].body for request in server.requests)
    assert max(played.waits) == pytest.approx(30, abs=0.25)


@pytest.mark.parametrize("ending", [[{"error": "the runner stopped"}], []])
def test_a_200_stream_that_fails_or_ends_early_is_retried(play, server, ending):
    played = play("ollama", Raw(200, [HALF, *ending]), DONE)
    assert (played.run.status, played.run.steps, len(played.waits)) == ("complete", 1, 1)


@pytest.mark.parametrize("scheme", CLIENTS)
def test_retries_back_off_and_are_bounded(play, server, scheme):
    played = play(scheme, *[BUSY] * 9)
    assert played.run.status == "failed"
    assert "try again later (busy" in played.run.reason
    assert len(server.requests) == 6  # So the clients' own retries are off.
    assert played.waits == pytest.approx([0.625, 1.125, 2.125, 4.125, 8.125], abs=0.13)


@pytest.mark.parametrize(
    ("scheme", "form"),
    [*((scheme, "seconds") for scheme in CLIENTS), ("openai", "date"), ("openai", "nonsense")],
)
def test_retry_after_is_honoured(play, scheme, form):
    def limited(request):
        forms = {"seconds": "40", "date": formatdate(time.time() + 40, usegmt=True)}
        return error(429, "slow down", headers={"Retry-After": forms.get(form, "soon")})(request)

    assert play(scheme, limited, DONE).waits == [pytest.approx(40 * (form != "nonsense"), abs=3)]


def test_a_retry_is_not_sent_until_retry_after_has_passed(space, server):
    server.script(error(429, "slow down", headers={"Retry-After": "0.8"}), DONE)
    printed = space.cli("run", "task.yml", "-G", server.generator())
    assert "retry 1 of 5 in 0.8 s" in printed.err
    assert server.requests[1].time - server.requests[0].time >= 0.8


@pytest.mark.parametrize("scheme", CLIENTS)
def test_a_reply_that_trickles_in_is_ended_by_the_request_timeout(play, scheme):
    played = play(scheme, TRICKLE, request_timeout=0.2, retries=0)
    assert played.run.status == "failed"
    assert "raise --request-timeout" in played.run.reason


def test_a_silent_server_is_asked_again(play):
    played = play("openai", Raw(200, " ", seconds_per_byte=60), DONE, request_timeout=0.5)
    assert played.run.status == "complete"
    assert "too slow" in played.of("notice")[0].text


def test_the_time_limit_ends_a_request_in_progress(play):
    assert play("openai", TRICKLE, max_time=0.3).run.status == "limit"


def test_a_server_that_goes_away_in_mid_run_is_waited_for(play, server):
    played = play("openai", lambda request: server.close() or {"echo": "hi"}, retries=2)
    assert (played.run.status, len(played.waits)) == ("failed", 2)
    assert "can't reach the server" in played.run.reason


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        (error(429, "No credit.", "insufficient_quota"), "top it up"),
        (error(402, "Pay first."), "top it up"),
        (error(401, "Wrong key."), "check GRAPH_NERVE_API_KEY, since OPENAI_API_KEY goes only"),
        (error(400, "Something odd."), "refused (Something odd.)"),
        (Raw(400, '[{"error": {"code": 400, "message": "In a list."}}]'), "refused (In a list.)"),
        (Raw(400, {"code": "Bad", "error": "A string."}), "refused (A string.)"),
        (error(400, "Upstream.", metadata={"raw": "Its words."}), "(Upstream. Its words.)"),
        (error(400, "max_tokens is too large: 9999"), "refused (max_tokens is"),
        (error(400, "Blocked.", "content_filter"), "a content filter"),
        (error(429, "Daily cap.", headers={"Retry-After": "3600"}), "wait 3600 s"),
    ],
)
def test_a_permanent_fault_stops_the_run_at_once_and_it_can_be_resumed(space, server, fault, cure):
    server.script({"echo": "hi"}, fault, DONE)
    stopped = space.cli("run", "task.yml", "--json", "-G", server.generator())
    assert (stopped.code, len(server.requests)) == (3, 2)
    assert cure in stopped.json["reason"]
    resumed = space.cli("resume", stopped.json["run_id"], "--json")
    assert (resumed.code, resumed.json["steps"]) == (0, 2)
    assert server.requests[2].body == server.requests[1].body


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [
        ("groq", error(400, "Bad call.", "tool_use_failed", failed_generation="<function=echo")),
        ("groq", error(400, "Bad call.", "tool_use_failed", failed_generation={"a": [1]})),
        ("ollama", error(500, "error parsing tool call: raw='{'")),
        ("ollama", Raw(200, [HALF, {"error": "error parsing tool call: raw='{'"}])),
        ("http", error(500, "Failed to parse tool call arguments as JSON", "server_error")),
    ],
)
def test_a_malformed_call_as_an_http_error_is_an_invalid_reply(play, server, scheme, fault):
    played = play(scheme, {"echo": "hi"}, fault, DONE)
    assert (played.run.status, played.run.usage.invalid_replies) == ("complete", 1)
    assert "could not read your call" in server.requests[-1].last
    assert not played.waits


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [
        ("openai", error(400, "Too long.", "context_length_exceeded")),
        ("http", error(400, "Too long.", "exceed_context_size_error")),
        ("openai", error(429, "Request too large for m on tokens per min", "rate_limit_exceeded")),
        ("xai", Raw(400, {"code": "Bad", "error": "This model's maximum prompt length is 9."})),
        ("http", Raw(400, {"error": "The model is loaded with context length of only 4096."})),
        ("gemini", Raw(400, '[{"error": {"message": "The input token count (9) exceeds it"}}]')),
        ("ollama", error(400, "the input length exceeds the context length")),
        ("http", Raw(422, {"detail": "Input is too long for requested model."})),
        ("groq", error(413, "Too large for tokens per minute.", "rate_limit_exceeded")),
    ],
)
def test_a_context_overflow_is_retried_with_a_shorter_request(play, server, scheme, fault):
    steps = [{"echo": f"{number} " + "word " * 300} for number in range(4)]
    played = play(scheme, *steps, fault, "Some notes.", DONE)
    assert (played.run.status, played.run.steps) == ("complete", 5)
    refused, for_notes, shorter = server.requests[-3:]
    assert len(str(for_notes.body)) < len(str(refused.body))
    assert len(shorter.text) < len(refused.text) * 0.75
    assert shorter.messages[1]["content"] == "Do it."
    assert shorter.last.startswith("3 word")


def test_a_context_overflow_with_nothing_to_cut_fails_the_run(play):
    run = play("openai", error(400, "Too long.", "context_length_exceeded")).run
    assert run.status == "failed"
    assert "shorten the prompt" in run.reason


@pytest.mark.parametrize("padding", [140, 285])
def test_a_key_that_the_server_repeats_is_shown_and_stored_nowhere(space, server, padding):
    generator = server.generator("groq")
    said = f"{'x' * padding} {server.key} {'x' * padding}"
    server.script(
        error(400, said, "tool_use_failed"), error(503, said), {"echo": said}, error(401, said)
    )
    played = space.play(generator=generator, stop=Impatient())
    server.script(error(401, said))
    printed = space.cli("resume", played.run.run_id, "--json", "--record-to", "events.jsonl")
    assert printed.code == 3
    files = [file.read_bytes() for file in space.folder.parent.rglob("*") if file.is_file()]
    seen = f"{printed} {played} {files} {server.requests[-1].body}"
    assert server.key[:10] not in seen


def test_geminis_retry_delay_is_read_from_the_error_body(play):
    said = {"message": "Quota exceeded for input tokens.", "details": [{"retryDelay": "37s"}]}
    assert play("gemini", Raw(429, json.dumps([{"error": said}])), DONE).waits == [37]


def test_a_reply_to_a_prompt_that_the_server_silently_cut_is_not_acted_on(space, play):
    space.tasklet(action("echo", payload="text"), system_prompt="word " * 3000)
    choice = {"message": {"content": "<echo>blind</echo>"}, "finish_reason": "stop"}
    played = play("http", Raw(200, {"choices": [choice], "usage": {"prompt_tokens": 2048}}))
    assert (played.run.status, played.outputs) == ("failed", [])
    assert "cut the request to 2048 tokens" in played.run.reason


@pytest.mark.parametrize("scheme", ["deepseek", "ollama"])
def test_a_model_with_no_vision_is_told_of_the_picture(space, play, server, scheme):
    space.tasklet(action("shoot", f"echo {base64.b64encode(PNG).decode()}", mime_type="image/png"))
    refusal = [error(400, "unknown variant `image_url`")] if scheme == "deepseek" else []
    assert play(scheme, {"shoot": {}}, *refusal, DONE).run.status == "complete"
    assert "you can't see pictures" in server.requests[-1].last


@pytest.mark.parametrize("option", [{"temperature": 0.2}, {"reasoning_effort": "none"}])
def test_a_setting_that_the_client_refuses_stops_the_run_at_once(space, vendors, option):
    generator = vendors.generator("anthropic", "claude-sonnet-5-5")
    played = space.play(generator=generator, retries=1, **option)
    assert (played.run.status, played.of("notice"), vendors.requests) == ("failed", [], [])
    assert "is not supported for claude-sonnet-5-5" in played.run.reason
    assert "busy" not in played.run.reason


def test_a_garbled_reply_from_claude_is_still_retried(space, vendors):
    vendors.script(lambda request: Raw(200, '{"id": '), END)
    assert space.play(generator=vendors.generator("anthropic")).run.status == "complete"
