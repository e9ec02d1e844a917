"""A batch's rows, each checked before any of them runs."""

import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from graph_nerve.context.config import RunConfig
from graph_nerve.context.secrets import sort_variables
from graph_nerve.core.errors import UsageError
from graph_nerve.core.number import Number
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import make_encodable
from graph_nerve.core.values import check_storable
from graph_nerve.documents.tables.cells import show_plain
from graph_nerve.models.run_models import expand_aliases, run_keys
from graph_nerve.runs.batch.row_files import RowFiles
from graph_nerve.runs.batch.source import Row, Source
from graph_nerve.runs.options import Options, choose_generator
from graph_nerve.runs.untrusted import (
    Configure,
    add_untrusted,
    config_with_untrusted,
    refuse_open_fence,
)
from graph_nerve.spec.references import resolve_available
from graph_nerve.spec.workflow import Runnable


class Plan:
    """The rows of a batch, for one thread.

    They are kept in a temporary database, so that memory stays flat, and so that the input is read
    once: it may be a pipe, or be edited while the batch runs.
    """

    def __init__(
        self,
        source: Source,
        tasklet: Runnable,
        prompt: str | None,
        options: Options,
        configure: Configure,
    ) -> None:
        tasklet = expand_aliases(tasklet)  # What an alias means is part of each run's id.
        self.files = RowFiles(tasklet, options, source.path)
        self.tasklet, self.options = tasklet, replace(options, attach=self.files.shared)
        self._source, self._prompt, self._configure = source, prompt, configure
        self.warnings: list[str] = []
        self.columns: dict[str, None] = {}
        generator = choose_generator(tasklet, options.generator)
        self._keys = run_keys(tasklet, generator, options.judge, options.settings.get("embedder"))
        self._secrets = resolve_available(tasklet.secrets, options.variables)
        inputs = tasklet.inputs.items()
        self._numbers = {
            name.lower() for name, spec in inputs if spec.type in ("integer", "number")
        }
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE rows (number INTEGER PRIMARY KEY, run_id, row);"
            "CREATE INDEX ids ON rows (run_id);"
            "CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID"
        )

    def check_rows(self) -> Iterator[tuple[Row, RunConfig]]:
        """Yields each good row for the caller to `save`, and saves each bad one as failed.

        Raises `UsageError` if none is good, since the fault then lies with the command.
        """
        names = {name for name, _ in self.tasklet.references()} | self.files.names
        checked: set[str] | None = None
        has_good, first_reason = False, None
        for number, row in enumerate(self._source.read(names, self.warnings), 1):
            if checked is None or not checked.issuperset(row.variables):
                checked = {*(checked or ()), *row.variables}
                refuse_open_fence(self.tasklet, checked, "take these rows", "a row")
            row.variables = {name: self._to_text(name, it) for name, it in row.variables.items()}
            given = self._secrets | row.variables
            mask = sort_variables(self.tasklet, given, self._keys).mask
            row.number, row.cells = number, self._hide_secrets(row, mask)
            self.columns.update(dict.fromkeys(row.cells))
            try:
                config = self._check(row)
            except UsageError as error:
                row.fail(mask(str(error)))
                first_reason = first_reason or row.run.reason
                self.save(row)
            else:
                has_good = True
                yield row, config
        if not has_good:
            raise UsageError(first_reason or f"{self._source.path} has nothing to run")

    def _to_text(self, name: str, cell: str) -> str:
        """An input that is declared a number takes the stored one, as `$1,200` would be refused."""
        if isinstance(cell, Number) and name.lower() in self._numbers:
            return show_plain(cell.value)
        return str(cell)

    def _hide_secrets(self, row: Row, mask: Mask) -> dict[str, Any]:
        secrets = {name.lower() for name in self.tasklet.secrets}
        if row.problem and secrets.intersection(map(str.lower, (*row.variables, *row.blank))):
            return dict.fromkeys(mask(row.cells), "[hidden]")  # It may be in the wrong column.

        def hide(value: Any) -> Any:
            return value if (masked := mask(value)) == value else masked  # It keeps its type.

        return {hide(name): hide(cell) for name, cell in row.cells.items()}

    def _check(self, row: Row) -> RunConfig:
        if row.problem:
            raise UsageError(row.problem)
        if any(make_encodable(text) != text for text in (*row.variables.values(), *row.files)):
            raise UsageError("it holds half a character, or one that is not Unicode: retype it")
        if problem := check_storable(row.variables):
            raise UsageError(f"it can't be stored, as {problem}")
        row.files = self.files.find(row)
        return self.config_of(row)

    def config_of(self, row: Row) -> RunConfig:
        options = replace(self.options, attach=[*self.options.attach, *row.files])
        return config_with_untrusted(
            self._configure, self.tasklet, self._prompt, options, row.variables, row.blank
        )

    def options_of(self, row: Row) -> Options:
        return add_untrusted(self.tasklet, self.options, row.variables, row.blank)

    def count_repeat(self, digest: bytes) -> int:
        """Returns how many rows with this digest there have been, this one included."""
        sql = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1"
        [(times,)] = self._database.execute(f"{sql} RETURNING times", [digest])
        return int(times)

    def save(self, row: Row) -> None:
        values = row.number, row.run.run_id, pickle.dumps(row)
        self._database.execute("REPLACE INTO rows VALUES (?, ?, ?)", values)

    def find(self, run_id: str) -> Row:
        [(data,)] = self._database.execute("SELECT row FROM rows WHERE run_id = ?", [run_id])
        row: Row = pickle.loads(data)
        return row

    def __iter__(self) -> Iterator[Row]:
        """Yields the rows in order. They may be saved meanwhile."""
        sql, last = "SELECT number, row FROM rows WHERE number > ? ORDER BY number LIMIT 50", 0
        while page := self._database.execute(sql, [last]).fetchall():
            last = page[-1][0]
            yield from (pickle.loads(data) for _, data in page)

    def close(self) -> None:
        self._database.close()
