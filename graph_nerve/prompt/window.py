"""Keeping a request inside the context window.

A server reuses its work only for an unchanged prefix, so history is cut rarely and deeply.
"""

from collections.abc import Sequence
from itertools import chain

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.conversation import NOT_RUN, new_id
from graph_nerve.core.text import as_text, clip, count_tokens
from graph_nerve.models.history import TOKENS
from graph_nerve.prompt.pins import PINNED_AS
from graph_nerve.prompt.results import can_be_read_again, clip_result, defer_result, how_to_read

_FROM_USER = "from_user"
_IS_OLD = "is_old"
_MOST_STEPS_WITH_OUTPUTS = 4
_PER_MESSAGE = 12
_PER_CALL = 20
_LEAST_EXCERPT = 100


def request_tokens(context_window: int) -> int:
    """Returns the most tokens that a request may have, which leaves room for the reply."""
    return context_window - min(context_window // 4, 8192)


def output_tokens(context_window: int) -> int:
    return min(request_tokens(context_window) // 4, 8000)


def count_message_tokens(messages: Sequence[AnyMessage], per_step: int = 0) -> int:
    """Estimates the tokens in `messages`. `per_step` is what the call format adds to each step."""
    texts, framing = [], _PER_MESSAGE * len(messages)
    for message in messages:
        texts.append(message.content if isinstance(message.content, str) else message.text)
        # Reasoning may be encrypted, so a reply that has some keeps the server's count.
        framing += message.response_metadata.get(TOKENS, 0)
        if isinstance(message, AIMessage):
            texts += [f"{call['name']} {call['args']}" for call in message.tool_calls]
            framing += per_step + _PER_CALL * len(message.tool_calls)
    return count_tokens(" ".join(texts)) + framing


def split_steps(history: Sequence[AnyMessage]) -> list[list[AnyMessage]]:
    """Splits the history into steps, each a reply with its results."""
    steps: list[list[AnyMessage]] = []
    for message in history:
        if isinstance(message, AIMessage) or not steps:
            steps.append([])
        steps[-1].append(message)
    return steps


def last_step(history: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Returns the latest reply with its results, or else the last message."""
    replies = (n for n in reversed(range(len(history))) if history[n].type == "ai")
    return list(history[next(replies, -1) :])


def trim_history(
    history: Sequence[AnyMessage], tokens: int, most_steps: int | None, per_step: int
) -> list[AnyMessage]:
    """Returns the latest steps that fit in half of `tokens`, and of `most_steps`.

    The last step may take all of `tokens`, and is shortened if it needs more.
    """
    steps = split_steps(history)
    if not steps:
        return []
    kept = _shrink_step(steps.pop(), tokens - per_step)
    room = tokens // 2 - count_message_tokens(kept, per_step)
    newest_first = steps[::-1]
    if most_steps:
        newest_first = newest_first[: (most_steps + 1) // 2 - 1]
    for step in newest_first:
        room -= count_message_tokens(step, per_step)
        if room < 0:
            break
        kept = step + kept
    return kept


def drop_steps(history: Sequence[AnyMessage], count: int, tokens: int | None) -> list[AnyMessage]:
    """Makes a cut: drops `count` replies, and fits the last step in `tokens`."""
    *earlier, last = split_steps(history) or [[]]
    replies = [step for step in earlier if step[0].type == "ai"][count:]
    if tokens is not None:
        last = _shrink_step(last, tokens) or last
    return [*chain(*replies), *last]


def _shrink_step(step: list[AnyMessage], tokens: int) -> list[AnyMessage]:
    """Fits a step in `tokens`. Returns no messages if it can't.

    The results that fit stay whole, and each of the others says how to get it.
    """
    if count_message_tokens(step) <= tokens:
        return step
    shrunk = _defer_all_results(step, tokens)
    if not shrunk:
        return []
    room = tokens - count_message_tokens(shrunk)
    deferred = [
        place
        for place, message in enumerate(step)
        if can_be_read_again(message) and shrunk[place] is not message
    ]
    shows_any = False
    for place in deferred:
        extra = count_tokens(step[place].text) - count_tokens(shrunk[place].text) + 1
        if extra <= room:
            shrunk[place], shows_any = step[place], True
            room -= extra
    # Reading a result that is too long even alone would defer it again, so show its ends.
    if deferred and not shows_any and room >= _LEAST_EXCERPT:
        shrunk[deferred[0]] = clip_result(step[deferred[0]], room)
    return shrunk


def _defer_all_results(step: list[AnyMessage], tokens: int) -> list[AnyMessage]:
    """Defers every result, and clips the other messages until the step fits, if it can."""
    share = tokens
    while share >= 20:
        squeezed = [
            defer_result(message) if can_be_read_again(message) else _clip_message(message, share)
            for message in step
        ]
        if count_message_tokens(squeezed) <= tokens:
            return squeezed
        share = share * 2 // 3
    return []


def _clip_message(message: AnyMessage, tokens: int) -> AnyMessage:
    """What the user has said is never clipped. If it is too long, it is read in parts."""
    if is_from_user(message) or count_message_tokens([message]) <= tokens:
        return message
    clipped = message.model_copy(update={"content": clip(message.text, tokens, _how_to_find)})
    if isinstance(clipped, AIMessage):
        clipped.additional_kwargs, clipped.response_metadata = {}, {}  # They describe the original.
        clipped.tool_calls = [
            {**call, "args": {k: _clip_value(v, tokens) for k, v in call["args"].items()}}
            for call in clipped.tool_calls
        ]
    return clipped


def _how_to_find(offset: int) -> str:
    return ": a search with read_output finds them"


def _clip_value(value: object, tokens: int) -> object:
    return value if count_tokens(str(value)) <= tokens else clip(str(value), tokens, _how_to_find)


def _may_be_dropped(message: AnyMessage) -> bool:
    """Checks for a result whose output is still shown, and is not pinned."""
    return message.type == "tool" and not message.response_metadata.keys() & {PINNED_AS, _IS_OLD}


def has_too_many_outputs(history: Sequence[AnyMessage]) -> bool:
    shown = (any(map(_may_be_dropped, step)) for step in split_steps(history))
    return sum(shown) > _MOST_STEPS_WITH_OUTPUTS


def mark_old_outputs(history: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Marks the outputs of all steps but the last. Their text stays, for a summary to read."""
    *earlier, last = split_steps(history) or [[]]
    marked = []
    for message in chain(*earlier):
        if _may_be_dropped(message):
            message = message.model_copy(
                update={"response_metadata": message.response_metadata | {_IS_OLD: True}}
            )
        marked.append(message)
    return marked + last


def drop_old_outputs(history: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Replaces the marked outputs with a note, and keeps every call."""
    return [
        message.model_copy(update={"content": _note_for_old(message)})
        if isinstance(message, ToolMessage) and _IS_OLD in message.response_metadata
        else message
        for message in history
    ]


def _note_for_old(result: ToolMessage) -> str:
    hint = f": {how_to_read(result)} shows it" if can_be_read_again(result) else ""
    return f"[{result.status}; the output is no longer shown{hint}]"


def user_message(text: str) -> HumanMessage:
    """Marks a message as the user's own. Feedback on a reply has the user's role too."""
    return HumanMessage(text, response_metadata={_FROM_USER: True})


def is_from_user(message: AnyMessage) -> bool:
    return _FROM_USER in message.response_metadata


def answer_every_call(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Adds a result for each call that a new message has overtaken."""
    answered: list[AnyMessage] = []
    for reply, *rest in split_steps(messages):
        results = [message for message in rest if isinstance(message, ToolMessage)]
        answered_ids = {result.tool_call_id for result in results}
        calls = reply.tool_calls if isinstance(reply, AIMessage) else []
        results += [
            ToolMessage(
                NOT_RUN, id=new_id(), tool_call_id=call["id"], name=call["name"], status="error"
            )
            for call in calls
            if call["id"] not in answered_ids
        ]
        answered += [reply, *results, *(message for message in rest if message.type != "tool")]
    return answered


def message_text(message: AnyMessage) -> str:
    text = message.content if isinstance(message.content, str) else message.text
    if message.type != "ai":
        return text
    calls = [f"{call['name']} {as_text(call['args'])}" for call in message.tool_calls]
    return "\n".join([text, *calls] if text else calls)
