"""`on_pause` and `on_finish`. One is due for as long as the events have no record of it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from graph_nerve.actions.hooks import BoundHook
from graph_nerve.context.config import RunConfig
from graph_nerve.context.run import RunContext
from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import HookFinished, RunFinished
from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.graph.setup.hooks import hooks_at, outermost_hooks
from graph_nerve.graph.setup.sandboxes import sandbox_for, sandbox_from_flag
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.options import Options
from graph_nerve.runs.queue.bundle import remove_unchanged_copy, unpack
from graph_nerve.spec.references import resolve_available
from graph_nerve.spec.remote import require_trust
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.stored_run import StoredRun

MAX_TRIES = 5


def has_due(stored: StoredRun) -> bool:
    return any(_find_due(stored, stored.config()))


def deliver_notifications(stored: StoredRun, options: Options | None = None) -> None:
    """Delivers what a run has due. If a process holds the run, that is left to it."""
    if has_due(stored):
        with suppress(RunIsHeld), stored.database.hold(stored.id):
            deliver_while_held(stored, options)


def deliver_while_held(stored: StoredRun, options: Options | None = None) -> None:
    """Does the same for a caller that holds the run, and is not executing it."""
    config, options = stored.config(), options or Options()
    if not any(_find_due(stored, config)):
        return
    values = resolve_available(config.secrets, options.variables)
    secrets = config.sort_variables(values).secrets
    with closing(
        RunContext(
            unpack(config, stored), secrets, run_id=stored.id, log=stored, on_event=options.listener
        )
    ) as run:
        deliver(stored, run)
    if config.bundle:
        remove_unchanged_copy(config, stored)


def deliver(stored: StoredRun, run: RunContext) -> None:
    """Runs each hook that is due, and records it only afterwards, so that a crash loses none."""
    for ending, summary, hook in _find_due(stored, run.config):
        told = summary.model_dump(mode="json")
        told |= {"link": run.config.page_of(stored.id), "ending": ending}
        event = _notify(run, hook, told).model_copy(update={"ending": ending})
        show = run.store_ahead(event)
        with suppress(GraphNerveError):  # A broken listener must not hold up the next hook.
            show()


def _find_due(stored: StoredRun, config: RunConfig) -> Iterator[tuple[int, RunSummary, BoundHook]]:
    """Yields each ending's number, and the run as it was then, with each hook that it lacks."""
    if not config.has_notifications:
        return
    hooks = outermost_hooks(config, None)
    run, endings = RunSummary(), list[tuple[float, RunSummary]]()
    tries: defaultdict[tuple[int | None, int], list[str | None]] = defaultdict(list)
    for event in stored.events():
        apply_event(run, event)
        if isinstance(event, RunFinished) and not event.scope:
            endings.append((event.time, run.model_copy(deep=True)))
        elif isinstance(event, HookFinished):
            tries[event.ending, event.number].append(event.problem)
    for ending, (time, then) in enumerate(endings, 1):
        kind = {"paused": "on_pause", "interrupted": None}.get(then.status, "on_finish")
        is_news = ending == len(endings) and then.status == run.status
        for hook in hooks_at(time, hooks, config):
            if hook.kind != kind or hook.is_removed:
                continue
            problems = tries[ending, hook.number]
            if all(problems) and len(problems) < (MAX_TRIES if is_news else 1):
                yield ending, then, hook


def _notify(run: RunContext, hook: BoundHook, told: dict[str, Any]) -> HookFinished:
    definition = run.config.tasklet
    if not hook.is_operators:
        try:
            require_trust(hook.folder)  # It may have been revoked since the run was stored.
            sandbox = sandbox_for(definition, run, sandbox_from_flag(definition, run))
        except GraphNerveError as error:
            return hook.ended(problem=f"can't start ({error})")
        hook = replace(hook, sandbox=sandbox)
    return hook.run(run, told, StopSignal())  # The run's own signal is set if it was cancelled.
