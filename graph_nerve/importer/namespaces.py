"""Converting `using` and `jail`. What goes beyond a jail needs a person's approval."""

import re
from typing import Any

from graph_nerve.importer.source import Source, items_in, mapping_in
from graph_nerve.importer.templates import Variable, Variables, escape, runs_on, split_template
from graph_nerve.spec.document import Place

_NAMESPACES = {
    "task": "task",
    "shell": "shell",
    "reasoning": "reasoning",
    "time": "time",
    "inquire": "user",
}
# The whole of our `filesystem` would let an agent write that could only read.
_ALIASES = {
    "filesystem": {"read_file": "read_file", "list_folder_contents": "list_folder_contents"},
    "filesystem_w": {"create_file": "write_file"},
}
_CHANGES = {
    "shell": "shell asks before each command: list those that needn't under 'allow'",
    "inquire": "one action, ask_user, asks every kind of question",
    "filesystem": "files outside the working folder and the tasklet's need 'allow_paths'",
    "filesystem_w": "create_file asks before it writes, and there is no delete_file",
}
_RENAMED = {
    "task": {"task_complete_success": "task_complete", "task_failed": "task_impossible"},
    "user": dict.fromkeys(
        (
            "ask_question",
            "ask_for_confirmation",
            "ask_for_single_choice",
            "ask_for_multiple_choice",
        ),
        "ask_user",
    ),
}


def convert_using(source: Source) -> tuple[list[str], list[dict[str, Any]]]:
    """Returns the namespaces, and the built-in actions that are offered one by one."""
    using: list[str] = []
    actions: list[dict[str, Any]] = []
    jail = mapping_in(source.data, "jail")
    for name, place in dict(items_in(source.data, "using", str)).items():
        if name in _NAMESPACES:
            using.append(_NAMESPACES[name])
        elif name in _ALIASES:
            actions += (
                {"name": old, "alias": f"filesystem.{new}", "confirm": name in jail or None}
                for old, new in _ALIASES[name].items()
            )
        else:
            source.todo(place, f"'{name}' is left out: use an MCP server or Python actions instead")
        if name in _CHANGES:
            source.changed(place, _CHANGES[name])
    return using, actions


def rename_actions(source: Source, text: str, using: list[str], place: Place) -> str:
    """Gives the built-in actions that a prompt mentions their new names."""
    for namespace in using:
        for old, new in _RENAMED.get(namespace, {}).items():
            text, count = re.subn(rf"(?<![\w$</]){old}\b", new, text)
            if count:
                source.changed(place, f"the prompt says {new} for {old}")
    return text


def convert_jail(source: Source, variables: Variables) -> list[str]:
    """Returns `allow_paths`. The fence is wider than a jail, so jailed actions also ask first."""
    jail = mapping_in(source.data, "jail")
    paths = []
    used = dict(items_in(source.data, "using", str))
    for name, place in jail.places.items():
        if name not in _ALIASES or name not in used:
            text = f"the jail of '{name}' is left out, and bound nothing in 1.x: see 'sandbox'"
            source.todo(place, text)
            continue
        source.todo(
            place,
            f"the jail of '{name}' is not kept as it was: file actions also reach the working "
            "folder, the tasklet's, all of 'allow_paths' and any path given with -D. So each call "
            "asks first: if they may reach those, remove 'confirm'",
        )
        for template, line in items_in(jail, name, str):
            path = _convert_path(source, variables, template, line)
            if path:
                paths.append(path)
            else:
                source.todo(line, f"'{template}' is left out: add it to 'allow_paths'")
    return list(dict.fromkeys(paths))


def _convert_path(source: Source, variables: Variables, template: str, place: Place) -> str | None:
    path = ""
    for part in split_template(source, template, place):
        if isinstance(part, Variable) and not part.filter:
            path += variables.use(part)
        elif isinstance(part, str) and not (path and runs_on(part)):
            path += escape(part)
        else:
            return None
    return path if re.match(r"[/~]|\$\w|$", path) else f"$PWD/{path.removeprefix('./')}"
