"""Writes the reference pages from the code. `make docs` runs it, and a test fails on drift."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graph_nerve.cli.main import COMMANDS, parser_for
from graph_nerve.core.settings import SETTINGS
from graph_nerve.spec.editor_schema import editor_schema
from graph_nerve.spec.section import SPELLINGS

NOTE = "<!-- Written by docs/generate.py. Edit the code, then run `make docs`. -->"


def _kind(key: dict[str, Any]) -> str:
    if "$ref" in key:
        name = key["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in key:
        options = (
            kind for kind in key["anyOf"] if kind.get("type") != "null" and "pattern" not in kind
        )
        return " or ".join(dict.fromkeys(map(_kind, options)))
    if "enum" in key:
        return ", ".join(f"`{value}`" for value in key["enum"])
    if key.get("items"):
        return f"list of {_kind(key['items'])}"
    if isinstance(key.get("additionalProperties"), dict):
        return f"mapping to {_kind(key['additionalProperties'])}"
    names = {"string": "text", "object": "mapping", "array": "list"}
    return names.get(key.get("type", ""), key.get("type", "any"))


def format_page() -> Iterator[str]:
    yield f"# Format reference\n\n{NOTE}\n"
    yield "Every key of a tasklet and a workflow. `graph-nerve schema` prints it as JSON Schema."
    sections = editor_schema()["$defs"]
    for name in dict.fromkeys(["Tasklet", "Group", "ActionSpec", "Argument", *sections]):
        yield f"\n## {name}\n\n| key | value | default | meaning |\n|---|---|---|---|"
        for key, facts in sections[name]["properties"].items():
            if SPELLINGS.get(key) in sections[name]["properties"]:
                continue
            default = facts.get("default")
            shown = f"`{json.dumps(default)}`" if default and not isinstance(default, dict) else ""
            meaning = re.sub(r"\s+", " ", facts.get("description", ""))
            # Editors need a package's name only to tell it from a tasklet.
            if key in sections[name].get("required", ()) and "Absent:" not in meaning:
                shown = "required"
            yield f"| `{key}` | {_kind(facts)} | {shown} | {meaning} |"


def _flags(command: str) -> Iterator[tuple[str, str]]:
    """Gives the short name and the table row of each of a command's flags."""
    for flag in parser_for(command)._actions:
        if flag.dest == "help" or flag.help == "==SUPPRESS==":
            continue
        value = "" if flag.nargs == 0 else flag.metavar or flag.dest.upper()
        usage = f"{', '.join(flag.option_strings)} {value}".strip().replace("|", "\\|")
        name = (flag.option_strings or [value])[0]
        yield f"`{name}`", f"| `{usage}` | {flag.help.replace('%%', '%')} |"


def flags_page() -> Iterator[str]:
    table = "\n| argument | meaning |\n|---|---|"
    run_rows = {row for _, row in _flags("run")}
    # `serve` has no task of its own, so what it shares with `run` is what shapes any run.
    common = [row for _, row in _flags("serve") if row in run_rows]
    settings = [f"`{name}`" for name, field in SETTINGS.items() if "help" in field.metadata]

    yield f"# Flag reference\n\n{NOTE}"
    yield "\n## Common flags"
    yield "\n".join([table, *common])
    yield "\n## Settings\n\nA run stores these flags. In Python they are keywords:\n"
    yield ", ".join(settings) + "."
    for command in COMMANDS:
        yield f"\n## {command}\n\n{parser_for(command).description}"
        flags = {row: name for name, row in _flags(command)}
        if all(row in flags for row in common):
            yield "It takes the [common flags](#common-flags)."
            flags = {row: name for row, name in flags.items() if row not in common}
        own = [row for row in flags if command == "run" or row not in run_rows]
        shared = [name for row, name in flags.items() if row not in own]
        if own:
            yield "\n".join([table, *own])
        if shared:
            yield f"\nAs for `run`: {', '.join(shared)}."


PAGES = {"format.md": format_page, "flags.md": flags_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text("\n".join(page()) + "\n")
