"""Compaction: cutting the oldest steps from a full window, and choosing what outlasts them."""

from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from graph_nerve.core.events import HistoryCut
from graph_nerve.core.state import Window
from graph_nerve.core.text import count_tokens
from graph_nerve.models.history import is_placeholder
from graph_nerve.prompt.cut_notes import AskForNotes, take_notes, wants_notes
from graph_nerve.prompt.cut_record import record_cut
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.pins import choose_pins, pin_sections, point_to_pins
from graph_nerve.prompt.results import note_withheld_reads
from graph_nerve.prompt.window import (
    count_message_tokens,
    drop_steps,
    is_from_user,
    last_step,
    trim_history,
)


def needs_cut(draft: Draft) -> bool:
    history = draft.window["messages"][1:]
    if not history:
        return False
    most_steps = _most_steps(draft)
    return draft.tokens > draft.room or bool(most_steps and _count_steps(history) > most_steps)


def cut_history(draft: Draft, ask_for_notes: AskForNotes) -> Draft:
    """Cuts deeply, since each cut costs a server its cached prefix."""
    offered = draft.update(Window(has_cut_output=True))  # Even a lean tasklet gets read_output.
    free = _free_tokens(offered)
    for share in (free, free // 3, 0):  # The record gives way if the last step needs its room.
        if cut := _try_cut(offered, share, ask_for_notes):
            return cut
    return draft


def _try_cut(draft: Draft, free: int, ask_for_notes: AskForNotes) -> Draft | None:
    """Cuts, with a record that takes its shares of `free`. None if the last step can't fit."""
    words, calls = record_cut(draft, last_step(draft.prompt.history), free)
    draft = draft.update(Window(cut_words=words.text, cut_calls=calls.text))  # At its longest.
    pins: list[str] = []
    if pinned := draft.window.get("pinned"):
        pins = choose_pins(pinned, room_for_pins(draft))
    room, per_step = _room_after_cut(draft, pins), draft.call_format.TOKENS_PER_STEP
    shown = point_to_pins(draft.prompt.history, pins)
    kept = trim_history(shown, room, _most_steps(draft), per_step)
    if not kept:
        return None

    words, calls = record_cut(draft, kept, free)
    draft = draft.update(Window(cut_words=words.text, cut_calls=calls.text))
    dropped = point_to_pins(draft.window["messages"][1 : -len(kept)], pins)
    notes, are_new = None, False
    if dropped and wants_notes(draft):
        notes, are_new = take_notes(draft, dropped, _summary_tokens(draft), ask_for_notes)
    replies = sum(message.type == "ai" for message in dropped)
    draft.agent.scope.emit(
        HistoryCut,
        draft.state["step"] + 1,
        steps=_count_steps(dropped) or min(replies, 1),  # With 0, nothing would have been dropped.
        summary=notes if are_new else None,
        kept_messages=words.kept,
        moved_messages=words.moved,
        kept_calls=calls.kept,
        moved_calls=calls.moved,
    )
    # The model has not seen the last results yet, so they get what the notes have left unused.
    earlier = kept[: -len(last_step(kept))]
    used = make_cut(draft, 0, pins, notes, None).fixed_tokens
    left = draft.room - used - count_message_tokens(earlier, per_step)
    cut = make_cut(draft, replies, pins, notes, max(room, left) - per_step)
    _warn_of_lost_pins(draft, cut, pins)
    return cut


def _free_tokens(draft: Draft) -> int:
    """Returns the room that the record, the notes and the history share after a cut."""
    bare = draft.update(Window(cut_words="", cut_calls="", summary=""))
    unanswered = [*filter(is_from_user, last_step(draft.prompt.history))]
    fixed = make_cut(bare, 0, [], None, None).fixed_tokens + count_message_tokens(unanswered)
    return max(draft.room - fixed, 0)


def make_cut(
    draft: Draft, steps: int, pins: list[str], summary: str | None, last_step_tokens: int | None
) -> Draft:
    """Drops the oldest `steps`, and renders the system prompt with what outlasts them."""
    window = draft.window
    first, *history = window["messages"]
    shown = point_to_pins(history, pins)
    kept = drop_steps(shown, steps, last_step_tokens)
    cut = Window(
        messages=[first, *kept],
        was_cut=True,
        summary=summary or window["summary"],
        pin_sections=pin_sections(window.get("pinned", {}), pins),
    )
    if seen := window.get("seen"):
        cut["seen"] = note_withheld_reads(seen, last_step(shown), last_step(kept))
    return draft.update(cut).with_new_system_prompt()


def room_for_pins(draft: Draft) -> int:
    """Returns the tokens that pinned outputs may take. A sixth of a request stays for history."""
    return _room_after_cut(draft, []) - draft.room // 6


def _room_after_cut(draft: Draft, pins: list[str]) -> int:
    """Returns the tokens that are left for history, if a cut keeps these pinned outputs."""
    room = draft.room - make_cut(draft, 0, pins, None, None).fixed_tokens
    if wants_notes(draft):
        room -= max(_summary_tokens(draft) - count_tokens(draft.window["summary"]), 0)
    return room


def _most_steps(draft: Draft) -> int | None:
    most = draft.agent.run.settings.window
    return most if isinstance(most, int) else None


def _count_steps(messages: Sequence[AnyMessage]) -> int:
    return sum(message.type == "ai" and not is_placeholder(message) for message in messages)


def _warn_of_lost_pins(before: Draft, after: Draft, pins: list[str]) -> None:
    earlier_sections = before.window.get("pin_sections", {})
    for heading, section in after.window["pin_sections"].items():
        if heading not in pins and section != earlier_sections.get(heading):
            cure = "shorten it, or raise --context-window"
            after.notify(f'"{heading}" is too long to outlast a cut of the history: {cure}')


def _summary_tokens(draft: Draft) -> int:
    return min(draft.room // 6, 4000)
