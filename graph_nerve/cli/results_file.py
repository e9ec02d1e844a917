"""The file that `-o` names, which is always either the old one or the whole new one."""

import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from graph_nerve.cli.files import require_writable
from graph_nerve.cli.printing import print_note
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.documents.tables.rows import JSON_LINES
from graph_nerve.machine.outputs import open_output, resolve_output
from graph_nerve.machine.paths import real_path
from graph_nerve.views.results import Results, format_csv, format_json_lines


class ResultsFile(NamedTuple):
    """Where the results go, with links resolved, and the suffix that chooses their format."""

    path: Path
    suffix: str


def check_output(name: str, source: Path) -> ResultsFile:
    if not name.lower().endswith((".csv", ".xlsx", *JSON_LINES)):
        raise UsageError(f"-o {name}: end its name in .csv, .xlsx or .jsonl")
    if real_path(Path(), name) == real_path(source):
        raise UsageError(f"-o {name} would replace the input: choose another name")
    try:
        path = resolve_output(name)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"can't write {name}: {error.strerror}") from None
    return ResultsFile(require_writable(name) if path.exists() else path, Path(name).suffix.lower())


def write_results(results: Results, output: ResultsFile) -> None:
    try:
        with open_output(output.path) as file:
            _write(results, output.suffix, file)
    except OSError as error:
        cure = "the runs are stored, so mend that and give the same command again"
        raise SetupError(f"can't write {output.path} ({error.strerror}): {cure}") from None


def _write(results: Results, suffix: str, file: IO[bytes]) -> None:
    if suffix == ".xlsx":
        from graph_nerve.documents.tables.results_workbook import LONG_CELLS, write_workbook

        if count := write_workbook(results, file):
            print_note(f"texts too long for a cell are whole in the sheet '{LONG_CELLS}': {count}")
        return
    lines: Iterable[str] = format_json_lines(results)
    if suffix not in JSON_LINES:  # Without the BOM, Excel takes it for another encoding.
        lines = chain("\ufeff", format_csv(results))
    file.writelines(line.encode(errors="backslashreplace") for line in lines)
