"""Calling back what the model no longer sees: a long output's middle, or anything that was cut."""

import re

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.files import sightings
from graph_nerve.core.archive import Entry, list_entries
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.text import clip, count_tokens, head_within, output_id
from graph_nerve.machine.run_log import RunLog

_STORED_ID = re.compile(r"read_output with id ([0-9a-f]{8})\b")
_AROUND_MATCH = 100


def output_file(content: str) -> str:
    return f"output-{output_id(content)}"


def shorten_output(content: str, tokens: int, log: RunLog) -> str:
    if count_tokens(content) <= tokens:
        return content
    file = output_file(content)
    data = content.encode()
    log.save_file(file, data)
    name = file.removeprefix("output-")
    return clip(
        content,
        tokens,
        lambda offset: f": read_output with id {name} and offset {offset} shows them",
    )


@builtin(
    "offset",
    id=text() | {"default": ""},
    search=text() | {"default": ""},
    offset={"type": "integer", "minimum": 0, "default": 0},
    read_only=True,
    is_internal=True,
)
def read_output(args: Args, context: CallContext) -> Outcome:
    """Show an earlier output or message by its id, or search them all for a text."""
    name, wanted = args.get("id", "").strip(), args.get("search", "").strip()
    entries = list_entries(context.state.get("messages", []))
    if not wanted:
        whole = _open(name, entries, context)
    elif name:
        whole = _search({name: _open(name, entries, context)}, wanted)
    else:
        whole = _search(_all_texts(entries, context), wanted)
    start = int(args.get("offset", 0))
    page = head_within(whole[start:], context.output_tokens - 40)
    end = start + len(page)
    note = f"more at offset {end} of {len(whole)}" if end < len(whole) else "end of the output"
    seen = {} if wanted else sightings.after_page(name, start, end, len(whole), context)
    return Outcome(content=f"{page}\n[{note}]", seen=seen)


def _open(name: str, entries: list[Entry], context: CallContext) -> str:
    mask = context.mask
    if name == "calls":
        return "\n".join(entry.describe_call(mask) for entry in entries if entry.call)
    if name == "user":
        said = [entry for entry in entries if entry.is_from_user]
        return "\n".join(f"[{entry.id}] {mask(entry.text)}" for entry in said)
    short_name = CallKey(name).first_link.parts[-1]
    for entry in reversed(entries):
        if entry.id == short_name:
            return str(mask(entry.text))
    data = context.log.read_file(f"output-{name}")
    if data is None:
        cure = "The id calls lists your calls, and the id user has the user's messages."
        raise Refusal(f"No output has the id '{name}'. {cure}")
    return data.decode(errors="replace")


def _all_texts(entries: list[Entry], context: CallContext) -> dict[str, str]:
    """Returns each message by its id, and the whole of each text that one shows a part of."""
    texts = {}
    for entry in entries:
        calls = getattr(entry.message, "tool_calls", [])
        names = {call["name"] for call in calls} or {entry.message.name}
        if names != {read_output.name}:  # A search would find itself, and copies.
            texts[entry.id] = context.mask(entry.text)
    system = context.state.get("window", {}).get("system", "")
    for name in _STORED_ID.findall("\n".join([system, *texts.values()])):
        if data := context.log.read_file(f"output-{name}"):
            texts[name] = data.decode(errors="replace")
    return texts


def _search(texts: dict[str, str], wanted: str) -> str:
    """Returns a line for each place that has the words, whatever their case and spacing."""
    pattern = re.compile(r"\s+".join(map(re.escape, wanted.split())), re.IGNORECASE)
    lines = []
    for name, whole in texts.items():
        end = 0
        while match := pattern.search(whole, end):
            start, end = max(match.start() - _AROUND_MATCH, 0), match.end() + _AROUND_MATCH
            lines.append(f"[id {name}, offset {start}] {' '.join(whole[start:end].split())}")
    return "\n".join(lines) or "Nothing has that text. Try fewer words."
