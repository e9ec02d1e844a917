"""Showing a run while it goes, and reporting how it ended."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable
from itertools import takewhile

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
    seen: set[str] = set()
    gc.disable()  # Imports make no garbage, and collecting during them slows the start.
    try:
        readers: list[Callable[[Event], None]] = [lambda event: _follow(run, event), view]
        readers.append(lambda event: seen.add(event.type))
        if arguments.record_to:
            readers.append(EventRecorder(arguments.record_to))
        if arguments.save_to:
            readers.append(StateSaver(arguments.save_to, run))
        with view:
            person = view if isinstance(view, TerminalView) and can_ask() else None
            run = work(
                on_event=lambda event: [read(event) for read in readers],
                on_delta=view.add_to_tail if isinstance(view, TerminalView) else None,
                ask=person and person.ask,
                ask_user=person and person.ask_user,
            )
        code = exit_codes.of_run(run)
        is_new = "run_started" in seen and "run_resumed" not in seen
        # A slow writer can't be told from a silent pipe at the start. By now it may have written.
        if code == 0 and is_new and has_unread_input(arguments):
            raise UsageError(f"run {run.run_id} ended without its input, as {UNREAD_INPUT}")
    except KeyboardInterrupt as interrupt:
        if run.status == "running" and "run_queued" not in seen:  # Else a worker has it.
            run.status = "interrupted"
        code = exit_codes.of_error(interrupt)
    except Exception as error:
        status: str | None = None if isinstance(error, UsageError) else "failed"
        if status and "run_queued" in seen:  # Only the following failed.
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


def _follow(run: RunSummary, event: Event) -> None:
    if not run.run_id and not isinstance(event, RunStarted):
        from graph_nerve.store.runs import open_store

        with open_store() as store:
            earlier = takewhile(lambda other: other != event, store.find(event.run_id).events())
            vars(run).update(vars(summarise(earlier)))
    if (event.step or isinstance(event, RunQueued)) and not gc.isenabled():  # The start is over.
        gc.freeze()
        gc.enable()
    apply_event(run, event)
