"""The keywords that the public functions share, and turning them into a recipe."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from graph_nerve.core.clock import Stop
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import ApprovalRequested, Delta, Event
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.settings import Settings
from graph_nerve.graph.agent import MissingPrompt, task_of
from graph_nerve.graph.session import Inputs
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.keys import mask_for, split_secrets
from graph_nerve.models.providers import DEFAULT_GENERATOR, anchored
from graph_nerve.spec.load import load
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import Reference, available, resolve
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.recipe import Recipe
from graph_nerve.tools.action import Action
from graph_nerve.tools.langchain_tool import ToolLike, adopt

Source = Runnable | str | Path


class GraphOptions(TypedDict, total=False):
    generator: GeneratorLike | None
    judge: GeneratorLike | None
    embedder: str | None
    variables: Mapping[str, object] | None
    tools: Sequence[ToolLike] | None
    call_format: Literal["native", "json", "xml"] | None
    context_window: int | None
    window: int | Literal["full", "summary"] | None
    live_prompt: bool | None
    user_only: bool | None
    assist: bool | None
    max_output_tokens: int | None
    reasoning_effort: str | None
    model_options: Mapping[str, Any] | None
    temperature: float | None
    sleep: float | str | None
    request_timeout: float | str | None
    retries: int | None
    max_iterations: int | None
    max_tokens: int | None
    max_cost: float | None
    max_time: float | str | None
    yes: bool | None
    sandbox: bool | None


class Options(GraphOptions, total=False):
    on_event: Callable[[Event], object] | None
    on_delta: Callable[[Delta], object] | None
    ask: Callable[[ApprovalRequested], bool | Verdict] | None
    working_folder: Path
    pause_after: int | None
    stop: Stop | None


def loaded(source: Source) -> Runnable:
    return source if isinstance(source, Runnable) else load(source)


def settings_of(options: GraphOptions, base: Settings, known: Any = Options) -> Settings:
    if unknown := options.keys() - known.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    return base.updated(**{k: v for k, v in options.items() if k in Settings.model_fields})


def given_variables(options: GraphOptions) -> dict[str, str]:
    return {name: str(value) for name, value in (options.get("variables") or {}).items()}


def choose_generator(tasklet: Runnable, given: GeneratorLike | None) -> GeneratorLike:
    """A flag beats the tasklet, which beats the environment."""
    if given is None and tasklet.generator:
        return anchored(tasklet.generator, tasklet.folder)
    chosen = given or os.environ.get("NERVE_GENERATOR") or DEFAULT_GENERATOR
    return anchored(chosen, Path()) if isinstance(chosen, str) else chosen


def new_recipe(tasklet: Runnable, prompt: str | None, options: Options) -> Recipe:
    """Raises `UsageError` for anything that is wrong or missing, before a run is stored."""
    generator = choose_generator(tasklet, options.get("generator"))
    settings = settings_of(options, Settings())
    folder = Path(options.get("working_folder", ".")).absolute()
    values = resolve(tasklet.references(own_prompt=not prompt), given_variables(options), folder)
    variables, secrets = split_secrets(values, tasklet.secrets)
    return Recipe(
        tasklet=tasklet,
        generator=_storable(generator),
        prompt=mask_for(secrets)(_first_goal(tasklet, prompt, values)),
        judge=_storable(options.get("judge")),
        user_set=list(given_variables(options)),
        variables=variables,
        secrets=list(secrets),
        tools=[tool.name for tool in tools_of(options)],
        settings=settings,
        working_folder=folder,
    )


def _first_goal(definition: Runnable, prompt: str | None, values: Mapping[str, str]) -> str:
    if isinstance(definition, Tasklet):
        return task_of(definition, prompt, values)
    for stage in definition.children.values():
        if not (stage.prompt or prompt):
            raise MissingPrompt(stage)
    return prompt or definition.description.strip() or definition.name


def _storable(generator: GeneratorLike | None) -> str | None:
    return anchored(generator, Path()) if isinstance(generator, str) else None


def tools_of(options: GraphOptions) -> list[Action]:
    return [adopt(tool) for tool in options.get("tools") or ()]


def revised_recipe(recipe: Recipe, options: GraphOptions) -> Recipe:
    """The recipe of a stored run, with what its caller wants changed."""
    generator = options.get("generator") or recipe.generator
    if generator is None:
        raise UsageError("this run used a chat model object: pass it again, or name a generator")
    given = {tool.name for tool in tools_of(options)}
    if missing := [name for name in recipe.tools if name not in given]:
        raise UsageError(f"this run used Python tools: pass {', '.join(missing)} in tools= again")
    variables, _ = split_secrets(given_variables(options), recipe.secrets)
    if changed := [name for name in variables if variables[name] != recipe.variables.get(name)]:
        raise UsageError(f"a run keeps its variables, and {changed[0]} is no secret: start anew")
    return recipe.model_copy(
        update={
            "generator": _storable(generator) if options.get("generator") else generator,
            "judge": _storable(options["judge"]) if options.get("judge") else recipe.judge,
            "settings": settings_of(options, recipe.settings),
        }
    )


def secrets_of(recipe: Recipe, options: GraphOptions) -> dict[str, str]:
    wanted: Iterable[Reference] = map(Reference, recipe.secrets)
    if recipe.bundle:  # Whoever submitted it could not know which optional ones are set here.
        wanted = filter(lambda one: one.name in recipe.secrets, recipe.tasklet.references())
    values = resolve(wanted, given_variables(options))
    return split_secrets(values, recipe.secrets)[1]


def loose_inputs(definition: Runnable, given: Mapping[str, str]) -> Inputs:
    """For a graph whose input may bring the variables that are missing now."""
    values = available((name for name, _ in definition.references()), given)
    return Inputs(*split_secrets(values, definition.secrets), user_set=given)
