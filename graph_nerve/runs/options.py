"""The keywords that the public functions share, and the configuration that follows from them."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from graph_nerve.actions.action import Action
from graph_nerve.actions.langchain_tool import adopt_tool
from graph_nerve.actions.task_schemas import bind_inputs
from graph_nerve.agent import MissingPrompt, fill_task
from graph_nerve.context.config import RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.context.secrets import sort_variables
from graph_nerve.context.shared import SharedBudget
from graph_nerve.core.errors import Halt, UsageError
from graph_nerve.core.events import ApprovalRequested, Delta, Event
from graph_nerve.core.outcome import Refusal, Verdict
from graph_nerve.core.secrets import Mask
from graph_nerve.core.settings import SETTINGS, Settings
from graph_nerve.core.values import MAX_INPUT_BYTES, check_storable
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import settle
from graph_nerve.models.connect import GeneratorLike, ModelPool
from graph_nerve.models.generators import choose_generator, expand_alias, make_absolute
from graph_nerve.models.run_models import (
    default_fallback,
    expand_aliases,
    generators_in,
    given_prices,
    run_keys,
)
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.keywords import check_keywords
from graph_nerve.spec.hooks import Hooks
from graph_nerve.spec.load import load
from graph_nerve.spec.references import Reference, resolve, resolve_available
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.user_config import read_user_config
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.graph_log import GraphLog
from graph_nerve.store.runs import Store

Source = Runnable | str | Path
Steer = Callable[[], tuple[str, Sequence[Attachable]] | None]


@dataclass(frozen=True)
class Options:
    """A caller's keywords. Unlike a `RunConfig`, they hold live objects, and are not stored."""

    generator: GeneratorLike | None = None
    judge: GeneratorLike | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    tools: Sequence[Action] = ()
    on_event: Callable[[Event], object] | None = None
    on_delta: Callable[[Delta], object] | None = None
    ask: Callable[[ApprovalRequested], bool | Verdict] | None = None
    approver: str | None = None
    """Who gives the answers of `ask` and `approve`."""
    ask_user: Callable[[str], str | None] | None = None
    hooks: Hooks | None = None
    """The operator's hooks, for a new run. A stored run keeps those that it began with."""
    attach: Sequence[Attachable] = ()
    working_folder: Path | str = "."
    pause_after: int | None = None
    stop: StopSignal | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """The event loop of an async caller, on which its async callbacks and tools run."""
    models: ModelPool | None = None
    store: Store | None = None
    """With `models`, what the runs of a batch or a server share."""
    shared_budget: SharedBudget | None = None
    """The budget of the batch that the run is a row of."""
    blank: Sequence[str] = ()
    """The variables that a row left blank."""
    steer: Steer | None = None
    """Called before each step. It returns a message for the model, and its attachments."""
    hands_over: bool = False
    """Whether a stop leaves the run unfinished, for a worker or a server to take up."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that are fields of `Settings`."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any], allowed: Collection[str] | None = None) -> "Options":
        """Builds options from keywords. It accepts those in `allowed`, and every setting."""
        internal = {"models", "store", "shared_budget", "blank", "steer", "hands_over", "settings"}
        allowed = allowed or {option.name for option in fields(cls)} - internal
        if unknown := keywords.keys() - {*allowed, *SETTINGS}:
            raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
        if keywords.get("fail_if") is not None:
            from graph_nerve.spec.gate import explain_bad_gate

            if problem := explain_bad_gate(keywords["fail_if"]):
                raise UsageError(f"--fail-if: {problem}")
        own = {name: keywords[name] for name in allowed if keywords.get(name) is not None}
        if isinstance(own.get("attach"), str | Path):
            own["attach"] = [own["attach"]]
        check_keywords(own)
        own["variables"] = {name: str(value) for name, value in own.get("variables", {}).items()}
        if "hooks" in own:
            own["hooks"] = _read_hooks(own["hooks"])
        own["tools"] = [adopt_tool(tool) for tool in own.get("tools", ())]
        return cls(**own, settings={name: keywords[name] for name in SETTINGS if name in keywords})

    def call_back(self, callback: Callable[[Any], Any], value: Any, *, may_stop: bool) -> Any:
        """Calls a callback, and waits for it if it is async. A stop cancels that wait.

        With `may_stop`, the stop is then raised. Without, later events are still delivered.
        """
        stop = self.stop or StopSignal()
        # After a stop, the run's last events must still reach an async listener.
        watched = stop if may_stop or not stop.is_requested else StopSignal()
        returned = callback(value)
        if not inspect.isawaitable(returned):
            return returned
        future = settle(returned, self.loop)
        try:
            return watched.wait_for(future)
        except (CancelledError, Halt):
            if not stop.is_requested:
                stop.request("its caller stopped waiting")
            if may_stop:
                stop.check()
            return None
        finally:
            future.cancel()

    @property
    def listener(self) -> Callable[[Event], object] | None:
        """`on_event`, as a function that returns once it is done."""
        return self.on_event and partial(self.call_back, self.on_event, may_stop=False)

    def with_variables(self, variables: Mapping[str, str]) -> "Options":
        return replace(self, variables={**self.variables, **variables})


def _read_hooks(written: object) -> Hooks:
    try:
        hooks = Hooks.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, ("hooks", *first["loc"])))
        raise UsageError(f"{path}: {first['msg']}") from None
    return hooks.model_copy(update={"folder": (hooks.folder or Path()).absolute()})


def ensure_loaded(source: Source) -> Runnable:
    return source if isinstance(source, Runnable) else load(source)


def _update_settings(settings: Settings, options: Options) -> Settings:
    settings = settings.update(**options.settings)
    if settings.fallback and options.settings.get("fallback"):
        fallback = tuple(make_absolute(name, Path()) for name in settings.fallback)
        settings = replace(settings, fallback=fallback)
    return replace(settings, embedder=settings.embedder and expand_alias(settings.embedder))


def new_config(tasklet: Runnable, prompt: str | None, options: Options) -> RunConfig:
    """Configures a new run. Raises `UsageError` for anything that is wrong or missing."""
    tasklet = expand_aliases(tasklet)
    generator = choose_generator(tasklet, options.generator)
    settings = _update_settings(Settings(), options)
    if settings.fail_if:
        from graph_nerve.spec.gate import refuse_unknown_keys

        refuse_unknown_keys(settings.fail_if, tasklet)
    check_prompt(prompt)
    if not options.attach:
        _refuse_missing_attachment(tasklet, prompt)
    folder = Path(options.working_folder).absolute()
    wanted = tasklet.references(own_prompt=not prompt)
    values = resolve(wanted, options.variables, folder, options.blank)
    values = _add_defaults(tasklet, values)
    fallback = default_fallback()
    chosen = generator, options.judge, *fallback, *(settings.fallback or ())
    keys = run_keys(tasklet, *chosen, settings.embedder)
    variables, secrets, mask = sort_variables(tasklet, values, keys)
    user_hooks = read_user_config().hooks
    for hooks in filter(None, (user_hooks, options.hooks)):
        refuse_secret_in_hooks(hooks, mask)
    return RunConfig(
        tasklet=tasklet,
        generator=_to_stored(generator),
        fallback=fallback,
        prompt=mask(_first_goal(tasklet, prompt, values, options.blank)),
        judge=_to_stored(options.judge),
        prices=given_prices([*chosen, *generators_in(tasklet)]),
        user_set=list(options.variables),
        blank=list(options.blank),
        variables=variables,
        secrets=list(secrets),
        tools=[tool.name for tool in options.tools],
        settings=settings,
        user_hooks=user_hooks,
        hooks=options.hooks,
        working_folder=folder,
    )


def refuse_secret_in_hooks(hooks: Hooks, mask: Mask) -> None:
    text = hooks.model_dump_json()
    if mask(text) != text:
        raise UsageError("hooks are stored with the run: write $NAME in place of the secret")


def _add_defaults(tasklet: Runnable, values: dict[str, str]) -> dict[str, str]:
    try:
        return values | bind_inputs(tasklet, values)
    except Refusal as refusal:
        raise UsageError(str(refusal)) from None


def check_prompt(prompt: str | None) -> None:
    if not isinstance(prompt, str | None):
        raise UsageError(f"a prompt or an answer is text, and this is a {type(prompt).__name__}")
    if problem := check_storable(prompt, most=MAX_INPUT_BYTES):
        raise UsageError(f"the prompt can't be stored, as {problem}: split it")


def _refuse_missing_attachment(definition: Runnable, prompt: str | None) -> None:
    """A caller's prompt may hold the document itself. It doesn't replace the prompt of a stage."""
    if isinstance(definition, Tasklet):
        is_needed = definition.needs_attachment and not prompt
    else:
        is_needed = any(stage.needs_attachment for stage in definition.children.values())
    if is_needed:
        raise UsageError(f"{definition.name} works on an attached file: name one with --attach")


def _first_goal(
    definition: Runnable, prompt: str | None, values: Mapping[str, str], blank: Sequence[str]
) -> str:
    if isinstance(definition, Tasklet):
        return fill_task(definition, prompt, values, blank)
    for stage in definition.children.values():
        if not (stage.prompt or prompt):
            raise MissingPrompt(stage)
    return prompt or definition.description.strip() or definition.name


def _to_stored(generator: GeneratorLike | None) -> str | None:
    return make_absolute(generator, Path()) if isinstance(generator, str) else None


def revise_config(config: RunConfig, options: Options) -> RunConfig:
    """Returns a stored run's configuration with the changes that its caller asks for."""
    if not (options.generator or config.generator):
        raise UsageError("this run used a chat model object: pass it again, or name a generator")
    passed_tools = {tool.name for tool in options.tools}
    missing = [name for name in config.tools if name not in passed_tools]
    if missing:
        raise UsageError(f"this run used Python tools: pass {', '.join(missing)} in tools= again")
    variables = config.sort_variables(options.variables).plain
    changed = [name for name in variables if variables[name] != config.variables.get(name)]
    if changed:
        raise UsageError(f"a run keeps its variables, and {changed[0]} is no secret: start anew")
    generator = _to_stored(options.generator) if options.generator else config.generator
    judge = _to_stored(options.judge) if options.judge else config.judge
    settings = _update_settings(config.settings, options)
    chosen = generator, judge, *config.fallback, *(settings.fallback or ())
    return config.model_copy(
        update={
            "generator": generator,
            "judge": judge,
            "prices": given_prices([*chosen, *generators_in(config.tasklet)]) | config.prices,
            "settings": settings,
        }
    )


