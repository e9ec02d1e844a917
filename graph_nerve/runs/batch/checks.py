"""Checking a batch's rows, and masking their secrets, before any of them runs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from graph_nerve.actions.task_schemas import bind_inputs
from graph_nerve.context.config import RunConfig
from graph_nerve.context.secrets import sort_variables
from graph_nerve.core.errors import UsageError
from graph_nerve.core.number import Number
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import make_encodable
from graph_nerve.core.values import check_storable
from graph_nerve.documents.tables.cells import show_plain
from graph_nerve.models.generators import choose_generator
from graph_nerve.models.keys import secret_names
from graph_nerve.models.run_models import run_keys
from graph_nerve.runs.batch import identity
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.columns import naming_columns, refuse_misnamed_columns
from graph_nerve.runs.execution.attach import read_attachments
from graph_nerve.runs.untrusted import refuse_open_fence
from graph_nerve.spec.references import MissingVariables, fill, find_references, resolve_available
from graph_nerve.spec.secret_settings import settings_of

_REMEMBERED = 4096


class RowChecker:
    """Checks rows, and gives them their digests.

    Making a run's configuration is slow, so only the first row that fills a certain set of
    columns gets one. In the others only the values are checked.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        tasklet, options = job.tasklet, job.options
        generator = choose_generator(tasklet, options.generator)
        self._keys = run_keys(tasklet, generator, options.judge, options.settings.get("embedder"))
        self._operators = resolve_available((name for name, _ in tasklet.references()), {})
        self._operators |= options.variables
        self.mask = sort_variables(tasklet, self._operators, self._keys).mask
        read_attachments(options.attach, self.mask)
        self._secret_names = secret_names([*tasklet.secrets, *self._keys])
        self._settings = [
            setting
            for setting in settings_of(tasklet)
            if any(find_references(setting.template, braces=setting.braces))
        ]
        self._inputs = {name.lower(): declared for name, declared in tasklet.inputs.items()}
        self._check_input = lru_cache(_REMEMBERED)(self._find_wrong_input)
        self._shared = identity.digest_of(
            identity.describe_tasklet(tasklet, has_prompt=bool(job.recipe.prompt)),
            job.recipe.prompt,
            list(job.digest_shared_files().values()),
        )
        self._tasks: dict[object, str] = {}
        self.first: RunConfig | None = None
        """The configuration of the first good row."""
        self.task = ""
        self.environment: dict[str, str] = {}

    def check(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields each row, masked. A bad one has its `problem`."""
        fenced: set[str] | None = None
        columns: dict[str, None] = {}
        for number, row in enumerate(rows, 1):
            if fenced is None or not fenced.issuperset(row.variables):
                fenced = {*(fenced or ()), *row.variables}
                refuse_open_fence(self._job.tasklet, fenced, "take these rows", "a row")
            row.number = number
            row.variables = {name: self._to_text(name, it) for name, it in row.variables.items()}
            mask = self._mask_of(row)
            row.cells = self._hide_secrets(row, mask)
            masked = {name: mask(value) for name, value in row.variables.items()}
            has_secret = masked != row.variables
            if row.place not in row.files:  # A folder has no columns to misname.
                columns.update(dict.fromkeys(row.cells))
            task = ""
            try:
                if row.can_run:
                    task = self._check(row)
                    if has_secret:  # Workers refuse it.
                        self._job.config_of(row)
            except UsageError as error:
                row.problem = str(error)
            row.problem, row.skipped = mask(row.problem), mask(row.skipped)
            if has_secret:
                self._job.secret_variables[number] = row.variables
                row.variables, row.has_secret = masked, True
            row.cells_digest = identity.describe_cells(row)
            row.inputs_digest = identity.describe_inputs(row)
            if row.can_run:
                row.digest = task + row.inputs_digest
            else:
                row.variables = {}  # A secret may be in the wrong column.
            yield row
        refuse_misnamed_columns(self._job.tasklet, columns, self._job.options.variables)

    def _to_text(self, name: str, cell: str) -> str:
        """An input that is declared a number takes the stored one, as `$1,200` would be refused."""
        declared = self._inputs.get(name.lower())
        if isinstance(cell, Number) and declared and declared.type in ("integer", "number"):
            return show_plain(cell.value)
        return str(cell)

    def _mask_of(self, row: Row) -> Mask:
        if not self._may_hold_secret(row):
            return self.mask
        return sort_variables(self._job.tasklet, self._operators | row.variables, self._keys).mask

    def _may_hold_secret(self, row: Row) -> bool:
        """Asks what `sort_variables` does, without its slow look at the whole environment."""
        for name, value in row.variables.items():
            if name.lower() in self._secret_names or find_secrets(name, value):
                return True
        for _, name, template, braces in self._settings:
            with suppress(MissingVariables):
                values = self._operators | row.variables
                if find_secrets(name, fill(template, values, braces=braces)):
                    return True
        return False

    def _hide_secrets(self, row: Row, mask: Mask) -> dict[str, Any]:
        if row.problem:
            secrets = {name.lower() for name in self._job.tasklet.secrets}
            if secrets.intersection(map(str.lower, (*row.variables, *row.blank))):
                return dict.fromkeys(mask(row.cells), "[hidden]")  # It may be in the wrong column.

        def hide(value: Any) -> Any:
            masked = mask(value)
            return value if masked == value else masked  # It keeps its type.

        return {hide(name): hide(cell) for name, cell in row.cells.items()}

    def _check(self, row: Row) -> str:
        """Raises `UsageError` for a bad row. Returns the digest of its task."""
        if any(make_encodable(text) != text for text in (*row.variables.values(), *row.files)):
            raise UsageError("it holds half a character, or one that is not Unicode: retype it")
        if problem := check_storable(row.variables):
            raise UsageError(f"it can't be stored, as {problem}")
        row.files = self._job.files.find(row)
        shape = tuple(row.variables), frozenset(row.blank), bool(row.files)
        if shape not in self._tasks:
            if len(self._tasks) == _REMEMBERED:
                self._tasks.clear()
            self._tasks[shape] = self._configure(row)
        for name, value in row.variables.items():
            if name.lower() in self._inputs and (problem := self._check_input(name, value)):
                raise UsageError(problem)
        return self._tasks[shape]

    def _find_wrong_input(self, name: str, value: str) -> str | None:
        declared = self._inputs[name.lower()]
        if declared.type == "string" and not (declared.enum or declared.format):
            return None
        try:
            bind_inputs(self._job.tasklet, {name: value})
        except Refusal as refusal:
            return str(refusal)
        return None

    def _configure(self, row: Row) -> str:
        with naming_columns(row.cells):
            config = self._job.config_of(row)
        given = {name.lower() for name in (*row.variables, *row.blank, *config.user_set)}
        for name, value in config.variables.items():
            if name.lower() not in given and name != "PWD" and os.environ.get(name) == value:
                self.environment[name] = value
        if not self.first:
            self.first = config
            own = [*row.variables, *row.blank]
            self.task = identity.digest_of(self._shared, identity.describe_task(config, own))
        return identity.digest_of(self._shared, identity.describe_task(config, row.variables))
