"""A batch at the command line: `run --each` and `submit --each`, with their progress."""

import gc
import json
import signal
import sys
import tempfile
import textwrap
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from graph_nerve.cli import exit_codes, flags
from graph_nerve.cli.files import require_writable
from graph_nerve.cli.inputs import read_prompt, refuse_unread_input
from graph_nerve.cli.printing import print_err, print_note, print_out
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import shorten
from graph_nerve.core.usage import Usage
from graph_nerve.documents.tables.rows import JSON_LINES
from graph_nerve.machine.outputs import open_output, resolve_output
from graph_nerve.machine.paths import real_path
from graph_nerve.runs.batch.local import Batch, is_unfinished
from graph_nerve.runs.batch.plan import Plan
from graph_nerve.runs.batch.source import Row, Source
from graph_nerve.runs.options import Options, new_config
from graph_nerve.runs.queue.follow import follow
from graph_nerve.runs.start import new_run_id
from graph_nerve.runs.untrusted import Configure
from graph_nerve.spec.checks import endless_warnings
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.runs import open_store
from graph_nerve.views.results import Results, format_csv, format_json_lines
from graph_nerve.views.summaries import format_runs
from graph_nerve.views.text import format_cost

MAX_CONCURRENCY = 200


class ResultsFile(NamedTuple):
    """Where the results go, with links resolved, and the suffix that chooses their format."""

    path: Path
    suffix: str


def check_output(name: str, source: Path) -> ResultsFile:
    if not name.lower().endswith((".csv", ".xlsx", *JSON_LINES)):
        raise UsageError(f"-o {name}: end its name in .csv, .xlsx or .jsonl")
    if real_path(Path(), name) == real_path(source):
        raise UsageError(f"-o {name} would replace the input: choose another name")
    try:
        path = resolve_output(name)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"can't write {name}: {error.strerror}") from None
    if path.exists():
        path = require_writable(name)
    return ResultsFile(path, Path(name).suffix.lower())


def _write_file(results: Results, output: ResultsFile) -> None:
    """Replaces the file in one step, so it is always the old one or the whole new one."""
    try:
        with open_output(output.path) as file:
            _write_format(results, output.suffix, file)
    except OSError as error:
        cure = "the runs are stored, so mend that and give the same command again"
        raise SetupError(f"can't write {output.path} ({error.strerror}): {cure}") from None


def _write_format(results: Results, suffix: str, file: IO[bytes]) -> None:
    if suffix == ".xlsx":
        from graph_nerve.documents.tables.results_workbook import LONG_CELLS, write_workbook

        count = write_workbook(results, file)
        if count:
            print_note(f"texts too long for a cell are whole in the sheet '{LONG_CELLS}': {count}")
        return
    lines: Iterable[str] = format_json_lines(results)
    if suffix not in JSON_LINES:  # Without the BOM, Excel takes it for another encoding.
        lines = chain("\ufeff", format_csv(results))
    file.writelines(line.encode(errors="backslashreplace") for line in lines)


def run_batch(tasklet: Runnable, arguments: Namespace) -> int:
    concurrency = 1 if arguments.concurrency is None else arguments.concurrency
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise UsageError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}")
    if arguments.save_to or arguments.record_to:
        raise UsageError("--save-to and --record-to follow one run: with --each, use -o")
    output = check_output(arguments.output, arguments.each) if arguments.output else None
    with closing(_make_plan(tasklet, arguments, new_config, output and output.path)) as plan:
        batch = Batch(plan, arguments.run_id or "row")
        _warn(plan)
        progress = BatchProgress(plan)
        _note_what_is_left(progress, arguments.max_cost)
        gc.freeze()  # Else every full collection walks all that has been imported.
        with _put_off_signals(batch.interrupt):
            try:
                with progress.show():
                    batch.run(concurrency, progress.report)
            finally:
                _write_results(plan, output, as_json=arguments.json)
                code = _sum_up(plan)
    return code


def submit_batch(tasklet: Runnable, arguments: Namespace) -> int:
    from graph_nerve.runs.batch.queued import QueuedBatch
    from graph_nerve.runs.queue.submit import config_for_workers

    name = arguments.run_id or new_run_id()
    with closing(_make_plan(tasklet, arguments, config_for_workers)) as plan:
        batch = QueuedBatch(plan, name)
        print_note(f"the ids begin with {name}-; to repeat this, add --run-id {name}")
        _warn(plan)
        try:
            for run_id in batch.submit(arguments.queue, print_note):
                if not (arguments.wait or arguments.json):
                    print(run_id, flush=True)
        finally:
            for row in plan:
                if row.problem:
                    print_err(f"failed: {row.run.reason}")
        if arguments.wait or arguments.json:
            _look_up_runs(plan, wait=arguments.wait)
        if arguments.json:
            _print_json(plan)
        elif arguments.wait:
            print(format_runs([row.run for row in plan if not row.problem]))
        ended = (row.run for row in plan if arguments.wait or row.problem)
        return max((exit_codes.of_run(run) for run in ended), default=0)


