"""Rules that span several keys of a tasklet."""

import json
import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.machinery import PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path
from symtable import symtable
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.action import KINDS, ActionSpec, Argument
from graph_nerve.spec.hosts import fill_hosts
from graph_nerve.spec.inert import find_placeholders, find_unfilled, find_wildcards
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.references import find_references
from graph_nerve.spec.section import Problem, as_list
from graph_nerve.spec.stage_checks import find_stage_problems
from graph_nerve.spec.tasklet import Package, Tasklet, Toolbox
from graph_nerve.spec.workflow import Runnable, parts_of

# With one of these words, a command holds a script, which has variables of its own.
_RUNS_SCRIPT = {"-c", "-e", "-lc", "-ec", "ssh", "awk", "sed"}
# The keys whose variables are filled in.
_FILLED = (
    "prompt",
    "report",
    "tool",
    "env",
    "cwd",
    "define",
    "http_headers",
    "allow_paths",
    "allow_hosts",
    "skills",
    "source_path",
)


def find_problems(definition: Runnable | Package, folder: Path) -> Iterator[Problem]:
    for name, default in definition.references():
        if default and definition.is_secret(name):
            cure = "remove the default, which would be stored with each run"
            yield Problem(("secrets",), f"the secret ${name} has a default: {cure}")
    yield from _unfilled_problems(definition)
    yield from _example_problems("inputs", definition.inputs)
    if not isinstance(definition, Package) and definition.fail_if is not None:
        from graph_nerve.spec.gate import find_gate_problems

        yield from find_gate_problems(definition)
    yield from _hook_problems(definition)
    if isinstance(definition, Toolbox):
        yield from _toolbox_problems(definition, folder)
    else:
        yield from find_stage_problems(definition)


def _unfilled_problems(definition: Runnable | Package) -> Iterator[Problem]:
    """Finds variables that won't be filled in. In prose that is an error only for an input."""
    inputs = {name.lower() for name in definition.inputs}
    for path, text, is_template in _texts_of(definition):
        is_prose = not is_template or path[-1] in ("prompt", "report", "define")
        for name, problem in find_unfilled(text, is_template=is_template):
            is_input = name.lower() in inputs and path[-1] != "description"
            is_braced = not is_prose and re.search(rf"(?<!\$)\$\{{{name}\b", text)
            yield Problem(path, problem, fatal=bool(is_input or is_braced))


def _example_problems(key: str, arguments: dict[str, Argument]) -> Iterator[Problem]:
    for name, argument in arguments.items():
        if argument.has_type_as_example:
            text = f"'{argument.example}' is an example of '{name}' here, and not its type"
            cure = f"write {name}: {{type: ...}}, or {name}: {{example: {argument.example}}}"
            yield Problem((key, name), f"{text}: {cure}", fatal=False)


def _hook_problems(definition: Runnable | Package) -> Iterator[Problem]:
    """Finds the names under `actions` that match nothing, which would leave a call unguarded."""
    if not definition.hooks:
        return
    parts = list(parts_of(definition))
    boxes = [part for part in parts if isinstance(part, Toolbox)]
    known = {"read_output", *(name for names in NAMESPACES.values() for name in names)}
    known |= {action.name for box in boxes for action in box.actions if not action.replaces}
    known |= {name for part in parts for name in part.children}
    # The actions of MCP servers, Python groups and plugins aren't known until the run starts.
    has_unknown_actions = any(
        box.mcp or box.python_sources or {*box.using} - {*NAMESPACES, "*"} for box in boxes
    )
    for kind, hook in definition.hooks.each():
        if hook.actions and not kind.endswith("_call"):
            yield Problem(("hooks", kind), f"'{kind}' is not about a call: remove its 'actions'")
        if has_unknown_actions:
            continue
        for name in sorted(set(hook.actions) - known):
            text = f"'{kind}' is for '{name}', which is no action: {did_you_mean(name, known)}"
            # A name that resembles no known action may come from a Python caller's `tools=`.
            is_misspelt = bool(get_close_matches(name, known, cutoff=0.8))
            yield Problem(("hooks", kind), text, fatal=is_misspelt)


def _texts_of(definition: Runnable | Package) -> Iterator[tuple[tuple[str | int, ...], str, bool]]:
    """Yields each text where an author may write a variable, as (path, text, is it filled in)."""
    owners: list[tuple[tuple[str | int, ...], Any]] = [((), definition)]
    if isinstance(definition, Toolbox):
        owners += [*definition.actions_with_paths(), (("rag",), definition.rag)]
    for path, owner in owners:
        keys = [*_FILLED, "system_prompt", "guidance"]
        if owner is not definition:  # The model reads an action's description, not the tasklet's.
            keys.append("description")
        for key in keys:
            value = getattr(owner, key, None) or ()
            texts = value.values() if isinstance(value, dict) else as_list(value)
            if key == "tool":
                if _RUNS_SCRIPT.intersection(texts):
                    continue
                texts = [word for word in texts if "${" in word]  # Bare braces may be a format.
            for text in texts:
                yield (*path, key), text, key in _FILLED
        if isinstance(owner, ActionSpec) and owner.http:
            for _, text in owner.http.templates():
                yield (*path, "http"), text, True


