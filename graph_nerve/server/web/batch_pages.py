"""A batch's screen, and its results as a file."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, urlencode

from starlette.responses import Response

from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.results_file import write_results
from graph_nerve.runs.batch.row import Row, has_ended_badly
from graph_nerve.server.batches import without_folder
from graph_nerve.server.web.run_list import describe_batch
from graph_nerve.store.listing import OUTCOMES, UNSUCCESSFUL, expand_outcome, outcome_of
from graph_nerve.store.words import split_search, words_of

_SHOWN = 100
_SUFFIXES = (".xlsx", ".csv", ".jsonl")


@dataclass(frozen=True)
class Line:
    """A row, as the screen shows it."""

    row: Row
    outcome: str
    cells: str
    said: str
    """Its result, or why it has none."""

    @property
    def may_be_redone(self) -> bool:
        return self.row.can_run and self.outcome in expand_outcome(UNSUCCESSFUL)


def describe_screen(batch: Batch, query: Mapping[str, str]) -> dict[str, Any]:
    """Returns what `batch.html` shows."""
    chosen = {name: query.get(name, "").strip() for name in ("q", "status")}
    after = query.get("after", "0")
    if not (after.isascii() and after.isdigit() and len(after) < 10):
        raise UsageError("'after' is the number of a row: start without it")
    lines = list(islice(_find_lines(batch, chosen, int(after)), _SHOWN + 1))
    later = None
    if len(lines) > _SHOWN:
        later = urlencode({**chosen, "after": lines[_SHOWN - 1].row.number})
    entry, upload = describe_batch(batch), batch.stored.upload()
    notes = [*(upload.notes if upload else ()), batch.recipe.used_up]
    failed, left, bad = 0, 0, 0
    if entry.run.status != "running":
        for row in batch.rows_in_limit():
            if row.begun:
                failed += has_ended_badly(row.begun)
            elif row.can_run:
                left += 1
            else:
                bad += row.run.status == "failed"
    return {
        "entry": entry,
        "round": batch.recipe.round,
        "notes": [without_folder(note, batch.id) for note in notes if note],
        "failed": failed,
        "left": left,
        "bad": bad,
        "lines": lines[:_SHOWN],
        "later": later,
        "chosen": chosen,
        "outcomes": OUTCOMES,
        "suffixes": _SUFFIXES,
    }


def _find_lines(batch: Batch, chosen: Mapping[str, str], after: int) -> Iterator[Line]:
    words = split_search(chosen["q"])
    outcomes = expand_outcome(chosen["status"]) if chosen["status"] else None
    for row in batch.rows(after):
        run = row.run
        if outcomes and outcome_of(run) not in outcomes:
            continue
        said = _describe_ending(run)
        text = words_of([row.cells, said, run.run_id]) if words else ""
        if all(word in text for word in words):
            cells = [as_text(cell) for cell in row.cells.values() if cell is not None]
            yield Line(row, outcome_of(run), " · ".join(cells), said)


def _describe_ending(run: RunSummary) -> str:
    if run.failed_gate:
        return str(run.gate)
    if run.status == "complete":
        return as_text(run.result)
    if run.status == "paused":  # Its reason is a command for a terminal.
        return "It waits for an answer."
    return run.reason or ""


def download_results(batch: Batch, suffix: str) -> Response:
    if suffix not in _SUFFIXES:
        raise UsageError(f"the results come as {', '.join(_SUFFIXES)}")
    file = io.BytesIO()
    write_results(batch.results(), suffix, file)
    name = quote(f"{PurePath(batch.recipe.source).stem}-results{suffix}", safe="")
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{name}",
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }
    return Response(file.getvalue(), headers=headers, media_type="application/octet-stream")
