"""The commands on what the store holds: runs, show, diff, undo, report, rm and memory."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_json, print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import parse_duration
from graph_nerve.core.text import did_you_mean, shorten
from graph_nerve.machine.paths import expand_user, name_for_folder

if TYPE_CHECKING:
    from graph_nerve.core.events import Event
    from graph_nerve.spec.workflow import Runnable
    from graph_nerve.store.runs import Store

_RUNS_IN_PAGE = 50


def add_runs_arguments(parser: ArgumentParser) -> None:
    how_many = parser.add_mutually_exclusive_group()
    how_many.add_argument(
        "--last", type=int, metavar="N", help=f"only the latest N (default: {_RUNS_IN_PAGE})"
    )
    how_many.add_argument("--all", action="store_true", help="every run")
    flags.add_filters(parser)
    flags.add_json(parser)


def runs_command(arguments: Namespace) -> int:
    from graph_nerve.runs.batch.batch import list_entries
    from graph_nerve.store.runs import open_store
    from graph_nerve.views.summaries import format_runs

    if arguments.last is not None and arguments.last < 1:
        raise UsageError("--last must be 1 or more: pass --all to list every run")
    limit = None if arguments.all else arguments.last or _RUNS_IN_PAGE
    with open_store() as store:
        matching = list_entries(store, arguments.status, arguments.tasklet)
        runs = list(islice(matching, limit))
        is_cut_unasked = arguments.last is None and next(matching, None) is not None
    if arguments.json:
        print_json(runs)
    elif not runs and (arguments.status or arguments.tasklet):
        print("No run matches.", file=sys.stderr)
    elif not runs:
        print("There are no runs yet. Try: graph-nerve run demo", file=sys.stderr)
    else:
        print(format_runs(runs))
    if is_cut_unasked:
        print(f"These are the newest {limit}. For more, pass --last N or --all.", file=sys.stderr)
    return 0


def add_show_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    parser.add_argument(
        "--step", type=int, metavar="N", help="that step's request, calls and the state after it"
    )
    flags.add_json(parser)


def show_command(arguments: Namespace) -> int:
    from graph_nerve.core.run import summarise
    from graph_nerve.runs.batch.batch import Batch
    from graph_nerve.store.runs import open_store
    from graph_nerve.views.summaries import format_state

    step = arguments.step
    with open_store() as store:
        batch = Batch.find(store, arguments.run)
        if batch:
            from graph_nerve.cli.batch_views import show_batch

            return show_batch(batch, arguments)
        stored = store.find(arguments.run)
        run = stored.summary()
        history = list(stored.events())
        definition = None if step is None else stored.config().tasklet
    shown = history
    if step is not None:
        last = max(event.step for event in history if not event.scope)
        if not 1 <= step <= last:
            raise UsageError(f"run {run.run_id} has no step {step}: its last is {last}")
        shown, history = _select_step(history, step, definition)
        if step != last:
            run = summarise(history)
    if arguments.json:
        print_json(run)
    elif step is None:
        print_out(f"{_format_events(shown, whole=False)}\n\n{format_state(run)}")
    else:
        print_out(
            f"{_format_last_request(history)}"
            f"--- step {step} ---\n{_format_events(shown, whole=True)}\n\n"
            f"--- the run after step {step} ---\n{format_state(run)}"
        )
    return 0


def _select_step(
    history: "list[Event]", step: int, definition: "Runnable | None"
) -> "tuple[list[Event], list[Event]]":
    """Returns the step's own events, and all events up to its end."""
    from graph_nerve.core.keys import CallKey
    from graph_nerve.core.run import events_through_step
    from graph_nerve.spec.workflow import Workflow

    if isinstance(definition, Workflow) and not definition.is_list:  # Its stages interleave.
        positions = [
            position
            for position, event in enumerate(history)
            if CallKey(event.branch).parts[0].number == step
        ]
        end = max(positions, default=0) + 1
        return [history[position] for position in positions], history[:end]
    earlier = {id(event) for event in events_through_step(history, step - 1)}
    through_step = events_through_step(history, step)
    return [event for event in through_step if id(event) not in earlier], through_step


def _format_last_request(history: "list[Event]") -> str:
    from graph_nerve.core.events import ModelAsked
    from graph_nerve.core.requests import RequestHistory

    requests = RequestHistory()
    last = None
    for event in history:
        if isinstance(event, ModelAsked) and not event.scope:
            last = requests.add(event)
    return "" if last is None else f"--- request ---\n{last}\n\n"


def _format_events(shown: "list[Event]", *, whole: bool) -> str:
    from graph_nerve.views.event_lines import UnstartedCalls, format_event

    unstarted = UnstartedCalls()
    lines = []
    for event in shown:
        lines += unstarted.lines_before(event)
        lines += format_event(event, whole=whole)
    return "\n".join(text for _, text in lines)


def add_diff_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)


def diff_command(arguments: Namespace) -> int:
    from graph_nerve.runs.changes import NO_CHANGES, NOT_COVERED, diff_run
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        diff = diff_run(store.find(arguments.run))
    if diff:
        print_out(diff.replace("\r\n", "\n").removesuffix("\n"))
    else:
        print_err(NO_CHANGES)
    print_err(NOT_COVERED)
    return 0


def add_undo_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    summary = "take back only that step's changes and later ones"
    parser.add_argument("--step", type=int, metavar="N", help=summary)
    flags.add_variables(parser)


