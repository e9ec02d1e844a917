"""Preparing the window for a request. All that changes it between two steps is called from here.

think stores the difference as one edit, so nothing here needs to be repeatable in a replay.
"""

from graph_nerve.core.errors import SetupError
from graph_nerve.core.state import Window
from graph_nerve.prompt import window as history
from graph_nerve.prompt.compaction import cut_history, needs_cut
from graph_nerve.prompt.cut_notes import AskForNotes
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.intake import take_in_turns
from graph_nerve.prompt.long_input import read_latest_message, read_long_messages
from graph_nerve.prompt.news import add_news
from graph_nerve.prompt.notes import AskForPart
from graph_nerve.prompt.pictures import (
    CANNOT_SEE,
    drop_old_pictures,
    has_too_many_pictures,
    needed_pictures,
)
from graph_nerve.prompt.results import can_be_read_again
from graph_nerve.prompt.tool_list import fit_tool_list


def prepare_window(draft: Draft, ask_for_notes: AskForNotes, ask_for_part: AskForPart) -> Draft:
    """Returns a draft that is up to date and fits. Raises `SetupError` if none can fit."""
    has_new_message = bool(draft.window["unread"])
    draft = take_in_turns(draft)
    if needed_pictures(draft.agent, draft.window) and not draft.agent.model().has_vision:
        raise SetupError(f"{draft.agent.model().name}: {CANNOT_SEE}")
    draft = add_news(draft, has_new_message=has_new_message)
    draft = _thin_pictures(draft)
    if draft.has_stale_system_prompt or draft.agent.run.settings.live_prompt:
        draft = draft.with_new_system_prompt()
    draft = fit_tool_list(draft)
    draft = read_long_messages(draft, ask_for_part)
    draft = _thin_outputs(draft)
    draft = _offer_read_output(draft)
    if needs_cut(draft):
        draft = cut_history(draft, ask_for_notes)
    if draft.tokens > draft.room:  # The system prompt may have been rendered for a larger window.
        draft = draft.with_new_system_prompt()
    if draft.tokens > draft.room:  # No cut could make room for what the user has just said.
        draft = read_latest_message(draft, ask_for_part)
        if needs_cut(draft):
            draft = cut_history(draft, ask_for_notes)
    if draft.tokens > draft.room:
        raise SetupError(
            f"the task, the system prompt and the actions take about {draft.fixed_tokens} tokens, "
            f"too many for a context window of {draft.profile['context_window']}: "
            "shorten them, or raise --context-window"
        )
    return draft


def _offer_read_output(draft: Draft) -> Draft:
    """A cut may defer the last step's results. The action that shows them needs room too."""
    step = history.last_step(draft.window["messages"])
    if draft.tokens > draft.room and any(map(can_be_read_again, step)):
        return draft.update(Window(has_cut_output=True))
    return draft


def _thin_pictures(draft: Draft) -> Draft:
    if not has_too_many_pictures(draft.window["messages"]):
        return draft
    draft.notify("only the latest pictures are shown from here on", level="info")
    return draft.update(Window(messages=drop_old_pictures(draft.window["messages"])))


def _thin_outputs(draft: Draft) -> Draft:
    """Under `--window summary`, old outputs leave the window before whole steps do."""
    messages = draft.window["messages"]
    if draft.agent.run.settings.window != "summary":
        return draft
    if not history.has_too_many_outputs(messages) and draft.tokens <= draft.room:
        return draft
    return draft.update(Window(messages=history.mark_old_outputs(messages), has_cut_output=True))
