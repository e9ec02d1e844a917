"""Tasklets, workflows and runs as HTML."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from graph_nerve.core import events
from graph_nerve.core.changes import format_plan
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text, make_printable
from graph_nerve.system.run_log import RunLog, data_url
from graph_nerve.views.text import format_event, format_usage

if TYPE_CHECKING:
    from jinja2 import Environment

_LATEST_EVENTS, _LATEST_PICTURES = 200, 4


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
    *,
    expanded: bool,
    tail: str = "",
) -> str:
    facts = [
        ("result", as_text(run.result) if run.status == "complete" else ""),
        ("reason", run.reason),
        ("goal", run.goal),
        ("plan", format_plan(run.plan)),
        ("memory", "\n".join(f"{key} = {text}" for key, text in run.memory.items())),
    ]
    # The heading already shows what the run's `RunStarted` says.
    shown = [
        e for e in history[-_LATEST_EVENTS:] if e.scope or not isinstance(e, events.RunStarted)
    ]
    lines = [line for event in shown for line in format_event(event)]
    lines += [("dim italic", line) for line in tail.splitlines()]
    if len(history) > _LATEST_EVENTS:
        lines.insert(0, ("dim", f"`graph-nerve report {run.run_id}` has the earlier steps."))
    names = [n for e in history if isinstance(e, events.ActionFinished) for n in e.pictures]
    pictures = [(name, data_url(name, files)) for name in names[-_LATEST_PICTURES:]]
    tally = format_usage(run.usage)
    return _render(
        "run", run=run, counts=tally, facts=facts, lines=lines, pictures=pictures, expanded=expanded
    )
