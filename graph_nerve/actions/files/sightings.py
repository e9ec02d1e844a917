"""What an agent's model knows of each file, so that it never overwrites what it has not seen.

A file is compared by its content, not its time. The sightings are part of the agent's state.
Offsets count the characters of a file's text as the model gets it: decoded and masked.
"""

import hashlib
import os
from typing import NamedTuple

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.files.content import BOM, Content
from graph_nerve.core.outcome import Excerpt, Refusal, Sighting
from graph_nerve.core.sightings import ENDLESS, subtract
from graph_nerve.core.text import count_tokens, kept_ends, output_id
from graph_nerve.machine.paths import real_path

_SMALL_LOSS = 200  # Characters. A status or a short note is replaced without being read.


class View(NamedTuple):
    """How the output of a read relates to its file."""

    excerpt: Excerpt | None = None
    """None if offsets in the output don't tell places in the file."""
    length: int = ENDLESS
    """The length of the file's whole text."""
    is_converted: bool = False


def require_seen(name: str, content: Content, context: CallContext) -> None:
    """Refuses to replace a file that the model has read, unless it knows all that is there."""
    known = _look_up(name, context)[1]
    if not known:
        return
    if known.get("is_converted"):
        raise Refusal(
            f"{name} is not plain text: you have seen it only as it was converted, so nothing "
            "was written. Write to another file."
        )
    if known["digest"] != content.digest:
        raise Refusal(
            f"{name} has changed since you last read it, so nothing was written. "
            "Read all of it again first, or use edit_file."
        )
    if withheld := known.get("withheld"):
        output, offset = next(iter(withheld.items()))
        raise Refusal(
            f"You have not been shown all that you read of {name}, so nothing was written. Use "
            f"edit_file, or first call read_output with id {output} and offset {offset}."
        )
    if unseen := known.get("unseen"):
        line = context.mask(content.text.removeprefix(BOM)).count("\n", 0, unseen[0][0]) + 1
        raise Refusal(
            f"You have seen only part of {name}, so nothing was written. Use edit_file, or first "
            f"read the rest, starting with read_file at offset {line}."
        )
    if known["step"] > context.step:
        raise Refusal(
            f"You wrote this before you saw what {name} holds, so nothing was written. "
            "Take that into account, and write again."
        )


def refuse_blind_cut(name: str, content: Content, text: str, context: CallContext) -> None:
    """Refuses to drop most of a file that the model has seen in part at most, as through `grep`."""
    known = _look_up(name, context)[1]
    if known and not known.get("is_unread"):
        return
    if len(content.text) - len(text) <= max(len(text), _SMALL_LOSS):
        return
    whole = context.mask(content.text).strip()
    messages = context.state.get("window", {}).get("messages", ())
    if not any(whole in message.text for message in messages):  # A command may have shown it all.
        raise Refusal(
            f"This would drop most of {name}, which you have not read whole, so nothing was "
            "written. Use edit_file, or first read all of it with read_file."
        )


def after_read(
    name: str, digest: str, output: str, view: View, context: CallContext
) -> dict[str, Sighting]:
    """Returns what a read adds to what the model knows of a file, by the file's key."""
    key, known = _look_up(name, context)
    if known and (known.get("is_unread") or known.get("withheld")):
        known = None
    # The other calls of this reply were written before the model saw this output.
    sighting = Sighting(digest=digest, step=context.step + 1, unseen=[[0, ENDLESS]])
    if known and known["digest"] == digest:
        if not known.get("unseen"):
            return {}
        sighting = known | {"step": context.step + 1}
    if view.is_converted:
        return {key: sighting | {"is_converted": True}}
    if not view.excerpt:
        return {key: sighting}
    sighting["unseen"] = subtract(sighting["unseen"], view.length, ENDLESS)
    output = context.mask(output)
    shown = [(0, ENDLESS)]
    if count_tokens(output) > context.output_tokens:
        head, tail = kept_ends(output, context.output_tokens)
        shown = [(0, len(head)), (len(output) - len(tail), ENDLESS)]
        sighting["outputs"] = sighting.get("outputs", {}) | {output_id(output): view.excerpt}
    for start, end in shown:
        sighting = _mark_shown(sighting, view.excerpt, start, end)
    if not known and not sighting["unseen"]:
        return {key: Sighting(digest=digest, step=0)}
    return {key: sighting}


def after_page(
    output: str, start: int, end: int, length: int, context: CallContext
) -> dict[str, Sighting]:
    """Notes a page of a shortened or deferred output, if that was a read of a file."""
    seen = {}
    for key, known in _all_known(context).items():
        if known.get("unseen") and (excerpt := known.get("outputs", {}).get(output)):
            seen[key] = _mark_shown(known, excerpt, start, end) | {"step": context.step + 1}
        withheld = dict(known.get("withheld", {}))
        if output in withheld and start <= withheld[output] < end:
            withheld[output] = end
            if end >= length:
                del withheld[output]
            seen[key] = known | {"withheld": withheld, "step": context.step + 1}
    return seen


def after_write(name: str, new: Content, context: CallContext) -> dict[str, Sighting]:
    """Notes that the model knows all of a file, since it wrote the whole text."""
    return {_look_up(name, context)[0]: Sighting(digest=new.digest, step=0)}


def after_edit(name: str, old: Content, new: Content, context: CallContext) -> dict[str, Sighting]:
    """Notes the file's new digest. An edit or an append shows the model no more of the file."""
    key, known = _look_up(name, context)
    if not known:
        return {key: Sighting(digest=new.digest, step=0, is_unread=True)}
    if known["digest"] != old.digest:
        return {}
    if known.get("unseen"):  # The offsets have moved, so all of it counts as unseen.
        known = known | {"unseen": [[0, ENDLESS]], "outputs": {}}
    return {key: known | {"digest": new.digest}}


def _mark_shown(known: Sighting, excerpt: Excerpt, start: int, end: int) -> Sighting:
    """Takes an output's characters from `start` to `end` out of what is unseen."""
    shift = excerpt["start"] - excerpt["lead"]
    start = max(start + shift, excerpt["start"])
    end = min(end + shift, excerpt["end"])
    return known | {"unseen": subtract(known["unseen"], start, end)}


def _all_known(context: CallContext) -> dict[str, Sighting]:
    return context.state.get("window", {}).get("seen", {})


def _look_up(name: str, context: CallContext) -> tuple[str, Sighting | None]:
    """Returns a file's key, and its sighting if it has one."""
    # The path is relative, as a run may move to another worker, and hashed, as it may be secret.
    folder = context.workspace.folder
    path = os.path.relpath(real_path(folder, name), real_path(folder))
    key = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return key, _all_known(context).get(key)
