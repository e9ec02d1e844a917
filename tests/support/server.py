"""A scripted model server on loopback that holds each request to the real providers' rules.

    server.script({"echo": "hi"}, error(503, "busy"), DONE)
    space.play(generator=server.generator("groq"))
    assert server.requests[-1].last == "hi"

A reply is text, `{action: payload or arguments}`, a list of such calls, a `Raw` response, or a
function from the `Request` to one of those. Calls are written in the format that was asked for.
A reply that the request's schema or `tool_choice` forbids is a breach, unless it is `Loose`.
"""

import contextlib
import json
import re
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from xml.sax.saxutils import escape

import jsonschema

OLLAMA_CHAT = "/api/chat"
CHAT_PATHS = (
    OLLAMA_CHAT,
    *(f"{p}/v1/chat/completions" for p in ("", "/openai", "/inference", "/api")),
)
_MAIN = {"task_complete": "result", "task_impossible": "reason"}
SAMPLING = {"temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"}


@dataclass
class Raw:
    """An HTTP response, sent as given. A list becomes JSON Lines. With no status, it hangs up."""

    status: int | None
    body: object = ""
    headers: dict = field(default_factory=dict)
    seconds_per_byte: float = 0


class Unparsed(str):
    """A native call's arguments, sent as they are."""


@dataclass
class Loose:
    """A reply from a server that doesn't enforce the schema. Text is sent as it is."""

    reply: object


def error(status, message, code=None, headers=None, **details):
    """An error in OpenAI's shape, or in Ollama's if the request was for Ollama."""
    described = {"message": message, "type": code, "code": code} | details
    return lambda r: Raw(status, {"error": message if r.is_ollama else described}, headers or {})


def stalling(*pieces):
    """A streamed reply that goes on for minutes after these pieces, with no more text."""
    parts = [{"choices": [{"delta": {"content": text}}]} for text in pieces]
    body = "".join(f"data: {json.dumps(part)}\n\n" for part in parts) + ":\n" * 100_000
    return Raw(200, body, {"Content-Type": "text/event-stream"}, seconds_per_byte=0.001)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    time: float = field(default_factory=time.monotonic)

    @property
    def is_ollama(self):
        return self.path == OLLAMA_CHAT

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def text(self):
        return "\n".join(str(message.get("content") or "") for message in self.messages)

    @property
    def schema(self):
        wrapped = self.body.get("response_format", {}).get("json_schema", {})
        return self.body.get("format") or wrapped.get("schema")

    @property
    def format(self):
        return "native" if self.body.get("tools") else "json" if self.schema else "text"

    @property
    def offered(self):
        if self.schema:
            branches = [branch["properties"] for branch in self.schema["anyOf"]]
            return [branch["action"]["const"] for branch in branches if "action" in branch]
        return [tool["function"]["name"] for tool in self.body.get("tools") or ()]

    @property
    def allows_text(self):
        if self.schema:
            return any("text" in branch["properties"] for branch in self.schema["anyOf"])
        return self.body.get("tool_choice") != "required"

    @property
    def sampling(self):
        given = self.body | self.body.get("options", {})
        return {name: given[name] for name in SAMPLING & given.keys()}


