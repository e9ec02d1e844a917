"""What a batch tells at its end: its score, the state of its budget, and what the rest needs."""

from collections.abc import Iterator

from graph_nerve.core.run import FINAL
from graph_nerve.core.usage import Usage
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.known_answers import Scorecard
from graph_nerve.views.text import format_cost


def describe_score(batch: Batch) -> Iterator[str]:
    if not batch.recipe.expect:
        return
    answers, card = batch.answers, Scorecard()
    for row in batch.shown_rows():
        known = answers.read(row.cells)
        if known and not row.skipped:
            before = batch.stored.find_run_of_last_task(row.slot, row.digest)
            earlier = answers.find_misses(known, before) if before else None
            card.add(known, answers.find_misses(known, row.run), earlier)
    yield from card.describe()


def describe_used_up(batch: Batch) -> Iterator[str]:
    spent = batch.stored.usage()
    facts = [f"{spent.total_tokens:,} tokens", _format_time(batch.recipe.seconds)]
    if spent.cost:
        facts.insert(0, format_cost(spent.cost))
    yield f"{batch.recipe.used_up}; with earlier commands it has used {', '.join(facts)}"
    limits = [
        name for name in ("cost", "tokens", "time") if batch.recipe.settings.get(f"max_{name}")
    ]
    flags = " or ".join(f"--max-{name}" for name in limits)
    yield f"to go on, give the same command with a higher {flags}"


def estimate_rest(batch: Batch) -> Iterator[str]:
    """Says what the rows that have not begun would use, if they are like the finished ones."""
    spent, finished, left = Usage(), 0, 0
    for row in batch.rows():
        if row.begun and row.status in FINAL:
            spent += row.begun.usage
            finished += 1
        elif row.can_run and not row.begun:
            left += 1
    if not finished or not left:
        return
    scale, concurrency = left / finished, batch.recipe.concurrency
    amount = f"use about {spent.total_tokens * scale:,.0f} tokens"
    if spent.cost:
        amount = f"cost about {format_cost(spent.cost * scale)}"
    time = _format_time(spent.seconds * scale / min(concurrency, left))
    rows = "row" if left == 1 else f"{left} rows"
    yield f"the other {rows} would {amount}, and take {time} at --concurrency {concurrency}"


def _format_time(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
