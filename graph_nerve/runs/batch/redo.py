"""`--redo`: a new round of runs for some rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from graph_nerve.core.errors import UsageError
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.row import Row, has_ended_badly
from graph_nerve.store.batches import StoredBatch


@dataclass(frozen=True)
class Redo:
    """The rows to do again: `all`, `failed`, or numbers such as `3,7-9`."""

    text: str
    spans: tuple[range, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Redo":
        text = "".join(text.lower().split())
        if text in ("all", "failed"):
            return cls(text)
        spans = []
        for part in text.split(","):
            found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
            span = found and range(int(found[1]), int(found[2] or found[1]) + 1)
            if not span:
                raise UsageError(f"--redo {text}: write all, failed, or rows such as 3,7-9")
            spans.append(span)
        return cls(text, tuple(spans))

    def choose(self, batch: Batch) -> Iterator[Row]:
        for row in batch.rows_in_limit():
            if row.can_run and self._includes(batch, row):
                yield row

    def _includes(self, batch: Batch, row: Row) -> bool:
        if self.text == "all":
            return True
        if self.text != "failed":
            return any(row.line in span for span in self.spans)
        if row.begun:
            return has_ended_badly(row.begun)
        history = batch.history(row)  # The tasklet may have been mended since the row failed.
        return bool(history) and has_ended_badly(history[-1][1])


def begin_round(batch: Batch, redo: Redo) -> bool:
    """Gives the chosen rows new runs. Returns False if that round has begun, and so goes on."""
    recipe = batch.recipe
    choice = f"{redo.text} {recipe.last_row or ''}".strip()
    recipe.only_redo = True
    if recipe.redo == choice:
        batch.save()
        return False
    _refuse_unknown_rows(batch, redo)
    recipe.redo = choice
    recipe.round += 1
    chosen = redo.choose(batch)
    with batch.stored.database.transaction():
        batch.save()
        while rows := list(islice(chosen, 100)):
            for row in rows:
                row.run_id = batch.make_run_id(row.slot, row.digest, recipe.round)
            batch.stored.add_attempts(row.attempt(recipe.round) for row in rows)
            batch.stored.save_rows(row.to_record() for row in rows)
    return True


def _refuse_unknown_rows(batch: Batch, redo: Redo) -> None:
    if not redo.spans:
        return
    missing = set(redo.spans)
    for row in redo.choose(batch):
        missing = {span for span in missing if row.line not in span}
    if missing:
        number = min(span.start for span in missing)
        cure = "rows are numbered as a spreadsheet shows them, header included"
        raise UsageError(f"--redo: there is no row {number} that can run: {cure}")


def end_round_of_workers(stored: StoredBatch) -> None:
    """Ends a round that workers have finished while no command waited for them."""
    if not stored.exists():
        return
    with stored.database.hold(stored.id):
        batch = Batch.open(stored)
        if batch.recipe.is_left_to_workers:
            end_round(batch)


def end_round(batch: Batch) -> None:
    """Notes that a round of `--redo` is through, if it is, so that the next one begins anew."""
    recipe = batch.recipe
    if not recipe.redo:
        return
    # To redo failed rows again repeats no finished one, so a second failure ends that round.
    is_for_failed = recipe.redo.startswith("failed")
    for row in batch.rows():
        has_ended = not row.is_unfinished or (is_for_failed and has_ended_badly(row.run))
        if row.round == recipe.round and not has_ended:
            return
    recipe.redo = None
    batch.save()
