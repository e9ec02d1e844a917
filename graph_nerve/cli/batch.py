"""Running a batch from the command line: `run --each`, `submit --each` and `resume`."""

import gc
import json
import signal
import textwrap
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path

from graph_nerve.cli import exit_codes, flags
from graph_nerve.cli.batch_outlook import describe_score, describe_used_up, estimate_rest
from graph_nerve.cli.batch_progress import BatchProgress
from graph_nerve.cli.batch_views import check_output
from graph_nerve.cli.inputs import read_prompt, refuse_unread_input
from graph_nerve.cli.printing import print_err, print_note, print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import UNDER_WAY
from graph_nerve.runs.batch.adoption import count_outdated_runs
from graph_nerve.runs.batch.batch import Batch, BatchSummary, format_counts
from graph_nerve.runs.batch.earlier_runs import settle_finished_rows
from graph_nerve.runs.batch.identity import has_actions
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.local import LocalRunner, choose_concurrency
from graph_nerve.runs.batch.plan import Plan
from graph_nerve.runs.batch.redo import Redo, begin_round, end_round, end_round_of_workers
from graph_nerve.runs.batch.results_file import save_results, update_results
from graph_nerve.runs.batch.source import Source
from graph_nerve.runs.options import Options
from graph_nerve.runs.queue.follow import follow
from graph_nerve.spec.checks import endless_warnings
from graph_nerve.store.batches import StoredBatch
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.results import format_csv
from graph_nerve.views.summaries import format_runs
from graph_nerve.views.text import format_cost, format_count

MAX_CONCURRENCY = 200
_NOTHING_RAN = 2


def run_batch(tasklet_name: str, arguments: Namespace) -> int:
    concurrency = arguments.concurrency
    if concurrency is not None and not 1 <= concurrency <= MAX_CONCURRENCY:
        raise UsageError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}")
    if arguments.save_to or arguments.record_to:
        raise UsageError("--save-to and --record-to follow one run: with --each, use -o")
    output = check_output(arguments.output, arguments.each) if arguments.output else None
    with _open_batch(tasklet_name, arguments, output and output.path) as (batch, job):
        progress = BatchProgress(batch)
        left = progress.new + progress.stopped
        batch.recipe.concurrency = concurrency or choose_concurrency(job, left)
        if output:
            batch.recipe.output, batch.recipe.output_suffix = str(output.path), output.suffix
        batch.save()
        is_repeat = _announce(batch, job, progress, arguments)
        write = save_results if output else None
        code = _run_here(batch, job, progress, write, as_json=arguments.json)
    return _NOTHING_RAN if is_repeat else code


def submit_batch(tasklet_name: str, arguments: Namespace) -> int:
    from graph_nerve.runs.batch.queued import queue_rows

    with _open_batch(tasklet_name, arguments, queue=arguments.queue) as (held, job):
        is_repeat = _announce(held, job, BatchProgress(held), arguments)
        queue_rows(held, job, print_note)
        held.recipe.is_left_to_workers = not arguments.wait
        held.save()
    with open_store() as store:  # Others may cancel the batch or answer its rows from here on.
        batch = Batch.open(StoredBatch(store.database, held.id))
        code = _tell_of_queued(batch, wait=arguments.wait, as_json=arguments.json)
    return _NOTHING_RAN if is_repeat else code


def resume_batch(batch: Batch, arguments: Namespace) -> int:
    """Goes on with a batch as it is stored. Neither its tasklet nor its input is read again."""
    if arguments.approve is not None or arguments.call or arguments.prompt:
        cure = f"answer a row's run, which `graph-nerve show {batch.id}` lists, or pass --yes"
        raise UsageError(f"a batch takes no answer: {cure}")
    if arguments.save_to or arguments.record_to:
        raise UsageError("--save-to and --record-to follow one run, and this is a batch")
    with batch.hold():
        batch = Batch.open(batch.stored)  # It may have changed before we held it.
        job = Job.restore(batch.recipe, Options.of(flags.options_of(arguments)))
        batch.mask = batch.recipe.read_config().mask(job.options.variables)
        batch.save()
        batch.stored.set_cancelled(False)
        settle_finished_rows(batch, job)
        if not batch.recipe.queue:
            write = update_results if batch.recipe.output else None
            return _run_here(batch, job, BatchProgress(batch), write, as_json=arguments.json)
        from graph_nerve.runs.batch.queued import queue_rows

        queue_rows(batch, job, print_note)
    return _tell_of_queued(batch, wait=True, as_json=arguments.json)


