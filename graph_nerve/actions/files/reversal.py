"""Recording a change to a file so that it can be shown and reversed, with no secret stored."""

import hashlib
from collections.abc import Callable

from graph_nerve.actions.action import CallContext
from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.actions.files.content import RAW_BYTES, Content
from graph_nerve.actions.files.diffs import count_equal_ends, format_unified
from graph_nerve.core.events import FileChanged
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.records import Reversal
from graph_nerve.core.secrets import PLACEHOLDER, Marks, Mask
from graph_nerve.core.values import cut_to_limit
from graph_nerve.machine.paths import expand_user, real_path
from graph_nerve.machine.run_log import RunLog

_TOO_LARGE = "it was larger than 50 MB"
_PRIVATE = "it may hold credentials"


def record_change(
    name: str,
    old: Content | None,
    new: Content,
    folders: int,
    removes_only_quoted: bool,
    context: CallContext,
) -> Callable[[], None]:
    """Journals a change that is about to be made. Returns the function that shows its event."""
    if not context.scope or context.scope.run.is_compiled:
        return lambda: None
    folder = real_path(context.workspace.folder)
    mask = context.mask
    path = real_path(folder, name)
    before = old or Content(b"")
    reversal = Reversal(before=old.digest if old else None, after=new.digest, folders=folders)
    is_private = holds_credentials(path) or holds_credentials(folder / expand_user(name))
    if before.is_binary:  # In UTF-32, for one, NULs hide a secret from the mask.
        is_private |= bool(PLACEHOLDER.search(mask(before.text.replace("\0", ""))))
    if not before.is_whole:
        reversal["lost"] = _TOO_LARGE
        diff = f"[not shown, as {_TOO_LARGE}]\n"
    else:
        if old:
            may_store = not is_private or removes_only_quoted
            reversal |= _save_old_text(old, new, may_store, context)
        if is_private:
            diff = f"[not shown, as {_PRIVATE}]\n"
        elif before.is_binary:
            diff = "[not shown, as it was a binary file]\n"
        else:
            diff = cut_to_limit(format_unified(mask(before.text), mask(new.text)))
    event = FileChanged(
        key=context.call["key"],
        path=str(path.relative_to(folder) if path.is_relative_to(folder) else path),
        diff=diff,
        reversal=reversal,
        **context.scope.place(context.step),
    )
    return context.scope.run.store_ahead(event)


def reverse(
    reversal: Reversal, new: Content, log: RunLog, find_secrets: Callable[[list[str]], Mask]
) -> Content | None:
    """Returns the exact content from before the change, or None for no file. Else it refuses."""
    if reversal["before"] is None:
        return None
    if "lost" in reversal:
        raise Refusal(f"its old text was not stored, as {reversal['lost']}")
    saved = log.read_file(reversal["saved"]) if "saved" in reversal else None
    masked = (saved or b"").decode(errors="surrogateescape")
    marks = reversal.get("marks", {})
    names = [found[1] for found in PLACEHOLDER.finditer(masked) if str(found.start()) in marks]
    middle = find_secrets(names).unmask(masked, marks)
    text = new.text
    old = Content(
        new.encode(text[: reversal["head"]] + middle + text[len(text) - reversal["tail"] :])
    )
    if old.digest == reversal["before"]:
        return old
    if names:
        listed = ", ".join(dict.fromkeys(names))
        raise Refusal(
            f"its old text held a secret ({listed}), which is never stored: "
            "give the value that it had, with -D or in the environment"
        )
    raise Refusal("its old text can't be rebuilt exactly from what was stored")


def _save_old_text(old: Content, new: Content, may_store: bool, context: CallContext) -> Reversal:
    """Stores the masked span that a change replaces, and returns where that belongs."""
    head, tail = count_equal_ends(old.text, new.text)
    head, end = context.mask.widen_span(old.text, head, len(old.text) - tail)
    reversal = Reversal(head=head, tail=len(old.text) - end)
    if head == end:
        return reversal
    if not may_store:
        return Reversal(lost=_PRIVATE)
    masked, marks = _mask_exactly(old.text[head:end], context.mask)
    data = masked.encode(errors="surrogateescape")
    saved = f"replaced-{hashlib.sha256(data).hexdigest()[:32]}"
    context.log.save_file(saved, data)
    return reversal | {"saved": saved, "marks": marks}


def _mask_exactly(text: str, mask: Mask) -> tuple[str, Marks]:
    """Masks around the bytes that are not UTF-8, which the mask would replace."""
    if not PLACEHOLDER.search(mask(text)):
        return text, {}
    parts = RAW_BYTES.split(text)
    marks = Marks()
    offset = 0
    for number, part in enumerate(parts):
        if number % 2 == 0:
            parts[number], found = mask.mask_and_mark(part)
            marks |= {str(offset + int(place)): way for place, way in found.items()}
        offset += len(parts[number])
    return "".join(parts), marks
