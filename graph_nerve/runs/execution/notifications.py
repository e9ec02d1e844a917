"""`on_pause` and `on_finish`. A hook is due until the events record that it has run."""

from collections import defaultdict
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
from graph_nerve.spec.remote import require_trust, require_trust_in_copies
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.stored_run import StoredRun

MAX_TRIES = 5


class Endings:
    """A run's pauses and endings, and the hooks that have told of them. It reads an event once."""

    def __init__(self, stored: StoredRun) -> None:
        self._stored = stored
        self._position = 0
        self._run = RunSummary()
        self._count = 0
        self._open: dict[int, tuple[float, RunSummary]] = {}
        """By number, each ending that may have a hook due: its time, and the run as it was."""
        self._problems: defaultdict[tuple[int | None, int], list[str | None]] = defaultdict(list)
        """By ending and hook, what went wrong in each try. None is a try that worked."""

    def find_due(self, config: RunConfig) -> list[tuple[int, RunSummary, BoundHook]]:
        """Returns each hook that is due, after its ending's number and the run as it was then."""
        if not config.has_notifications:
            return []
        self._catch_up()
        due = []
        for number, (_, then) in list(self._open.items()):
            hooks = self._hooks_due_for(number, config)
            due += [(number, then, hook) for hook in hooks]
            if not hooks and number < self._count:
                del self._open[number]
        return due

    def _catch_up(self) -> None:
        for position, event in self._stored.numbered_events(self._position):
            self._position = position
            apply_event(self._run, event)
            if isinstance(event, RunFinished) and not event.scope:
                self._count += 1
                self._open[self._count] = event.time, self._run.model_copy(deep=True)
            elif isinstance(event, HookFinished):
                self._problems[event.ending, event.number].append(event.problem)

    def _hooks_due_for(self, number: int, config: RunConfig) -> list[BoundHook]:
        """A hook that failed is tried again only while the run has not gone on."""
        time, then = self._open[number]
        kind = {"paused": "on_pause", "interrupted": None}.get(then.status, "on_finish")
        is_news = number == self._count and then.status == self._run.status
        most_tries = MAX_TRIES if is_news else 1
        due = []
        for hook in hooks_at(time, outermost_hooks(config, None), config):
            if hook.kind == kind and not hook.is_removed:
                problems = self._problems[number, hook.number]
                if all(problems) and len(problems) < most_tries:
                    due.append(hook)
        return due


def has_due(stored: StoredRun) -> bool:
    return bool(Endings(stored).find_due(stored.config()))


def deliver_notifications(stored: StoredRun, options: Options | None = None) -> None:
    """Delivers what a run has due. If a process holds the run, that is left to it."""
    if has_due(stored):
        with suppress(RunIsHeld), stored.database.hold(stored.id):
            deliver_while_held(stored, options)


def deliver_while_held(stored: StoredRun, options: Options | None = None) -> None:
    """Does the same for a caller that holds the run, and is not executing it."""
    config, options = stored.config(), options or Options()
    endings = Endings(stored)
    if not endings.find_due(config):
        return
    values = resolve_available(config.secrets, options.variables)
    secrets = config.sort_variables(values).secrets
    with closing(
        RunContext(
            unpack(config, stored), secrets, run_id=stored.id, log=stored, on_event=options.listener
        )
    ) as run:
        deliver(endings, run)
    if config.bundle:
        remove_unchanged_copy(config, stored)


def deliver(endings: Endings, run: RunContext) -> None:
    """Runs each hook that is due, and records it only afterwards, so that a crash loses none."""
    for ending, summary, hook in endings.find_due(run.config):
        payload = summary.model_dump(mode="json")
        payload |= {"link": run.config.page_of(run.id), "ending": ending}
        event = _notify(run, hook, payload).model_copy(update={"ending": ending})
        show = run.store_ahead(event)
        with suppress(GraphNerveError):  # A broken listener must not hold up the next hook.
            show()


def _notify(run: RunContext, hook: BoundHook, payload: dict[str, Any]) -> HookFinished:
    definition = run.config.tasklet
    if not hook.is_operators:
        try:
            require_trust(hook.folder)  # It may have been revoked since the run was stored.
            if not hook.is_operators:
                require_trust_in_copies(run.config.snapshots)
            sandbox = sandbox_for(definition, run, sandbox_from_flag(definition, run))
        except GraphNerveError as error:
            return hook.ended(problem=f"can't start ({error})")
        hook = replace(hook, sandbox=sandbox)
    return hook.run(run, payload, StopSignal())  # The run's own signal is set if it was cancelled.
