"""Where a batch's rows come from: a table, or a folder with a row for each file."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.documents.tables.rows import variable_rows

_HIDDEN = ".", "~$"  # Office marks a file that is open with a hidden one beside it.


@dataclass
class Row:
    """One row of a batch, with its run."""

    place: str
    cells: dict[str, Any]
    variables: dict[str, str]
    blank: Collection[str] = ()
    problem: str | None = None
    """Why it can't run."""
    files: dict[str, str] = field(default_factory=dict)
    """The paths that it attaches, each with the digest of its content once that is known."""
    number: int = 0
    run: RunSummary = field(default_factory=RunSummary)
    """Its run as last seen. One that has not begun is `queued`."""

    def fail(self, problem: str) -> None:
        self.problem = problem
        self.run = RunSummary(status="failed", reason=f"{self.place}: {problem}")


@dataclass(frozen=True)
class Source:
    """What `--each` names, and how to read it."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    limit: int | None = None
    output: Path | None = None
    """The file of results, which is no row even if it is in the folder."""

    def read(self, names: Collection[str], warnings: list[str]) -> Iterator[Row]:
        """Yields the rows, with the variables that they set among `names`."""
        if self.limit is not None and self.limit < 1:
            raise UsageError("--limit must be 1 or more")
        if not self.path.is_dir():
            rows = self._read_table(names, warnings)
        elif self.sheet or self.encoding:
            raise UsageError(f"--sheet and --encoding are for a table, and {self.path} is a folder")
        else:
            rows = self._read_folder(self.path, names, warnings)
        yield from islice(rows, self.limit)
        if left := sum(1 for _ in rows):
            warnings.append(f"--limit leaves out {left} of {left + (self.limit or 0)} rows")

    def _read_table(self, names: Collection[str], warnings: list[str]) -> Iterator[Row]:
        how = {"sheet": self.sheet, "encoding": self.encoding}
        for row in variable_rows(self.path, names, warnings, **how):
            yield Row(str(row.place), row.cells, row.variables, row.blank, row.problem)

    def _read_folder(
        self, folder: Path, names: Collection[str], warnings: list[str]
    ) -> Iterator[Row]:
        try:
            entries = sorted(os.listdir(folder))  # noqa: PTH208
        except OSError as error:
            yield Row(str(folder), {"file": str(folder)}, {}, problem=error.strerror)
            return
        if hidden := sum(entry.startswith(_HIDDEN) for entry in entries):
            warnings.append(f"{folder}: hidden files and folders are left out: {hidden}")
        output = self.output and os.path.realpath(self.output)
        for path in (folder / entry for entry in entries if not entry.startswith(_HIDDEN)):
            if os.path.isdir(path) and not path.is_symlink():  # noqa: PTH112
                yield from self._read_folder(path, names, warnings)
            elif os.path.realpath(path) != output:
                variables = {name: str(path) for name in names if name.upper() == "FILE"}
                yield Row(str(path), {"file": str(path)}, variables, files={str(path): ""})
