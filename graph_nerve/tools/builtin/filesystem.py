"""Reading and writing files, within the paths that the workspace allows."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.values import MAX_BYTES, MIDDLE_NOT_READ
from graph_nerve.spec.namespaces import APPEND_TARGET
from graph_nerve.tools.action import Args, CallContext, builtin
from graph_nerve.tools.arguments import parse_json, text
from graph_nerve.tools.workspace import open_without_links


@contextmanager
def _access_path(name: str, context: CallContext, *, to_write: bool = False) -> Iterator[Path]:
    """Yields the checked path of `name`, and turns an `OSError` in the block into a `Refusal`."""
    try:
        path = context.workspace.path(name, to_write=to_write)
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise Refusal(f"{name} is a device or a pipe, not a file.")
        yield path
    except OSError as error:
        raise Refusal(f"{name}: {error.strerror}") from None


def _risk_of_reading(args: Args, context: CallContext) -> str | None:
    with _access_path(args["path"], context) as path:
        is_risky = context.workspace.is_unnamed_credential(args["path"])
    return f"{path} may hold credentials, which the model would see" if is_risky else None


@builtin("path", path=text(), read_only=True, risk=_risk_of_reading)
def read_file(args: Args, context: CallContext) -> Outcome:
    """Read a text file."""
    with (
        _access_path(args["path"], context) as path,
        open(path, "rb", opener=open_without_links) as file,
    ):
        data = file.read(MAX_BYTES)
        if file.read(1):
            half = MAX_BYTES // 2
            skipped = file.seek(-half, os.SEEK_END) - half
            data = data[:half] + MIDDLE_NOT_READ % skipped + file.read(half)
    return Outcome(content=data.decode("utf-8-sig", errors="replace"))


@builtin("path", path=text() | {"default": "."}, read_only=True)
def list_folder_contents(args: Args, context: CallContext) -> Outcome:
    """List the files and folders in a folder."""
    with _access_path(args.get("path", "."), context) as folder:
        lines = [
            f"{path.name}/" if path.is_dir() else f"{path.name} ({path.lstat().st_size} bytes)"
            for path in sorted(folder.iterdir())
        ]
    return Outcome(content="\n".join(lines) or "The folder is empty.")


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
    _write(target, "a", record.removesuffix("\n") + "\n", context)
    return Outcome(content=f"Added to {target}.")


def _write(name: str, mode: str, content: str, context: CallContext) -> None:
    with (
        _access_path(name, context, to_write=True) as path,
        open(path, mode, encoding="utf-8", newline="", opener=open_without_links) as file,
    ):
        file.write(content)


def _preview_write(args: Args, context: CallContext) -> str:
    with _access_path(args["path"], context, to_write=True) as path:
        return f"{'overwrite' if path.exists() else 'create'} {path} with:\n{args['text']}"


@builtin("text", path=text(), text=text(), confirm=True, idempotent=False, preview=_preview_write)
def write_file(args: Args, context: CallContext) -> Outcome:
    """Create a text file, or replace what it holds."""
    _write(args["path"], "w", args["text"], context)
    return Outcome(content=f"Wrote {len(args['text'])} characters to {args['path']}.")
