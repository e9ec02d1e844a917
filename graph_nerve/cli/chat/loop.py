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
_RECALLED_TURNS, _RECALLED_CHARACTERS = 3, 500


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
        self.conversation, self.view, self.is_in_turn = conversation, view, False
        self.attached, self.own_output = [str(name) for name in options.attach], ""
        """What goes with the next message: files, and the user's commands with their output."""
        self.mask = config.mask(read_secrets(config, options))
        self._editor, self._queue = make_editor(COMMANDS, self.mask), view.keyboard.lines
        self._saving = threading.Lock()  # The keyboard has a thread of its own.
        view.take_command = self._take_command
        view.keyboard.on_line = view.on_message = self._save_unsent

    def loop(self, first: str | None) -> None:
        config, keyboard = self.conversation.config, self.view.keyboard
        self.say(f"{config.tasklet.name} on {config.generator}", "bold")
        if sandbox := SandboxSpec() if config.settings.sandbox else config.tasklet.sandbox:
            network = "with" if sandbox.network else "with no"
            self.say(f"Its actions run in a sandbox, {network} network.", "dim")
        self.say(f"{KEYS}\n/help lists the commands.", "dim")
        if self.conversation.stored.exists():
            self._recall()
            self._restore_unsent()
        run = self.view.run
        if first:
            self.say("")
            self.view.show_typed(shorten(self.mask(first), _RECALLED_CHARACTERS))
            self._handle(first, is_typed=False)
        elif run.approvals or run.question:
            self._handle("/continue")
        elif run.run_id and run.status not in FINAL:
            self.say(f"This turn is unfinished ({run.reason}): /continue carries on.", "dim")
        while True:
            self.say("")
            if self._queue:
                self.view.show_typed(text := self._next_in_queue())
                self._handle(text)
                continue
            draft, keyboard.draft = keyboard.draft, ""
            try:
                text = self._editor.prompt(default=draft).strip()
            except Terminated:
                raise
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            if text:
                self._handle(text)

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
        self.attached, self.own_output = [*unsent.attached, *self.attached], unsent.own_output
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
        self.view.run, said = stored.summary(), []
        undos: dict[int, list[StyledLine]] = defaultdict(list)
        self.say(f"Reopened run {stored.id}.", "dim")
        for event in stored.events():
            match event:
                case events.RunStarted(scope=[], prompt=text) | events.UserMessage(text=text):
                    said.append([text, ""])
                case events.ModelReplied(scope=[], is_partial=True):
                    said[-1][1] = event.text
                case events.RunFinished(scope=[], status="complete"):
                    said[-1][1] = as_text(event.result)
                case events.ChangesUndone():
                    undos[len(said) - 1] += format_event(event)
        for turn, (message, answer) in [*enumerate(said)][-_RECALLED_TURNS:]:
            self.say("")
            self.view.show_typed(shorten(message, _RECALLED_CHARACTERS))
            self.view.show_markdown(answer)
            self.view.write(undos[turn])

    def _handle(self, text: str, *, is_typed: bool = True) -> None:
        """Runs a command or sends a message. Text from a script's `-P` never reaches a shell."""
        try:
            if found := (is_typed or not text.startswith("!")) and _find_command(text):
                found[0].run(self, found[1])
            elif slashed := _SLASHED.fullmatch(text):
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
        if not (found := _find_command(text)):
            return False
        if found[0].waits:
            self._queue.append(text)
            self.say("That command waits until the turn has ended.", "dim")
        else:
            self._handle(text)
        return True

    def _steer(self) -> tuple[str, list[Attachable]] | None:
        """Takes the lines that were typed since the last step, and returns the messages as one."""
        messages = []
        for text in self._queue.copy():
            found = _find_command(text)
            if found and found[0].waits:
                continue
            self._queue.remove(text)
            self._editor.history.append_string(text)
            if found or _SLASHED.fullmatch(text):
                self.view.show_typed(text)
                self._handle(text)
            else:
                messages.append(text)
        return ("\n".join(messages), self._take_attachments()) if messages else None

    def _next_in_queue(self) -> str:
        self._editor.history.append_string(text := self._queue.popleft())
        return text

    def _take_attachments(self) -> list[Attachable]:
        own = [("commands that the user ran", self.own_output.encode())] * bool(self.own_output)
        attach: list[Attachable] = [*self.attached, *own]
        self.attached, self.own_output = [], ""
        return attach


def _find_command(text: str) -> tuple[Command, str] | None:
    """Returns the command that the text names, and its argument."""
    if text.startswith("!") and "\n" not in text:  # A pasted document may start so too.
        return Command("", run_own_command), text[1:].strip()
    found = _SLASHED.fullmatch(text)
    command = found and COMMANDS.get(ALIASES.get(found[1], found[1]))
    return (command, found[2] or "") if found and command else None


class Unsent(BaseModel):
    """It is kept among the run's files in the data folder, so `rm` removes it too."""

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