def _toolbox_problems(box: Toolbox, folder: Path) -> Iterator[Problem]:
    for name, server in box.mcp.items():
        if bool(server.command) == bool(server.url) and not server.is_off:
            yield Problem(("mcp", name), f"give the server '{name}' either a 'command' or a 'url'")
    if "rag" in box.using and not box.rag:
        yield Problem(
            ("using",), "the rag namespace needs an index: add 'rag' with a 'source_path'"
        )
    if isinstance(box, Tasklet):
        yield from _tasklet_problems(box)
    for number, group in enumerate(box.functions):
        if group.python:
            yield from _python_problems(("functions", number, "python"), group.python, "", folder)
    names: set[str] = set()
    for path, action in box.actions_with_paths():
        if action.name in names:
            yield Problem(path, f"there are two actions named '{action.name}': rename one")
        names.add(action.name)
        for problem in _action_problems(action, folder):
            yield problem._replace(path=path + problem.path)
        if not box.rag and (action.query or action.alias == "rag.search"):
            yield Problem(path, f"'{action.name}' needs an index: add 'rag' with a 'source_path'")
        if action.store_to and box.is_secret(action.store_to):
            text = "a secret is never stored, so it can't be set here: use another variable"
            yield Problem((*path, "store_to"), text)


def _tasklet_problems(tasklet: Tasklet) -> Iterator[Problem]:
    if tasklet.output is not None:
        yield from _output_problems(tasklet.output)
    if tasklet.memory_scope == "folder" and not tasklet.memory_store:
        text = "'memory_scope' does nothing with no 'memory_store': add that, or remove this"
        yield Problem(("memory_scope",), text, fatal=False)
    for position, entry in enumerate(tasklet.allow_hosts):
        try:
            fill_hosts([entry], {})
        except UsageError as error:
            yield Problem(("allow_hosts", position), str(error))
    if tasklet.http_headers and not any(box.uses("http") for box in tasklet.toolboxes):
        cure = "add 'http' to 'using', or put them under an action's 'http'"
        yield Problem(("http_headers",), f"'http_headers' is for the http namespace: {cure}")
    elif tasklet.http_headers and tasklet.http_provider is not tasklet:
        cause = f"the package {tasklet.http_provider.name} sets the target"
        cure = "add 'http' to 'using', and set the target with -D"
        yield Problem(("http_headers",), f"'http_headers' would not be sent, as {cause}: {cure}")
    if tasklet.start_with:
        yield from _start_problems(tasklet, tasklet.start_with)


def _start_problems(tasklet: Tasklet, name: str) -> Iterator[Problem]:
    actions = {action.name: action for action in tasklet.actions}
    if name not in actions:
        hint = did_you_mean(name, actions)
        yield Problem(("start_with",), f"the tasklet defines no action '{name}': {hint}")
        return
    action = actions[name]
    if not (action.tool or action.python or action.http) or action.args or action.takes_payload:
        text = f"no model calls '{name}': give it 'tool' or 'python', and no arguments"
        yield Problem(("start_with",), text)
    endings = "complete_task", "complete_on_exit"
    for key in ("then", "replaces", "store_to", "define", "mime_type", *endings):
        if getattr(action, key):
            text = f"the output of '{name}' only goes into the task: remove its '{key}'"
            yield Problem(("start_with",), text)


def _output_problems(schema: dict[str, Any]) -> Iterator[Problem]:
    from jsonschema import Draft202012Validator as Validator

    validator = Validator(Validator.META_SCHEMA, format_checker=Validator.FORMAT_CHECKER)
    for error in validator.iter_errors(schema):
        yield Problem(("output", *error.path), f"'output' is not a JSON Schema: {error.message}")
    for target in re.findall(r'"\$(?:ref|dynamicRef)": "([^"]*)"', json.dumps(schema)):
        section, _, name = target.removeprefix("#/").partition("/")
        known = schema.get(section) if section in ("$defs", "definitions") else None
        found = known.get(name) if isinstance(known, dict) else None
        if not isinstance(found, dict) or "$ref" in found:
            cure = "point it at '#/$defs/NAME', which must not be just another $ref"
            yield Problem(("output",), f"can't follow $ref '{target}': {cure}")


def _python_problems(
    path: tuple[str | int, ...], source: str, name: str, folder: Path
) -> Iterator[Problem]:
    """Checks a file or a module, and its function if one is named, without running any of it."""
    if source.endswith(".py"):
        if text := _python_file_problem(source, name, folder):
            yield Problem(path, text)
        return
    top = source.partition(".")[0]
    if not (PathFinder.find_spec(top, [str(folder)]) or top in sys.modules or find_spec(top)):
        cure = "install it where graph-nerve is installed, or put it in the tasklet's folder"
        # A worker may have it, or the tasklet's PYTHONPATH.
        yield Problem(path, f"there is no module '{top}' here: {cure}", fatal=False)


