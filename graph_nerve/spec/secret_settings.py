"""The settings through which a tasklet hands secrets to programs, and those written out in it."""

from collections.abc import Iterator
from typing import NamedTuple

from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.spec.references import fill, find_references
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, Workflow, parts_of

LEFT_OUT = "[secret written at "
"""The start of the placeholder that is stored in place of a setting with a secret in it."""


class Setting(NamedTuple):
    """An entry of `env`, a part of an HTTP request, or a setting of an MCP server."""

    owner: str
    name: str
    template: str
    braces: bool = False
    """Whether `${NAME}` is a variable in it."""


def settings_of(definition: Runnable) -> Iterator[Setting]:
    for part in parts_of(definition):
        if isinstance(part, Workflow):
            continue
        yield from (Setting(part.name, *entry) for entry in part.env.items())
        if isinstance(part, Tasklet):
            yield from (Setting(part.name, *entry) for entry in part.http_headers.items())
        for action in part.actions:
            entries = [*action.env.items(), *action.define.items()]
            if action.http:
                entries += action.http.templates()
            yield from (Setting(f"{part.name}.{action.name}", *entry) for entry in entries)
        for name, server in part.mcp.items():
            entries = [*server.env.items(), *server.headers.items(), ("url", server.url or "")]
            words = enumerate([*(server.command or ()), *server.args])
            entries += [(f"argument{number}", word) for number, word in words]
            yield from (Setting(f"{part.name}.{name}", *entry, braces=True) for entry in entries)


def written_secrets(definition: Runnable) -> dict[str, str]:
    """Returns each setting that has a secret written out in it, under a name for its place."""
    written: dict[str, str] = {}
    for owner, name, template, braces in settings_of(definition):
        references = find_references(template, braces=braces)
        blanks = {found.name: found.default or "" for found in references}
        if template.startswith(LEFT_OUT):
            continue
        if find_secrets(name, fill(template, blanks, braces=braces)):
            place = f"{owner}.{name}"
            while written.setdefault(place, template) != template:  # Two parts share a name.
                place = f"_{place}"
    return written
