"""A scripted Bedrock on loopback, which speaks Converse and refuses what AWS documents."""

import json
import struct
from urllib.parse import unquote
from zlib import crc32

JSON = {"Content-Type": "application/json"}
USAGE = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}


def refusal(status, kind, message):
    return status, JSON | {"x-amzn-ErrorType": kind}, json.dumps({"message": message}).encode()


class Bedrock:
    """A reply is text, `{action: arguments}`, or a whole response such as a `refusal`."""

    def __init__(self):
        self.replies, self.requests, self.models, self.breaches = [], [], [], []
        self.stop_reason = None

    def __call__(self, method, path, data):
        _, _, model, operation = path.split("/")
        self.models.append(unquote(model))
        self.requests.append(body := json.loads(data))
        if breaches := list(_breaches(body)) if self.replies else ["the script ran out"]:
            self.breaches += breaches
            return refusal(400, "ValidationException", breaches[0])
        reply = self.replies.pop(0)
        if isinstance(reply, tuple):
            return reply
        block, reason = {"text": reply}, "end_turn"
        if isinstance(reply, dict):
            [(name, args)] = reply.items()
            call = {"toolUseId": f"tooluse_{len(self.requests)}", "name": name, "input": args}
            block, reason = {"toolUse": call}, "tool_use"
        ending = {"stopReason": self.stop_reason or reason}
        facts = {"usage": USAGE, "metrics": {"latencyMs": 1}}
        if operation == "converse":
            output = {"output": {"message": {"role": "assistant", "content": [block]}}}
            return 200, JSON, json.dumps(output | ending | facts).encode()
        events = [("messageStart", {"role": "assistant"}), *_pieces(block)]
        events += [("messageStop", ending), ("metadata", facts)]
        return 200, {}, b"".join(_frame(*event) for event in events)


def _breaches(body):
    roles = [message["role"] for message in body["messages"]]
    if roles != (["user", "assistant"] * len(roles))[: len(roles)]:
        yield "roles must alternate"
    blocks = [block for message in body["messages"] for block in message["content"] or [{}]]
    if any(not block or not block.get("text", "x").strip() for block in blocks):
        yield "a message is blank"
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    answered = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
    if [call["toolUseId"] for call in calls] != answered:
        yield "each call needs its result"
    if not all(isinstance(call["input"], dict) for call in calls):
        yield "a call's input must be an object"
    if calls and "toolConfig" not in body:
        yield "toolConfig must be defined"


def _pieces(block):
    place, deltas = {"contentBlockIndex": 0}, [block]
    if call := block.get("toolUse"):
        text = json.dumps(call.pop("input"))
        deltas = [{"toolUse": {"input": part}} for part in (text[:1], text[1:])]
        yield "contentBlockStart", place | {"start": block}
    yield from (("contentBlockDelta", place | {"delta": delta}) for delta in deltas)
    yield "contentBlockStop", place


def _frame(kind, event):
    """Encodes an event in AWS's binary event stream."""
    head = b"".join(
        bytes([len(name)]) + name + b"\7" + struct.pack(">H", len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    payload = json.dumps(event).encode()
    frame = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    frame += struct.pack(">I", crc32(frame)) + head + payload
    return frame + struct.pack(">I", crc32(frame))
