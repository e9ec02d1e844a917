"""The commands of the queue: submit, worker and cancel."""

import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_json, print_log, print_note
from graph_nerve.core.errors import UsageError

if TYPE_CHECKING:
    from graph_nerve.core.run import RunSummary


def add_submit_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_tasklet(parser)
    flags.add_message(parser, "the task, which overrides the tasklet's")
    flags.add_each(parser)
    add("--wait", action="store_true", help="follow until the end, and exit as `run` would")
    add("--run-id", type=flags.nonempty, metavar="ID", help="the run's id; with --each, as for run")
    flags.add_queue(parser)
    flags.add_options(parser)
    flags.add_json(parser)
    parser.set_defaults(record_to=None, save_to=None)


def submit_command(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run
    from graph_nerve.runs.queue.follow import follow
    from graph_nerve.store.runs import open_store

    if arguments.each:
        from graph_nerve.cli.batch import submit_batch

        return submit_batch(flags.tasklet_of(arguments), arguments)
    flags.refuse_batch_flags(arguments)

    def work(on_event: Any, **unused: Any) -> "RunSummary":
        run_id = _submit_run(arguments)
        with open_store() as store:
            return follow(store.find(run_id), on_event)

    if arguments.wait:
        return watch_run(arguments, work)
    run_id = _submit_run(arguments)
    if arguments.json:
        with open_store() as store:
            print_json(store.find(run_id).summary())
    else:
        print(run_id, flush=True)
    return 0


def _submit_run(arguments: Namespace) -> str:
    from graph_nerve.cli.inputs import read_prompt, read_stdin_variable, refuse_unread_input
    from graph_nerve.runs.options import Options
    from graph_nerve.runs.queue.submit import config_for_workers, submit
    from graph_nerve.runs.start import new_run_id
    from graph_nerve.spec.checks import endless_warnings
    from graph_nerve.spec.load import load

    tasklet = load(flags.tasklet_of(arguments))
    keywords = flags.options_of(arguments)
    prompt = read_prompt(arguments)
    read_stdin_variable(tasklet, arguments, keywords["variables"])
    refuse_unread_input(arguments)
    options = Options.of(keywords)
    configs = {arguments.run_id or new_run_id(): config_for_workers(tasklet, prompt, options)}
    for warning in (*tasklet.warnings, *endless_warnings(tasklet)):
        print_err(f"warning: {warning}")
    [run_id] = submit(configs, options.attach, arguments.queue, print_note)
    return run_id


def add_worker_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=int, default=8, metavar="N", help="runs at once (default: 8)")
    flags.add_grace(parser)
    flags.add_queue(parser)
    flags.add_env_file(parser)


def worker_command(arguments: Namespace) -> int:
    if arguments.concurrency < 1:
        raise UsageError("--concurrency must be 1 or more")
    import asyncio

    from graph_nerve.server.worker.serve import WorkerProcess

    worker = WorkerProcess(arguments.queue, arguments.concurrency, print_log)
    have_all_stopped = asyncio.run(worker.serve(arguments.grace))
    if not have_all_stopped:
        os._exit(0)  # A normal exit would wait for the stuck runs. To them this is a crash.
    return 0


def add_cancel_arguments(parser: ArgumentParser) -> None:
    flags.add_run_ids(parser)


def cancel_command(arguments: Namespace) -> int:
    from graph_nerve.core.run import UNDER_WAY
    from graph_nerve.runs.batch.batch import Batch
    from graph_nerve.runs.queue.follow import cancel_all
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        named = [Batch.find(store, name) or store.find(name) for name in arguments.runs]
        runs = cancel_all([entry for entry in named if not isinstance(entry, Batch)])
        runs += [entry.cancel() for entry in named if isinstance(entry, Batch)]
    for run in runs:
        outcome = f"{run.status}: {run.reason}" if run.reason else run.status
        if run.status in UNDER_WAY:
            outcome = "not stopped yet: it will be when its process answers"
        elif run.status != "cancelled":
            outcome = f"had ended as {outcome}"
        print_err(f"run {run.run_id}: {outcome}")
    return int(any(run.status != "cancelled" for run in runs))