def read_secrets(config: RunConfig, options: Options) -> dict[str, str]:
    """Reads the values of a run's secrets again, since only their names are stored."""
    wanted: Iterable[Reference] = map(Reference, config.secrets)
    if config.bundle:  # The submitter could not know which optional secrets are set on this worker.
        wanted = [used for used in config.tasklet.references() if used.name in config.secrets]
    return config.sort_variables(resolve(wanted, options.variables)).secrets


def unstored_context(definition: Runnable, options: Options) -> RunContext:
    """Returns a context outside any stored run. Variables that are missing may come later."""
    values = resolve_available((name for name, _ in definition.references()), options.variables)
    keys = run_keys(definition, options.generator, options.judge)
    variables, secrets, _ = sort_variables(definition, _add_defaults(definition, values), keys)
    config = RunConfig(
        tasklet=expand_aliases(definition),
        fallback=default_fallback(),
        prices=given_prices(),  # An invocation's `context` may name any model.
        variables=variables,
        secrets=list(secrets),
        user_set=list(options.variables),
        user_hooks=read_user_config().hooks,
        hooks=options.hooks,
        settings=_update_settings(Settings(), options),
    )
    generator, judge = options.generator or "", options.judge
    return RunContext(
        config, secrets, generator=generator, judge=judge, log=GraphLog(), on_event=options.on_event
    )
