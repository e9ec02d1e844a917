"""News: what has happened outside the model's own calls since its last request.

It is added to the last message. So all that was sent before stays as it was, and no provider gets
a message of its own after a result, which some refuse.
"""

from graph_nerve.actions.builtin.shell import GONE
from graph_nerve.core.state import Window, known_jobs
from graph_nerve.core.text import count_tokens
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.window import is_from_user
from graph_nerve.views.event_lines import format_undo


def add_news(draft: Draft, *, has_new_message: bool) -> Draft:
    undos = len(draft.agent.run.journal.undos)
    draft = tell_of_undos(draft, undos, has_new_message=has_new_message)
    draft = tell_of_ended_jobs(draft, _find_ended_jobs(draft))
    return _tell_of_changed_briefing(draft)


def tell_of_undos(draft: Draft, count: int, *, has_new_message: bool) -> Draft:
    """Tells of those among the run's first `count` undos that the model has not heard of."""
    told = draft.window.get("undos", 0)
    if count <= told:
        return draft
    draft = draft.update(Window(undos=count))
    if draft.agent.role == "sub-agent" and not draft.state["step"]:
        return draft  # It never knew of those changes.
    news = "\n".join(
        f"[The user has undone changes that this run made to files: {format_undo(undo)}.]"
        for undo in draft.agent.run.journal.undos[told:count]
    )
    last = draft.window["messages"][-1]
    if has_new_message and is_from_user(last):  # The user wrote it after the undo.
        return _rewrite_last_message(draft, f"{news}\n\n{last.text}")
    return _rewrite_last_message(draft, f"{last.text}\n\n{news}")


def tell_of_ended_jobs(draft: Draft, endings: dict[str, str]) -> Draft:
    """`endings` has a line for each job that has ended, by its handle."""
    if not endings:
        return draft
    jobs = [
        job | {"is_running": False} if job["handle"] in endings else job
        for job in draft.window["jobs"]
    ]
    return append_lines(draft.update(Window(jobs=jobs)), list(endings.values()))


def _find_ended_jobs(draft: Draft) -> dict[str, str]:
    endings = {}
    for known in known_jobs(draft.state):
        job = draft.agent.run.jobs.get(known["handle"])
        if not known["is_running"] or (job and not job.ending.done()):
            continue
        fate = f"{job.ending.result()}; job_output has its last output" if job else GONE
        line = endings[known["handle"]] = f"job {known['number']} ({known['command']}) {fate}"
        draft.notify(f"told the model: {line}", level="info")
    return endings


def _tell_of_changed_briefing(draft: Draft) -> Draft:
    """A resumed run may find another `AGENTS.md`, other skills or another working folder."""
    current = draft.briefing_checksums
    known = draft.window.get("briefing", current)
    if known == current:
        return draft
    lines = []
    for heading in known | current:
        if heading not in current:
            lines.append(f'What you were told under "{heading}" no longer holds.')
        elif current[heading] != known.get(heading):
            text = draft.shorten(draft.agent.briefing[heading], draft.section_tokens)
            if count_tokens(draft.agent.briefing[heading]) > draft.section_tokens:
                draft = draft.update(Window(has_cut_output=True))
            lines.append(f"This has changed, and now holds. {heading}:\n{text}")
        else:
            continue
        draft.notify(f'told the model that this has changed: "{heading}"', level="info")
    return append_lines(draft.update(Window(briefing=current)), lines)


def append_lines(draft: Draft, lines: list[str]) -> Draft:
    last = draft.window["messages"][-1]
    return _rewrite_last_message(draft, "\n".join([last.text, *(f"[{line}]" for line in lines)]))


def _rewrite_last_message(draft: Draft, text: str) -> Draft:
    *earlier, last = draft.window["messages"]
    return draft.update(Window(messages=[*earlier, last.model_copy(update={"content": text})]))
