"""Writing, editing and appending: plan the change under the file's lock, journal it, make it."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.files import sightings
from graph_nerve.actions.files.access import SNIFFED_BYTES, access_path, explain_missing
from graph_nerve.actions.files.content import BOM, Content
from graph_nerve.actions.files.lookalikes import fold, name_difference
from graph_nerve.actions.files.reversal import record_change
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.secrets import PLACEHOLDER, Mask
from graph_nerve.core.text import make_encodable
from graph_nerve.documents.encoding import codec_for, declared
from graph_nerve.machine.writer import lock_file

_EMPTY = Content(b"")
_LEFT_OUT = re.compile(r"\[\.\.\. \d+ (characters left out|bytes not read|bytes were not kept)")
_LISTED_MATCHES = 10


class Plan(NamedTuple):
    """A file's new text, and what the model is told once it is written."""

    text: str
    report: str
    appends: bool = False
    removes_only_quoted: bool = True
    """Whether all that it removes is in the call's arguments, and so is stored anyway."""


Planner = Callable[[str, Content | None, CallContext], Plan]


def change_file(name: str, context: CallContext, planner: Planner) -> Outcome:
    """Plans and makes a change under the file's lock. Its event is shown once that is released."""
    with ExitStack() as after_unlock, access_path(name, context.workspace, to_write=True) as path:
        new_folders = sum(not os.path.lexists(folder) for folder in path.parents)
        if new_folders:
            planner(name, None, context)  # A refusal must leave no new folder.
        with lock_file(path, make_folders=True, check=context.stop.check) as file:
            old = Content.of(file.old) if file.old else None
            plan = planner(name, old, context)
            new = Content((old or _EMPTY).encode(plan.text))
            report = plan.report
            if new != old:
                if file.has_hard_links:
                    report += " Its other hard links keep the old text."
                show_event = record_change(
                    name, old, new, new_folders, plan.removes_only_quoted, context
                )
                after_unlock.callback(show_event)
                if plan.appends and old:
                    file.append(new.data[len(old.data) :])
                else:
                    file.replace(new.data)
    if old and plan.removes_only_quoted:
        return Outcome(content=report, seen=sightings.after_edit(name, old, new, context))
    return Outcome(content=report, seen=sightings.after_write(name, new, context))


def plan_write(text: str, name: str, old: Content | None, context: CallContext) -> Plan:
    report = f"Wrote {len(text)} characters to {name}."
    if old:
        sightings.require_seen(name, old, context)
        sightings.refuse_blind_cut(name, old, text, context)
    _refuse_shortened_text(text, old or _EMPTY)
    if not old:
        return Plan(_as_stored(text, name, _declared_codec(text, name)), report)
    _refuse_lost_text(name, old, text, context.mask)
    styled = old.restyle(text)
    if styled.count("\r\n") > text.count("\r\n"):
        report += " It keeps its CRLF line ends."
    codec = _declared_codec(styled, name)
    if old.has_other_encoding and not codec and not text.isascii():
        report += " It was in another encoding, and is now UTF-8."
    return Plan(_as_stored(styled, name, codec), report, removes_only_quoted=False)


def plan_edit(passage: str, new: str, name: str, old: Content | None, context: CallContext) -> Plan:
    if not old:
        raise Refusal(explain_missing(name, context.workspace))
    if not old.is_whole:
        raise Refusal(f"{name} is larger than 50 MB, too large for this action.")
    _require_text_that_takes(new, name, old)
    codec = _declared_codec(old.text, name)
    passage = _as_stored(passage, name, codec)
    new = _as_stored(new, name, codec)
    text, line = replace_once(old.text, passage, new, context.mask)
    return Plan(text, f"Edited {name} at line {line}.")


def plan_append(record: str, name: str, old: Content | None, context: CallContext) -> Plan:
    old = old or _EMPTY
    _require_text_that_takes(record, name, old)
    record = _as_stored(record, name, _declared_codec(old.text, name))
    is_mid_line = old.text not in ("", BOM) and not old.text.endswith("\n")
    added = record.removesuffix("\n") + "\n"
    if is_mid_line:
        added = "\n" + added
    if old.line_end == "\r\n":
        added = added.replace("\r\n", "\n").replace("\n", "\r\n")
    return Plan(old.text + added, f"Added to {name}.", appends=True)


def _declared_codec(text: str, name: str) -> str | None:
    """Returns the encoding that a file's text declares, as in an XML header, unless it is UTF-8."""
    label = declared(text[:SNIFFED_BYTES].encode(errors="surrogateescape"), name)
    try:
        codec = codec_for(label or "utf-8")
        "".encode(codec)  # Some codecs, such as hex, are not for text.
    except LookupError:
        return None
    return None if codec == "utf-8" else codec


def _as_stored(text: str, name: str, codec: str | None) -> str:
    """Returns `text` as `Content.text` would hold it, once it is written in the file's encoding."""
    if not codec:
        return text
    try:
        return text.encode(codec).decode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise Refusal(
            f"{name} declares the encoding {codec}, which has no '{text[error.start]}', so "
            "nothing was written. Escape that character, or write the whole file to declare UTF-8."
        ) from None