@contextmanager
def _open_batch(
    tasklet_name: str, arguments: Namespace, output: Path | None = None, queue: str | None = None
) -> Iterator[tuple[Batch, Job]]:
    """Reads the input, and yields its batch, stored and held."""
    redo = None if arguments.redo is None else Redo.parse(arguments.redo)
    source = Source(
        arguments.each,
        sheet=arguments.sheet,
        encoding=arguments.encoding,
        limit=arguments.limit,
        output=output,
        all_rows=bool(arguments.all_rows),
        expect=arguments.expect or (),
    )
    options = Options.of(flags.options_of(arguments))
    prompt = read_prompt(arguments)
    refuse_unread_input(arguments)
    plan = Plan(tasklet_name, source, prompt, options, name=arguments.run_id, queue=queue)
    with closing(plan):
        tasklet = plan.job.tasklet
        for warning in (*tasklet.warnings, *endless_warnings(tasklet), *plan.warnings):
            print_err(f"warning: {warning}")
        for row in plan.bad_rows():
            if row.problem:
                print_err(f"failed: {row.run.reason}")
        if queue:
            from graph_nerve.runs.queue.temporal import require_shared_store

            require_shared_store()
        with open_store() as store, ExitStack() as held:
            end_round_of_workers(StoredBatch(store.database, plan.id))
            batch = held.enter_context(plan.save(store))
            if plan.adopted:
                print_note(f"rows that an earlier release began are taken up: {plan.adopted}")
            if outdated := count_outdated_runs(batch, plan.job):
                print_err(
                    f"warning: an earlier release ran {outdated} rows with another version "
                    f"of {tasklet.name}. They are not taken up, so any that are in this input "
                    "run and are paid for again. `graph-nerve runs` lists the earlier ones"
                )
            if redo and not begin_round(batch, redo):
                print_note(f"the last --redo {redo.text} is not through, so that round goes on")
            if replaced := batch.cancel_replaced():
                print_note(f"waiting runs whose rows have changed are cancelled: {replaced}")
            settle_finished_rows(batch, plan.job)
            yield batch, plan.job


def _announce(batch: Batch, job: Job, progress: BatchProgress, arguments: Namespace) -> bool:
    """Says what is to be done. Returns whether that is nothing, though actions were expected."""
    new, done, total = progress.new, progress.finished_before, progress.total
    facts = [f"{new} of {total} rows {'is' if new == 1 else 'are'} new"]
    if progress.stopped:
        facts.append(f"{progress.stopped} stopped before their end, and go on")
    if done:
        facts.append(f"{done} of {total} rows were finished before")
    print_note(f"{batch.id}: {'; '.join(facts)}")
    left = new + progress.stopped
    if left or not done or arguments.redo:
        return False
    made = f"{datetime.fromtimestamp(progress.last_finished):%Y-%m-%d %H:%M}"
    print_note(f"nothing runs: the results are from {made}; for new ones, add --redo all")
    is_judged_anew = arguments.fail_if or batch.new_gate
    return has_actions(job.tasklet) and not is_judged_anew and done == total


def _run_here(
    batch: Batch,
    job: Job,
    progress: BatchProgress,
    write: Callable[[Batch], str | None] | None,
    *,
    as_json: bool,
) -> int:
    """Runs the rows, and gives the results to `write`, or prints them, however the batch ends."""
    runner = LocalRunner(batch, job)
    gc.freeze()  # Else every full collection walks all that has been imported.
    with _put_off_signals(runner.interrupt):
        try:
            with progress.show():
                runner.run(progress.report)
        finally:
            note = write and write(batch)
            if note:
                print_note(note)
            if as_json:
                _print_json(batch)
            elif not write:
                for line in format_csv(batch.results()):
                    print_out(line.removesuffix("\r\n"))
            end_round(batch)
            code = _sum_up(batch)
    return code


