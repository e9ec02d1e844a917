"""Executing a stored run until it stops. The caller must hold the run's lock."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from graph_nerve.context.branches import Budget
from graph_nerve.context.config import RunConfig
from graph_nerve.context.journal import Journal
from graph_nerve.context.masking import mask_event
from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.changes import Status
from graph_nerve.core.errors import (
    GraphNerveError,
    Halt,
    SetupError,
    UsageError,
    explain_disk_error,
)
from graph_nerve.core.events import Answer
from graph_nerve.core.run import CANCELLED, RunSummary, summarise
from graph_nerve.core.settings import DEFAULT_MODELS, UNCHOSEN
from graph_nerve.core.state import State
from graph_nerve.graph.setup.assemble import make_agents
from graph_nerve.graph.setup.hooks import require_variables
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.tracer import find_tracer
from graph_nerve.models.connect import name_of
from graph_nerve.runs.execution.attach import read_attachments, save_attachments
from graph_nerve.runs.execution.driver import AgentDriver, WorkflowDriver
from graph_nerve.runs.execution.ending import make_ending, refuse_secret_in_gate
from graph_nerve.runs.execution.interrupts import Denials, Responder, StandingApprovals
from graph_nerve.runs.execution.notifications import Endings, deliver
from graph_nerve.runs.execution.reopening import Reply, reopen, take_steering
from graph_nerve.runs.options import Options, read_secrets
from graph_nerve.runs.queue.bundle import unpack
from graph_nerve.runs.unstored import find_unstored
from graph_nerve.spec.checks import endless_warnings
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.database import StoreLost
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.notebook import NotebookView, shorten_traceback

_WATCH_SECONDS = 1


class Execution:
    """This process's work on a stored run, which may span several turns."""

    def __init__(self, stored: StoredRun, config: RunConfig, options: Options) -> None:
        config = _name_default(config, stored).with_written_secrets(options.variables)
        stored_name = config.generator  # Unpacking points a replay script at this machine's copy.
        config = unpack(config, stored)
        generator = config.generator or options.generator
        assert generator
        self.stored, self.options = stored, options
        self.generator_name = stored_name or name_of(generator)
        view = None
        if "ipykernel" in sys.modules and not options.on_event:
            view = NotebookView(stored.events, stored, find_unstored(config, self.generator_name))
        on_delta = options.on_delta and partial(options.call_back, options.on_delta, may_stop=False)
        self.run = RunContext(
            config,
            read_secrets(config, options),
            generator=generator,
            judge=config.judge or options.judge,
            run_id=stored.id,
            log=stored,
            on_event=options.listener or view,
            on_delta=on_delta or view,
            stop=StopSignal(options.stop),
            models=options.models,
            shared_budget=options.shared_budget,
        )
        self.run.callers_loop = options.loop
        if self.run.mask(config.settings.model_options) != config.settings.model_options:
            raise UsageError("model_options are stored with the run: take the secret out of them")
        refuse_secret_in_gate(config.settings, self.run.mask)
        self._notices: list[events.Notice] = []
        self._may_notify = False
        self._endings = Endings(stored)
        self._open_journal()
        self._trace()

    def _trace(self) -> None:
        """Has the events written as spans too, if OpenTelemetry is set up."""
        try:
            tracer = find_tracer()
        except SetupError as error:
            self._notices.append(events.Notice(text=f"this run is not traced: {error}"))
            return
        if tracer:
            from graph_nerve.runs.execution.spans import SpanWriter

            write = SpanWriter(tracer, self.run.config.tasklet, self.stored.events)
            readers: list[Callable[[events.Event], object]] = [write, self.run.on_event]
            self.run.on_event = lambda event: [read(event) for read in readers]
            self.run.processes.callback(write.close)

    @cached_property
    def _driver(self) -> AgentDriver | WorkflowDriver:
        """Made on first use, so that the run can report on starting servers and indexing."""
        agents = make_agents(self.run, self.options.tools)
        definition = self.run.config.tasklet
        if isinstance(definition, Workflow):
            return WorkflowDriver(definition, agents, self.run)
        return AgentDriver(agents[definition.name])

    def begin(self, config: RunConfig) -> RunSummary:
        """Stores a new run with its attachments, and executes it."""
        require_variables(self.run)
        opening = list(opening_notices(config, self.options))
        if config.generator == UNCHOSEN:
            config = config.model_copy(update={"generator": self.generator_name})
        seconds = config.settings.max_time
        files = read_attachments(self.options.attach, self.run.mask, self.run.stop, seconds)
        history = [(role, self.run.mask(text)) for role, text in config.history]
        attached = {"attachments": list(files), "history": history}
        config = config.model_copy(update=attached)
        self.run.config = self.run.config.model_copy(update=attached)
        started = mask_event(first_event(config, self.generator_name), self.run.mask)
        save_attachments(files, self.stored)
        self.stored.create(config, [started])
        self.run.on_event(started)
        return self.execute(opening)

    def resume(self, config: RunConfig, reply: Reply) -> RunSummary:
        """Reopens a run that had stopped, and executes it in this process."""
        resumed = events.RunResumed(generator=self.generator_name, run_id=self.stored.id)
        opening, answer = reopen(self.stored, config, reply, self.options, self.run.mask, resumed)
        for event in opening:
            self.run.on_event(event)
        return self.execute([], answer)

    def close(self) -> None:
        """Ends the run's MCP servers and Python workers."""
        self.run.close()

    def execute(self, opening: Sequence[events.Event], answer: Answer | None = None) -> RunSummary:
        """Runs the graph until it stops, stores the status, and returns the run's summary.

        A Ctrl-C or a bug is stored and then raised. Losing the store, or a queued run's worker,
        is raised without a status, as the run has not ended. A `UsageError` before the first
        reply removes a new run, and is raised.
        """
        with self._watch_for_cancel(), self._notify_after():
            try:
                for event in (*opening, *self._notices):
                    self.run.emit(event)
                self._notices.clear()
                state = self._drive(answer)
                gate = events.Gate.model_validate(state["gate"]) if state.get("gate") else None
                return self._finish(state["status"], state["result"], stage_gate=gate)
            except StoreLost:
                raise
            except Halt as halt:
                if halt.status == "interrupted" and self.options.hands_over:
                    raise
                return self._finish(halt.status, str(halt), halt)
            except GraphNerveError as error:
                if isinstance(error, UsageError) and self._is_new():
                    self.stored.remove()  # Nothing ran.
                    raise
                return self._finish("failed", str(error), error)
            except KeyboardInterrupt as interrupt:
                stopped = self._finish("interrupted", str(interrupt) or "stopped by Ctrl-C")
                unstored = find_unstored(self.run.config, self.generator_name)
                shorten_traceback(interrupt, stopped, unstored)
                raise
            except Exception as error:
                if disk_problem := explain_disk_error(error):
                    return self._finish("failed", disk_problem, error)
                self._finish("failed", f"{type(error).__name__}: {error}", error)
                raise

    @contextmanager
    def _notify_after(self) -> Iterator[None]:
        """Runs `on_pause` or `on_finish` after the status is stored, so no hook can change it."""
        self._may_notify = False
        try:
            yield
        finally:
            if self._may_notify:
                deliver(self._endings, self.run)

    @contextmanager
    def _watch_for_cancel(self) -> Iterator[None]:
        """Polls for a cancellation in a thread. That also tells a shared store we are alive."""
        done = threading.Event()
        stop = self.run.stop

        def watch() -> None:
            try:
                while not done.wait(_WATCH_SECONDS):
                    if self.stored.is_cancelled():
                        stop.request(CANCELLED, "cancelled")
            except GraphNerveError as error:
                stop.request(str(error))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _is_new(self) -> bool:
        earlier = (events.ModelReplied, events.RunResumed)
        return not any(isinstance(event, earlier) for event in self.stored.events())

    def _drive(self, answer: Answer | None) -> State:
        run = self.run
        if not self._driver.has_state:  # It will replay the run from its start.
            self._open_journal()
        run.journal.take_message = partial(take_steering, self.stored, run, self.options)
        run.journal.catch_up()
        so_far = run.journal.summary.model_copy()
        run.budget = Budget(so_far.usage)
        run.outages = set(run.journal.outages)
        run.verdicts.clear()
        run.waiting_states.clear()
        self._denials.enforce(run, so_far, answer)
        if self.options.pause_after is not None:
            run.pause_at = so_far.steps + self.options.pause_after
        return self._driver.drive(Responder(run, self.options, answer, so_far, self._standing))

    def _open_journal(self) -> None:
        self._denials = Denials()
        self._standing = StandingApprovals()
        readers = self._denials.read, self._standing.read
        self.run.journal = Journal(self.stored.numbered_events, readers)

    def _finish(
        self,
        status: Status,
        result: Any,
        cause: BaseException | None = None,
        stage_gate: events.Gate | None = None,
    ) -> RunSummary:
        try:
            self.run.emit(make_ending(self.run.config, status, result, cause, stage_gate))
        except GraphNerveError as error:
            # If the run failed, a broken event listener is the cause, and is already reported.
            if status != "failed" or isinstance(error, StoreLost):
                raise
        self.run.journal.catch_up()
        summary = self.run.journal.summary.model_copy()
        self.stored.keep_summary(summary)
        self._may_notify = status != "interrupted"
        return summary


