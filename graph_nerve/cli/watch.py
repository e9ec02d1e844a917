"""Showing a run while it goes, and reporting how it ended."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from graph_nerve.cli import exit_codes
from graph_nerve.cli.files import EventRecorder, StateSaver
from graph_nerve.cli.inputs import UNREAD_INPUT, has_unread_input
from graph_nerve.cli.printing import print_json, print_out
from graph_nerve.cli.terminal import PlainView, TerminalView, can_ask
from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.events import Event, RunQueued, RunStarted
from graph_nerve.core.run import RunSummary, apply_event, summarise
from graph_nerve.core.text import as_text
from graph_nerve.views.summaries import format_ending


def watch_run(arguments: Namespace, work: Callable[..., RunSummary]) -> int:
    """Calls `work` with the view's callbacks as keywords, shows the run, and returns the exit code.

    With `--json` it prints one object, however the run ends.
    """
    run = RunSummary()
    view = TerminalView(run) if sys.stderr.isatty() else PlainView(run)
    event_types: set[str] = set()
    gc.disable()  # Imports make no garbage, and collecting during them slows the start.
    try:
        readers: list[Callable[[Event], None]] = [
            lambda event: _follow(run, event),
            view,
            lambda event: event_types.add(event.type),
        ]
        if arguments.record_to:
            readers.append(EventRecorder(arguments.record_to))
        if arguments.save_to:
            readers.append(StateSaver(arguments.save_to, run))
        with view:
            run = work(**_make_hooks(view, readers))
        code = exit_codes.of_run(run)
        is_new = "run_started" in event_types and "run_resumed" not in event_types
        # At the start, a slow writer to stdin looks like an empty pipe, so stdin is checked again.
        if code == 0 and is_new and has_unread_input(arguments):
            raise UsageError(f"run {run.run_id} ended without its input, as {UNREAD_INPUT}")
    except KeyboardInterrupt as interrupt:
        if run.status == "running" and "run_queued" not in event_types:  # Else a worker has it.
            run.status = "interrupted"
        code = exit_codes.of_error(interrupt)
    except Exception as error:
        status: str | None = None if isinstance(error, UsageError) else "failed"
        if status and "run_queued" in event_types:  # The queued run is unharmed.
            status = run.status
            view.write(format_ending(run))
        if arguments.json:
            reason = str(error) if isinstance(error, GraphNerveError) else run.reason
            print_json(run.model_dump(mode="json") | {"status": status, "reason": reason})
        raise
    finally:
        gc.enable()
    if run.run_id:
        view.write(format_ending(run))
    if arguments.json:
        print_json(run)
    elif run.status == "complete" and run.result not in (None, ""):
        print_out(as_text(run.result))
    return code


def _make_hooks(view: PlainView, readers: list[Callable[[Event], None]]) -> dict[str, Any]:
    """Returns a run's callbacks. Only a terminal shows streamed text, or asks the person."""

    def on_event(event: Event) -> None:
        for read in readers:
            read(event)

    hooks: dict[str, Any] = {"on_event": on_event, "on_delta": None, "ask": None, "ask_user": None}
    if isinstance(view, TerminalView):
        hooks["on_delta"] = view.add_to_tail
        if can_ask():
            hooks |= {"ask": view.ask, "ask_user": view.ask_user}
    return hooks


def _follow(run: RunSummary, event: Event) -> None:
    """Keeps `run` up to date. For a run that began earlier, it first reads the stored events."""
    if not run.run_id and not isinstance(event, RunStarted):
        from graph_nerve.store.runs import open_store

        with open_store() as store:
            earlier = takewhile(lambda stored: stored != event, store.find(event.run_id).events())
            vars(run).update(vars(summarise(earlier)))
    if (event.step or isinstance(event, RunQueued)) and not gc.isenabled():  # The start is over.
        gc.freeze()
        gc.enable()
    apply_event(run, event)
