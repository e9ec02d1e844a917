"""Reading a batch's input, and storing it as the rows of a new batch or of the one that it had."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from graph_nerve.context.secrets import sort_variables
from graph_nerve.core.errors import UsageError
from graph_nerve.machine.paths import real_path
from graph_nerve.models.run_models import expand_aliases
from graph_nerve.runs.batch.adoption import adopt_old_runs
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.checks import RowChecker
from graph_nerve.runs.batch.identity import digest_of
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.recipe import Recipe
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.batch.source import Source
from graph_nerve.runs.known_answers import KnownAnswers
from graph_nerve.runs.options import Options
from graph_nerve.spec.load import load
from graph_nerve.spec.locate import SHIPPED, locate
from graph_nerve.spec.remote import is_address, split_address
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.batches import ID_PREFIX, RowRecord, RowState, StoredBatch
from graph_nerve.store.runs import Store, check_id

_TABLES = """
    CREATE TABLE new (number INTEGER PRIMARY KEY, cells, inputs, digest, body, slot);
    CREATE TABLE known (slot INTEGER PRIMARY KEY, number, cells, inputs);
    CREATE TABLE attempts (run_id, slot, digest, round, PRIMARY KEY (slot, digest, round, run_id))
        WITHOUT ROWID"""
# Pairs off the new and the known rows that have the same digest, each side in its order.
_MATCH = """
    UPDATE new SET slot = pairs.slot FROM (
        SELECT max(number) AS number, max(slot) AS slot FROM (
            SELECT number, NULL AS slot, {0} AS key,
                row_number() OVER (PARTITION BY {0} ORDER BY number) AS rank
            FROM new WHERE slot IS NULL
            UNION ALL
            SELECT NULL, slot, {0},
                row_number() OVER (PARTITION BY {0} ORDER BY number IS NULL, number, slot)
            FROM known WHERE slot NOT IN (SELECT slot FROM new WHERE slot IS NOT NULL)
        ) GROUP BY key, rank HAVING count(*) = 2
    ) AS pairs WHERE new.number = pairs.number"""
_PLANNED = """
    SELECT slot, number, cells, inputs, digest, body, (
        SELECT run_id FROM attempts WHERE slot = new.slot AND digest = new.digest
        ORDER BY round DESC LIMIT 1
    ) FROM new ORDER BY number"""


class Plan:
    """The checked rows of an input.

    They wait in a temporary database, so that memory stays flat and the store is locked briefly.
    """

    def __init__(
        self,
        given: str | Runnable,
        source: Source,
        prompt: str | None,
        options: Options,
        *,
        name: str | None = None,
        queue: str | None = None,
    ) -> None:
        """Reads the input. Raises `UsageError` if no row is good: the command is then at fault."""
        tasklet = expand_aliases(load(given) if isinstance(given, str) else given)
        self._recipe = Recipe(
            source=str(source.path.absolute()),
            name=name or "row",
            prompt=prompt,
            attach=list(map(str, options.attach)),
            settings={key: value for key, value in options.settings.items() if value is not None},
            queue=queue,
            expect=list(source.expect),
        )
        check_id(f"{self._recipe.name}-{digest_of()}")
        self.job = Job(tasklet, self._recipe, options)
        self.warnings: list[str] = []
        self.adopted = 0
        """How many runs of an earlier release `save` has found to be this batch's."""
        self._is_pipe = not (source.path.is_dir() or source.path.is_file())
        self._content = ""
        self._sheet: str | None = None
        self._database = sqlite3.connect("")
        try:
            self._database.executescript(_TABLES)
            self._read(source)
        except BaseException:
            self.close()
            raise
        # What comes through a pipe has no place, so only its content can tell it from other input.
        place = self._content if self._is_pipe else real_path(source.path)
        home = _place_of(given) if isinstance(given, str) else given.name
        self.id = ID_PREFIX + digest_of(home, place, self._sheet, name)[:10]

    def _read(self, source: Source) -> None:
        job, recipe = self.job, self._recipe
        checker, answers = RowChecker(job), KnownAnswers(source.expect)
        answers.check_fields(job.tasklet)
        names = {name for name, _ in job.tasklet.references()} | job.files.names
        columns: dict[str, None] = {}
        total = 0
        first_reason, count = None, 0
        for row in checker.check(source.read(names, self.warnings)):
            columns.update(dict.fromkeys(row.cells))
            self._sheet = row.sheet
            if row.problem and not first_reason:
                first_reason = row.run.reason
            if not row.skipped:
                total += 1
            if not row.skipped and (not source.expect or answers.read(row.cells)):
                count += 1
                if source.limit and count <= source.limit:
                    recipe.last_row = row.number
            if self._is_pipe:
                self._content = digest_of(self._content, row.cells_digest)
            values = row.number, row.cells_digest, row.inputs_digest, row.digest
            sql = "INSERT INTO new VALUES (?, ?, ?, ?, ?, NULL)"
            self._database.execute(sql, [*values, row.to_record().body])
        if not checker.first:
            raise UsageError(first_reason or f"{source.path} has nothing to run")
        if not count:
            raise UsageError(f"{source.path} has no known answer to score: fill some in")
        left_out = total - min(count, source.limit) if source.limit else 0
        if left_out:
            chosen = " takes rows with known answers, and" if source.expect else ""
            self.warnings.append(f"--limit{chosen} leaves out {left_out} of {total} rows")
        else:
            recipe.last_row = None
        recipe.config, recipe.task = checker.first.to_stored(), checker.task
        recipe.columns, recipe.attached = list(columns), job.digest_shared_files()
        recipe.environment = checker.environment
        defined = sort_variables(job.tasklet, job.options.variables, checker.first.run_keys())
        recipe.defined = defined.plain
        self._mask = checker.mask

    def bad_rows(self) -> Iterator[Row]:
        """Yields the rows that can't run, up to the limit."""
        sql = "SELECT number, body FROM new WHERE digest = '' AND number <= coalesce(?, number)"
        for number, body in self._database.execute(sql, [self._recipe.last_row]):
            record = RowRecord(0, number, "", "", None, body)
            yield Row.from_state(RowState(record, None, None, None))

    @contextmanager
    def save(self, store: Store) -> Iterator[Batch]:
        """Stores the rows, and yields the batch, which is held until the block ends."""
        stored = StoredBatch(store.database, self.id)
        batch = Batch(stored, self._recipe, self._mask)
        with batch.hold():
            if stored.exists():
                self._follow(batch, Batch.open(stored))
            self._match_rows(stored)
            with store.database.transaction():
                batch.save()
                stored.set_cancelled(False)
                stored.replace_rows(self._records(batch))
            self.adopted = adopt_old_runs(batch, self.job)
            yield batch

    def _follow(self, batch: Batch, before: Batch) -> None:
        """Takes over what the last command has left."""
        recipe, last = self._recipe, before.recipe
        recipe.seconds = last.seconds
        if recipe.task == last.task:
            recipe.round, recipe.redo = last.round, last.redo
        else:
            recipe.round = last.round + 1
        recipe.output, recipe.output_suffix = last.output, last.output_suffix
        recipe.output_digest = last.output_digest
        gate = self.job.tasklet.fail_if
        if gate != before.tasklet.fail_if:
            batch.new_gate = gate or "false"

    def _match_rows(self, stored: StoredBatch) -> None:
        """Gives each row the slot that it had, or a new one.

        A row is known by all its cells, or else by those that the tasklet reads. So of two rows
        that differ only in an unread column, each keeps its own result when they are sorted.
        """
        execute = self._database.execute
        self._database.executemany("INSERT INTO known VALUES (?, ?, ?, ?)", stored.known_rows())
        self._database.executemany("INSERT INTO attempts VALUES (?, ?, ?, ?)", stored.attempts())
        [(highest,)] = execute("SELECT coalesce(max(slot), 0) FROM known")
        if highest:
            execute(_MATCH.format("cells"))
            execute(_MATCH.format("inputs"))
        execute("UPDATE new SET slot = number + ? WHERE slot IS NULL", [highest])

    def _records(self, batch: Batch) -> Iterator[RowRecord]:
        for slot, number, cells, inputs, digest, body, run_id in self._database.execute(_PLANNED):
            if digest and not run_id:
                run_id = batch.make_run_id(slot, digest)
            yield RowRecord(slot, number, cells, inputs, run_id, body)

    def close(self) -> None:
        self._database.close()


def _place_of(tasklet_name: str) -> str:
    """Names the tasklet in a way that outlasts an edit, a new revision and an upgrade."""
    if is_address(tasklet_name):
        repository, _, path = split_address(tasklet_name)
        return f"{repository}#{path}"
    file = real_path(locate(tasklet_name))
    return str(file.relative_to(SHIPPED) if file.is_relative_to(SHIPPED) else file)
