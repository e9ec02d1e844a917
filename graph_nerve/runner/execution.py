"""Executing a stored run until it stops. The caller must hold the run's lock."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from graph_nerve.core import events
from graph_nerve.core.changes import Status
from graph_nerve.core.errors import GraphNerveError, Halt, UsageError, explain_disk_error
from graph_nerve.core.events import Answer
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.run import CANCELLED, RunSummary
from graph_nerve.graph.assemble import assemble
from graph_nerve.graph.build import Graph
from graph_nerve.models.connect import name_of
from graph_nerve.runner.options import Options, read_secrets
from graph_nerve.runner.unpack import unpack
from graph_nerve.runtime.config import RunConfig
from graph_nerve.runtime.context import RunContext
from graph_nerve.spec.tasklet import Toolbox
from graph_nerve.spec.workflow import parts_of
from graph_nerve.store.database import StoreLost
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.system.stop import StopSignal
from graph_nerve.views.notebook import NotebookView

_WATCH_SECONDS = 1


class Execution:
    def __init__(self, stored: StoredRun, config: RunConfig, options: Options) -> None:
        named, config = config.generator, unpack(config, stored)
        generator = config.generator or options.generator
        assert generator
        self.stored, self._options = stored, options
        self.generator_name = named or name_of(generator)
        self.thread: RunnableConfig = {"configurable": {"thread_id": stored.id}}
        in_notebook = "ipykernel" in sys.modules and not options.on_event
        view = NotebookView(stored.events, stored) if in_notebook else None
        self.run = RunContext(
            config,
            read_secrets(config, options),
            generator=generator,
            judge=config.judge or options.judge,
            run_id=stored.id,
            log=stored,
            on_event=options.on_event or view,
            on_delta=options.on_delta or view,
            stop=StopSignal(options.stop),
        )
        if self.run.mask(config.settings.model_options) != config.settings.model_options:
            raise UsageError("model_options are stored with the run: take the secret out of them")

    @cached_property
    def graph(self) -> Graph:
        """Builds the graph on first use, so the run can report on starting servers and indexing."""
        threading.Thread(target=self._connect_early, daemon=True).start()
        return assemble(self.run, self._options.tools, self.stored.database.checkpointer())

    def _connect_early(self) -> None:
        """Loads the model's client while the run waits for its MCP servers and Python files."""
        boxes = (part for part in parts_of(self.run.config.tasklet) if isinstance(part, Toolbox))
        has_to_wait = any(box.mcp or any(one.python for one in box.actions) for box in boxes)
        # The embedded model may have to be fetched, which must not go on behind an error.
        if has_to_wait and not self.generator_name.startswith("local://"):
            with suppress(GraphNerveError):  # The first step meets it again, and reports it.
                self.run.connect(self.run.generator)

    def execute(self, opening: Sequence[events.Event], given: Answer | None = None) -> RunSummary:
        """Runs the graph until it stops, stores the status, and returns the run's summary.

        A Ctrl-C or a bug is stored and then raised. Losing the store, or a queued run's worker,
        is raised without a status, as the run has not ended. A `UsageError` before the first
        reply removes a new run, and is raised.
        """
        with self._watch_for_cancel(), closing(self.run):
            try:
                for event in opening:
                    self.run.emit(event)
                return self._finish(*self._drive(given))
            except StoreLost:
                raise
            except Halt as halt:
                if halt.status == "interrupted" and self.run.config.queue:
                    raise
                return self._finish(halt.status, str(halt))
            except GraphNerveError as error:
                if isinstance(error, UsageError) and self._is_new():
                    self.stored.remove()  # Nothing ran.
                    raise
                return self._finish("failed", str(error))
            except KeyboardInterrupt as interrupt:
                self._finish("interrupted", str(interrupt) or "stopped by Ctrl-C")
                raise
            except Exception as error:
                if said := explain_disk_error(error):
                    return self._finish("failed", said)
                self._finish("failed", f"{type(error).__name__}: {error}")
                raise

    @contextmanager
    def _watch_for_cancel(self) -> Iterator[None]:
        """Polls for a cancellation in a thread. That also tells a shared store we are alive."""
        done, stop = threading.Event(), self.run.stop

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

    def _drive(self, given: Answer | None) -> tuple[Status, Any]:
        if self._options.pause_after is not None:
            self.run.pause_at = self.stored.summary().steps + self._options.pause_after
        start = {"prompt": self.run.config.prompt, "variables": self.run.config.variables}
        begun = self.stored.database.checkpointer().get_tuple(self.thread)
        graph_input: Any = None if begun else start
        while True:
            state = self.graph.invoke(graph_input, self.thread, durability="sync")
            if not state.get("__interrupt__"):
                return state["status"], state["result"]
            question: Interrupt = state["__interrupt__"][0]
            request = events.ApprovalRequested(**question.value)
            if self.run.config.queue:  # The answer may reach another worker, with other paths.
                for name, path in self.run.variables.machine.items():
                    request.command = request.command.replace(path, f"${name}")
            verdict = self._decide(request, given)
            if verdict is None:
                return "paused", f"waiting for approval of: {request.command}"
            place = request.model_dump(include={"key", "scope", "step"})
            answered = self.run.emit(events.ApprovalAnswered(**verdict.model_dump(), **place))
            answer = answered.model_dump(include={"approved", "reason"})
            # Answer by id, so that a later question can't receive this answer.
            graph_input, given = Command(resume={question.id: answer}), None

    def _decide(self, request: events.ApprovalRequested, given: Answer | None) -> Verdict | None:
        if given and (approved := given.decision_for(request)) is not None:
            return Verdict(approved=approved)
        self.run.emit(request)
        if _identity(request) in self._standing_approvals:
            return Verdict(approved=True)
        verdict = Verdict.of(self._options.ask(request)) if self._options.ask else None
        if verdict and verdict.always:
            self._standing_approvals.add(_identity(request))
        return verdict

    @cached_property
    def _standing_approvals(self) -> set[tuple[str, ...]]:
        """Returns the calls approved for the rest of the run. A fork inherits none of them."""
        approved: set[tuple[str, ...]] = set()
        asked: tuple[str, ...] = ()
        for event in self.stored.events():
            match event:
                case events.ApprovalRequested():
                    asked = _identity(event)
                case events.ApprovalAnswered(always=True):
                    approved.add(asked)
                case events.RunResumed(forked_from=str()):
                    approved.clear()
        return approved

    def _finish(self, status: Status, result: Any) -> RunSummary:
        try:
            self.run.emit(events.RunFinished.of(status, result))
        except GraphNerveError as error:
            # If the run failed, a broken event listener is the cause, and is already reported.
            if status != "failed" or isinstance(error, StoreLost):
                raise
        return self.stored.save_final_summary()


def _identity(request: events.ApprovalRequested) -> tuple[str, ...]:
    """Identifies a call to approve. Its scope counts: a command can differ by tasklet folder."""
    return *request.scope, request.name, request.command


def first_event(config: RunConfig, generator: str) -> events.RunStarted:
    return events.RunStarted(
        tasklet=config.tasklet.name,
        generator=generator,
        prompt=config.prompt,
        variables=config.variables,
    )


def make_answer(run: RunSummary, approve: bool | None, options: Options) -> Answer | None:
    if approve is None:
        return None
    if run.approval is None:
        raise UsageError(f"run {run.run_id} waits for no approval: resume it without one")
    if not approve and options.settings.get("yes"):
        raise UsageError("--yes would approve the call that --deny refuses: deny it first")
    return Answer(question=run.approval, approved=approve)
