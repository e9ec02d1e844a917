"""A chat: one stored run, held from turn to turn so that its servers and its model stay up."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.machine.paths import real_path
from graph_nerve.models.generators import make_absolute
from graph_nerve.runs.changes import Undone, undo_run
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.execution.execution import Execution
from graph_nerve.runs.execution.reopening import Reply, end_yes, take_current_hooks
from graph_nerve.runs.options import Options, Steer, new_config, revise_config
from graph_nerve.runs.start import new_run_id
from graph_nerve.spec.workflow import Runnable, Workflow
from graph_nerve.store.database import DamagedRun
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun


class Conversation:
    """A chat's run, held open between its turns."""

    def __init__(self, stored: StoredRun, tasklet: Runnable | None, options: Options) -> None:
        """With a `tasklet` the run is new, and is stored with its first message."""
        self.stored, self._options = stored, options
        self._tasklet = tasklet or stored.config().tasklet
        self._execution: Execution | None = None
        if isinstance(self._tasklet, Workflow):
            raise UsageError(f"{self._tasklet.name} is a workflow: chat with one of its tasklets")
        if not tasklet and stored.config().queue:
            raise UsageError(f"run {stored.id} belongs to workers: use `resume -P`, or fork it")
        self.config = self._configure(None if stored.exists() else "(none yet)")

    def send(
        self, message: str | None, attach: Sequence[Attachable] = (), steer: Steer | None = None
    ) -> RunSummary:
        """Takes a turn. With no `message`, it carries on with the one that was stopped."""
        is_new = not self.stored.exists()
        before = self.config
        self.config = self._configure(message if is_new else None)
        # An execution keeps the hooks that it began with, and a cancelled one stays stopped.
        has_other_hooks = before.operators_hooks != self.config.operators_hooks
        if is_new or has_other_hooks or self.stored.is_cancelled():
            self.close()
        self._execution = self._execution or Execution(self.stored, self.config, self._options)
        self._execution.options = replace(self._options, attach=attach, steer=steer)
        if is_new:
            return self._execution.begin(self.config)
        return self._execution.resume(self.config, Reply(text=message))

    def change_model(self, generator: str) -> None:
        """Raises `UsageError` if `generator` names no provider."""
        self._options = replace(self._options, generator=make_absolute(generator, Path()))
        self.config = self._configure(None if self.stored.exists() else self.config.prompt)
        self.close()

    def undo(self, step: int | None) -> Undone:
        return undo_run(self.stored, step, self._options.variables)

    def close(self) -> None:
        if self._execution:
            self._execution.close()
        self._execution = None

    def _configure(self, first_message: str | None) -> RunConfig:
        if first_message is None:
            config = end_yes(revise_config(self.stored.config(), self._options), self._options)
            config = take_current_hooks(config, self.stored, self._options)
        else:
            config = new_config(self._tasklet, first_message, self._options)
        return config.model_copy(update={"is_chat": True, "in_terminal": True})


def find_latest_chat(tasklet: str | None) -> str:
    """Returns the id of the chat that was last used in the current folder."""
    with open_store() as store:
        for stored in store.list_chats():
            with suppress(DamagedRun):
                config = stored.config()
                is_here = real_path(config.working_folder) == Path.cwd()
                if is_here and tasklet in (None, config.tasklet.name):
                    return stored.id
    which = f"chat with {tasklet}" if tasklet else "chat"
    raise UsageError(f"there is no {which} in {Path.cwd()}: begin one, or pass --resume RUN")


@contextmanager
def open_conversation(
    tasklet: Runnable | None, run_id: str | None, options: Options
) -> Iterator[Conversation]:
    """Starts a chat with `tasklet`, or with none reopens the run `run_id`."""
    with open_store() as store, ExitStack() as stack:
        if tasklet:
            stored = stack.enter_context(store.reserve(run_id or new_run_id()))
        else:
            stored = store.find(run_id or "")
            stack.enter_context(store.database.hold(stored.id))
        yield stack.enter_context(closing(Conversation(stored, tasklet, options)))
