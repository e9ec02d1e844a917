"""An approval at the terminal: the question, its choices, and what each answer means."""

import shlex
from collections.abc import Iterator

from graph_nerve.core.allow import split_plain_command, starts_with, suggest_first_words
from graph_nerve.core.events import ApprovalRequested
from graph_nerve.core.outcome import Verdict
from graph_nerve.views.event_lines import format_cover
from graph_nerve.views.text import StyledLine

_NOT_PLAIN = (
    "w covers only a plain command, with no operator, redirection, substitution, wildcard "
    "or second line, and not in the background: answer y, a or n."
)


def format_request(request: ApprovalRequested) -> Iterator[StyledLine]:
    # Line breaks are marked, so that no part of the command can pose as our own text.
    command = "\n    ┆ ".join(map(_escape_invisible, request.command.split("\n")))
    who = f"{request.name} (call {request.key})" if request.branch else request.name
    yield "bold yellow", f"{who} wants to run:"
    yield "bold", f"    {command}"
    yield "dim", "y: once; n: no; other words: no, and tell the model"
    yield "dim", f"a: for the rest of the run, {format_cover(request.edits_in)}"
    suggested = suggest_first_words(_words_of(request))
    words = _words_of(request)
    if suggested:
        cover = _escape_invisible(format_cover(first_words=suggested))
        yield "dim", f"w: for the rest of the run, {cover}; w WORDS picks others"
    elif words:
        example = _format_example(words)
        yield "dim", f"w WORDS: for the rest of the run, plain commands that start so, {example}"


def read_verdict(answer: str, request: ApprovalRequested) -> Verdict | str:
    """Returns the verdict, or why a `w` can't be taken."""
    word = answer.lower()
    if word in ("y", "yes"):
        return Verdict(approved=True)
    if word in ("a", "always"):
        return Verdict(approved=True, always=True, edits_in=request.edits_in)
    if word == "w" or word.startswith("w "):
        return _approve_first_words(answer[2:], request)
    return Verdict(approved=False, reason="" if word in ("n", "no") else answer)


def _approve_first_words(typed: str, request: ApprovalRequested) -> Verdict | str:
    """Reads the answer `w`, where `typed` is the text after it."""
    if not request.runs_command:
        return "w covers only commands, and this call is none: answer y, a or n."
    command_words = _words_of(request)
    if not command_words:
        return _NOT_PLAIN
    words = split_plain_command(typed) if typed else suggest_first_words(_words_of(request))
    if not (words and starts_with(request.command, words)):
        example = _format_example(command_words)
        return f"w takes the first words of this command, {example}: answer again."
    return Verdict(approved=True, always=True, first_words=words)


def _format_example(words: list[str]) -> str:
    return _escape_invisible(f"as in `w {shlex.quote(words[0])}`")


def _words_of(request: ApprovalRequested) -> list[str]:
    """Returns the words of a plain command, and none for any other call."""
    if not request.runs_command:
        return []
    return split_plain_command(request.command) or []


def _escape_invisible(line: str) -> str:
    """Escapes the characters that a terminal would not show."""
    return "".join(
        char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line
    )
