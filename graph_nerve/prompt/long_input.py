"""Reading a message that is too long for a request. What the model finds in it takes its place."""

import json

from langchain_core.messages import AnyMessage

from graph_nerve.actions.builtin.output import output_file
from graph_nerve.core.found import Found, count_entries, merge, without_entries
from graph_nerve.core.parts import Source
from graph_nerve.core.schemas import Schema, inline_refs
from graph_nerve.core.state import Window
from graph_nerve.core.text import as_text, clip, count_tokens, output_id
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.intake import attachments_of
from graph_nerve.prompt.notes import AskForPart, NoteTaker, last_lines
from graph_nerve.prompt.window import count_message_tokens, is_from_user, last_step

_WAS_READ = "was_read_in_parts"
_SHORTEST_VALUE = 200  # In characters. A shorter variable may well be an instruction.
_LEAST_FOR_ENDS = 110  # In tokens. With fewer, no instruction would be left.
_LEAST_FOR_NOTES = 40
_FRAMING_TOKENS = 150  # The sentences around the notes.


def read_long_messages(draft: Draft, ask: AskForPart) -> Draft:
    """Returns a draft in which the messages that no cut may drop fit a request."""
    if draft.tokens <= draft.room:
        return draft
    for message in sorted(_must_stay(draft), key=lambda message: -len(message.text)):
        if _spare_tokens(draft) >= 0:
            break
        size = count_tokens(message.text)
        # Reading a message helps only if it is long, and not if the rest is too long by itself.
        room = _spare_tokens(draft) + size
        if (
            size > draft.room // 4
            and room > _FRAMING_TOKENS
            and _WAS_READ not in message.response_metadata
        ):
            draft = _read(draft, message, room, ask)
    return draft


def read_latest_message(draft: Draft, ask: AskForPart) -> Draft:
    """Reads the user's latest message in parts, if notes on it could be shorter than it is."""
    message = _must_stay(draft)[-1]
    size = count_tokens(message.text)
    room = min(size, draft.room - draft.fixed_tokens)
    if room <= _FRAMING_TOKENS or _WAS_READ in message.response_metadata:
        return draft
    return _read(draft, message, room, ask)


def _must_stay(draft: Draft) -> list[AnyMessage]:
    """Returns the first message, and what the user has said since the last reply."""
    first, *history = draft.window["messages"]
    latest = last_step(history) if any(message.type == "ai" for message in history) else history
    return [first, *filter(is_from_user, latest)]


