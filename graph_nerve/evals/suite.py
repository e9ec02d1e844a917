"""A suite of cases, from YAML, CSV, Excel or JSON Lines."""

import re
from collections import defaultdict
from difflib import get_close_matches
from itertools import starmap
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import as_text
from graph_nerve.documents.tables.rows import (
    JSON_LINES,
    SHEETS,
    leave_out_skipped,
    read_rows,
    unsaved_problem,
)
from graph_nerve.documents.tables.workbook import WORKBOOKS
from graph_nerve.runs.options import Options, new_config
from graph_nerve.runs.untrusted import add_untrusted
from graph_nerve.spec import document
from graph_nerve.spec.action import Command
from graph_nerve.spec.gate import explain_bad_gate
from graph_nerve.spec.section import Findings, Section, Texts, as_list, plain_key
from graph_nerve.spec.workflow import Runnable

FilledRow = tuple[document.Place, dict[str, Any]]


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error}): mend it") from None


def _expression(text: str) -> str:
    problem = explain_bad_gate(text)
    if problem:
        raise ValueError(problem)
    return text


def _criterion(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty: say what a good result is like")
    return text


def _script(value: Any) -> Any:
    if not value or not isinstance(value, str | document.Items):
        raise ValueError("give a file's name, or a list of replies like '- task_complete: done'")
    return value


def _check_file_paths(files: dict[str, str]) -> dict[str, str]:
    paths = set(map(PurePosixPath, files))
    for path in paths:
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"'{path}' is not inside the scratch folder: give a relative path")
        clash = paths.intersection(path.parents)
        if clash:
            raise ValueError(f"'{min(clash)}' is both a file and a folder: rename one")
    return files


def _names(value: Any) -> Any:
    return re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value


class Expect(Section, frozen=True):
    """What a trial must do to pass."""

    status: Annotated[
        Literal["complete", "impossible", "limit", "stuck", "paused"],
        BeforeValidator(lambda value: str(value).lower()),
    ] = "complete"
    contains: Texts = ()
    matches: Annotated[str, AfterValidator(_pattern)] | None = None
    actions: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    command: Command | None = None
    that: Annotated[
        tuple[Annotated[str, AfterValidator(_expression)], ...], BeforeValidator(as_list)
    ] = ()
    judge: Annotated[str, AfterValidator(_criterion)] | None = None


class Case(Section, frozen=True):
    """One task of a suite, with its files and what is expected of it."""

    name: str = ""
    tasklet: str | None = None
    prompt: str | None = None
    variables: dict[str, str] = {}
    files: Annotated[dict[str, str], AfterValidator(_check_file_paths)] = {}
    replay: Annotated[Any, AfterValidator(_script)] = None
    """A file's name, or the replies as the YAML reader gave them, with their lines."""
    expect: Expect = Expect()
    blank: list[str] = []
    """The variables that have a column in the table, and no value in this row."""

    derived = frozenset({"blank"})

    def configure(self, tasklet: Runnable, options: Options) -> tuple[RunConfig, Options]:
        """Returns what a run of this case starts with. A blank cell is taken as in a batch."""
        options = add_untrusted(tasklet, options.with_variables(self.variables), {}, self.blank)
        return new_config(tasklet, self.prompt, options), options


class Suite(Section, frozen=True):
    """The cases that a tasklet is measured on."""

    tasklet: str | None = None
    cases: tuple[Case, ...] = ()


_COLUMNS = (*sorted(Case.model_fields.keys() - Case.derived), *Expect.model_fields)


def read_cases(
    file: Path, warnings: list[str], sheet: str | None = None, encoding: str | None = None
) -> list[Case]:
    """Reads a suite. An unknown key is an error, since a misspelt expectation would always pass."""
    data: Any
    rows: list[FilledRow] = []
    if file.suffix.lower() in (*SHEETS, *JSON_LINES, *WORKBOOKS):
        rows = _read_filled_rows(file, warnings, sheet, encoding)
        _check_columns(rows)
        data = [_case(row, place) for place, row in rows]
    elif sheet or encoding:
        raise TaskletError(f"{file}:1: it is read as YAML: leave out --sheet and --encoding")
    else:
        data = document.parse(document.read_bytes(file), str(file))
    findings = Findings()
    if not isinstance(data, dict):
        data = _attach_place({"cases": data}, document.Place(str(file)))
    suite = Suite.model_validate(data, context=findings)
    problems = findings.errors + findings.warnings
    if problems:
        raise TaskletError(_merge_repeats(problems, file))
    if not suite.cases:
        raise TaskletError(f"{file}:1: it has no cases: list them under 'cases'")
    variable_columns = {key[1:] for _, row in rows for key in row if key.startswith("$")}
    cases = []
    for number, case in enumerate(suite.cases, 1):
        filled = {
            "name": case.name or f"case {number}",
            "tasklet": case.tasklet or suite.tasklet,
            "blank": sorted(variable_columns - case.variables.keys()),
        }
        cases.append(case.model_copy(update=filled))
    return cases


