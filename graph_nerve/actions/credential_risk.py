"""Noticing that a call would hand a credentials file to a program, which then needs approval."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from graph_nerve.actions.action import Args, CallContext
from graph_nerve.actions.command import fill_template
from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.outcome import Refusal
from graph_nerve.machine.paths import expand_user, real_path
from graph_nerve.spec.action import ActionSpec

_MAX_PATH = 4096


def risk_of_call(
    spec: ActionSpec, folder: Path, env: Mapping[str, str], args: Args, context: CallContext
) -> str | None:
    """Checks the values of a command or a Python action, and each word that they become part of.

    What the author or the operator wrote is not checked.
    """
    defaults = {name: arg.default for name, arg in spec.args.items() if arg.default is not None}
    authors_context = replace(context, variables=context.variables.as_given().disarm())
    values = [value for name, value in args.items() if value != defaults.get(name)]
    for template in (*(spec.tool or ()), *env.values()):
        word = _try_to_fill(template, defaults | args, context)
        if word != _try_to_fill(template, defaults, authors_context):
            values.append(word)
    start = folder / expand_user(_try_to_fill(spec.cwd, defaults | args, context))
    return risk_of_values(values, [start], context.workspace)


def risk_of_values(values: object, folders: Iterable[Path], workspace: Workspace) -> str | None:
    """Returns a warning if a text in `values` is the path of credentials, from one of `folders`."""
    for folder in folders:
        for name in _possible_paths(values):
            as_written = folder / expand_user(name)
            if not os.path.exists(as_written):  # noqa: PTH110 (`exists` raises on a long name)
                continue
            path = real_path(as_written)
            if path in map(real_path, workspace.named):
                continue
            if holds_credentials(path) or holds_credentials(as_written):
                return f"{path} may hold credentials, which the model would see"
    return None


def _try_to_fill(template: str, args: Args, context: CallContext) -> str:
    with suppress(Refusal):
        return fill_template(template, args, context)
    return ""


def _possible_paths(value: object) -> Iterator[str]:
    """Yields each text, and the path in one such as `--file=PATH`, `@PATH` or `file://PATH`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _possible_paths(item)
    elif isinstance(value, str) and len(value) < _MAX_PATH:
        text = value.strip()
        names = [value, text, text.removeprefix("@")]
        option, _, rest = text.partition("=")
        if " " not in option:
            names.append(rest.removeprefix("@"))
        if text.startswith("file://"):
            names.append(unquote(text.removeprefix("file://")))
        yield from filter(None, dict.fromkeys(names))