def _note_what_is_left(progress: "BatchProgress", max_cost: str | None) -> None:
    done = progress.finished_before
    if done:
        cure = "to do them again, add --run-id with a new name"
        print_note(f"{done} of {progress.total} rows were finished before: {cure}")
    if max_cost:
        left = progress.total - done
        most = format_cost(float(max_cost) * left)
        print_note(f"--max-cost applies to each row: {left} rows may cost up to {most}")


def _look_up_runs(plan: Plan, *, wait: bool) -> None:
    total = sum(not row.problem for row in plan)
    if wait:
        print_note("the runs are queued, and go on if you stop waiting")
    with open_store() as store:
        for number, row in enumerate((row for row in plan if not row.problem), 1):
            stored = store.find(row.run)
            row.run = follow(stored, None) if wait else stored.summary()
            plan.save(row)
            if wait:
                print_err(f"[{number}/{total}] {stored.id} {row.run.status}")


def _make_plan(
    tasklet: Runnable, arguments: Namespace, configure: Configure, output: Path | None = None
) -> Plan:
    source = Source(arguments.each, arguments.sheet, arguments.encoding, arguments.limit, output)
    options = Options.of(flags.options_of(arguments))
    prompt = read_prompt(arguments)
    refuse_unread_input(arguments)
    return Plan(source, tasklet, prompt, options, configure)


def _warn(plan: Plan) -> None:
    for warning in (*plan.tasklet.warnings, *endless_warnings(plan.tasklet), *plan.warnings):
        print_err(f"warning: {warning}")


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


def _write_results(plan: Plan, output: ResultsFile | None, *, as_json: bool) -> None:
    schema = getattr(plan.tasklet, "output", None)
    results = Results(plan.columns, schema, ((row.cells, row.run) for row in plan))
    if output:
        _write_file(results, output)
    if as_json:
        _print_json(plan)
    elif not output:
        for line in format_csv(results):
            print_out(line.removesuffix("\r\n"))


def _print_json(plan: Plan) -> None:
    """Prints the list of runs, one run at a time."""
    for row in plan:
        text = json.dumps(row.run.model_dump(), indent=2, default=str)
        print("[" if row.number == 1 else ",", textwrap.indent(text, "  "), sep="\n", end="")
    print("\n]")


def _sum_up(plan: Plan) -> int:
    """Says how the rows ended, and returns the exit code."""
    counts = Counter(row.run.status for row in plan)
    spent = sum((row.run.usage for row in plan), Usage())
    facts = [f"{count} {status}" for status, count in counts.most_common()]
    if spent.cost:
        facts.append(f"cost {format_cost(spent.cost)}")
    print_err(", ".join(facts))
    gated = sum(row.run.failed_gate for row in plan)
    if gated:
        print_err(f"{gated} failed the gate")
    if counts["paused"]:
        print_err("to answer a paused row: graph-nerve resume RUN --approve (or --deny, or -P)")
    if any(map(is_unfinished, plan)):
        mended = ""
        if counts["failed"] or counts["limit"]:
            mended = ", with the cause mended or the limit raised,"
        print_err(f"the same command{mended} goes on with the unfinished rows")
    return max(exit_codes.of_run(row.run) for row in plan)


class BatchProgress:
    """Draws a bar in a terminal, and names the rows that did not complete. A log gets every row."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.total = 0
        self.finished_before = 0
        self._done = 0
        self._failed = 0
        self._unpriced = 0
        self._cost = 0.0
        columns = BarColumn(), TextColumn("{task.description},"), TimeRemainingColumn(), "left"
        # A row may take minutes, and the default period would then hold too few to tell a speed.
        self._bar = Progress(
            *columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600
        )
        for row in rows:
            self.total += 1
            self._charge(row.run, 1)
            if not is_unfinished(row):
                self._count(row.run)
                if not row.problem:
                    self.finished_before += 1
            if row.problem:
                print_err(f"failed: {row.run.reason}")
        self._task = self._bar.add_task(self._describe(), total=self.total, completed=self._done)

    @contextmanager
    def show(self) -> Iterator[None]:
        with self._bar if sys.stderr.isatty() else nullcontext():
            yield

    def report(self, before: RunSummary, row: Row) -> None:
        run = row.run
        self._charge(before, -1)
        self._charge(run, 1)
        self._count(run)
        self._bar.update(self._task, advance=1, description=self._describe())
        if run.reason or not sys.stderr.isatty():
            reason = f": {shorten(' '.join(run.reason.split()), 200)}" if run.reason else ""
            # A row with no run is named by its reason.
            which = f"{row.place} ({run.run_id}) " if run.run_id else ""
            print_err(f"[{self._done}/{self.total}] {which}{run.status}{reason}")

    def _count(self, run: RunSummary) -> None:
        self._done += 1
        if run.status not in ("complete", "paused", "interrupted"):
            self._failed += 1

    def _charge(self, run: RunSummary, sign: int) -> None:
        """Adds the run's cost to the total, or with a `sign` of -1 takes it off."""
        if run.usage.cost is None:
            self._unpriced += sign
        else:
            self._cost += sign * run.usage.cost

    def _describe(self) -> str:
        decimals = 2 if self._cost >= 1 else 4
        cost = f"${abs(self._cost):.{decimals}f}"
        if self._unpriced:
            cost = f"over {cost}" if self._cost else "cost unknown"
        return f"{self._done}/{self.total} done, {self._failed} failed, {cost}"
