"""Files from a browser, as the rows of a batch. Their names, sizes and cells are untrusted."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import as_text
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.batch.source import Source
from graph_nerve.runs.execution.attach import MAX_ATTACHED_BYTES
from graph_nerve.spec.references import look_up

MAX_UPLOAD_BYTES = MAX_ATTACHED_BYTES
MAX_FILES = 200
MAX_ROWS = 5000
_STEM_BYTES, _SUFFIX_LENGTH = 150, 12


def check_files(files: Sequence[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    """Returns the files under safe names, each its own. Raises `UsageError` past a limit."""
    if sum(len(data) for _, data in files) > MAX_UPLOAD_BYTES:
        raise UsageError(f"the files may hold {MAX_UPLOAD_BYTES // 10**6} MB in all: send fewer")
    named: dict[str, tuple[str, bytes]] = {}
    for given, data in files:
        stem, suffix = _split_name(given)
        name, number = stem + suffix, 1
        while name.casefold() in named:
            number += 1
            name = f"{stem} ({number}){suffix}"
        named[name.casefold()] = name, data
    return list(named.values())


def _split_name(given: str) -> tuple[str, str]:
    """Leaves out folders, control characters, and a start that would hide the file."""
    name = unicodedata.normalize("NFC", given).replace("\\", "/").rpartition("/")[2]
    name = "".join(filter(str.isprintable, name)).lstrip(".~$ ")
    suffix = PurePosixPath(name).suffix
    if len(suffix) > _SUFFIX_LENGTH:
        suffix = ""
    stem = name.removesuffix(suffix).encode()[:_STEM_BYTES].decode(errors="ignore")
    return stem or "file", suffix


@dataclass(frozen=True)
class UploadedSource(Source):
    """An uploaded sheet, or a folder of uploaded documents. Its rows set only a caller's inputs."""

    inputs: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The schema of each input that a caller may give."""
    typed: Mapping[str, str] = field(default_factory=dict)
    """The form's values, for the rows that have none of their own."""

    def read(self, names: Collection[str], warnings: list[str]) -> Iterator[Row]:
        for number, row in enumerate(super().read(list(self.inputs), warnings), 1):
            if number > MAX_ROWS:
                raise UsageError(f"{self.path.name} has more than {MAX_ROWS:,} rows: split it")
            row.place = Path(row.place).name  # As its sender knows it.
            if row.files:
                row.cells = {"file": row.place}
                row.variables = dict.fromkeys(row.variables, row.place)
            self._fill_in(row)
            yield row

    def _fill_in(self, row: Row) -> None:
        """Gives every input a value, so that none is read from the server's environment."""
        own, row.variables, row.blank = row.variables, {}, ()
        for name, schema in self.inputs.items():
            value = look_up(name, own)
            if value is None:
                value = self.typed.get(name)
            if value is None and "default" in schema:
                value = as_text(schema["default"])
            if value is not None:
                row.variables[name] = value
            elif row.can_run:
                row.problem = f"it has no {name}: give it in a column of that name, or in the form"
