"""The items of a stage in a run of format 007, whose journal has only their labels."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def in_order_of(labels: list[str], items: list[T], label_of: Callable[[T], str]) -> list[T]:
    """Returns the items in the order of the stored labels, if those are the labels they have."""
    found = [label_of(item) for item in items]
    if found == labels or sorted(found) != sorted(labels):
        return items
    by_label: dict[str, list[T]] = {}
    for label, item in zip(found, items, strict=True):
        by_label.setdefault(label, []).append(item)
    return [by_label[label].pop(0) for label in labels]
