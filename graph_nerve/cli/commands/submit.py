"""graph-nerve submit"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graph_nerve.cli import flags
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import printable

if TYPE_CHECKING:
    from graph_nerve.core.run import Run


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_tasklet(parser)
    add("-P", "--prompt", help="the task; overrides the tasklet's")
    add("--each", type=Path, metavar="FILE", help="one run a row of variables: CSV or JSON Lines")
    add("--wait", action="store_true", help="follow until the end, and exit as `run` would")
    add("--run-id", metavar="ID", help="choose the run's id; with --each, ID-1, ID-2 and so on")
    flags.add_queue(parser)
    flags.add_options(parser)
    flags.add_json(parser)
    parser.set_defaults(record_to=None, save_to=None)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.attend import EXIT_CODES, attend, print_json
    from graph_nerve.core.lines import runs_table
    from graph_nerve.runner.follow import follow
    from graph_nerve.store.runs import open_store

    def followed(on_event: Any, ask: Any) -> "Run":
        [run_id] = _submitted(arguments)
        with open_store() as store:
            return follow(store.find(run_id), on_event)

    if arguments.wait and not arguments.each:
        return attend(arguments, followed)
    ids = []
    for run_id in _submitted(arguments):
        ids.append(run_id)
        if not (arguments.json or arguments.wait):
            print(run_id, flush=True)
    if not (arguments.json or arguments.wait):
        return 0
    with open_store() as store:
        runs = []
        if arguments.wait:
            _note(f"{len(ids)} runs are queued; they go on if you stop waiting")
        for stored in map(store.find, ids):
            runs.append(follow(stored, None) if arguments.wait else stored.summary())
            if arguments.wait:
                print(f"{len(runs)} of {len(ids)}: {stored.id} {runs[-1].status}", file=sys.stderr)
    if arguments.json:
        objects = [run.model_dump(mode="json") for run in runs]
        print_json(objects if arguments.each else objects[0])
    else:
        print(runs_table(runs))
    return max(EXIT_CODES.get(run.status, 1) for run in runs) if arguments.wait else 0


def _submitted(arguments: Namespace) -> Iterator[str]:
    from graph_nerve.runner.start import new_run_id
    from graph_nerve.runner.submit import recipe_for_workers, submit
    from graph_nerve.spec.checks import endless
    from graph_nerve.spec.load import load
    from graph_nerve.spec.rows import variable_rows

    tasklet = load(flags.tasklet_of(arguments))
    options: Any = flags.options_of(arguments)
    run_id, recipes = arguments.run_id or new_run_id(), {}
    warnings = [*tasklet.warnings, *endless(tasklet)]
    if not arguments.each:
        recipes[run_id] = recipe_for_workers(tasklet, arguments.prompt, options)
    else:
        read = {name for name, _ in tasklet.references()}
        for place, row in variable_rows(arguments.each, read, warnings):
            try:
                own = options | {"variables": options["variables"] | row}
                recipe = recipe_for_workers(tasklet, arguments.prompt, own)
            except UsageError as error:
                raise UsageError(f"{place}: {error}") from None
            recipes[f"{run_id}-{len(recipes) + 1}"] = recipe
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    return submit(recipes, arguments.queue, _note)


def _note(text: str) -> None:
    print(printable(f"note: {text}"), file=sys.stderr)
