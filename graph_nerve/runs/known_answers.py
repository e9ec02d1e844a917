"""`--expect FIELD=COLUMN`: scoring results by a sheet's known answers, for a batch and `eval`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.core.likeness import DateOrder, is_same, order_of_date, simplify
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.text import as_text, did_you_mean, shorten
from graph_nerve.documents.tables.headers import find_column
from graph_nerve.spec.workflow import Runnable

WHOLE = "result"
_MOST_CONFUSIONS = 3
_find_column = lru_cache(64)(find_column)  # Most rows have the same columns.

Known = Mapping[str, Any]
"""One row's known answers, by field."""


@dataclass(frozen=True)
class Miss:
    """An answer that differs from the known one."""

    field: str
    answer: str
    known: str

    def __str__(self) -> str:
        return f"{self.field}: '{self.answer}' for '{self.known}'"


class KnownAnswers:
    """Which column holds the right answers for each field of a result."""

    def __init__(self, flags: Iterable[str]) -> None:
        self.columns: dict[str, str] = {}
        for flag in flags:
            field, _, column = (part.strip() for part in flag.partition("="))
            if not field or not column:
                raise UsageError(f"--expect {flag}: write it as FIELD=COLUMN, such as topic=Topic")
            if self.columns.setdefault(field, column) != column:
                raise UsageError(f"--expect names two columns for {field}: keep one")
        self._date_orders: defaultdict[str, set[DateOrder | None]] = defaultdict(set)

    def check_fields(self, tasklet: Runnable) -> None:
        """Refuses a field that no result of the tasklet has."""
        for field in self.columns:
            if field != WHOLE:
                _check_field(field, tasklet)

    def read(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a row's known answers. Read all rows before any is judged.

        A column's other dates tell whether its 3/1/2026 is in March or in January.
        """
        known = {}
        for field, column in self.columns.items():
            cell = cells.get(_find_column(column, tuple(cells)) or "")
            if cell is not None and as_text(cell).strip():
                known[field] = cell
                self._date_orders[field].add(order_of_date(cell))
        return known

    def find_misses(self, known: Known, run: RunSummary) -> list[Miss] | None:
        """Returns None if the run has no verdict yet. One that gave up misses every field."""
        if run.status not in FINAL:
            return None
        misses = []
        for field, cell in known.items():
            if run.status != "complete":
                misses.append(Miss(field, f"({run.status})", _show(cell)))
                continue
            answer = _look_up(field, run.result)
            orders = self._date_orders[field] - {None}
            if not is_same(answer, cell, orders.pop() if len(orders) == 1 else None):
                misses.append(Miss(field, _show(answer), _show(cell)))
        return misses


class Scorecard:
    """Counts the right answers and the confusions, for each field."""

    def __init__(self) -> None:
        self._scored: Counter[str] = Counter()
        self._misses: defaultdict[str, list[Miss]] = defaultdict(list)
        self._changes: defaultdict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)
        """How many rows were right before, and are right now."""
        self._unscored = 0

    def add(
        self, fields: Collection[str], misses: list[Miss] | None, earlier: list[Miss] | None = None
    ) -> None:
        """Adds a row that has known answers for `fields`. `earlier` is from the last prompt."""
        if not fields:
            return
        if misses is None:
            self._unscored += 1
            return
        self._scored.update(list(fields))
        for miss in misses:
            self._misses[miss.field].append(miss)
        if earlier is not None:
            for field in fields:
                self._changes[field][_is_right(field, earlier), _is_right(field, misses)] += 1

    def describe(self) -> Iterator[str]:
        for field, scored in self._scored.items():
            right = scored - len(self._misses[field])
            yield f"{field}: {right} of {scored} right ({right * 100 // scored}%)"
            if self._changes[field]:
                yield f"  {_describe_change(self._changes[field])}"
            yield from (f"  {line}" for line in _describe_confusions(self._misses[field]))
        if self._unscored:
            yield f"not scored, as they have not finished: {self._unscored} with known answers"


def _is_right(field: str, misses: list[Miss]) -> bool:
    return all(miss.field != field for miss in misses)


def _describe_change(counts: Counter[tuple[bool, bool]]) -> str:
    better, worse = counts[False, True], counts[True, False]
    before = f"{counts[True, True] + worse} of {counts.total()}"
    return f"the last prompt had {before}: {better} better, {worse} worse"


def _describe_confusions(misses: list[Miss]) -> Iterator[str]:
    alike = defaultdict(list)
    for miss in misses:
        alike[simplify(miss.answer), simplify(miss.known)].append(miss)
    for same in sorted(alike.values(), key=len, reverse=True)[:_MOST_CONFUSIONS]:
        yield f"{len(same)} \u00d7 '{same[0].answer}' for '{same[0].known}'"


def _show(value: Any) -> str:
    return shorten(" ".join(as_text(value).split()), 80)


def _check_field(field: str, tasklet: Runnable) -> None:
    if not hasattr(tasklet, "output"):  # A workflow's result is that of its last stage.
        return
    schema = tasklet.output
    if not schema:
        cure = f"give it one, or compare the whole result with --expect {WHOLE}=COLUMN"
        raise UsageError(f"--expect {field}: {tasklet.name} has no 'output': {cure}")
    properties = schema.get("properties")
    if properties and field not in properties and field.partition(".")[0] not in properties:
        hint = did_you_mean(field, properties)
        raise UsageError(f"--expect {field}: the 'output' has no such field: {hint}")


def _look_up(field: str, result: Any) -> Any:
    """Returns a field of the result, or one inside it, as in `address.city`."""
    if isinstance(result, dict) and field in result:
        return result[field]
    if field == WHOLE:
        return result
    for name in field.split("."):
        result = result.get(name) if isinstance(result, dict) else None
    return result
