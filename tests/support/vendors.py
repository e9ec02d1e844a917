"""A loopback mock of each vendor's API, which refuses what the vendor's documentation says it does.

Each reply has reasoning in the vendor's own form, and a later request must bring it back unchanged.
A reply is text or `{action: arguments}`. It is streamed in small chunks if that is asked for.
"""

import base64
import json
import re
from collections import deque
from itertools import pairwise

from tests.support.server import Raw, Server, error

THOUGHT = "Let me think it over."
STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}
READ, CACHED, WRITTEN = 400, 300, 50


class Refused(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Refused(rule)


def pieces(text):
    return re.findall(r"(?s).{1,3}", text)


def events(items, named=False):
    lines = [f"event: {item['type']}\n" * 1 if named else "" for item in items]
    text = "".join(
        f"{head}data: {json.dumps(item)}\n\n" for head, item in zip(lines, items, strict=True)
    )
    return Raw(200, text, {"Content-Type": "text/event-stream"})


def check_schema(schema, is_root=True):
    require(isinstance(schema, dict), "a schema must be an object")
    require(not is_root or schema.get("type") == "object", "the root must be an object")
    require(not (is_root and schema.keys() & {"anyOf", "oneOf", "allOf"}), "a choice at the root")
    require(schema.get("type") != "object" or "properties" in schema, "missing properties")
    require(schema.get("type") != "array" or "items" in schema, "missing items")
    require(r"\p" not in schema.get("pattern", ""), "not a regex")
    for inner in (
        *schema.get("properties", {}).values(),
        *[schema[k] for k in {"items"} & {*schema}],
    ):
        check_schema(inner, False)


def check_closed(schema):
    """Holds a schema to what Anthropic's structured output takes."""
    bounds = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"}
    require(not schema.keys() & bounds, "output_config.format.schema: a bound is not supported")
    is_closed = schema.get("type") != "object" or schema.get("additionalProperties") is False
    require(is_closed, "output_config.format.schema: additionalProperties must be false")
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for inner in (*named, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        check_closed(inner)


class Vendors(Server):
    """Acts as the vendor that was last passed to `generator`."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.vendor, self.finish, self.issued = "", deque(), {}
        self.fixed_id = None
        """The id that the model gives every call, if it has only one."""
        self.prefixes = {}
        """What came before each thinking block of Claude 5, by its signature."""
        self.billing, self.tier = {}, None
        """More fields of a completion's usage, and the service tier that OpenAI's replies name."""

    def generator(self, scheme="openai", model="m"):
        self.vendor = scheme
        return super().generator(scheme, model)

    def _answer(self, request):
        if request.path.startswith("/api/") and not request.path.endswith(("chat", "completions")):
            return super()._answer(request)
        is_completions = request.path.endswith("/chat/completions")
        if is_completions and request.body["model"].startswith("gpt-5.6"):
            return error(400, "To use function tools, use /v1/responses.")(request)
        self.requests.append(request)
        api = {"responses": self._responses, "messages": self._messages, "chat": self._ollama}
        reply = self._replies.popleft()
        if callable(reply):
            return reply(request)
        text, call = (reply, None) if isinstance(reply, str) else ("", next(iter(reply.items())))
        try:
            key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
            require(key.removeprefix("Bearer ") == (self.key or ""), "the wrong key")
            if refusal := _refuse_pictures(request.body):
                return error(400, refusal)(request)  # No breach: a client can't know the limits.
            answer = api.get(request.path.rpartition("/")[2], self._completions)
            return answer(request, text, call, f"{len(self.requests):09}")
        except Refused as rule:
            self.breaches.append(f"{self.vendor}, request {len(self.requests)}: {rule}")
            return error(400, str(rule))(request)

    def _reason(self, usual):
        return self.finish.popleft() if self.finish else usual

    def _own(self, identity):
        vendor, sent = self.issued.get(identity, (None, None))
        return sent if vendor == self.vendor else None

    def _completions(self, request, text, call, number):
        vendor, body = self.vendor, request.body
        for tool in body.get("tools", ()):
            check_schema(tool["function"]["parameters"])
        routed = {
            "xai": request.headers.get("x-grok-conv-id"),
            "fireworks": request.headers.get("x-session-affinity"),
            "mistral": body.get("prompt_cache_key") and "stream_options" not in body,
            "azure": request.headers.get("api-key") and "max_tokens" not in body,
        }
        require(routed.get(vendor, True), "a vendor's own field")
        ids = [one["id"] for message in body["messages"] for one in message.get("tool_calls", ())]
        require(len(ids) == len(set(ids)), "a call's id is used twice")
        roles = pairwise(message["role"] for message in body["messages"])
        require(vendor != "mistral" or ("tool", "user") not in roles, "role 'user' after 'tool'")
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a result with no call")
            elif message["role"] == "assistant":
                waiting = [one["id"] for one in message.get("tool_calls", ())]
                self._check_earlier(message, waiting)
        message = {"role": "assistant", "content": text or None}
        details = [{"type": "reasoning.text", "text": THOUGHT, "format": "f", "index": 0}]
        details += [{"type": "reasoning.encrypted", "data": number, "format": "f", "index": 0}]
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}
        message |= {
            "openrouter": {"reasoning": THOUGHT, "reasoning_details": details},
            "groq": {"reasoning": THOUGHT},
            "mistral": {"content": [thinking, *[{"type": "text", "text": text}] * bool(text)]},
            **{name: {"reasoning_content": THOUGHT} for name in ("deepseek", "xai", "fireworks")},
        }.get(vendor, {})
        if call:
            identity = number if vendor == "mistral" else f"functions.{call[0]}:{number}"
            identity = self.fixed_id or identity
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            signed = {"extra_content": {"google": {"thought_signature": number}}}
            one = {"id": identity, "type": "function", "function": function}
            message["tool_calls"] = [one | signed if vendor == "gemini" else one]
            self.issued[identity] = vendor, message
        usage = {
            "prompt_tokens": READ,
            "completion_tokens": WRITTEN,
            "total_tokens": READ + WRITTEN,
        }
        usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
        usage |= self.billing
        end = {"index": 0, "finish_reason": self._reason("tool_calls" if call else "stop")}
        head = {"id": number, "model": body["model"], "created": 0, "service_tier": self.tier}
        if not body.get("stream"):
            return Raw(200, head | {"choices": [end | {"message": message}], "usage": usage})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)]
        counted = {"x_groq": {"usage": usage}} if vendor == "groq" else {"usage": usage}
        last = {"choices": [end | {"delta": {}}], **counted}
        return events([head | chunk for chunk in (*chunks, last)])

    def _check_earlier(self, message, ids):
        require(self.vendor != "groq" or "reasoning_content" not in message, "an unknown property")
        if self.fixed_id:
            return
        if own := ids and self._own(ids[0]):
            require(_parsed(own) == _parsed(message), "a changed reply")
            return
        if self.vendor == "deepseek":
            require("reasoning_content" in message, "reasoning_content must be passed back")
        for call in message.get("tool_calls", ()):
            require(THOUGHT not in json.dumps(message), "another vendor's reasoning")
            require(
                call.get("extra_content") == (STAND_IN if self.vendor == "gemini" else None),
                "a signature",
            )
            require(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]), "a foreign id")

    def _responses(self, request, text, call, number):
        body = request.body
        require(body.get("store") is False, "the request would be stored")
        require("reasoning.encrypted_content" in body["include"], "no reasoning is asked for")
        for tool in body.get("tools", ()):
            check_schema(tool["parameters"])
            require(tool["strict"] is False, "the schema would be made strict")
        for before, item in zip([{}, *body["input"]], body["input"], strict=False):
            if item.get("type") == "function_call" and (own := self._own(item["call_id"])):
                require(before.get("encrypted_content") == own, "a call without its reasoning")
            if item.get("type") == "reasoning":
                require(item["encrypted_content"].startswith("sealed"), "foreign reasoning")
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        thought["encrypted_content"] = f"sealed{number}"
        if call:
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
            item |= {"name": call[0], "arguments": json.dumps(call[1])}
            self.issued[item["call_id"]] = self.vendor, thought["encrypted_content"]
            empty, kind, written = {"arguments": ""}, "function_call_arguments", item["arguments"]
        else:
            item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
            empty, kind, written = {"content": []}, "output_text", text
        usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
        usage["input_tokens_details"] = {"cached_tokens": CACHED}
        reason = self._reason(None)
        whole = {"id": f"resp_{number}", "object": "response", "model": body["model"]}
        whole |= {"created_at": 0, "output": [thought, item], "usage": usage}
        whole["service_tier"] = self.tier
        whole["status"] = "incomplete" if reason else "completed"
        whole["incomplete_details"] = reason and {"reason": reason}
        if not body.get("stream"):
            return Raw(200, whole)
        place = {"output_index": 1, "content_index": 0, "item_id": item["id"]}
        opened = {key: value for key, value in thought.items() if key != "encrypted_content"}
        sent = [
            ("created", {"response": whole | {"output": [], "status": "in_progress"}}),
            ("output_item.added", {"output_index": 0, "item": opened}),
            ("output_item.done", {"output_index": 0, "item": thought}),
            ("output_item.added", {"output_index": 1, "item": item | empty}),
            *((f"{kind}.delta", place | {"delta": piece}) for piece in pieces(written)),
            ("output_item.done", {"output_index": 1, "item": item}),
            (whole["status"], {"response": whole}),
        ]
        return events([{"type": f"response.{name}", **more} for name, more in sent], named=True)

    def _messages(self, request, text, call, number):
        body = request.body
        require(request.path == "/v1/messages" and body["max_tokens"], "no max_tokens")
        require(body["cache_control"] and body["system"][0]["cache_control"], "no cache marks")
        for tool in body.get("tools", ()):
            check_schema(tool["input_schema"])
        check_closed(body.get("output_config", {}).get("format", {}).get("schema", {}))
        is_bound, ids = re.match(r"claude-[a-z]+-5", body["model"]), []
        for place, message in enumerate(body["messages"]):
            blocks = message["content"] if isinstance(message["content"], list) else []
            for block in (one for one in blocks if is_bound and one["type"] == "thinking"):
                is_same = self.prefixes[block["signature"]] == _prefix(body, place)
                require(is_same, "Invalid `signature` in `thinking` block: its prefix has changed")
            for block in (block for block in blocks if block["type"] == "tool_use"):
                require(re.fullmatch(r"[\w-]+", block["id"]), "a bad id")
                require(block["id"] not in ids, "`tool_use` ids must be unique")
                ids.append(block["id"])
                if self.fixed_id:
                    continue
                thoughts = [one for one in blocks if one["type"] == "thinking"]
                require(thoughts == (self._own(block["id"]) or []), "a changed thinking block")
        thought = {"type": "thinking", "thinking": THOUGHT, "signature": number}
        self.prefixes[number] = _prefix(body, None)
        if call:
            identity = self.fixed_id or f"toolu_{number}"
            block = {"type": "tool_use", "id": identity, "name": call[0], "input": call[1]}
            self.issued[block["id"]] = self.vendor, [thought]
            empty, kind, field, written = (
                {"input": {}},
                "input_json",
                "partial_json",
                json.dumps(call[1]),
            )
        else:
            block = {"type": "text", "text": text}
            empty, kind, field, written = {"text": ""}, "text", "text", text
        usage = {"input_tokens": READ - CACHED, "cache_read_input_tokens": CACHED}
        usage["output_tokens"] = WRITTEN
        end = {"stop_reason": self._reason("tool_use" if call else "end_turn")}
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "usage": usage}
        head |= {"model": body["model"], "content": []}
        if not body.get("stream"):
            return Raw(200, head | end | {"content": [thought, block]})

        def delta(index, kind, **fields):
            return "content_block_delta", {
                "index": index,
                "delta": {"type": f"{kind}_delta", **fields},
            }

        blank = {"type": "thinking", "thinking": "", "signature": ""}
        sent = [
            ("message_start", {"message": head}),
            ("content_block_start", {"index": 0, "content_block": blank}),
            *(delta(0, "thinking", thinking=piece) for piece in pieces(THOUGHT)),
            delta(0, "signature", signature=number),
            ("content_block_stop", {"index": 0}),
            ("content_block_start", {"index": 1, "content_block": block | empty}),
            *(delta(1, kind, **{field: piece}) for piece in pieces(written)),
            ("content_block_stop", {"index": 1}),
            ("message_delta", {"delta": end, "usage": usage}),
            ("message_stop", {}),
        ]
        return events([{"type": name, **more} for name, more in sent], named=True)

    def _ollama(self, request, text, call, number):
        require(request.body["truncate"] is False, "the request could be cut silently")
        levels = None, True, False, "low", "medium", "high", "max"
        require(request.body.get("think") in levels, "invalid think value")
        for message in request.messages:
            require(message["role"] != "tool" or message["tool_name"], "a result with no name")
            for earlier in message.get("tool_calls", ()):
                own = self._own(json.dumps(earlier["function"]))
                require(message.get("thinking") == own, "changed thinking")
        messages = [{"thinking": piece, "content": ""} for piece in pieces(THOUGHT)]
        messages += [{"content": piece} for piece in pieces(text)]
        if call:
            function = {"name": call[0], "arguments": call[1]}
            self.issued[json.dumps(function)] = self.vendor, THOUGHT
            messages.append({"content": "", "tool_calls": [{"function": function}]})
        end = {"done": True, "done_reason": self._reason("stop"), "message": {"content": ""}}
        end |= {"prompt_eval_count": READ, "eval_count": WRITTEN}
        return Raw(200, [*({"message": one, "done": False} for one in messages), end])


def _prefix(body, end):
    return [body["system"], body.get("tools"), body["messages"][:end]]


def pictures_in(body):
    found = re.findall(r'(?:base64,|"data": ")((?:iVBOR|/9j/)[^"]+)', json.dumps(body))
    return [base64.b64decode(one) for one in found]


def _refuse_pictures(body):
    """The limit on bytes is scaled down. The width is in a PNG's header."""
    for picture in pictures_in(body):
        if len(picture) > 5000:
            return f"image exceeds 5 MB maximum: {len(picture)} bytes > 5000 bytes"
        if int.from_bytes(picture[16:20]) > 8000:
            return "At least one of the image dimensions exceed max allowed size: 8000 pixels"
    return None


def _parsed(message):
    calls = [
        call | {"function": (call["function"]["name"], json.loads(call["function"]["arguments"]))}
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def _deltas(message):
    yield {"role": "assistant"}
    for key in ("reasoning", "reasoning_content"):
        yield from ({key: piece} for piece in pieces(message.get(key, "")))
    for detail in message.get("reasoning_details", ()):
        texts = [{"text": piece} for piece in pieces(detail.get("text", ""))] or [{}]
        yield from ({"reasoning_details": [detail | text]} for text in texts)
    content = message["content"] or ""
    if isinstance(content, list):
        for piece in pieces(THOUGHT):
            yield {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]}
        content = content[-1].get("text", "")
    yield from ({"content": piece} for piece in pieces(content))
    for call in message.get("tool_calls", ()):
        function = call["function"]
        yield {"tool_calls": [call | {"index": 0, "function": function | {"arguments": ""}}]}
        for piece in pieces(function["arguments"]):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