def undo_command(arguments: Namespace) -> int:
    from graph_nerve.runs.changes import undo_run
    from graph_nerve.store.runs import open_store

    variables = flags.variables_of(arguments)
    with open_store() as store:
        stored = store.find(arguments.run)
        with store.database.hold(stored.id):
            undone = undo_run(stored, arguments.step, variables)
    print_out(str(undone))
    return int(bool(undone.refused))


def add_report_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    summary = "the page (default: RUN.html), or a batch's results as .csv, .xlsx or .jsonl"
    parser.add_argument("-o", "--output", metavar="FILE", help=summary)


def report_command(arguments: Namespace) -> int:
    from graph_nerve.machine.outputs import open_output, resolve_output
    from graph_nerve.report.page import render
    from graph_nerve.runs.batch.batch import Batch
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        batch = Batch.find(store, arguments.run)
        if batch:
            from graph_nerve.cli.batch_views import report_batch

            return report_batch(batch, arguments.output)
        stored = store.find(arguments.run)
        page = render(stored)
    path = expand_user(arguments.output or f"{stored.id}.html")
    try:
        with open_output(resolve_output(path)) as file:
            file.write(page.encode())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
    print(path)
    return 0


def add_rm_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        metavar="RUN",
        help="ids; a generated id can be shortened to a unique prefix",
    )
    parser.add_argument(
        "--older-than",
        type=parse_duration,
        metavar="TIME",
        help="runs begun longer ago, such as 30d",
    )
    flags.add_filters(parser)


def rm_command(arguments: Namespace) -> int:
    from graph_nerve.runs.batch.batch import Batch
    from graph_nerve.store.database import RunIsHeld
    from graph_nerve.store.runs import open_store

    has_filter = arguments.older_than is not None or arguments.status or arguments.tasklet
    if bool(arguments.runs) == bool(has_filter):
        raise UsageError("name runs, or choose them with --older-than, --status or --tasklet")
    with open_store() as store:
        if arguments.runs:
            ids = [
                (Batch.find(store, name) or store.find(name, exactly=True)).id
                for name in arguments.runs
            ]
        else:
            ids = _choose_runs_to_remove(store, arguments)
        code = 0
        for run_id in dict.fromkeys(ids):
            try:
                batch = Batch.find(store, run_id)
                if batch:
                    batch.remove()
                else:
                    store.remove(run_id)
                print_err(f"removed {run_id}")
            except RunIsHeld as error:
                print_err(f"error: {error}")
                code = 2
        if not ids:
            print_err("no run was removed")
        store.database.shrink()
    return code


def _choose_runs_to_remove(store: "Store", arguments: Namespace) -> list[str]:
    """Returns the ids that the filters match, but for runs that are under way or paused."""
    from graph_nerve.core.run import UNDER_WAY
    from graph_nerve.runs.batch.batch import BatchSummary, list_entries

    ids = []
    for run in list_entries(store, arguments.status, arguments.tasklet):
        if run.started >= time.time() - (arguments.older_than or 0):
            continue
        if run.status in UNDER_WAY:
            print_err(f"kept {run.run_id}, which is {run.status}: cancel it first")
        elif isinstance(run, BatchSummary) and run.has_rows_beside(arguments.status):
            print_err(f"kept {run.run_id}, which has rows of another status: name it")
        elif run.status == "paused" and not arguments.status:
            print_err(f"kept {run.run_id}, which is paused: name it, or add --status paused")
        else:
            ids.append(run.run_id)
    return ids


def add_memory_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    summary = "a `memory_store`, or NAME:FOLDER for one folder's; without it, list the stores"
    add("name", nargs="?", metavar="NAME", help=summary)
    add("--delete", action="append", default=[], metavar="KEY", help="delete this memory")
    add("--clear", action="store_true", help="delete every memory of the store")
    flags.add_json(parser)


def memory_command(arguments: Namespace) -> int:
    from graph_nerve.store.memories import MemoryStore, count_memories
    from graph_nerve.store.runs import open_store

    if (arguments.delete or arguments.clear) and not arguments.name:
        raise UsageError("name the store to delete from: `graph-nerve memory` lists them")
    with open_store() as store:
        counts = count_memories(store.database)
        if not arguments.name:
            _print_entries(counts, arguments.json, "No store holds a memory yet.")
            return 0
        name = _find_store(arguments.name, counts)
        memories = MemoryStore(store.database, name)
        known = memories.read()
        for key in set(arguments.delete) - known.keys():
            hint = did_you_mean(key, known) if known else "it is empty"
            raise UsageError(f"{name} has no memory '{key}': {shorten(hint, 300)}")
        deletions = dict.fromkeys(known if arguments.clear else arguments.delete)
        if deletions:
            with store.database.transaction():
                memories.write(deletions)
            print_err(f"deleted {len(deletions)} of {len(known)} memories")
        if arguments.json or not deletions:
            others = f" These stores hold some: {', '.join(counts)}." if counts else ""
            _print_entries(memories.read(), arguments.json, f"{name} holds no memory.{others}")
    return 0


def _find_store(typed: str, stores: Collection[str]) -> str:
    """A plain name means the current folder's store, if only that one holds memories."""
    name, _, folder = typed.partition(":")
    of_folder = name_for_folder(name, Path(folder))
    if typed not in stores and (folder or of_folder in stores):
        return of_folder
    return typed


def _print_entries(entries: Mapping[str, object], as_json: bool, if_empty: str) -> None:
    if as_json:
        print_json(entries)
    elif not entries:
        print_err(if_empty)
    else:
        for key, value in entries.items():
            print_out(f"{key}: {value}".replace("\n", "\n    "))
