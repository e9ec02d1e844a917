"""Finding the hooks that bind an agent: the operator's, and those of each tasklet around it."""

from dataclasses import replace
from pathlib import Path

from graph_nerve.actions.hooks import BoundHook, fill_command
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.context.config import RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.spec.hooks import Hooks
from graph_nerve.spec.workflow import Runnable, parts_of


def outermost_hooks(config: RunConfig, sandbox: Sandbox | None) -> tuple[BoundHook, ...]:
    """Returns the operator's hooks, which nothing confines, and then those of the run's tasklet."""
    return add_hooks(_bind_operators(config.operators_hooks), config.tasklet, sandbox)


def hooks_at(time: float, hooks: tuple[BoundHook, ...], config: RunConfig) -> tuple[BoundHook, ...]:
    """Returns what `hooks` were at the time of an event, with the numbers that they had then."""
    for earlier in config.earlier_hooks:
        if time <= earlier.until:
            current = [(hook.kind, hook.spec) for hook in hooks if hook.is_operators]
            outer = [
                replace(hook, is_removed=(hook.kind, hook.spec) not in current)
                for hook in _bind_operators(earlier.hooks)
            ]
            own = enumerate((hook for hook in hooks if not hook.is_operators), len(outer))
            return *outer, *(replace(hook, number=number) for number, hook in own)
    return hooks


def _bind_operators(declared: list[Hooks]) -> tuple[BoundHook, ...]:
    outer: tuple[BoundHook, ...] = ()
    for hooks in declared:
        # A worker may lack the folder. The working folder won't do, since a model can write there.
        folder = hooks.folder if hooks.folder and hooks.folder.is_dir() else Path("/")
        listed = enumerate(hooks.each(), len(outer))
        outer += tuple(BoundHook(*pair, n, folder, is_operators=True) for n, pair in listed)
    return outer


def add_hooks(
    outer: tuple[BoundHook, ...], definition: Runnable, sandbox: Sandbox | None
) -> tuple[BoundHook, ...]:
    listed = enumerate(definition.hooks.each() if definition.hooks else (), len(outer))
    return *outer, *(BoundHook(*pair, n, definition.folder, sandbox) for n, pair in listed)


def require_variables(run: RunContext) -> None:
    """Raises `MissingVariables` now, and not when a hook is due and nobody is watching."""
    config = run.config
    declared = *config.operators_hooks, *(part.hooks for part in parts_of(config.tasklet))
    for hooks in filter(None, declared):
        for _, hook in hooks.each():
            fill_command(hook, run)
