"""The sheet of a batch as a suite: each row that has a known answer is a case."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import TaskletError, UsageError
from graph_nerve.documents.tables.rows import JSON_LINES, SHEETS, variable_rows
from graph_nerve.documents.tables.workbook import WORKBOOKS
from graph_nerve.evals.suite import Case
from graph_nerve.runs.columns import naming_columns, refuse_misnamed_columns
from graph_nerve.runs.known_answers import KnownAnswers
from graph_nerve.runs.options import Options, new_config
from graph_nerve.runs.untrusted import (
    add_untrusted,
    config_with_untrusted,
    refuse_open_fence,
    text_of_cells,
)
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable


class ScoredRow(Case, frozen=True):
    """A row with its known answers. Its cells are untrusted, as they are in a batch."""

    known: dict[str, Any] = {}
    columns: tuple[str, ...] = ()

    def configure(self, tasklet: Runnable, options: Options) -> tuple[RunConfig, Options]:
        cells = text_of_cells(tasklet, self.variables)
        refuse_misnamed_columns(tasklet, self.columns, options.variables)
        with naming_columns(self.columns):
            config = config_with_untrusted(
                new_config, tasklet, self.prompt, options, cells, self.blank
            )
        return config, add_untrusted(tasklet, options, cells, self.blank)


def read_scored_rows(
    file: Path,
    tasklets: Sequence[Runnable],
    answers: KnownAnswers,
    warnings: list[str],
    sheet: str | None,
    encoding: str | None,
) -> list[Case]:
    """Reads the sheet as `--each` does. A tasklet with no prompt takes the column `prompt`."""
    if file.suffix.lower() not in (*SHEETS, *JSON_LINES, *WORKBOOKS):
        raise UsageError(f"--expect is for a table: in {file}, write 'expect' in each case")
    if not tasklets:
        raise UsageError("--expect needs a tasklet to score: pass -T")
    names = {name for tasklet in tasklets for name, _ in tasklet.references()}
    wanted = set(names)
    if any(isinstance(tasklet, Tasklet) and not tasklet.prompt for tasklet in tasklets):
        wanted.add("prompt")
    for tasklet in tasklets:
        answers.check_fields(tasklet)
    scored = answers.columns.values()
    cases: list[Case] = []
    for row in variable_rows(file, wanted, warnings, sheet=sheet, encoding=encoding, scored=scored):
        known = answers.read(row.cells)
        if row.skip or not known:
            continue
        if row.problem:  # A score over fewer cases than the sheet has would mislead.
            raise TaskletError(f"{row.place}: {row.problem}")
        case = ScoredRow.model_construct(
            name=f"row {row.place.line}",
            prompt=None if "prompt" in names else row.variables.get("prompt"),
            variables={name: cell for name, cell in row.variables.items() if name in names},
            blank=sorted(row.blank & names),
            known=known,
            columns=tuple(row.cells),
        )
        cases.append(case)
    if not cases:
        raise UsageError(f"{file} has no known answer to score: fill some in")
    set_by_rows = {name for case in cases for name in case.variables}
    for tasklet in tasklets:
        refuse_open_fence(tasklet, set_by_rows, "take these rows", "a row")
    return cases
