"""graph-nerve submit"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graph_nerve.cli import exit_codes, flags
from graph_nerve.cli.printing import print_err, print_json
from graph_nerve.core.errors import UsageError

if TYPE_CHECKING:
    from graph_nerve.core.run import Run


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_tasklet(parser)
    add("-P", "--prompt", help="the task; overrides the tasklet's")
    add("--each", type=Path, metavar="FILE", help="one run a row of variables: CSV or JSON Lines")
    add("--wait", action="store_true", help="follow until the end, and exit as `run` would")
    add(
        "--run-id", type=flags.nonempty, metavar="ID", help="the run's id; with --each, ID-1 and on"
    )
    flags.add_queue(parser)
    flags.add_options(parser)
    flags.add_json(parser)
    parser.set_defaults(record_to=None, save_to=None)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.attend import attend
    from graph_nerve.runner.follow import follow
    from graph_nerve.store.runs import open_store

    def followed(on_event: Any, **unused: Any) -> "Run":
        [run_id] = _submitted(arguments)
        with open_store() as store:
            return follow(store.find(run_id), on_event)

    if arguments.wait:
        return _wait_for_all(arguments) if arguments.each else attend(arguments, followed)
    if not arguments.json:
        for run_id in _submitted(arguments):
            print(run_id, flush=True)
        return 0
    ids = list(_submitted(arguments))
    with open_store() as store:
        runs = [store.find(run_id).summary() for run_id in ids]
    print_json(runs if arguments.each else runs[0])
    return 0


def _wait_for_all(arguments: Namespace) -> int:
    from graph_nerve.core.lines import runs_table
    from graph_nerve.runner.follow import follow
    from graph_nerve.store.runs import open_store

    ids, runs = list(_submitted(arguments)), []
    _note("all are queued, and go on if you stop waiting")
    with open_store() as store:
        for run_id in ids:
            runs.append(follow(store.find(run_id), None))
            print(f"[{len(runs)}/{len(ids)}] {run_id} {runs[-1].status}", file=sys.stderr)
    if arguments.json:
        print_json(runs)
    else:
        print(runs_table(runs))
    return max(exit_codes.of_status(run.status) for run in runs)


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
        _note(f"the last id is {run_id}-{len(recipes)}; to repeat this, add --run-id {run_id}")
    for warning in warnings:
        print_err(f"warning: {warning}")
    return submit(recipes, arguments.queue, _note)


def _note(text: str) -> None:
    print_err(f"note: {text}")
