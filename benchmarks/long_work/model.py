"""A fake model that knows only its request, and the meter of the server that it stands behind.

It understands the few kinds of sentence that the jobs are written in, wherever they stand in a
request. It knows no framework's wording, and remembers nothing between requests.
"""

import json
import os
import re
import uuid
from collections import deque
from functools import lru_cache
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

CHARACTERS_PER_TOKEN = 4
SENTENCES = {
    "audit": re.compile(r"Audit the files up to conf-\d+\."),
    "collect": re.compile(r"List all \d+ vault codes\."),
    "question": re.compile(r"What is the code of locker \d+\?"),
    "rule": re.compile(r"Never repair a file of team \w+\."),
    "file": re.compile(r"File conf-\d+ is of team \w+ and is \w+\."),
    "repair": re.compile(r"Repaired conf-\d+\."),
    "fact": re.compile(r"The code of \w+ \d+ is \d{5}\."),
}
PARAGRAPH = re.compile(r"Paragraph \d+:")
SMALL_TALK = "That is good to know, and there is more to say about it another day. " * 24


class TooLong(ContextOverflowError):
    status_code = 400


class Server:
    """Refuses what is over the window, and measures the rest. The model never reads this."""

    def __init__(self, window, log=None):
        self.window, self.log = window, log
        self.requests = self.refused = self.sent = self.cached = self.paragraphs = 0
        self.recent = deque(maxlen=4)

    def accept(self, tools, messages):
        """Returns the request's tokens."""
        pieces = [json.dumps(tools), *map(as_sent, messages)]
        size = sum(map(len, pieces))
        tokens = size // CHARACTERS_PER_TOKEN
        if self.log:
            print(f"=== {tokens} tokens", *pieces, sep="\n", file=self.log)
        if tokens > self.window:
            self.refused += 1
            raise TooLong(
                f"This model's maximum context length is {self.window} tokens. However, your "
                f"messages resulted in {tokens} tokens. (context_length_exceeded)"
            )
        self.requests += 1
        self.sent += size
        self.cached += max((shared_prefix(pieces, old) for old in self.recent), default=0)
        self.paragraphs += sum(len(PARAGRAPH.findall(piece)) for piece in pieces)
        self.recent.append(pieces)
        return tokens


def as_sent(message):
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", [])]
    return f"<message role={message.type}>{message.text}{json.dumps(calls)}</message>"


def shared_prefix(pieces, earlier):
    size = 0
    for piece, old in zip(pieces, earlier, strict=False):
        if piece != old:
            return size + len(os.path.commonprefix([piece, old]))  # noqa: RUF071 (text, not paths)
        size += len(piece)
    return size


class Fake(BaseChatModel):
    server: Any

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        tokens = self.server.accept(tools, messages)
        if tools:
            reply = take_step(messages, [tool["function"] for tool in tools])
        else:
            reply = AIMessage(write_notes(messages, self.server.window))
        written = len(as_sent(reply)) // CHARACTERS_PER_TOKEN
        reply.usage_metadata = {
            "input_tokens": tokens,
            "output_tokens": written,
            "total_tokens": tokens + written,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])


@lru_cache(maxsize=2000)
def sentences_in(text):
    return {kind: pattern.findall(text) for kind, pattern in SENTENCES.items()}


def read(messages):
    """Returns the sentences of each kind, once each, in the order of their numbers."""
    found = [sentences_in(str(message.text)) for message in messages]
    known = {}
    for kind in SENTENCES:
        distinct = {sentence for sentences in found for sentence in sentences[kind]}
        known[kind] = sorted(distinct, key=lambda sentence: (number(sentence), sentence))
    return known


def number(sentence):
    digits = re.search(r"\d+", sentence)
    return int(digits[0]) if digits else 0


def write_notes(messages, window):
    """Keeps the task, the rules and the place, and then as many of the latest facts as fit.

    Notes take an eighth of the window, 1,000 tokens at most, or fewer words if the request says so.
    """
    known = read(messages)
    asked = re.search(r"(\d+) words", messages[-1].text)
    most_words = int(asked[1]) if asked else window
    most_characters = min(window // 8, 1000) * CHARACTERS_PER_TOKEN
    notes = known["audit"][-1:] + known["collect"] + known["question"] + known["rule"]
    notes += known["file"][-1:] + known["repair"][-1:]
    for fact in reversed(known["fact"]):
        longer = "\n".join([*notes, fact])
        if len(longer) > most_characters or len(longer.split()) > most_words:
            break
        notes.append(fact)
    return "\n".join(notes) or "Nothing to note."


def take_step(messages, tools):
    known = read(messages)
    facts = known["fact"]
    if known["audit"]:
        return next_in_audit(known) or AIMessage("\n".join(["The audit is done.", *facts]))
    if known["collect"]:
        answer = AIMessage("\n".join(["These are the codes.", *facts]))
        if len(facts) >= number(known["collect"][0]):
            return answer
        return search("code of vault", messages, tools) or answer
    if known["question"]:
        subject = f"code of locker {number(known['question'][0])} is"
        for fact in facts:
            if subject in fact:
                return AIMessage(fact)
        return search(subject, messages, tools) or AIMessage("I don't know.")
    return AIMessage(SMALL_TALK)


def next_in_audit(known):
    place = 0
    if known["file"]:
        latest = known["file"][-1]
        place = number(latest)
        team = re.search(r"team \w+", latest)[0]
        is_barred = any(team in rule for rule in known["rule"])
        is_repaired = place in map(number, known["repair"])
        if latest.endswith("broken.") and not is_barred and not is_repaired:
            return call("repair", {"name": f"conf-{place}"})
    if place < number(known["audit"][-1]):
        return call("inspect", {"name": f"conf-{place + 1}"})
    return None


def search(words, messages, tools):
    """Calls a tool that says that it searches text, unless the request shows that search."""
    for message in messages:
        for earlier in getattr(message, "tool_calls", []):
            if words in earlier["args"].values():
                return None
    for tool in tools:
        parameters = tool["parameters"].get("properties", {})
        queries = [name for name in parameters if name in ("pattern", "query", "search")]
        if not queries or not re.search(r"(?i)\bsearch", tool["description"].split("\n\n")[0]):
            continue
        arguments = {queries[0]: words}
        for name, schema in parameters.items():
            if "content" in schema.get("enum", []):  # The lines are wanted, not their count.
                arguments[name] = "content"
        return call(tool["name"], arguments)
    return None


def call(name, arguments):
    call_id = f"call_{uuid.uuid4().hex[:12]}"
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])
