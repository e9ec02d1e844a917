"""The chat's loop: read a message or a command, take the turn, and read the next."""

import re
import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from graph_nerve.cli.chat.commands import ALIASES, COMMANDS, KEYS, Command, Leave, run_own_command
from graph_nerve.cli.chat.keyboard import make_editor
from graph_nerve.cli.chat.view import ChatView
from graph_nerve.cli.exit_codes import Terminated
from graph_nerve.core import events
from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.text import as_text, did_you_mean, shorten
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import real_path
from graph_nerve.machine.writer import write_whole
from graph_nerve.runs.conversation import Conversation, open_conversation
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.options import Options, read_secrets
from graph_nerve.spec.definition import SandboxSpec
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.database import StoreLost
from graph_nerve.views.event_lines import format_event
from graph_nerve.views.text import StyledLine

_SLASHED = re.compile(r"(/[a-z]+)(?: +(.*))?")  # A longer path is a message.
_RECALLED_TURNS = 3
_RECALLED_CHARACTERS = 500


def chat(
    tasklet: Runnable | None, run_id: str | None, first: str | None, keywords: dict[str, Any]
) -> int:
    """Chats until the user leaves. With no `tasklet`, it reopens the run `run_id`."""
    view = ChatView(RunSummary())
    hooks = {"on_event": view, "on_delta": view.add_to_tail, "ask": view.ask}
    options = Options.of(keywords | hooks | {"ask_user": view.ask_user})
    with open_conversation(tasklet, run_id, replace(options, attach=())) as conversation:
        talk = Chat(conversation, view, options)
        try:
            talk.loop(first)
        except Leave:
            pass
        finally:
            talk.tell_of_unsent()
            if view.run.run_id:
                view.write([("dim", f"to go on: graph-nerve chat --resume {view.run.run_id}")])
    return 0


