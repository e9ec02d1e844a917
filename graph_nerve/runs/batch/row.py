"""One row of a batch, and its stored form."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from graph_nerve.context.shared import is_stopped_by_budget
from graph_nerve.core.number import Number
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.store.batches import Attempt, RowRecord, RowState

NOT_BEGUN = "it has not begun"
_NO_RUN = RunSummary(status="queued", reason=NOT_BEGUN)


def has_ended_badly(run: RunSummary) -> bool:
    """A run that the batch's budget stopped only waits: to begin it anew would repeat its calls."""
    is_bad = run.status in ("failed", "impossible", "stuck", "limit")
    return is_bad and not is_stopped_by_budget(run)


@dataclass
class Row:
    """One row of a batch, with its run."""

    place: str
    cells: dict[str, Any]
    variables: dict[str, str]
    blank: Collection[str] = ()
    problem: str | None = None
    """Why it can't run."""
    skipped: str | None = None
    """Why it is taken not to be data."""
    files: dict[str, str] = field(default_factory=dict)
    """The paths that it attaches, each with the digest of its content once that is known."""
    line: int = 0
    """Its number as a spreadsheet shows it, or a file's position in its folder."""
    sheet: str | None = None
    """The sheet that it was read from. Only its plan has this."""
    has_secret: bool = False
    """Whether a cell is a secret. Its variables are then masked, and only its plan has them."""
    number: int = 0
    """Its position in the input, from 1."""
    slot: int = 0
    cells_digest: str = ""
    inputs_digest: str = ""
    digest: str = ""
    """Of all that decides what the model is sent and what the actions do."""
    run_id: str | None = None
    round: int | None = None
    """The round in which it was given its run."""
    begun: RunSummary | None = None
    """Its run as last seen, if that has begun."""
    earlier: RunSummary | None = None
    """Its latest complete run of an earlier round."""

    @property
    def run(self) -> RunSummary:
        """Its run, or one that stands for it: `queued`, `failed` or `skipped`, with the reason."""
        if self.skipped:
            return _NO_RUN.model_copy(update={"status": "skipped", "reason": self.skipped})
        if self.problem:
            return RunSummary(status="failed", reason=f"{self.place}: {self.problem}")
        return self.begun or _NO_RUN.model_copy(update={"run_id": self.run_id})

    @property
    def status(self) -> str:
        if self.skipped:
            return "skipped"
        if self.problem:
            return "failed"
        return self.begun.status if self.begun else "queued"

    @property
    def can_run(self) -> bool:
        return not (self.problem or self.skipped)

    @property
    def is_unfinished(self) -> bool:
        return self.can_run and self.status not in FINAL

    @property
    def shown_run(self) -> RunSummary:
        """The run for the results. An earlier result stays there until a new one has come."""
        if not self.earlier or self.skipped or self.status == "complete":
            return self.run
        now = f"{self.status}: {self.run.reason}" if self.run.reason else self.status
        reason = f"this result is from an earlier round; the row is now {now}"
        return self.earlier.model_copy(update={"reason": reason})

    def attempt(self, round_number: int) -> Attempt:
        assert self.run_id
        return Attempt(self.run_id, self.slot, self.digest, round_number)

    def to_record(self) -> RowRecord:
        body = {
            "place": self.place,
            "line": self.line,
            "cells": self.cells,
            "variables": self.variables,
            "blank": sorted(self.blank),
            "problem": self.problem,
            "skipped": self.skipped,
            "files": self.files,
            "has_secret": self.has_secret,
            "digest": self.digest,
            "numbers": {
                name: [cell.value, cell.code]
                for name, cell in self.cells.items()
                if isinstance(cell, Number)
            },
        }
        digests = self.cells_digest, self.inputs_digest
        return RowRecord(self.slot, self.number, *digests, self.run_id, json.dumps(body))

    @classmethod
    def from_state(cls, state: RowState) -> "Row":
        fields = state.record._asdict()
        body = json.loads(fields.pop("body"))
        for name, (value, code) in body.pop("numbers").items():
            number = body["cells"][name] = Number(body["cells"][name])
            number.value, number.code = value, code
        return cls(**body, **fields, round=state.round, begun=state.run, earlier=state.earlier)
