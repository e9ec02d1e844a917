"""Writing a batch's results as a CSV file, a workbook or JSON Lines."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

from graph_nerve.core.errors import SetupError
from graph_nerve.documents.tables.rows import JSON_LINES
from graph_nerve.machine.outputs import open_output
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.redo import end_round
from graph_nerve.store.batches import batch_of
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.runs import open_store
from graph_nerve.views.results import Results, format_csv, format_json_lines

SUFFIXES = (".csv", ".xlsx", *JSON_LINES)


def write_results(results: Results, suffix: str, file: IO[bytes]) -> str | None:
    """Writes the format that the suffix names. Returns a note for the user, if one is due."""
    if suffix == ".xlsx":
        from graph_nerve.documents.tables.results_workbook import LONG_CELLS, write_workbook

        count = write_workbook(results, file)
        if count:
            return f"texts too long for a cell are whole in the sheet '{LONG_CELLS}': {count}"
        return None
    lines: Iterable[str] = format_json_lines(results)
    if suffix not in JSON_LINES:  # Without the BOM, Excel takes it for another encoding.
        lines = chain("\ufeff", format_csv(results))
    file.writelines(line.encode(errors="backslashreplace") for line in lines)
    return None


def save_results(batch: Batch) -> str | None:
    """Replaces a held batch's file in one step, so it is always the old or the whole new one."""
    recipe = batch.recipe
    assert recipe.output
    path = Path(recipe.output)
    try:
        with open_output(path) as file:
            note = write_results(batch.results(), recipe.output_suffix, file)
    except OSError as error:
        cure = "the runs are stored, so mend that and give the same command again"
        raise SetupError(f"can't write {path} ({error.strerror}): {cure}") from None
    recipe.output_digest = _digest_file(path)
    batch.save()
    return note


def update_results(batch: Batch) -> str | None:
    """Works like `save_results`, but spares a file that has changed since the batch wrote it."""
    recipe = batch.recipe
    assert recipe.output
    if _digest_file(Path(recipe.output)) not in ("", recipe.output_digest):
        cure = f"`graph-nerve report {batch.id} -o FILE{recipe.output_suffix}` writes the results"
        return f"{recipe.output} has changed since the batch wrote it, so it is left alone: {cure}"
    return save_results(batch)


def update_results_of(run_id: str) -> str | None:
    """Brings a batch's file up to date once one of its runs has gone on by itself."""
    with open_store() as store, suppress(RunIsHeld):  # Its holder writes the file at the end.
        stored = batch_of(store.database, run_id)
        if stored:
            with store.database.hold(stored.id):
                batch = Batch.open(stored)
                end_round(batch)
                output = batch.recipe.output
                if output and Path(output).is_file():
                    try:
                        return update_results(batch) or f"the row is updated in {output}"
                    except SetupError as error:
                        return str(error)
    return None


def _digest_file(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
