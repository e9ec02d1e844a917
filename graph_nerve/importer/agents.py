"""Converting an agent into a tasklet, and a workflow's actors into stages."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graph_nerve.core.errors import TaskletError
from graph_nerve.importer import namespaces
from graph_nerve.importer.actions import convert_tools, names_set_by
from graph_nerve.importer.prompts import Prompts
from graph_nerve.importer.servers import convert_generator, convert_servers
from graph_nerve.importer.source import Source, find_file, mapping_in, place_in
from graph_nerve.importer.templates import Variables
from graph_nerve.models.generators import expand_alias
from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.user_config import read_user_config

_KEYS = (
    *("name", "description", "version", "requires", "generator", "agent", "task", "defaults"),
    *("using", "jail", "limits", "mcp", "tools"),
)
_LIMITS = {"max_steps": "steps", "max_cost": "cost", "timeout": "time"}
_DEFAULT_DOLLARS = 10


class Converted(NamedTuple):
    """A tasklet or a workflow, and the file that it was made from."""

    source: Source
    file: Path
    """Its name, as if it lay in the source's folder."""
    content: dict[str, Any]


def convert(file: Path) -> list[Converted]:
    """Returns the tasklet, or the workflow and then its stages."""
    source = Source(file)
    if "actors" in source.data:
        return _convert_workflow(source)
    tasklet = _convert_agent(source, set(), {})
    if "cost" not in tasklet["limits"]:
        tasklet["limits"] = _default_limits(source, [tasklet]) | tasklet["limits"]
    name = file.resolve().parent.name if file.stem in ("task", "agent") else file.stem
    tasklet["name"] = tasklet["name"] or name
    return [Converted(source, file.with_name("task.yml"), tasklet)]


def _convert_workflow(source: Source) -> list[Converted]:
    data = source.data
    source.note_comments()
    source.note_unknown(data, ("name", "description", "actors"))
    source.changed(data.places["actors"], "a stage that fails stops those after it")
    stages = list(_convert_actors(source))
    required_inputs = {}
    for stage in stages:
        for name, declaration in stage.content["inputs"].items():
            if "default" not in declaration:
                required_inputs[name] = dict(declaration)
    workflow = {
        "name": source.plain(data, "name"),
        "description": source.plain(data, "description"),
        "inputs": required_inputs,
        "limits": _default_limits(source, [stage.content for stage in stages]),
        "tasks": {name: {} for name in mapping_in(data, "actors")},
    }
    return [Converted(source, source.file.with_name("workflow.yml"), workflow), *stages]


def _convert_actors(workflow: Source) -> Iterator[Converted]:
    actors = mapping_in(workflow.data, "actors")
    provided: set[str] = set()
    for name, place in actors.places.items():
        is_plain = re.fullmatch(r"\w[\w .-]*", name) and name != "workflow"
        file = find_file(workflow.file.parent / name) if is_plain else None
        if not file:
            raise TaskletError(
                f"{place}: can't find the actor '{name}': put {name}.yml beside this"
            )
        source = Source(file)
        settings = mapping_in(actors, name)
        if "actors" in source.data:
            raise TaskletError(f"{place}: '{name}' is a workflow: list its actors here instead")
        workflow.note_unknown(settings, ["generator"])
        model = {} if source.data.get("generator") else convert_generator(workflow, settings)
        tasklet = _convert_agent(source, provided, model)
        if "reasoning" in tasklet["using"]:
            source.changed(source.data.places["using"], "later stages don't see its thoughts")
        provided |= names_set_by(source)
        is_folder = file.parent != workflow.file.parent
        yield Converted(source, file.with_name("task.yml") if is_folder else file, tasklet)


def _convert_agent(source: Source, provided: set[str], model: dict[str, Any]) -> dict[str, Any]:
    data = source.data
    variables = Variables(source, provided)
    source.note_comments()
    source.note_unknown(data, _KEYS)
    for key in {"version", "requires"} & data.keys():
        source.changed(data.places[key], f"'{key}' is left out: a tasklet has no such key")
    prompts = Prompts(source, variables)
    texts = prompts.convert()
    own_variables = names_set_by(source)
    for name in sorted(own_variables & variables.inputs.keys()):
        if re.search(rf"\${re.escape(name)}\b", texts["prompt"]):
            text = f"the prompt is filled in once, so it won't show a new value of {name}"
            source.changed(place_in(data, "task"), text)
    variables.provided = provided | own_variables
    using, builtins = namespaces.convert_using(source)
    for key, old in (("system_prompt", "agent"), ("prompt", "task")):
        texts[key] = namespaces.rename_actions(source, texts[key], using, place_in(data, old))
    actions = convert_tools(source, variables)
    can_finish = "task" in using or any(action.get("complete_task") for action in actions)
    # A tool that was left out may have been what decides that the task is done. Adding 'task'
    # would then hand that decision to the model.
    if not (can_finish or source.has_lost_tool):
        using.append("task")
        source.changed(place_in(data, "using"), "'task' is added, as nothing could end a run")
    if prompts.needs_clock:
        using.append("time")
    taken_names = {action["name"] for action in actions}
    actions += [builtin for builtin in builtins if builtin["name"] not in taken_names]
    allow_paths = namespaces.convert_jail(source, variables)
    model = convert_generator(source, data) or model
    return {
        "name": source.plain(data, "name"),
        "description": source.plain(data, "description"),
        **model,
        "inputs": variables.inputs,
        "secrets": list(variables.secrets),
        **texts,
        "using": list(dict.fromkeys(using)),
        "allow_paths": allow_paths,
        "limits": _convert_limits(source, model),
        "mcp": convert_servers(source),
        "tool_box": [{"tools": actions}] if actions else [],
    }


def _default_limits(source: Source, tasklets: list[dict[str, Any]]) -> dict[str, int]:
    """Returns the cost limit that 1.x applies to every run, unless it would stop each at once."""
    for tasklet in tasklets:
        name = _unpriced_server(tasklet)
        if not name:
            continue
        text = f"the default limit of ${_DEFAULT_DOLLARS} is left out, as {name} has no price"
        cure = "to have one, add it to 'prices' in the config file, and set 'cost' under 'limits'"
        source.changed(source.data.place, f"{text}: {cure}")
        return {}
    return {"cost": _DEFAULT_DOLLARS}


def _unpriced_server(tasklet: dict[str, Any]) -> str | None:
    """Returns the generator, if it is a server's address that the config file gives no price."""
    name: str = tasklet.get("generator", "")
    if not name.startswith("http"):
        return None
    priced = map(expand_alias, read_user_config().prices)
    return None if name in priced else name


def _convert_limits(source: Source, model: dict[str, Any]) -> dict[str, Any]:
    limits = mapping_in(source.data, "limits")
    source.note_unknown(limits, ("runs", *_LIMITS))
    if "runs" in limits:
        source.changed(limits.places["runs"], "'runs' is left out: give it to eval, as --repeats")
    kept = {new: parse_scalars(limits[old]) for old, new in _LIMITS.items() if limits.get(old)}
    if kept:
        source.changed(source.data.places["limits"], "the limits bind every run, not only eval")
    name = _unpriced_server(model) if kept.get("cost") else None
    if name:
        cure = "add it to 'prices' in the config file, or remove 'cost' from 'limits'"
        source.todo(limits.places["max_cost"], f"a cost limit needs the price of {name}: {cure}")
    return kept