def _read_filled_rows(
    file: Path, warnings: list[str], sheet: str | None, encoding: str | None
) -> list[FilledRow]:
    """Returns each row's place, and its cells. Only a variable's is kept if it is empty."""
    rows: list[FilledRow] = []
    table = read_rows(file, _COLUMNS, warnings, sheet=sheet, encoding=encoding)
    for row in leave_out_skipped(file, table, warnings):
        place = document.Place(str(file), row.number)
        # A score over fewer cases than the suite has would mislead, so a bad row stops it.
        for problem in (row.problem, *starmap(unsaved_problem, row.cells.items())):
            if problem:
                raise TaskletError(f"{place}: {problem}")
        cells = row.cells.items()
        kept = {key: cell for key, cell in cells if cell is not None or key.startswith("$")}
        rows.append((place, kept))
    return rows


def _check_columns(rows: list[FilledRow]) -> None:
    """Reports all unknown columns in one message, at the first row that fills one."""
    unknown: dict[str, document.Place] = {}
    for place, row in rows:
        for key in row:
            if not key.lower().startswith(("$", "file:")) and plain_key(key) not in _COLUMNS:
                unknown.setdefault(key, place)
    if not unknown:
        return
    names = []
    for key in unknown:
        likely = get_close_matches(plain_key(key), _COLUMNS, n=1, cutoff=0.75)
        hint = f" (did you mean '{likely[0]}'?)" if likely else ""
        names.append(f"'{key}'{hint}")
    first_place = next(iter(unknown.values()))
    noun = "keys" if len(names) > 1 else "key"
    raise TaskletError(
        f"{first_place}: unknown {noun} {', '.join(names)}: "
        "head a variable's column $NAME and a file's file:NAME, and remove a column of notes, "
        "or score the sheet as it is with --expect FIELD=COLUMN. "
        "The other columns are name, prompt, tasklet, replay, " + ", ".join(Expect.model_fields)
    )


def _merge_repeats(problems: list[str], file: Path) -> str:
    """Reports a mistake that many cases share once, at its first line."""
    repeats = defaultdict(list)
    for problem in dict.fromkeys(problems):
        repeats[problem.removeprefix(str(file)).partition(": ")[2]].append(problem)
    return "\n".join(
        f"{first} (and {len(more)} more like it)" if more else first
        for first, *more in repeats.values()
    )


def _case(row: dict[str, Any], place: document.Place) -> Any:
    """Turns a flat row into a case. Its columns may be `$VARIABLE`, `file:NAME` or expectations."""
    case: dict[str, Any] = {}
    for key, value in row.items():
        if value is None:
            continue
        if key.startswith("$"):
            case.setdefault("variables", {})[key[1:]] = value
        elif key.lower().startswith("file:"):
            case.setdefault("files", {})[key[5:].strip()] = value
        elif plain_key(key) in Expect.model_fields:
            case.setdefault("expect", {})[key] = value
        elif plain_key(key) == "replay" and isinstance(value, list):
            case[key] = document.Items(value)  # Its numbers and booleans must not become text.
            case[key].places = [place] * len(value)
        elif isinstance(value, dict):
            case[plain_key(key)] = case.get(plain_key(key), {}) | value
        else:
            case[key] = value
    return _attach_place(case, place)


def _attach_place(value: Any, place: document.Place) -> Any:
    """Converts data to what the YAML reader returns, with `place` as the source of every key."""
    if isinstance(value, document.Mapping | document.Items | None):
        return value
    if isinstance(value, list):
        return [_attach_place(item, place) for item in value]
    if not isinstance(value, dict):
        return as_text(value)
    mapping = document.Mapping({key: _attach_place(item, place) for key, item in value.items()})
    mapping.place = place
    mapping.places = dict.fromkeys(value, place)
    return mapping