def _tell_of_queued(batch: Batch, *, wait: bool, as_json: bool) -> int:
    """Prints the runs of a submitted batch. With `wait`, it does so once they have stopped."""
    if wait:
        _wait_for_rows(batch)
        end_round(batch)
    if as_json:
        _print_json(batch)
    elif wait:
        print(format_runs([row.begun for row in batch.rows_in_limit() if row.begun]))
    else:
        for row in batch.rows_in_limit():
            if row.begun:
                print(row.run_id, flush=True)
    if wait:
        return _sum_up(batch)
    return max(exit_codes.of_run(row.run) if row.problem else 0 for row in batch.rows_in_limit())


def _wait_for_rows(batch: Batch) -> None:
    print_note("the runs are queued, and go on if you stop waiting")
    total = sum(bool(row.begun) for row in batch.rows_in_limit())
    runs = (row.begun for row in batch.rows_in_limit() if row.begun)
    for number, run in enumerate(runs, 1):
        if run.status in UNDER_WAY:
            run = follow(StoredRun(batch.stored.database, run.run_id), None)
        print_err(f"[{number}/{total}] {run.run_id} {run.status}")


@contextmanager
def _put_off_signals(react: Callable[[], None]) -> Iterator[None]:
    """Calls `react` on each Ctrl-C or SIGTERM, and raises the first only when the block is done."""
    caught: list[int] = []

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        react()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])


def _print_json(batch: Batch) -> None:
    """Prints the list of runs, one run at a time."""
    for number, row in enumerate(batch.shown_rows(), 1):
        text = json.dumps(row.shown_run.model_dump(warnings=False), indent=2, default=str)
        print("[" if number == 1 else ",", textwrap.indent(text, "  "), sep="\n", end="")
    print("\n]")


def _describe_actions(summary: BatchSummary, idle: int) -> Iterator[str]:
    """`idle` is the number of rows that are complete with no action, which a sum would hide."""
    if summary.actions:
        yield f"over all rows: {summary.actions_text}"
        if idle and summary.actions.ran:
            yield f"{format_count(idle, 'complete row')} ran no action"


def _sum_up(batch: Batch) -> int:
    """Says how the rows ended, and returns the exit code."""
    counts: Counter[str] = Counter()
    code, gated, idle, has_unfinished = 0, 0, 0, False
    is_cancelled = batch.stored.is_cancelled()
    for row in batch.rows_in_limit():
        counts[row.status] += 1
        if row.begun or batch.is_chosen(row):
            run = row.run
            code = max(code, exit_codes.of_run(run))
            gated += run.failed_gate
            if run.status == "complete" and run.actions and not run.actions.ran:
                idle += 1
            has_unfinished = has_unfinished or row.is_unfinished
    summary = batch.summary()
    cost = summary.usage.cost
    print_err(format_counts(counts) + (f", cost {format_cost(cost)}" if cost else ""))
    for line in _describe_actions(summary, idle):
        print_err(line)
    if gated:
        print_err(f"{gated} failed the gate")
    for line in describe_score(batch):
        print_err(line)
    is_used_up = has_unfinished and batch.recipe.used_up
    if is_used_up or batch.recipe.last_row:
        for line in estimate_rest(batch):
            print_err(line)
    if counts["paused"]:
        print_err("to answer a paused row, give `graph-nerve resume RUN` --approve, --deny or -P")
    if is_used_up:
        for line in describe_used_up(batch):
            print_err(line)
    elif has_unfinished:
        mended = ""
        if counts["failed"] or counts["limit"]:
            mended = ", with the cause mended or the limit raised,"
        command = "the same command"
        if batch.recipe.only_redo and not batch.recipe.redo:
            command = "the command without --redo"
        print_err(f"{command}{mended} goes on with the unfinished rows")
    return exit_codes.of_status("cancelled") if is_cancelled and has_unfinished else code
