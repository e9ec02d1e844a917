"""Replaying a step of format 007 or earlier, whose journal has no edit of the window.

Its `memo` says what was done to the window, and the text is rendered by today's code. The run's
next edit stores the whole window, so that text is as it was sent from then on.
"""

import re
from typing import Any, cast

from graph_nerve.actions.builtin.output import shorten_output
from graph_nerve.agent import Agent
from graph_nerve.core.events import ActionFinished, ModelReplied
from graph_nerve.core.records import StepRecord
from graph_nerve.core.state import Window
from graph_nerve.core.text import count_tokens
from graph_nerve.prompt.compaction import make_cut
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.intake import take_in_turns
from graph_nerve.prompt.news import tell_of_ended_jobs, tell_of_undos
from graph_nerve.prompt.pictures import drop_old_pictures
from graph_nerve.prompt.render import clock_line
from graph_nerve.prompt.window import mark_old_outputs, request_tokens

_CUT_NOTE = re.compile(
    r"\n\[\.\.\. \d+ characters left out: read_output with id (\w+) and offset (\d+) shows them"
)
_RECORD_KEYS = {
    "whole": "vendor_fields",
    "is_cut_off": "is_cut_off",
    "profile": "profile",
    "summary_usage": "side_usage",
}


def record_of(replied: ModelReplied) -> StepRecord:
    memo = replied.memo
    return cast(StepRecord, {new: memo[old] for old, new in _RECORD_KEYS.items() if old in memo})


def rebuild_window(draft: Draft, memo: dict[str, Any]) -> Window:
    """Returns the window of the step's request."""
    has_new_message = bool(draft.window["unread"])
    draft = take_in_turns(draft, _shorten_attachments)
    draft = tell_of_undos(draft, memo.get("undos", 0), has_new_message=has_new_message)
    if memo.get("cut_outputs"):
        draft = draft.update(Window(messages=mark_old_outputs(draft.window["messages"])))
    if memo.get("cut_pictures"):
        draft = draft.update(Window(messages=drop_old_pictures(draft.window["messages"])))
    draft = tell_of_ended_jobs(draft, memo.get("ended_jobs", {}))
    if "cut_steps" in memo:
        pins, summary = memo.get("pins", []), memo.get("summary")
        draft = make_cut(draft, memo["cut_steps"], pins, summary, memo.get("last_step_tokens"))
    elif draft.has_stale_system_prompt:
        draft = draft.with_new_system_prompt()
    return draft.window | Window(is_in_journal=False)


def _shorten_attachments(agent: Agent, texts: dict[str, str], window: Window) -> dict[str, str]:
    """These formats showed a long attachment's start and end. All shared half of a request."""
    shown = {}
    room = request_tokens(agent.model().context_window) // 2
    # The shortest come first, so that the longer ones get the room that they leave.
    for done, file in enumerate(sorted(texts, key=lambda file: len(texts[file]))):
        shown[file] = shorten_output(texts[file], room // (len(texts) - done), agent.run.log)
        room -= count_tokens(shown[file])
        if shown[file] != texts[file]:
            window["has_cut_output"] = True
    return shown


def output_id_of(finished: ActionFinished) -> str:
    """Returns the id of a shortened output, which these formats have only in the note of the cut.

    The output may quote other such notes. Its own stands at the offset that it names.
    """
    notes = _CUT_NOTE.finditer(finished.content)
    return next((note[1] for note in notes if note.start() == int(note[2])), "")


def clock_of(finished: ActionFinished) -> str:
    """Returns the line that told the model the time, which these formats did not store."""
    return clock_line(finished.time, finished.elapsed)
