"""graph-nerve run --each"""

import gc
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from graph_nerve.cli import exit_codes, flags
from graph_nerve.cli.files import require_writable, write
from graph_nerve.cli.inputs import read_prompt
from graph_nerve.cli.printing import print_err, print_json, print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import make_encodable, shorten
from graph_nerve.runner.batch import Batch, BatchRow
from graph_nerve.runner.options import Options
from graph_nerve.spec.checks import endless_warnings
from graph_nerve.spec.rows import JSON_LINES
from graph_nerve.spec.workflow import Runnable
from graph_nerve.views.results import format_csv, format_json_lines

MAX_CONCURRENCY = 200


def run_batch(tasklet: Runnable, arguments: Namespace) -> int:
    concurrency = 1 if arguments.concurrency is None else arguments.concurrency
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise UsageError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}")
    if arguments.save_to or arguments.record_to:
        raise UsageError("--save-to and --record-to follow one run: with --each, use -o")
    options, name = Options.of(flags.options_of(arguments)), arguments.run_id or "row"
    batch = Batch(arguments.each, tasklet, read_prompt(arguments), name, options)
    output = _check_output(arguments.output, arguments.each) if arguments.output else None
    for warning in (*tasklet.warnings, *endless_warnings(tasklet), *batch.warnings):
        print_err(f"warning: {warning}")
    if done := len(batch.rows) - len(batch.unfinished):
        cure = "to do them again, add --run-id with a new name"
        print_err(f"note: {done} of {len(batch.rows)} rows were finished before: {cure}")
    gc.freeze()  # Else every full collection walks all that has been imported.
    try:
        with _show_progress(batch, done) as report:
            batch.run(concurrency, report)
    finally:
        _write_results(batch, output, as_json=arguments.json)
        counts = Counter(row.run.status for row in batch.rows)
        print_err(", ".join(f"{count} {status}" for status, count in counts.most_common()))
        if counts["paused"]:
            print_err("to answer a paused row: graph-nerve resume RUN --approve (or --deny, or -P)")
        if batch.unfinished:
            print_err("the same command goes on with the unfinished rows")
    return max(exit_codes.of_status(row.run.status) for row in batch.rows)


def _check_output(name: str, source: Path) -> Path:
    if not name.lower().endswith((".csv", *JSON_LINES)):
        raise UsageError(f"-o {name}: end its name in .csv or .jsonl")
    if os.path.realpath(name) == os.path.realpath(source):
        raise UsageError(f"-o {name} would replace the input: choose another name")
    return require_writable(name)


def _write_results(batch: Batch, output: Path | None, *, as_json: bool) -> None:
    rows = [(row.cells, row.run) for row in batch.rows]
    if output and output.suffix.lower() in JSON_LINES:
        write(output, "w", make_encodable(format_json_lines(rows)))
    elif output:  # Without the BOM, Excel takes it for another encoding.
        write(output, "w", "\ufeff" + make_encodable(format_csv(rows)))
    if as_json:
        print_json([run for _, run in rows])
    elif not output:
        print_out(format_csv(rows).replace("\r\n", "\n").rstrip("\n"))


@contextmanager
def _show_progress(batch: Batch, done: int) -> Iterator[Callable[[BatchRow], None]]:
    """Draws a bar in a terminal, and names the rows that did not complete. A log gets every row."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    is_terminal, total = sys.stderr.isatty(), len(batch.rows)
    columns = BarColumn(), MofNCompleteColumn(), "rows,", TimeRemainingColumn(), "left"
    progress = Progress(*columns, console=Console(stderr=True), transient=True)
    bar = progress.add_task("", total=total, completed=done)

    def report(row: BatchRow) -> None:
        nonlocal done
        done, run = done + 1, row.run
        progress.advance(bar)
        if run.reason or not is_terminal:
            reason = f": {shorten(' '.join(str(run.reason).split()), 200)}" if run.reason else ""
            print_err(f"[{done}/{total}] {run.run_id} {run.status}{reason}")

    with progress if is_terminal else nullcontext():
        yield report
