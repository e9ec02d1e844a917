"""Showing a change of a text as a diff."""

import difflib
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from graph_nerve.actions.files.access import split_lines

_MAX_COMPARED_LINES = 5000
_CONTEXT_LINES = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Hunk(NamedTuple):
    """Changed lines with those around them. Lines are counted from 0."""

    old: range
    new: range
    lines: list[str]


def format_diff(before: str, after: str) -> str:
    """Returns a diff for a person to approve."""
    if before != after and split_lines(before) == split_lines(after):
        return "(only line ends change)"
    lines = []
    for hunk in _find_hunks(before, after):
        lines.append(f"@@ line {hunk.old.start + 1}")
        lines += [line.removesuffix("\n").removesuffix("\r") for line in hunk.lines]
    return "\n".join(lines) or "(no change)"


def format_unified(before: str, after: str) -> str:
    """Returns the hunks of a unified diff, as `patch` reads them."""

    def span(lines: range) -> str:
        first = lines.start + 1 if lines else lines.start  # An empty span names the line before.
        return f"{first},{len(lines)}"

    parts = []
    for hunk in _find_hunks(before, after):
        parts.append(f"@@ -{span(hunk.old)} +{span(hunk.new)} @@\n")
        for line in hunk.lines:
            parts.append(line)
            if not line.endswith("\n"):
                parts.append("\n\\ No newline at end of file\n")
    return "".join(parts)


def count_equal_ends(before: str, after: str) -> tuple[int, int]:
    """Returns how many characters two texts share at their start, and then at their end."""

    def starts_differ(index: int) -> bool:
        return not after.startswith(before[: index + 1])

    def ends_differ(index: int) -> bool:
        return not after.endswith(before[-index - 1 :])

    # A binary search for the first difference is far faster than a loop over the characters.
    shorter = min(len(before), len(after))
    head = bisect_left(range(shorter), True, key=starts_differ)
    tail = bisect_left(range(shorter - head), True, key=ends_differ)
    return head, tail


def _find_hunks(before: str, after: str) -> Iterator[Hunk]:
    # Equal ends are set aside first, since comparing takes quadratic time at worst.
    head, tail = count_equal_ends(before, after)
    start = head
    end = len(before) - tail
    for _ in range(_CONTEXT_LINES + 1):
        start = before.rfind("\n", 0, max(start, 0))
        end = before.find("\n", end) + 1 or len(before)
    old = _LINE.findall(before, start + 1, end)
    new = _LINE.findall(after, start + 1, end + len(after) - len(before))
    skipped = before.count("\n", 0, start + 1)
    hunks = (
        difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
        if len(old) + len(new) <= _MAX_COMPARED_LINES
        else [[("replace", 0, len(old), 0, len(new))]]
    )
    for hunk in hunks:
        lines = []
        for kind, first, last, new_first, new_last in hunk:
            if kind == "equal":
                lines += [" " + line for line in old[first:last]]
            else:
                lines += ["-" + line for line in old[first:last]]
                lines += ["+" + line for line in new[new_first:new_last]]
        yield Hunk(
            range(skipped + hunk[0][1], skipped + hunk[-1][2]),
            range(skipped + hunk[0][3], skipped + hunk[-1][4]),
            lines,
        )
