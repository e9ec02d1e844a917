"""Compaction: cutting the oldest steps from a full window, and having the model take notes."""

from collections.abc import Callable, Sequence

from langchain_core.messages import AnyMessage, HumanMessage

from graph_nerve.core.errors import SetupError
from graph_nerve.core.events import HistoryCut
from graph_nerve.core.state import Window
from graph_nerve.core.text import clip, count_tokens
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.pins import choose_pins, pin_sections, point_to_pins
from graph_nerve.prompt.render import render
from graph_nerve.prompt.window import drop_steps, is_from_user, message_text, trim_history

AskForNotes = Callable[[HumanMessage], str]
"""Sends a request beside the step's own, and returns the reply's text."""


def needs_cut(draft: Draft) -> bool:
    history = draft.window["messages"][1:]
    if not history:
        return False
    most_steps = _most_steps(draft)
    return draft.tokens > draft.room or bool(most_steps and _count_steps(history) > most_steps)


def cut_history(draft: Draft, ask_for_notes: AskForNotes) -> Draft:
    """Cuts deeply, since each cut costs a server its cached prefix."""
    pins: list[str] = []
    if pinned := draft.window.get("pinned"):
        pins = choose_pins(pinned, room_for_pins(draft))
    room, per_step = _room_after_cut(draft, pins), draft.call_format.TOKENS_PER_STEP
    shown = point_to_pins(draft.prompt.history, pins)
    kept = trim_history(shown, room, _most_steps(draft), per_step)
    if not kept:  # Not even the last step fits.
        return draft

    dropped = point_to_pins(draft.window["messages"][1 : -len(kept)], pins)
    summary = _take_notes(draft, dropped, ask_for_notes)
    step, steps = draft.state["step"] + 1, _count_steps(dropped)
    event = draft.agent.scope.emit(HistoryCut, step, steps=steps, summary=summary)
    cut = make_cut(draft, steps, pins, event.summary, room - per_step)
    _warn_of_lost_pins(draft, cut, pins)
    return cut


def make_cut(
    draft: Draft, steps: int, pins: list[str], summary: str | None, last_step_tokens: int | None
) -> Draft:
    """Drops the oldest `steps`, and renders the system prompt with what outlasts them."""
    window = draft.window
    first, *history = window["messages"]
    kept = drop_steps(point_to_pins(history, pins), steps, last_step_tokens)
    cut = Window(
        messages=[first, *kept],
        was_cut=True,
        summary=summary or window["summary"],
        pin_sections=pin_sections(window.get("pinned", {}), pins),
    )
    return draft.update(cut).with_new_system_prompt()


def room_for_pins(draft: Draft) -> int:
    """Returns the tokens that pinned outputs may take. A sixth of a request stays for history."""
    return _room_after_cut(draft, []) - draft.room // 6


def _room_after_cut(draft: Draft, pins: list[str]) -> int:
    """Returns the tokens that are left for history, if a cut keeps these pinned outputs."""
    room = draft.room - make_cut(draft, 0, pins, None, None).fixed_tokens
    if draft.agent.tasklet.compaction == "summary":
        room -= max(_summary_tokens(draft) - count_tokens(draft.window["summary"]), 0)
    return room


def _most_steps(draft: Draft) -> int | None:
    most = draft.agent.run.settings.window
    return most if isinstance(most, int) else None


def _count_steps(messages: Sequence[AnyMessage]) -> int:
    return sum(message.type == "ai" for message in messages)


def _warn_of_lost_pins(before: Draft, after: Draft, pins: list[str]) -> None:
    earlier_sections = before.window.get("pin_sections", {})
    for heading, section in after.window["pin_sections"].items():
        if heading not in pins and section != earlier_sections.get(heading):
            cure = "shorten it, or raise --context-window"
            after.notify(f'"{heading}" is too long to outlast a cut of the history: {cure}')


def _summary_tokens(draft: Draft) -> int:
    return min(draft.room // 6, 4000)


def _take_notes(draft: Draft, dropped: Sequence[AnyMessage], ask: AskForNotes) -> str | None:
    """Returns the model's summary of all that has been cut, if the tasklet wants one."""
    if not dropped or draft.agent.tasklet.compaction != "summary":
        return None
    longest = _summary_tokens(draft)
    values = {
        "task": clip(draft.window["task"], draft.room // 16),
        "earlier": draft.window["summary"],
        "words": str(longest // 3),
    }
    room = draft.room - count_tokens(render("summary", steps="", **values)) - 100
    steps = "\n".join(f"[{_speaker(message)}] {message_text(message)}" for message in dropped)
    try:
        notes = ask(HumanMessage(render("summary", steps=clip(steps, room), **values))).strip()
        if not notes:
            raise SetupError("the model wrote nothing")
    except SetupError as error:
        draft.notify(f"the cut steps were not summarised: {error}")
        return None
    return clip(notes, longest - 20)


def _speaker(message: AnyMessage) -> str:
    if message.type == "ai":
        return "you"
    return "user" if is_from_user(message) else "result"
