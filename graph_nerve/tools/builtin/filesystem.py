"""Reading, searching and writing files, within the paths that the workspace allows."""

import json
from contextlib import suppress

from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.secrets import PLACEHOLDER
from graph_nerve.spec.namespaces import APPEND_TARGET
from graph_nerve.tools.action import Args, CallContext, builtin
from graph_nerve.tools.arguments import parse_json, text
from graph_nerve.tools.files import editing, reading, searching
from graph_nerve.tools.files.access import access_path, open_file

_COUNT = {"type": "integer", "minimum": 0, "default": 0}
_HERE = text() | {"default": "."}
_NOT_EMPTY = text() | {"minLength": 1}


def _risk_of_reading(args: Args, context: CallContext) -> str | None:
    name = args.get("path", ".")
    with access_path(name, context.workspace) as path:
        is_risky = context.workspace.is_unnamed_credential(name)
    return f"{path} may hold credentials, which the model would see" if is_risky else None


@builtin("path", path=text(), offset=_COUNT, limit=_COUNT, read_only=True, risk=_risk_of_reading)
def read_file(args: Args, context: CallContext) -> Outcome:
    """Read a text file, a document or a picture.

    For numbered lines, give the first line as offset, and how many as limit.
    """
    offset, limit = (int(args.get(name, 0)) for name in ("offset", "limit"))
    return reading.read(args["path"], context, offset, limit)


@builtin("path", path=_HERE, read_only=True)
def list_folder_contents(args: Args, context: CallContext) -> Outcome:
    """List the files and folders in a folder."""
    with access_path(args.get("path", "."), context.workspace) as folder:
        lines = [
            f"{path.name}/" if path.is_dir() else f"{path.name} ({path.lstat().st_size} bytes)"
            for path in sorted(folder.iterdir())
        ]
    return Outcome(content="\n".join(lines) or "The folder is empty.")


@builtin("pattern", path=_HERE, pattern=_NOT_EMPTY, read_only=True, risk=_risk_of_reading)
def search_files(args: Args, context: CallContext) -> Outcome:
    """Find the lines that match a regular expression, in a file or in all of a folder's files."""
    return searching.search(args.get("path", "."), args["pattern"], context)


@builtin("pattern", pattern=_NOT_EMPTY, read_only=True)
def find_files(args: Args, context: CallContext) -> Outcome:
    """Find files by name, with a pattern such as *.py or src/**/test_*."""
    return searching.find(args["pattern"], context)


@builtin("text", text=text(), idempotent=False)
def append_to_file(args: Args, context: CallContext) -> Outcome:
    """Add a record to the output file."""
    target, record = context.variables.get(APPEND_TARGET), args["text"]
    if not target:
        raise Refusal(f"There is no output file: the variable {APPEND_TARGET} is not set.")
    if target.lower().endswith((".json", ".jsonl")):
        try:
            data = parse_json(record)
        except ValueError as error:
            raise Refusal(f"{target} takes JSON, and this is not: {error}") from None
        items = data if isinstance(data, list) else [data]
        record = "\n".join(json.dumps(item, ensure_ascii=False) for item in items)
    _write(target, "ab", record.removesuffix("\n") + "\n", context)
    return Outcome(content=f"Added to {target}.")


def _write(name: str, mode: str, content: str, context: CallContext) -> None:
    with access_path(name, context.workspace, to_write=True) as path, open_file(path, mode) as file:
        file.write(content.encode())


def _refuse_lost_secret(name: str, after: str, context: CallContext) -> None:
    """Refuses to write a secret's placeholder over the secret, which no diff would show."""
    before = ""
    if placeholders := [found[0] for found in PLACEHOLDER.finditer(after)]:
        with suppress(Refusal), access_path(name, context.workspace) as path:
            before = editing.read_for_edit(path, name)
    masked = context.mask(before)
    if lost := [one for one in placeholders if masked.count(one) > before.count(one)]:
        raise Refusal(
            f"{lost[0]} stands for a value in {name}, which would be lost. "
            "Change the text beside it with edit_file."
        )


def _preview_write(args: Args, context: CallContext) -> str:
    name, after = args["path"], args["text"]
    with access_path(name, context.workspace, to_write=True) as path:
        # An approval is stored, so it must not quote a credential file.
        if path.exists() and not context.workspace.is_unnamed_credential(name):
            _refuse_lost_secret(name, after, context)
            with suppress(Refusal, OSError):
                before = context.mask(editing.read_for_edit(path, name))
                return f"overwrite {path}\n{editing.format_diff(before, context.mask(after))}"
        return f"{'overwrite' if path.exists() else 'create'} {path} with:\n{after}"


@builtin(
    "text",
    path=text(),
    text=text(),
    confirm=True,
    idempotent=False,
    preview=_preview_write,
    previews_effect=True,
)
def write_file(args: Args, context: CallContext) -> Outcome:
    """Create a text file, or replace what it holds."""
    _refuse_lost_secret(args["path"], args["text"], context)
    _write(args["path"], "wb", args["text"], context)
    return Outcome(content=f"Wrote {len(args['text'])} characters to {args['path']}.")


def _preview_edit(args: Args, context: CallContext) -> str:
    name, old, new, mask = args["path"], args["old"], args["new"], context.mask
    with access_path(name, context.workspace, to_write=True) as path:
        # Even whether `old` matches is news from a credential file, so that waits for approval.
        if context.workspace.is_unnamed_credential(name):
            return f"edit {path}, replacing:\n{old}\nwith:\n{new}"
        before = editing.read_for_edit(path, name)
    after, _ = editing.replace_once(before, old, new, mask)
    return f"edit {path}\n{editing.format_diff(mask(before), mask(after))}"


@builtin(
    "new",
    path=text(),
    old=_NOT_EMPTY,
    new=text(),
    confirm=True,
    idempotent=False,
    preview=_preview_edit,
    previews_effect=True,
)
def edit_file(args: Args, context: CallContext) -> Outcome:
    """Change a text file: replace old, which must match exactly one place, with new."""
    name = args["path"]
    with access_path(name, context.workspace, to_write=True) as path:
        before = editing.read_for_edit(path, name)
        after, line = editing.replace_once(before, args["old"], args["new"], context.mask)
        editing.write_atomically(path, after)
    return Outcome(content=f"Edited {name} at line {line}.")
