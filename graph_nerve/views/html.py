"""Tasklets, workflows and runs as HTML."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from graph_nerve.core import events
from graph_nerve.core.changes import format_plan
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text, make_printable
from graph_nerve.machine.run_log import RunLog, data_url
from graph_nerve.views.event_lines import format_event
from graph_nerve.views.summaries import (
    AWAITING_ANSWER,
    Unstored,
    explain_in_python,
    suggest_next,
    suggest_python,
)
from graph_nerve.views.text import format_usage, quote

if TYPE_CHECKING:
    from jinja2 import Environment

_LATEST_EVENTS = 200
_LATEST_PICTURES = 4


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("graph_nerve.views"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: make_printable(value) if isinstance(value, str) else value,
    )


def _render(template: str, **values: Any) -> str:
    # Jupyter would read text between two dollar signs as TeX.
    body = _templates().get_template(f"{template}.html").render(values)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def definition_html(kind: str, name: str, facts: Sequence[tuple[str, str | None]]) -> str:
    return _render("definition", kind=kind, name=name, facts=facts)


def run_html(
    run: RunSummary,
    history: Sequence[events.Event],
    files: RunLog,
    unstored: Unstored,
    *,
    tail: str = "",
    is_outdated: bool = False,
) -> str:
    """Draws a run. `tail` is the text being streamed. An outdated run has gone on since."""
    is_asking = run.question and run.status == "paused"
    waiting = [quote(f'call="{approval.key}"  {approval.command}') for approval in run.approvals]
    facts = [
        ("result", as_text(run.result) if run.status == "complete" else ""),
        ("actions", run.actions_text if run.status != "running" else ""),
        ("gate", str(run.gate or "")),
        ("reason", AWAITING_ANSWER if is_asking else explain_in_python(run)),
        ("question", run.question),
        ("calls waiting", "\n".join(waiting) if len(waiting) > 1 else ""),
        ("goal", run.goal),
        ("plan", format_plan(run.plan)),
        ("memory", "\n".join(f"{key} = {text}" for key, text in run.memory.items())),
    ]
    lines = [line for event in history[-_LATEST_EVENTS:] for line in format_event(event)]
    if tail:
        lines.append(("dim italic", quote(f"    ┆ {tail.rstrip()}")))
    if len(history) > _LATEST_EVENTS:
        lines.insert(0, ("dim", f"`graph-nerve report {run.run_id}` has the earlier steps."))
    pictures = list(_find_pictures(history))[-_LATEST_PICTURES:]
    return _render(
        "run",
        run=run,
        counts=format_usage(run.usage),
        facts=facts,
        hint=suggest_python(run, unstored),
        note=unstored.note,
        next_steps=suggest_next(run, unstored, is_workflow=not any(map(_is_own_reply, history))),
        is_outdated=is_outdated,
        lines=lines,
        pictures=[(name, data_url(file, files)) for name, file in pictures],
    )


def _is_own_reply(event: events.Event) -> bool:
    return isinstance(event, events.ModelReplied) and not event.scope


def _find_pictures(history: Sequence[events.Event]) -> Iterator[tuple[str, str]]:
    """Yields the name and the file of each picture that was attached or that an action returned."""
    for event in history:
        match event:
            case events.RunStarted() | events.UserMessage():
                for attachment in event.attachments:
                    if attachment.is_picture:
                        yield attachment.name, attachment.file
            case events.ActionFinished():
                yield from ((file, file) for file in event.pictures)
