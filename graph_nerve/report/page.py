"""Rendering the page."""

import base64
import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from graph_nerve.core.events import Event, ModelAsked, Spending
from graph_nerve.core.run import FINAL
from graph_nerve.core.text import make_printable
from graph_nerve.machine.run_log import data_url
from graph_nerve.report.blame import Place, find_blamed, find_calls
from graph_nerve.report.history import describe_files, find_undos, list_moments, read_relatives
from graph_nerve.report.lanes import Axis, find_lanes
from graph_nerve.report.sections import chart, describe_stages, dialogue
from graph_nerve.report.spans import Span, count_seconds
from graph_nerve.report.stopwatch import BETWEEN_WORK
from graph_nerve.report.timeline import timeline
from graph_nerve.report.tree import Note, Turn
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.diagram import HEIGHT, lay_out, path_back
from graph_nerve.views.summaries import format_generator, suggest_command
from graph_nerve.views.text import format_cost, format_count

_TEMPLATES = Path(__file__).parent / "templates"


def render(
    stored: StoredRun, frame: Template | None = None, link_suffix: str | None = ".html", **more: Any
) -> str:
    """Returns the report, or else a `frame` that extends it as `base` and may read `more`.

    A link to another run is its id with `link_suffix`. With None, other runs are only named.
    """
    run = stored.summary()
    history = list(stored.events())
    config = stored.config()
    workflow = config.tasklet if isinstance(config.tasklet, Workflow) else None
    track = timeline(history, run.status, [*workflow.tasks] if workflow else ())
    steps = track.steps.values()
    calls = list(find_calls(Place(track)))
    tokens = {
        step.number: (float(step.model.input_tokens), float(step.model.output_tokens))
        for step in steps
    }
    relatives = read_relatives(stored, history)
    undos = find_undos(history, relatives)
    stages = describe_stages(workflow, track, run) if workflow else {}
    widths = {name: stage.width for name, stage in stages.items()}
    times = [event.time for event in history if not isinstance(event, BETWEEN_WORK)]
    whole = Span(min(times, default=run.started), max(times, default=run.started))
    spending = [event.usage for event in history if isinstance(event, Spending)]
    environment = make_environment()
    environment.filters["picture"] = lambda attachment: data_url(attachment, stored)
    environment.filters["clock"] = lambda time: _clock(time, run.started)
    base = environment.get_template("page.html")
    return (frame or base).render(
        more,
        base=base,
        run=run,
        started=datetime.fromtimestamp(run.started, UTC),
        generator=format_generator(run),
        track=track,
        hint=suggest_command(run),
        failures=[place for place in calls if place.calls[-1].has_failed],
        waiting=[place for place in calls if place.calls[-1].is_waiting and run.status == "paused"],
        blamed=[] if run.status in FINAL else find_blamed(track),
        dialogue=dialogue(config, history) if not workflow else [],
        workflow=workflow,
        stages=stages,
        layout=lay_out(workflow.needs, widths) if workflow and workflow.tasks else None,
        tokens=chart(tokens) if steps else None,
        lanes=find_lanes(track, run.tasklet, whole) if steps else [],
        axis=Axis(whole, track.work),
        files=describe_files([place.calls[-1] for place in calls], undos),
        moments=list_moments(stored.id, history, relatives, undos),
        link_suffix=link_suffix,
        known_cost=sum(usage.cost or 0 for usage in spending),
        unpriced=sorted({name for used in spending if used.cost is None for name in used.requests}),
        requests=list(_requests(history)),
        style=read_asset("report.css"),
        script=read_asset("report.js"),
    )


def make_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=reveal_unprintable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        dollars=_dollars,
        covered=count_seconds,
        counted=format_count,
        text=_text,
        number=_number,
        duration=_duration,
    )
    environment.globals.update(path_back=path_back, box_height=HEIGHT)
    environment.tests["note"] = lambda item: isinstance(item, Note)
    environment.tests["turn"] = lambda item: isinstance(item, Turn)
    return environment


def _requests(history: list[Event]) -> Iterator[dict[str, Any]]:
    """Yields each request as a difference from the one at `base`, to avoid quadratic growth."""
    latest: dict[tuple[str, ...], int] = {}
    for number, asked in enumerate(event for event in history if isinstance(event, ModelAsked)):
        place = (asked.branch, *asked.scope)
        yield {
            "base": latest.get(place),
            "about": make_printable(f"{asked.generator}, {asked.call_format} format"),
            "system": asked.system and make_printable(asked.system),
            "tools": asked.tools and make_printable(_text(asked.tools)),
            "schema": asked.reply_schema and make_printable(_text(asked.reply_schema)),
            "kept": asked.kept,
            "added": [
                [message["role"], make_printable(message["content"])] for message in asked.added
            ],
        }
        latest[place] = number


def read_asset(name: str | Path) -> dict[str, str]:
    """Returns an asset and its hash, so that the content security policy can allow only it."""
    text = (_TEMPLATES / name).read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return {"text": Markup(text), "hash": Markup(f"'sha256-{digest}'")}


def reveal_unprintable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return make_printable(value)
    return value


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _dollars(cost: float | None, known: float = 0) -> str:
    if cost is None and known:
        return f"at least {format_cost(known)}"
    return format_cost(cost)


def _clock(time: float, started: float) -> Markup:
    """Returns a time of day, with its date unless that is the day on which the run started."""
    moment = datetime.fromtimestamp(time, UTC)
    is_same_day = moment.date() == datetime.fromtimestamp(started, UTC).date()
    text = moment.strftime("%H:%M:%S" if is_same_day else "%Y-%m-%d %H:%M:%S")
    return Markup('<time data-clock="{}">{}</time>').format(int(time), text)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"