class Chat:
    """A chat at the terminal."""

    def __init__(self, conversation: Conversation, view: ChatView, options: Options) -> None:
        config = conversation.config
        self.conversation = conversation
        self.view = view
        self.is_in_turn = False
        self.attached = [str(name) for name in options.attach]
        """The files that go with the next message."""
        self.own_output = ""
        """The user's `!` commands with their output, which also go with the next message."""
        self.mask = config.mask(read_secrets(config, options))
        self._editor = make_editor(COMMANDS, self.mask)
        self._queue = view.keyboard.lines
        self._saving = threading.Lock()  # The keyboard has a thread of its own.
        view.take_command = self._take_command
        view.keyboard.on_line = view.on_message = self._save_unsent

    def loop(self, first: str | None) -> None:
        self._greet()
        if self.conversation.stored.exists():
            self._recall()
            self._restore_unsent()
        self._begin(first)
        while True:
            self.say("")
            try:
                text = self._read_next()
            except EOFError:
                return
            if text:
                self._handle(text)

    def _greet(self) -> None:
        config = self.conversation.config
        self.say(f"{config.tasklet.name} on {config.generator}", "bold")
        sandbox = SandboxSpec() if config.settings.sandbox else config.tasklet.sandbox
        if sandbox:
            network = "with" if sandbox.network else "with no"
            self.say(f"Its actions run in a sandbox, {network} network.", "dim")
        self.say(f"{KEYS}\n/help lists the commands.", "dim")

    def _begin(self, first: str | None) -> None:
        """Sends the message of `-P`, or takes up the turn that a reopened chat stopped in."""
        run = self.view.run
        if first:
            self.say("")
            self.view.show_typed(shorten(self.mask(first), _RECALLED_CHARACTERS))
            self._handle(first, is_typed=False)
        elif run.approvals or run.question:
            self._handle("/continue")
        elif run.run_id and run.status not in FINAL:
            self.say(f"This turn is unfinished ({run.reason}): /continue carries on.", "dim")

    def _read_next(self) -> str:
        """Returns a queued line, or else a typed one. Ctrl-C gives an empty text."""
        if self._queue:
            text = self._queue.popleft()
            self._editor.history.append_string(text)
            self.view.show_typed(text)
            return text
        draft = self.view.keyboard.draft
        self.view.keyboard.draft = ""
        try:
            return self._editor.prompt(default=draft).strip()
        except Terminated:
            raise
        except KeyboardInterrupt:
            return ""

    def say(self, text: str, style: str = "") -> None:
        self.view.write([(style, text)])

    def tell_of_unsent(self) -> None:
        unsent = list(self.attached)
        if self.own_output:
            unsent.append("the output of your ! commands")
        if not unsent:
            return
        if self.view.run.run_id:
            self.say(f"Kept for your next message in this chat: {', '.join(unsent)}.", "dim")
        else:
            self.say(f"Not sent to the model, and not kept: {', '.join(unsent)}.", "yellow")

    def _save_unsent(self) -> None:
        if not self.view.run.run_id:  # There is no chat to reopen before the first message.
            return
        with self._saving:
            typed = [*self._queue.copy(), self.view.keyboard.draft]
            unsent = Unsent(
                lines=[self.mask(line) for line in typed if line],
                attached=[str(Path(name).expanduser().absolute()) for name in self.attached],
                own_output=self.own_output,
            )
            unsent.save(self.view.run.run_id)

    def _restore_unsent(self) -> None:
        unsent = Unsent.load(self.conversation.stored.id)
        self.attached = [*unsent.attached, *self.attached]
        self.own_output = unsent.own_output
        self.view.keyboard.draft = "\n".join(unsent.lines)
        self.tell_of_unsent()

    def take_turn(self, message: str | None) -> None:
        is_answer = not message or self.view.run.question
        attach = [] if is_answer else self._take_attachments()
        try:
            self.is_in_turn = True
            with self.view:
                self.conversation.send(message, attach, self._steer)
        except (Terminated, Leave):
            raise
        except KeyboardInterrupt:
            pass  # The run has stored the turn as interrupted.
        finally:
            self.is_in_turn = False
        if self.view.run.status not in FINAL:
            # The queued lines were meant for a turn that went on, so the user sees them again.
            keyboard = self.view.keyboard
            keyboard.draft = "\n".join(filter(None, [*self._queue, keyboard.draft]))
            self._queue.clear()
            self.say("Send a new message, or /continue to carry on with this turn.", "dim")

    def _recall(self) -> None:
        """Shows the end of a reopened conversation."""
        stored = self.conversation.stored
        self.view.run = stored.summary()
        turns = []  # A message and its answer for each turn.
        undos: dict[int, list[StyledLine]] = defaultdict(list)
        self.say(f"Reopened run {stored.id}.", "dim")
        for event in stored.events():
            match event:
                case events.RunStarted(scope=[], prompt=text) | events.UserMessage(text=text):
                    turns.append([text, ""])
                case events.ModelReplied(scope=[], is_partial=True):
                    turns[-1][1] = event.text
                case events.RunFinished(scope=[], status="complete"):
                    turns[-1][1] = as_text(event.result)
                case events.ChangesUndone():
                    undos[len(turns) - 1] += format_event(event)
        for turn, (message, answer) in [*enumerate(turns)][-_RECALLED_TURNS:]:
            self.say("")
            self.view.show_typed(shorten(message, _RECALLED_CHARACTERS))
            self.view.show_markdown(answer)
            self.view.write(undos[turn])

    def _handle(self, text: str, *, is_typed: bool = True) -> None:
        """Runs a command or sends a message. Text from a script's `-P` never reaches a shell."""
        try:
            found = _find_command(text) if is_typed or not text.startswith("!") else None
            slashed = _SLASHED.fullmatch(text)
            if found:
                command, argument = found
                command.run(self, argument)
            elif slashed:
                hint = did_you_mean(slashed[1], COMMANDS)
                raise UsageError(f"there is no command {slashed[1]}: {hint}")
            else:
                self.take_turn(text)
        except StoreLost:
            raise
        except GraphNerveError as error:
            self.say(f"error: {error}", "bold red")
        self._save_unsent()

    def _take_command(self, text: str) -> bool:
        """Runs or queues a command that is typed in mid-turn. Returns False for other text."""
        if not _find_command(text):
            return False
        if _must_wait(text):
            self._queue.append(text)
            self.say("That command waits until the turn has ended.", "dim")
        else:
            self._handle(text)
        return True

    def _steer(self) -> tuple[str, list[Attachable]] | None:
        """Takes the lines that were typed since the last step, and returns the messages as one."""
        messages = []
        for text in self._queue.copy():
            if _must_wait(text):
                continue
            self._queue.remove(text)
            self._editor.history.append_string(text)
            if _find_command(text) or _SLASHED.fullmatch(text):
                self.view.show_typed(text)
                self._handle(text)
            else:
                messages.append(text)
        return ("\n".join(messages), self._take_attachments()) if messages else None

    def _take_attachments(self) -> list[Attachable]:
        attach: list[Attachable] = list(self.attached)
        if self.own_output:
            attach.append(("commands that the user ran", self.own_output.encode()))
        self.attached = []
        self.own_output = ""
        return attach


def _find_command(text: str) -> tuple[Command, str] | None:
    """Returns the command that the text names, and its argument."""
    if text.startswith("!") and "\n" not in text:  # A pasted document may start so too.
        return Command("", run_own_command), text[1:].strip()
    slashed = _SLASHED.fullmatch(text)
    if not slashed:
        return None
    name, argument = slashed.groups("")
    command = COMMANDS.get(ALIASES.get(name, name))
    return (command, argument) if command else None


def _must_wait(text: str) -> bool:
    """Whether the text is a command that can run only once the turn has ended."""
    found = _find_command(text)
    return found is not None and found[0].waits


class Unsent(BaseModel):
    """What the user has given a chat and the model has not had yet. It outlasts a crash or an exit.

    It is kept among the run's files in the data folder, so `rm` removes it too.
    """

    version: Literal[1] = 1
    lines: list[str] = []
    attached: list[str] = []
    own_output: str = ""

    @classmethod
    def load(cls, run_id: str) -> "Unsent":
        file = _file_of(run_id)
        return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()

    def save(self, run_id: str) -> None:
        if self == Unsent():
            _file_of(run_id).unlink(missing_ok=True)
        else:
            data_folder("files", run_id)
            write_whole(_file_of(run_id), self.model_dump_json().encode())


def _file_of(run_id: str) -> Path:
    return real_path(data_folder("files")) / run_id / "unsent.json"
