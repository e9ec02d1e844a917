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
            one for one in key["anyOf"] if one.get("type") != "null" and "pattern" not in one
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


def flags_page() -> Iterator[str]:
    yield f"# Flag reference\n\n{NOTE}"
    yield "\n## Settings\n\nA run stores these flags of `run`. In Python they are keywords:\n"
    yield ", ".join(f"`{name}`" for name, one in SETTINGS.items() if "help" in one.metadata) + "."
    first_seen: dict[tuple[str, str], str] = {}
    for name in COMMANDS:
        parser = parser_for(name)
        yield f"\n## {name}\n\n{parser.description}"
        rows, shared = [], []
        for flag in parser._actions:
            if flag.dest == "help" or flag.help == "==SUPPRESS==":
                continue
            value = "" if flag.nargs == 0 else flag.metavar or flag.dest.upper()
            usage = f"{', '.join(flag.option_strings)} {value}".strip().replace("|", "\\|")
            if first_seen.setdefault((usage, flag.help), name) == "run" != name:
                shared.append(f"`{(flag.option_strings or [value])[0]}`")
            else:
                rows.append(f"| `{usage}` | {flag.help.replace('%%', '%')} |")
        if rows:
            yield "\n".join(["\n| argument | meaning |\n|---|---|", *rows])
        if shared:
            yield f"\nAs for `run`: {', '.join(shared)}."


PAGES = {"format.md": format_page, "flags.md": flags_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text("\n".join(page()) + "\n")