def _python_file_problem(file: str, name: str, folder: Path) -> str | None:
    if (folder / file).exists() and not (folder / file).is_file():
        return f"{file} is a folder, a device or a pipe: name a Python file"
    try:
        source = (folder / file).read_bytes()
        names = symtable(decode_source(source), file, "exec").get_identifiers()
    except OSError as error:
        return f"can't read {file} ({error.strerror}): its path starts at the tasklet's folder"
    except (SyntaxError, ValueError) as error:
        return f"{file} is not valid Python: {error}"
    if name and name not in names and b"import *" not in source:
        return f"{file} has no '{name}': {did_you_mean(name, names)}"
    return None


def _action_problems(action: ActionSpec, folder: Path) -> Iterator[Problem]:
    kinds = [kind for kind in KINDS if getattr(action, kind)]
    if len(kinds) > 1:
        yield Problem((kinds[1],), f"an action has '{kinds[0]}' or '{kinds[1]}': keep one")
    if action.python:
        source, _, function = action.python.rpartition(":")
        yield from _python_problems(("python",), source, function, folder)
    if action.cwd and not (action.tool or action.python):
        text = "'cwd' does nothing here, since it is for 'tool' and 'python': remove it"
        yield Problem(("cwd",), text)
    if action.complete_on_exit and not action.tool:
        text = "'complete_on_exit' is for a command: add 'tool', or use 'complete_task: true'"
        yield Problem(("complete_on_exit",), text)
    if action.python and any(found.argument for found in find_references(action.cwd)):
        yield Problem(("cwd",), "a Python file starts before any call: use no argument in 'cwd'")
    if action.allow and (action.args or not (action.confirm and action.takes_payload)):
        cure = "give the action 'confirm: true', an 'example_payload' and no 'args'"
        yield Problem(("allow",), f"'allow' lists the payloads that need no approval: {cure}")
    if action.example_payload is not None and "payload" in action.args:
        yield Problem(("args",), "'payload' is the main argument's name: rename this one")
    known = ["payload", *(name.lower() for name in action.args)]
    for reference in action.references():
        if reference.argument and reference.argument.lower() not in known:
            hint = did_you_mean(reference.argument, known)
            key = "http" if action.http else "tool"
            yield Problem((key,), f"${reference.name} is not in 'args': add it, or {hint}")
    yield from _example_problems("args", action.args)
    if action.tool:
        yield from _command_problems(action, action.tool)
    if action.http:
        yield from (Problem(("http", key), text) for key, text in action.http.find_problems())
        yield from _unsent_problems(action)


def _unsent_problems(action: ActionSpec) -> Iterator[Problem]:
    """Finds an argument that has no place in the request, and that no chain passes on."""
    arguments = {name: f"$ATTRIBUTES.{name}" for name in action.args if not action.then}
    if action.example_payload is not None:
        arguments["payload"] = "$PAYLOAD"
    placed = {(reference.argument or "").lower() for reference in action.references()}
    for name, written in arguments.items():
        if name.lower() not in placed:
            cure = f"write {written} in 'url', 'query', 'headers' or 'body'"
            yield Problem(("http",), f"the argument '{name}' is never sent: {cure}")


def _command_problems(action: ActionSpec, words: tuple[str, ...]) -> Iterator[Problem]:
    """Finds syntax that works in a shell, in a template or in Nerve 0.x, and does nothing here."""
    arguments = {name.lower(): f"$ATTRIBUTES.{name}" for name in action.args}
    arguments.setdefault("payload", "$PAYLOAD")
    for name in find_placeholders(words):
        cure = arguments.get(name.lower(), f"${name}, or $PAYLOAD for the model's text")
        text = f"{{{{ {name} }}}} is not a variable, so it stays as it is: write {cure}"
        yield Problem(("tool",), text, fatal=name.lower() in arguments)
    for word in find_wildcards(words):
        text = f"commands run with no shell, so '{word}' is not expanded: use sh -c '...'"
        yield Problem(("tool",), text, fatal=False)
    is_ending = action.complete_on_exit or action.complete_task
    if not is_ending and re.search(r"\bexit[ (]65\b", " ".join(words)):
        text = "exit code 65 is a failure: add 'complete_on_exit: 65' if it completes the task"
        yield Problem(("tool",), text, fatal=False)


def endless_warnings(definition: Runnable) -> Iterator[str]:
    """Yields a warning for each tasklet that only a limit can end."""
    if isinstance(definition, Tasklet) and not definition.can_finish:
        yield (
            f"{definition.name} has no way to finish, so it will run until a limit: "
            "add 'task' to 'using', or 'complete_task: true' or 'complete_on_exit' to an action"
        )
    for child in definition.children.values():
        yield from endless_warnings(child)
