"""The items of a stage's `for_each`: finding them, running them, and joining their endings."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from graph_nerve.context.scope import Scope
from graph_nerve.core.events import ActionStarted, Gate
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import as_text, shorten
from graph_nerve.core.usage import Usage
from graph_nerve.graph.fan_out import Graph, fan_out
from graph_nerve.graph.migrations.old_items import in_order_of
from graph_nerve.graph.workflow.stage_run import Ending, StageRun, parse_data
from graph_nerve.spec.expressions import ExpressionError

MAX_ITEMS = 10_000
_NAMED_FAILURES = 3


class Item(NamedTuple):
    """An item of `for_each`."""

    data: Any
    """What expressions read."""
    written: Any
    """What is passed on whole. A line of text stays as it was, though it may read as JSON."""


RunItem = Callable[[StageRun, Item, Usage], Ending]
"""Runs one item. It also takes what the items before it have spent."""


class Items:
    """A stage's items, and the endings that they have so far.

    It is kept while the stage waits for a person, so that no answer has an ending read again.
    """

    def __init__(self, stage: StageRun, value: Any) -> None:
        """`value` is what `for_each` gives."""
        self._items = _find_items(stage, value)
        self._keys_left = {index: stage.key.item(index + 1) for index in range(len(self))}
        self._endings: dict[int, Ending] = {}
        self._usage = Usage()
        self._lock = threading.Lock()
        for index in range(len(self)):
            ending = stage.for_item(index + 1, stage.agent.scope).recall()
            if ending:
                self._keep(index, ending)

    def __len__(self) -> int:
        return len(self._items)

    def run(self, stage: StageRun, graph: Graph, run_item: RunItem) -> Ending:
        """Runs the items that have not ended, and returns the stage's ending."""
        indexes = list(self._keys_left)
        keys = list(self._keys_left.values())
        limit = stage.stage.max_parallel
        used_before = self._usage

        def work(scope: Scope, position: int, spent: Usage) -> tuple[Any, Usage]:
            index = indexes[position]
            if limit == 1:  # Items that run side by side are counted by the run's budget.
                spent += used_before
            ending = run_item(stage.for_item(index + 1, scope), self._items[index], spent)
            self._keep(index, ending)
            return _to_plain_data(ending), ending.usage

        results, usage = fan_out(graph, stage.agent.scope, keys, limit, work)
        # With a checkpointer, some results come from it, and `work` has not seen them.
        for index, result in zip(indexes, results, strict=True):
            self._endings[index] = _from_plain_data(*result)
        usage += used_before.with_seconds(used_before.seconds / limit)
        return _join(stage, [self._endings[index] for index in range(len(self))], usage)

    def _keep(self, index: int, ending: Ending) -> None:
        with self._lock:
            del self._keys_left[index]
            self._endings[index] = ending
            self._usage += ending.usage


def _to_plain_data(ending: Ending) -> list[Any]:
    """Returns an item's status, its result and any failed gate, as a checkpointer can keep them."""
    if ending.failed_gate:
        return [ending.status, ending.result, ending.failed_gate.model_dump()]
    return [ending.status, ending.result]


def _from_plain_data(status: Any, result: Any, gate: dict[str, Any] | None = None) -> Ending:
    return Ending(status, result, failed_gate=Gate(**gate) if gate else None)


def _join(stage: StageRun, endings: list[Ending], usage: Usage) -> Ending:
    """Ends the stage: with its items' results, or with the status of the first that failed."""
    failed = [pair for pair in enumerate(endings, 1) if pair[1].status != "complete"]
    if not failed:
        return stage.finish("complete", [ending.result for ending in endings], usage, {})
    examples = "; ".join(
        f"item {number}: {shorten(as_text(ending.result), 200)}"
        for number, ending in failed[:_NAMED_FAILURES]
    )
    reason = f"{len(failed)} of {len(endings)} items did not complete ({examples})"
    _, first_failure = failed[0]
    gates = (ending.failed_gate for ending in endings if ending.failed_gate)
    ending = stage.finish(first_failure.status, reason, usage, {})
    return replace(ending, failed_gate=next(gates, None))


def _find_items(stage: StageRun, value: Any) -> list[Item]:
    """Returns the items of `value`, and journals them. A resume gets the journalled ones."""
    run = stage.agent.run
    started = run.log.find(ActionStarted, stage.key)
    if started is None:
        items = _split(value)
        labels = [_label(item, run.mask) for item in items]
        stage.start(args={"items": len(items)}, item_values=labels, for_each=value)
        return items
    if started.for_each is None:
        return in_order_of(started.item_values, _split(value), lambda item: _label(item, run.mask))
    if run.mask(value) == started.for_each:
        return _split(value)  # The same items, with any secret that the journal lacks.
    return _split(started.for_each)


def _label(item: Item, mask: Mask) -> str:
    return shorten(as_text(mask(item.written)), 200)  # Masked first, as a cut could halve a secret.


def _split(value: Any) -> list[Item]:
    """Takes a list, a JSON list in a text, or the lines of a text. A skipped stage gives none."""
    data = parse_data(value) if isinstance(value, str) else value
    if isinstance(value, str) and not isinstance(data, list):
        if _is_one_bracket(value.strip()):
            raise ExpressionError("'for_each' got a list that is not valid JSON: mend its source")
        lines = value.replace("\r\n", "\n").split("\n")
        items = [_read_line(line) for line in lines if line.strip()]
    elif isinstance(data, dict):
        keys = shorten(", ".join(data), 100)
        raise ExpressionError(f"'for_each' takes a list, and got a mapping: pick a key ({keys})")
    elif isinstance(data, list):
        items = [Item(element, element) for element in data]
    elif data is None:
        items = []
    else:
        items = [Item(data, data)]
    if len(items) > MAX_ITEMS:
        raise ExpressionError(f"'for_each' takes {MAX_ITEMS:,} items at most: use `run --each`")
    return items


def _read_line(line: str) -> Item:
    data = parse_data(line)
    return Item(line if isinstance(data, str | None) else data, line)


def _is_one_bracket(text: str) -> bool:
    """Tells a broken list, such as `['a', 'b']`, from lines such as `[new] Printer [2]`."""
    if not (text.startswith("[") and text.endswith("]")):
        return False
    depth = 0
    for character in text[:-1]:
        if character == "[":
            depth += 1
        elif character == "]":
            depth -= 1
        if depth == 0:
            return False
    return True
