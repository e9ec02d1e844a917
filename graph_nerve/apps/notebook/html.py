"""Tasklets, workflows and runs as HTML."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from graph_nerve.core import events
from graph_nerve.core.changes import plan_text
from graph_nerve.core.lines import counts, lines_of
from graph_nerve.core.record import Record
from graph_nerve.core.run import Run
from graph_nerve.core.text import as_text, printable
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.tools.pictures import data_url

_LATEST_EVENTS, _LATEST_PICTURES = 200, 4
_TEMPLATES = Environment(
    loader=PackageLoader("graph_nerve.apps.notebook"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if isinstance(value, str) else value,
)


def _render(template: str, **values: Any) -> str:
    # Jupyter would read text between two dollar signs as TeX.
    body = _TEMPLATES.get_template(f"{template}.html").render(values)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def definition_html(definition: Definition) -> str:
    names = dict.fromkeys(one.name for one in definition.references() if one.default != "")
    facts = [
        ("about", definition.description),
        *_parts(definition),
        ("generator", definition.generator),
        ("variables", ", ".join(names)),
        ("warnings", "\n".join(definition.warnings)),
    ]
    kind = type(definition).__name__.lower()
    return _render("definition", kind=kind, name=definition.name, facts=facts)


def _parts(definition: Definition) -> Iterator[tuple[str, str | None]]:
    if isinstance(definition, Workflow):
        for number, (name, stage) in enumerate(definition.children.items(), 1):
            yield f"{number}. {name}", (stage.prompt or "").strip()
        yield "report", definition.report
    elif isinstance(definition, Tasklet):
        yield "system", definition.system_prompt.strip()
        yield "prompt", (definition.prompt or "").strip()
        yield "guidance", "\n".join(definition.guidance)
        for action in (action for box in definition.toolboxes for action in box.actions):
            command = f"\n$ {shlex.join(action.tool)}" if action.tool else ""
            asks = " (needs approval)" if action.confirm else ""
            links = {"replaces": action.replaces, "then": action.then}
            about = [action.description.strip(), *(f"({k} {to})" for k, to in links.items() if to)]
            yield "action", f"{action.name}{asks}: {' '.join(about).strip()}{command}"
        yield "MCP", ", ".join(definition.mcp)
        yield "using", ", ".join(definition.namespaces)


def run_html(
    run: Run, history: Sequence[events.Event], files: Record, *, expanded: bool, tail: str = ""
) -> str:
    facts = [
        ("result", as_text(run.result) if run.status == "complete" else ""),
        ("reason", run.reason),
        ("goal", run.goal),
        ("plan", plan_text(run.plan)),
        ("memory", "\n".join(f"{key} = {text}" for key, text in run.memory.items())),
    ]
    # The heading has said how the run started.
    shown = [
        e for e in history[-_LATEST_EVENTS:] if e.scope or not isinstance(e, events.RunStarted)
    ]
    lines = [line for event in shown for line in lines_of(event)]
    lines += [("dim italic", line) for line in tail.splitlines()]
    if len(history) > _LATEST_EVENTS:
        lines.insert(0, ("dim", f"`graph-nerve report {run.run_id}` has the earlier steps."))
    names = [n for e in history if isinstance(e, events.ActionFinished) for n in e.pictures]
    pictures = [(name, data_url(name, files)) for name in names[-_LATEST_PICTURES:]]
    tally = counts(run.usage)
    return _render(
        "run", run=run, counts=tally, facts=facts, lines=lines, pictures=pictures, expanded=expanded
    )


def stored_run_html(run: Run) -> str:
    with open_store() as store:
        stored = StoredRun(store.database, run.run_id)
        return run_html(run, list(stored.events()), stored, expanded=False)
