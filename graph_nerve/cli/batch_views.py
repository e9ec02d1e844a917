"""A stored batch at the command line: `show`, `report`, and the file that `-o` names."""

import tempfile
from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from graph_nerve.cli.files import require_writable
from graph_nerve.cli.printing import print_json, print_note, print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import shorten
from graph_nerve.machine.outputs import open_output, resolve_output
from graph_nerve.machine.paths import expand_user, real_path
from graph_nerve.runs.batch.batch import Batch, format_counts
from graph_nerve.runs.batch.results_file import SUFFIXES, write_results
from graph_nerve.views.summaries import format_generator, suggest_command
from graph_nerve.views.text import format_table, format_usage

_ROWS_SHOWN = 50


class ResultsFile(NamedTuple):
    """Where the results go, with links resolved, and the suffix that chooses their format."""

    path: Path
    suffix: str


def check_output(name: str, source: Path) -> ResultsFile:
    if not name.lower().endswith(SUFFIXES):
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


def show_batch(batch: Batch, arguments: Namespace) -> int:
    """Prints how the batch stands, and the rows that need a look."""
    if arguments.step is not None:
        raise UsageError("a batch has no steps: give --step the id of a row's run")
    summary = batch.summary()
    if arguments.json:
        print_json(summary)
        return 0
    facts = {
        "batch:": f"{batch.id}: {summary.tasklet} on {format_generator(summary)}",
        "status:": f"{summary.status} ({format_usage(summary.usage)})",
        "input:": summary.source,
        "results:": summary.output,
        "round:": summary.round,
        "rows:": format_counts(summary.counts),
        "actions:": summary.actions_text,
        "to go on:": suggest_command(summary) if summary.status != "limit" else None,
    }
    print_out(format_table([(name, value) for name, value in facts.items() if value]))
    notable = (row for row in batch.rows() if (row.begun or not row.can_run) and row.run.reason)
    lines = [
        (row.line, row.status, row.run.run_id, shorten(" ".join(str(row.run.reason).split()), 200))
        for row in islice(notable, _ROWS_SHOWN)
    ]
    if lines:
        print_out("\n" + format_table([("ROW", "STATUS", "RUN", "REASON"), *lines]))
    if next(notable, None):
        print_out(f"These are the first {_ROWS_SHOWN}. `graph-nerve report {batch.id}` has all.")
    return 0


def report_batch(batch: Batch, name: str | None) -> int:
    """Writes the batch's page, or its results if the name is that of a table."""
    from graph_nerve.report.batch_page import render_batch

    name = name or f"{batch.id}.html"
    try:
        if name.lower().endswith(SUFFIXES):
            output = check_output(name, Path(batch.recipe.source))
            with open_output(output.path) as file:
                note = write_results(batch.results(), output.suffix, file)
            if note:
                print_note(note)
        else:
            with open_output(resolve_output(name)) as file:
                file.writelines(text.encode() for text in render_batch(batch))
    except OSError as error:
        raise UsageError(f"can't write {name}: {error.strerror}") from None
    print(expand_user(name))
    return 0