def _require_text_that_takes(added: str, name: str, old: Content) -> None:
    if old.is_binary:
        raise Refusal(f"{name} is a binary file, not text.")
    if not added.isascii() and old.has_other_encoding and not _declared_codec(old.text, name):
        raise Refusal(
            f"{name} is not UTF-8, so only ASCII can be added to it. It must be converted first."
        )


def _refuse_shortened_text(text: str, old: Content) -> None:
    """Refuses a copy of a shortened output, whichever action gave it and wherever it is to go."""
    for note in _LEFT_OUT.finditer(text):
        if note[0] not in old.text:
            raise Refusal(
                f"'{note[0]} ...]' stands for text that you have not seen, so nothing was "
                "written. Read that text, and put it in the note's place."
            )


def _refuse_lost_text(name: str, old: Content, text: str, mask: Mask) -> None:
    """Refuses to write a placeholder over the secret or bytes behind it. No diff would show it."""
    lost = [
        found[0]
        for found in PLACEHOLDER.finditer(text)
        if mask(old.text).count(found[0]) > old.text.count(found[0])
    ]
    if "\ufffd" in text and old.has_other_encoding:
        lost.append("\ufffd")
    if lost:
        raise Refusal(
            f"{lost[0]} stands for a value in {name}, which would be lost. "
            "Change the text beside it with edit_file."
        )


def replace_once(text: str, old: str, new: str, mask: Mask) -> tuple[str, int]:
    """Returns `text` with its one `old` replaced, and the line at which that starts.

    Either kind of line end matches the other, and `new` gets the kind that the file has there.
    """
    old = old.replace("\r\n", "\n")
    new = new.replace("\r\n", "\n")
    if old == new:
        raise Refusal("'old' and 'new' are the same, so nothing would change.")
    # Count in the masked text, or the answers would let a model test guesses at a secret.
    visible = mask(text).replace("\r\n", "\n")
    lines = _find_lines(visible, make_encodable(old))
    if len(lines) != 1:
        raise Refusal(_explain_several(lines) if lines else _explain_none(visible, old))
    plain = text.replace("\r\n", "\n")
    if len(_find_lines(plain, old)) != 1:
        raise Refusal("'old' overlaps a secret, which can't be edited. Choose text beside it.")
    start = _offset_in(text, plain, plain.index(old))
    end = _offset_in(text, plain, plain.index(old) + len(old))
    nearest = text.find("\n", start) if "\n" in text[start:] else text.rfind("\n")
    line_end = "\r\n" if text[max(nearest - 1, 0) : nearest + 1] == "\r\n" else "\n"
    return text[:start] + new.replace("\n", line_end) + text[end:], lines[0]


def _offset_in(text: str, plain: str, offset: int) -> int:
    """Maps an offset in `plain`, which is `text` with LF for each CRLF, to the same in `text`."""
    line = plain.count("\n", 0, offset)
    column = offset - plain.rfind("\n", 0, offset) - 1
    return len(text) - len(text.split("\n", line)[-1]) + column


def _find_lines(text: str, wanted: str) -> list[int]:
    """Returns the line of each of the first few matches, overlapping ones too."""
    lines: list[int] = []
    start = text.find(wanted)
    while start >= 0 and len(lines) <= _LISTED_MATCHES:
        lines.append(text.count("\n", 0, start) + 1)
        start = text.find(wanted, start + 1)
    return lines


def _explain_several(lines: list[int]) -> str:
    listed = ", ".join(map(str, lines[:_LISTED_MATCHES]))
    if len(lines) > _LISTED_MATCHES:
        listed += " and more"
    return (
        f"'old' matches several places, at lines {listed}, so nothing was changed. "
        "Add some of the text around the one that you mean."
    )


def _explain_none(text: str, old: str) -> str:
    def squeeze(passage: str) -> str:
        return re.sub(r"[^\S\n]+", "", fold(passage))

    unnumbered = re.sub(r"(?m)^ *\d+\t", "", old)
    first = old.strip().partition("\n")[0].strip()
    squeezed = squeeze(old).strip()
    if unnumbered != old and unnumbered in text:
        hint = "Leave out the line numbers, which are not part of the file."
    elif squeezed and (lines := _find_lines(squeeze(text), squeezed)):
        there = text.removeprefix(BOM).split("\n")[lines[0] - 1 : lines[0] + squeezed.count("\n")]
        difference = name_difference("\n".join(there), old)
        if difference:
            hint = f"The text at line {lines[0]} looks the same, but {difference}."
        else:
            hint = f"The text at line {lines[0]} differs from it only in spaces or tabs."
    elif first and (lines := _find_lines(text, first)):
        hint = f"Its first line is at line {lines[0]}, but the rest differs: read those lines."
    else:
        hint = "Read the file, and copy the text exactly."
    return f"'old' is not in the file, so nothing was changed. {hint}"
