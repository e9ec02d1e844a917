"""Reading, searching and writing files, within the paths that the workspace allows."""

import json
from contextlib import suppress
from functools import partial

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import parse_json, text
from graph_nerve.actions.files import reading, searching, writing
from graph_nerve.actions.files.access import access_path
from graph_nerve.actions.files.content import read_content
from graph_nerve.actions.files.diffs import format_diff
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.spec.namespaces import APPEND_TARGET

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

    For numbered lines, give the first line as offset, counted from 1, and how many as limit.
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


@builtin("text", text=text(), idempotent=False, needs_variable=APPEND_TARGET)
def append_to_file(args: Args, context: CallContext) -> Outcome:
    """Add a record to the output file."""
    target = context.variables.get(APPEND_TARGET)
    record = args["text"]
    if not target:
        raise Refusal(f"There is no output file: the variable {APPEND_TARGET} is not set.")
    if target.lower().endswith((".json", ".jsonl")):
        try:
            data = parse_json(record)
        except ValueError as error:
            raise Refusal(f"{target} takes JSON, and this is not: {error}") from None
        items = data if isinstance(data, list) else [data]
        record = "\n".join(json.dumps(item, ensure_ascii=False) for item in items)
    return writing.change_file(target, context, partial(writing.plan_append, record))


def _preview_write(args: Args, context: CallContext) -> str:
    name = args["path"]
    after = args["text"]
    with access_path(name, context.workspace, to_write=True) as path:
        # An approval is stored, so it must not quote a credential file.
        if path.exists() and not context.workspace.is_unnamed_credential(name):
            with suppress(OSError):
                old = read_content(path, "r+b")
                plan = writing.plan_write(after, name, old, context)
                if old.is_whole and not old.is_binary:
                    diff = format_diff(context.mask(old.text), context.mask(plan.text))
                    return f"overwrite {path}\n{diff}"
        return f"{'overwrite' if path.exists() else 'create'} {path} with:\n{after}"


@builtin(
    "text",
    path=text(),
    text=text(),
    confirm=True,
    idempotent=False,
    edits="path",
    preview=_preview_write,
    previews_effect=True,
)
def write_file(args: Args, context: CallContext) -> Outcome:
    """Create a text file, or replace what it holds."""
    return writing.change_file(args["path"], context, partial(writing.plan_write, args["text"]))


def _preview_edit(args: Args, context: CallContext) -> str:
    name = args["path"]
    old = args["old"]
    new = args["new"]
    mask = context.mask
    with access_path(name, context.workspace, to_write=True) as path:
        # Even a failed match tells something about a credential file, so it waits for approval.
        if context.workspace.is_unnamed_credential(name):
            return f"edit {path}, replacing:\n{old}\nwith:\n{new}"
        before = read_content(path, "r+b")  # This mode refuses a read-only file.
    after = writing.plan_edit(old, new, name, before, context).text
    return f"edit {path}\n{format_diff(mask(before.text), mask(after))}"


@builtin(
    "new",
    path=text(),
    old=_NOT_EMPTY,
    new=text(),
    confirm=True,
    idempotent=False,
    edits="path",
    preview=_preview_edit,
    previews_effect=True,
)
def edit_file(args: Args, context: CallContext) -> Outcome:
    """Change a text file: replace old, which must match exactly one place, with new."""
    plan = partial(writing.plan_edit, args["old"], args["new"])
    return writing.change_file(args["path"], context, plan)