def _name_default(config: RunConfig, stored: StoredRun) -> RunConfig:
    """Names the model that the run has used, or else this machine's choice, if it has made one."""
    if config.generator != UNCHOSEN:
        return config
    from graph_nerve.models.local.default import remembered_default

    used = summarise(stored.events()).generator
    name = used if used in DEFAULT_MODELS else remembered_default() or UNCHOSEN
    return config.model_copy(update={"generator": name})


def first_event(config: RunConfig, generator: str) -> events.RunStarted:
    return events.RunStarted(
        tasklet=config.tasklet.name,
        generator=generator,
        prompt=config.prompt,
        variables=config.variables,
        attachments=config.attachments,
        by=config.origin.by if config.origin else None,
    )


def opening_notices(config: RunConfig, options: Options) -> Iterator[events.Notice]:
    tasklet = config.tasklet
    yield from (events.Notice(text=warning) for warning in tasklet.warnings)
    if config.generator == UNCHOSEN and not (options.generator or tasklet.generator):
        yield events.Notice(
            level="info",
            text="this is the small built-in model; for a stronger one pass -G, "
            "such as -G ollama://qwen3 or -G openai://gpt-6-luna, or set NERVE_GENERATOR; "
            "`graph-nerve doctor` finds those that you have",
        )
    if not config.is_chat:
        yield from (events.Notice(text=text) for text in endless_warnings(tasklet))
