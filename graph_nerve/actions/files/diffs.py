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
    lines = (
        line
        for hunk in _find_hunks(before, after)
        for line in (f"@@ line {hunk.old.start + 1}", *hunk.lines)
    )
    return "\n".join(line.removesuffix("\n").removesuffix("\r") for line in lines) or "(no change)"


def format_unified(before: str, after: str) -> str:
    """Returns the hunks of a unified diff, as `patch` reads them."""

    def span(lines: range) -> str:
        return f"{lines.start + bool(lines)},{len(lines)}"

    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for hunk in _find_hunks(before, after)
        for line in (f"@@ -{span(hunk.old)} +{span(hunk.new)} @@\n", *hunk.lines)
    )


def count_equal_ends(one: str, other: str) -> tuple[int, int]:
    """Returns how many characters two texts share at their start, and then at their end."""
    shorter = min(len(one), len(other))
    head = bisect_left(range(shorter), True, key=lambda n: not other.startswith(one[: n + 1]))
    rest = range(shorter - head)
    return head, bisect_left(rest, True, key=lambda n: not other.endswith(one[-n - 1 :]))


def _find_hunks(before: str, after: str) -> Iterator[Hunk]:
    # Equal ends are set aside first, since comparing takes quadratic time at worst.
    head, tail = count_equal_ends(before, after)
    start, end = head, len(before) - tail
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
            lines += [(" " if kind == "equal" else "-") + line for line in old[first:last]]
            lines += ["+" + line for line in new[new_first:new_last] if kind != "equal"]
        yield Hunk(
            range(skipped + hunk[0][1], skipped + hunk[-1][2]),
            range(skipped + hunk[0][3], skipped + hunk[-1][4]),
            lines,
        )