class Server:
    def __init__(self, monkeypatch):
        self.requests = []
        """The chat requests, in order."""
        self.breaches = []
        self.key = None
        """The one key that requests must carry."""
        self.sampling = {}
        """The sampling values that the test has asked for."""
        self.streams = False
        """Whether a completion comes word by word, when a request asks for a stream."""
        self.alternates = True
        """Whether a user turn must follow an assistant's, as some providers demand."""
        self.shown = {"capabilities": ["completion", "tools"]}
        """The answer to Ollama's /api/show."""
        self.loaded = {}
        """The answer to Ollama's /api/ps."""
        self._monkeypatch, self._replies, self._closed = monkeypatch, deque(), threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.address = f"127.0.0.1:{self._http.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()

    def script(self, *replies):
        self._replies.extend(replies)

    def generator(self, scheme="openai", model="m"):
        """A generator that points here. Sets the key for such servers, and expects it."""
        self.key = None if scheme == "ollama" else f"key-of-{scheme}-0123456789"
        if self.key:
            self._monkeypatch.setenv("GRAPH_NERVE_API_KEY", self.key)
        else:  # An earlier generator of this test may have set it.
            self._monkeypatch.delenv("GRAPH_NERVE_API_KEY", raising=False)
        return f"{self.url}#{model}" if scheme == "http" else f"{scheme}://{model}@{self.address}"

    def close(self):
        self._closed.set()
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, request):
        if request.path == "/api/show":
            return self.shown if isinstance(self.shown, Raw) else Raw(200, self.shown)
        if request.path == "/api/ps":
            return Raw(200, self.loaded)
        if request.path == "/v1/messages":  # Like a gateway with only the compatible endpoint.
            return Raw(404, "Not Found")
        if request.path == "/v1/models":
            return Raw(200, {"data": [{"id": "first-listed"}]})
        self.requests.append(request)
        breaches = [rule for rule, kept in self._rules(request) if not kept]
        if breaches:
            self.breaches += [f"request {len(self.requests)}: {rule}" for rule in breaches]
            return error(400, "; ".join(breaches))(request)
        reply = self._replies.popleft()
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        if isinstance(reply, Loose):
            reply = reply.reply
            text, calls = (reply, []) if isinstance(reply, str) else _written(reply, request)
        else:
            text, calls = _written(reply, request)
            if request.schema:
                jsonschema.validate(json.loads(text), request.schema)
            assert calls or request.schema or request.allows_text, "a call was required"
        whole = _completion(text, calls, request, len(self.requests))
        is_streamed = self.streams and request.body.get("stream") and not request.is_ollama
        return _streamed(whole.body) if is_streamed else whole

    def _rules(self, request):
        yield f"a known path, not {request.path}", request.path in CHAT_PATHS
        yield "no more requests than scripted replies", self._replies
        messages = request.messages
        roles = [message["role"] for message in messages]
        yield "one system message, and first", "system" not in roles[1:]
        if self.alternates:
            yield "no two user turns in a row", ("user", "user") not in pairwise(roles)
            yield "no user turn right after a tool result", ("tool", "user") not in pairwise(roles)
        yield "a user turn or a result comes last", roles[-1] in ("user", "tool")
        names = [tool["function"]["name"] for tool in request.body.get("tools") or ()]
        waiting = []
        for message in messages:
            calls = message.get("tool_calls") or []
            if message["role"] == "tool":
                answered = None if request.is_ollama else message["tool_call_id"]  # It has no ids.
                yield "every result has its call", answered in waiting
                with contextlib.suppress(ValueError):
                    waiting.remove(answered)
                continue
            yield "every call has its result", not waiting
            waiting = [None if request.is_ollama else call["id"] for call in calls]
            names += [call["function"]["name"] for call in calls]
            if message["role"] == "assistant":
                yield "no empty assistant message", calls or (message.get("content") or "").strip()
        yield "every call has its result", not waiting
        for name in names:
            yield f"a valid tool name, not {name!r}", re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)
        yield f"no sampling values unasked: {request.sampling}", request.sampling == self.sampling
        key = request.headers.get("authorization")
        yield f"the right key, not {key}", key == (self.key and f"Bearer {self.key}")
        if request.is_ollama:
            yield "num_ctx is sent", request.body.get("options", {}).get("num_ctx")


def _written(reply, request):
    """Turns a scripted reply into text and native calls, in the call format of the request."""
    if isinstance(reply, str):
        return json.dumps({"text": reply}) if request.schema else reply, []
    calls = [
        (name, args if isinstance(args, dict | Unparsed) else {_MAIN.get(name, "payload"): args})
        for call in (reply if isinstance(reply, list) else [reply])
        for name, args in call.items()
    ]
    if request.format == "native":
        return "", calls
    if request.format == "text":
        return "\n".join(_tag(name, args) for name, args in calls), []
    written = [{"action": name, "arguments": args} for name, args in calls]
    return json.dumps(written[0] if len(written) == 1 else {"tool_calls": written}), []


def _tag(name, args):
    main = _MAIN.get(name, "payload")
    named = "".join(f' {key}="{escape(str(args[key]))}"' for key in args if key != main)
    return f"<{name}{named}>{args.get(main, '')}</{name}>"


def _completion(text, calls, request, number):
    message = {"role": "assistant", "content": text}
    for index, (name, args) in enumerate(calls):
        ready = request.is_ollama or isinstance(args, Unparsed)
        function = {"name": name, "arguments": args if ready else json.dumps(args)}
        call = {"id": f"call_{number}_{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    if request.is_ollama:
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 10}
        nothing = {"role": "assistant", "content": ""}
        return Raw(200, [{"message": message, "done": False}, {"message": nothing} | end])
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    head = {"id": f"reply-{number}", "object": "chat.completion", "model": request.body["model"]}
    return Raw(200, head | {"created": 0, "choices": [choice], "usage": usage})


def _streamed(completion):
    [choice] = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in re.findall(r"\s*\S+|\s+", message["content"])]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index}]})
    parts = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    parts.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    parts.append({"choices": [], "usage": completion["usage"]})
    head = completion | {"object": "chat.completion.chunk", "usage": None}
    lines = [*(json.dumps(head | part) for part in parts), "[DONE]"]
    body = "".join(f"data: {line}\n\n" for line in lines)
    return Raw(200, body, {"Content-Type": "text/event-stream"})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.owner
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            raw = server._answer(Request(self.path, headers, json.loads(sent or "{}")))
        except Exception as problem:  # Else it would pass for a dropped connection, and be retried.
            server.breaches.append(f"a request that the server can answer: {problem!r}")
            raw = Raw(400)
        if raw.status is None:
            return
        lines = raw.body if isinstance(raw.body, list) else [raw.body]
        body = "\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines).encode()
        described = {"Content-Type": "application/json", "Content-Length": len(body)}
        with contextlib.suppress(OSError):  # The client may have given up.
            self.send_response(raw.status)
            for name, value in (described | raw.headers).items():
                self.send_header(name, value)
            self.end_headers()
            due = time.monotonic()  # A busy machine must not stretch the whole reply.
            while body and raw.seconds_per_byte:
                due += raw.seconds_per_byte
                if server._closed.wait(due - time.monotonic()):
                    return
                body = body[self.wfile.write(body[:1]) :]
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *words):
        pass
