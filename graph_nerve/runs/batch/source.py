"""Where a batch's rows come from: a table, or a folder with a row for each file."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from graph_nerve.core.errors import UsageError
from graph_nerve.documents.tables.rows import variable_rows
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.known_answers import KnownAnswers

_HIDDEN = ".", "~$"  # Office marks a file that is open with a hidden one beside it.


@dataclass(frozen=True)
class Source:
    """What `--each` names, and how to read it."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    limit: int | None = None
    output: Path | None = None
    """The file of results, which is no row even if it is in the folder."""
    all_rows: bool = False
    """Whether to run the rows that the table's shape shows not to be data."""
    expect: Sequence[str] = ()
    """Each `--expect`, which names a column of known answers."""

    def read(self, names: Collection[str], warnings: list[str]) -> Iterator[Row]:
        """Yields the rows, with the variables that they set among `names`."""
        if self.limit is not None and self.limit < 1:
            raise UsageError("--limit must be 1 or more")
        if not self.path.is_dir():
            yield from self._read_table(names, warnings)
            return
        if self.expect:
            cure = "list the files in a table beside their answers, and use --attach '$COLUMN'"
            raise UsageError(f"--expect needs a column, and {self.path} is a folder: {cure}")
        if self.sheet or self.encoding:
            raise UsageError(f"--sheet and --encoding are for a table, and {self.path} is a folder")
        for line, row in enumerate(self._read_folder(self.path, names, warnings), 1):
            row.line = line
            yield row

    def _read_table(self, names: Collection[str], warnings: list[str]) -> Iterator[Row]:
        for row in variable_rows(
            self.path,
            names,
            warnings,
            sheet=self.sheet,
            encoding=self.encoding,
            all_rows=self.all_rows,
            scored=KnownAnswers(self.expect).columns.values(),
        ):
            yield Row(
                str(row.place),
                row.cells,
                row.variables,
                row.blank,
                problem=None if row.skip else row.problem,
                skipped=row.skip,
                line=row.place.line,
                sheet=row.sheet,
            )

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
