"""The items of a stage's `for_each`. They are journalled, so a resume has the same ones."""

from itertools import accumulate
from typing import Any, NamedTuple

from graph_nerve.core.events import ActionStarted
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import as_text, shorten
from graph_nerve.graph.workflow.stage_run import StageRun, parse_data
from graph_nerve.spec.expressions import ExpressionError

MAX_ITEMS = 10_000


class Item(NamedTuple):
    """An item of `for_each`."""

    data: Any
    """What expressions read."""
    written: Any
    """What is passed on whole. A line of text stays as it was, though it may read as JSON."""


def begin_items(stage: StageRun, value: Any) -> list[Item]:
    """Returns the items that the stage began with. On its first run, those are `value`'s."""
    run = stage.agent.run
    started = run.log.find(ActionStarted, stage.key)
    if started is None:
        items = _split(value)
        labels = [_label(item, run.mask) for item in items]
        stage.start(args={"items": len(items)}, item_values=labels, for_each=value)
        return items
    if started.for_each is None:
        return _in_order_of(started.item_values, _split(value), run.mask)
    if run.mask(value) == started.for_each:
        return _split(value)  # The same items, with any secret that the journal lacks.
    return _split(started.for_each)


def _label(item: Item, mask: Mask) -> str:
    return shorten(as_text(mask(item.written)), 200)  # Masked first, as a cut could halve a secret.


def _in_order_of(labels: list[str], items: list[Item], mask: Mask) -> list[Item]:
    """Orders the items of a run of format 007, whose journal has only their labels."""
    found = [_label(item, mask) for item in items]
    if found == labels or sorted(found) != sorted(labels):
        return items
    by_label: dict[str, list[Item]] = {}
    for label, item in zip(found, items, strict=True):
        by_label.setdefault(label, []).append(item)
    return [by_label[label].pop(0) for label in labels]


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
    else:
        listed = data if isinstance(data, list) else [] if data is None else [data]
        items = [Item(one, one) for one in listed]
    if len(items) > MAX_ITEMS:
        raise ExpressionError(f"'for_each' takes {MAX_ITEMS:,} items at most: use `run --each`")
    return items


def _read_line(line: str) -> Item:
    data = parse_data(line)
    return Item(line if isinstance(data, str | None) else data, line)


def _is_one_bracket(text: str) -> bool:
    """Tells a broken list, such as `['a', 'b']`, from lines such as `[new] Printer [2]`."""
    depths = accumulate((letter == "[") - (letter == "]") for letter in text[:-1])
    return text.startswith("[") and text.endswith("]") and all(depths)
