"""Converting `tools` into actions."""

from typing import Any

from graph_nerve.core.errors import TaskletError
from graph_nerve.importer.commands import Command
from graph_nerve.importer.python_tools import PythonTools
from graph_nerve.importer.source import (
    Source,
    Unconvertible,
    flag_in,
    items_in,
    text_in,
)
from graph_nerve.importer.templates import Variables
from graph_nerve.spec.document import Mapping

_KEYS = ("name", "description", "arguments", "tool", "complete_task", "print", "mime", "path")
_SHELL_SECONDS = 60
_WHOLE_OUTPUT = 100_000


def names_set_by(source: Source) -> set[str]:
    """Returns the variables that the agent's tools set: the arguments of those with no command."""
    names = set()
    for tool, _ in items_in(source.data, "tools", Mapping):
        if not tool.get("tool"):
            for argument, _ in items_in(tool, "arguments", Mapping):
                names.add(text_in(argument, "name"))
    return names


def convert_tools(source: Source, variables: Variables) -> list[dict[str, Any]]:
    actions = []
    files = [source.beside("tools.py")]
    if not files[0] and source.file.with_name("tools.py").exists():
        source.lose_tool(
            source.data.place, "tools.py is left out, as it is a link: copy the file in"
        )
    for tool, place in items_in(source.data, "tools", Mapping):
        source.note_unknown(tool, ["path"] if tool.get("path") else _KEYS)
        path = text_in(tool, "path")
        if path:
            files.append(source.beside(f"{path.removesuffix('.py')}.py"))
            if not files[-1]:
                source.lose_tool(
                    place, f"{path} is left out: copy it into the agent's folder first"
                )
            continue
        try:
            actions.append(_convert_tool(source, variables, tool))
        except Unconvertible as error:
            cure = "write it as a script or as a Python action"
            source.lose_tool(tool.places["tool"], f"{tool['name']} is left out, as {error}: {cure}")
    for file in dict.fromkeys(filter(None, files)):
        actions += PythonTools(source, variables, file).convert()
    return actions


def _convert_tool(source: Source, variables: Variables, tool: Mapping) -> dict[str, Any]:
    args = {}
    for argument, _ in items_in(tool, "arguments", Mapping):
        source.note_unknown(argument, ("name", "description", "example"))
        facts = {
            key: source.plain(argument, key)
            for key in ("description", "example")
            if argument.get(key)
        }
        args[_name_of(argument)] = facts or {"type": "string"}
    name = _name_of(tool)
    completes = flag_in(tool, "complete_task")
    mime = text_in(tool, "mime")
    action: dict[str, Any] = {"name": name, "description": source.plain(tool, "description")}
    action["args"] = args
    template = text_in(tool, "tool").strip()
    if template:
        command = Command(source, variables, args)
        action |= command.convert(template, tool.places["tool"], is_picture=bool(mime))
        action |= {"cwd": "$PWD", "timeout": _SHELL_SECONDS, "mime_type": mime}
        if completes:
            text = f"the result of {name} is its command's output, and not its arguments"
            source.changed(tool.places["complete_task"], text)
    else:
        action["define"] = {name: f"$ATTRIBUTES.{name}" for name in args}
    shown = _WHOLE_OUTPUT if flag_in(tool, "print") else None
    return action | {"complete_task": completes or None, "max_shown_output": shown}


def _name_of(section: Mapping) -> str:
    name = text_in(section, "name")
    if not name:
        raise TaskletError(f"{section.place}: this entry has no 'name': give it one")
    return name