def _spare_tokens(draft: Draft) -> int:
    """The last reply and its results can be shortened, so they count only up to a share."""
    if draft.tokens <= draft.room:
        return draft.room - draft.tokens
    step = [message for message in last_step(draft.prompt.history) if not is_from_user(message)]
    for_step = min(count_message_tokens(step), draft.room // 6)
    return draft.room - draft.fixed_tokens - count_message_tokens(_must_stay(draft)[1:]) - for_step


def _read(draft: Draft, message: AnyMessage, tokens: int, ask: AskForPart) -> Draft:
    """Replaces the message with its task and the notes on its parts, in about `tokens`."""
    agent, room = draft.agent, tokens - _FRAMING_TOKENS
    task, sources = _separate(draft, message, room // 2)
    actions = agent.actions(draft.state).values()
    can_act = any(not action.ends and action.name != "read_output" for action in actions)
    taker = NoteTaker(draft, _earlier_words(draft, message) + task, ask, can_act)
    # The model has to write the notes again in one reply, and an agent needs room to work.
    for_notes = min((room - count_tokens(task)) // 2, draft.room // 4, 4000)
    for_notes = max(for_notes, _LEAST_FOR_NOTES)
    if agent.tasklet.output:
        notes, found = _typed_notes(taker, sources, agent.tasklet.output, for_notes)
    else:
        notes, found = _plain_notes(taker, sources, for_notes)

    text = f"{task}\n\nYou have read all of the long input, in parts. {notes}"
    update = Window(found=_join(draft.window.get("found"), found, agent.tasklet.output))
    if can_act:
        text += f"\n\nread_output with id {_save(draft, message.text)} shows the input again."
        update["has_cut_output"] = True
    metadata = message.response_metadata | {_WAS_READ: True}
    short = message.model_copy(update={"content": text, "response_metadata": metadata})
    update["messages"] = [short if old is message else old for old in draft.window["messages"]]
    return draft.update(update)


def _join(earlier: Found | None, found: Found, output: Schema | None) -> Found:
    """A turn may have more than one long message."""
    if not earlier:
        return found
    if not output:
        return Found(lines=earlier["lines"] + found.get("lines", []))
    data = merge(earlier["data"], found["data"], inline_refs(output))
    return found | Found(data=data, is_shown=earlier["is_shown"] and found["is_shown"])


def _separate(draft: Draft, message: AnyMessage, most_tokens: int) -> tuple[str, list[Source]]:
    """Returns the words that go with every part, and the texts to read.

    If the long text is no value that we know, the message's start and end go with every part.
    """
    task, sources = draft.agent.run.mask(message.text), []
    values = _known_values(draft, message)
    for value in sorted(values, key=lambda value: -len(value.text)):
        is_short = count_tokens(task) <= min(most_tokens, draft.room // 8)
        if not is_short and value.text in task:
            task = task.replace(value.text, "[read in parts]")
            sources.append(value)
    sources.sort(key=values.index)
    if count_tokens(task) > most_tokens or not sources:
        sources.append(Source(task, '"the message"'))
        wanted = min(most_tokens, max(draft.room // 8, 250), 2000)
        task = clip(task, max(wanted, _LEAST_FOR_ENDS))
    return task, sources


def _known_values(draft: Draft, message: AnyMessage) -> list[Source]:
    """Returns the texts that may have been put into the message, in the order to read them."""
    agent, run = draft.agent, draft.agent.run
    named = []
    if opening := draft.window.get("opening"):
        output = opening.partition("\n")[2].rpartition("\n")[0]  # Without its tags.
        named.append((agent.tasklet.start_with or "", output))
    for attachment in attachments_of(message):
        named.append((attachment.name, (run.log.read_file(attachment.file) or b"").decode()))
    named += agent.scope.variables(draft.state).items()
    return [
        Source(run.mask(text).strip(), json.dumps(name, ensure_ascii=False))
        for name, text in named
        if len(text.strip()) >= _SHORTEST_VALUE
    ]


def _earlier_words(draft: Draft, message: AnyMessage) -> str:
    """A later message, such as "and this one?", needs what the user has said before."""
    others = [old for old in draft.window["messages"] if is_from_user(old) and old is not message]
    if not others:
        return ""
    said = clip("\n".join(old.text for old in others), min(draft.room // 8, 2000))
    return f"(The user has also said: {said})\n\n"


def _typed_notes(
    taker: NoteTaker, sources: list[Source], output: Schema, tokens: int
) -> tuple[str, Found]:
    data, schema = taker.fill_in(sources, output), inline_refs(output)
    is_shown = taker.can_act and count_tokens(as_text(data)) <= tokens
    found = Found(data=data, can_act=taker.can_act, is_shown=is_shown)
    entries = count_entries(data, schema)
    if is_shown or not entries:
        return f"Your answer from it:\n{as_text(data)}", found
    notes = (
        f"Your answer from it:\n{as_text(without_entries(data, schema))}\n"
        f"Its lists have {entries} entries, which are added to your answer. Don't write them again."
    )
    if taker.can_act:
        notes += f" read_output with id {_save(taker.draft, as_text(data))} shows them."
    return notes, found


def _plain_notes(taker: NoteTaker, sources: list[Source], tokens: int) -> tuple[str, Found]:
    lines = taker.take_notes(sources)
    if _size(lines) > tokens and not taker.wants_every_line(lines):
        lines = _shorten_notes(taker, lines, tokens)
    if _size(lines) <= tokens:
        notes = "\n".join(lines) or "(It has nothing for the task.)"
        return f"Do the task from your notes:\n{notes}", Found()
    ending = "\n".join(last_lines(lines, tokens // 2))
    notes = (
        f"Your notes have {len(lines)} lines, which are all added below your answer. "
        f"Don't write them again. They end like this:\n{ending}"
    )
    if taker.can_act:
        name = _save(taker.draft, "\n".join(lines))
        notes += f"\n\nread_output with id {name} shows them all."
    return notes, Found(lines=lines)


def _shorten_notes(taker: NoteTaker, lines: list[str], tokens: int) -> list[str]:
    """Has the model shorten its notes until they fit, or until they hardly get shorter."""
    while _size(lines) > tokens:
        shorter = taker.take_notes([Source("\n".join(lines), '"your notes"')], are_notes=True)
        if not shorter or _size(shorter) > 0.8 * _size(lines):
            break
        lines = shorter
    return lines


def _size(lines: list[str]) -> int:
    return count_tokens("\n".join(lines))


def _save(draft: Draft, text: str) -> str:
    """Stores a text for `read_output`, and returns its id."""
    text = draft.agent.run.mask(text)
    draft.agent.run.log.save_file(output_file(text), text.encode())
    return output_id(text)
