"""The chat's commands: a table of those that start with a slash, and `!command`."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

from graph_nerve.actions.process import run_program
from graph_nerve.cli.chat.view import ChatView
from graph_nerve.core.changes import format_plan
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL
from graph_nerve.core.secrets import Mask
from graph_nerve.core.values import cut_to_limit
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.changes import NO_CHANGES, NOT_COVERED, diff_run
from graph_nerve.runs.conversation import Conversation
from graph_nerve.runs.execution.attach import read_attachments
from graph_nerve.views.text import format_table, format_usage

KEYS = "Enter sends, also while the model works. Alt-Enter adds a line. Ctrl-C stops the turn."


class Leave(KeyboardInterrupt):
    """The user leaves the chat. It stops a turn as Ctrl-C does."""


class ChatControls(Protocol):
    """What a command may use of the chat that runs it."""

    conversation: Conversation
    view: ChatView
    mask: Mask
    is_in_turn: bool
    attached: list[str]
    own_output: str

    def say(self, text: str, style: str = "") -> None: ...

    def take_turn(self, message: str | None) -> None: ...


class Command(NamedTuple):
    """A row of the table. `run` gets the chat, and the text after the command's name."""

    summary: str
    run: Callable[[ChatControls, str], None]
    waits: bool = False
    """Whether it must wait for the turn to end, because it changes what the turn uses."""


def _plan(chat: ChatControls, argument: str) -> None:
    chat.say(format_plan(chat.view.run.plan) or "There is no plan.")


def _memory(chat: ChatControls, argument: str) -> None:
    lines = [f"{key}: {text}" for key, text in chat.view.run.memory.items()]
    chat.say("\n".join(lines) or "There are no memories.")


def _cost(chat: ChatControls, argument: str) -> None:
    usage = chat.view.run.usage
    free = ", at no cost" if usage.cost == 0 else ""
    chat.say(f"{format_usage(usage)}{free}, {usage.seconds:.1f} s")


def _model(chat: ChatControls, generator: str) -> None:
    if generator:
        chat.conversation.change_model(generator)
    chat.say(f"The model is {chat.conversation.config.generator}.")


def _attach(chat: ChatControls, argument: str) -> None:
    if not argument or argument == "-":
        raise UsageError("name a file, as in /attach notes.txt")
    name = argument.strip("'\"")  # A terminal quotes a file that is dropped on it.
    read_attachments([*chat.attached, name], chat.mask)  # Refuses a bad file at once.
    chat.attached.append(name)
    chat.say(f"{', '.join(chat.attached)} will go with your next message.", "dim")


def _continue(chat: ChatControls, argument: str) -> None:
    if chat.is_in_turn:
        chat.say("The turn is going on.", "dim")
    elif not chat.view.run.run_id or chat.view.run.status in FINAL:
        raise UsageError("no turn was stopped: send a message")
    else:
        chat.take_turn(None)


def _diff(chat: ChatControls, argument: str) -> None:
    chat.say(diff_run(chat.conversation.stored).rstrip("\n") or NO_CHANGES)
    chat.say(NOT_COVERED, "dim")


def _undo(chat: ChatControls, step: str) -> None:
    if step and not step.isdecimal():
        raise UsageError("give the number of a step that /diff shows, or nothing to undo all")
    chat.say(str(chat.conversation.undo(int(step) if step else None)))
    # The model is told of the undo first, so it would think that these commands ran after it.
    if chat.own_output:
        chat.own_output += "\n[the commands above ran before /undo]"


def _help(chat: ChatControls, argument: str) -> None:
    rows = [(name, command.summary) for name, command in COMMANDS.items()]
    rows.append(("!COMMAND", "run it yourself; the model reads it with your next message"))
    chat.say(f"{format_table(rows)}\n{KEYS}")


def _exit(chat: ChatControls, argument: str) -> None:
    raise Leave("the user left the chat")


COMMANDS = {
    "/plan": Command("show the plan", _plan),
    "/memory": Command("show the memories", _memory),
    "/cost": Command("show the steps, tokens and cost so far", _cost),
    "/model": Command("show the model, or change it: /model ollama://qwen3", _model, waits=True),
    "/attach": Command("send a file with your next message: /attach FILE", _attach),
    "/diff": Command("show what the file actions have changed", _diff),
    "/undo": Command("take that back, or with /undo STEP from that step on", _undo, waits=True),
    "/continue": Command("carry on with a turn that was stopped", _continue),
    "/help": Command("show this list", _help),
    "/exit": Command("leave, as Ctrl-D does", _exit),
}
ALIASES = {"/quit": "/exit"}


def run_own_command(chat: ChatControls, command: str) -> None:
    """Runs the user's own command, so no approval or sandbox applies."""
    if not command:
        raise UsageError("write a command after the !, as in !git status")
    config = chat.conversation.config
    shell = os.environ.get("SHELL") or "/bin/sh"
    last_character = "\n"

    def show(source: str, text: str) -> None:
        nonlocal last_character
        last_character = text[-1:] or last_character
        chat.view.show_output(text)

    words = [shell, "-c", command]
    keys = config.run_keys()
    try:
        ran = run_program(
            words, config.working_folder, {}, math.inf, StopSignal(), None, keys, on_output=show
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"can't run {shell}: {getattr(error, 'strerror', error)}") from None
    except KeyboardInterrupt as interrupt:
        if type(interrupt) is not KeyboardInterrupt:  # SIGTERM ends the chat too.
            raise
        chat.say("\nStopped. The model will not read it.", "dim")
        return
    if last_character != "\n":
        show("stdout", "\n")
    ending = f"exit code {ran.code}"
    chat.say(f"{ending}; the model will read this with your next message", "dim")
    parts = f"$ {command}", ran.stdout, ran.stderr and f"[stderr] {ran.stderr}", f"[{ending}]"
    transcript = "\n".join(filter(None, [chat.own_output, *(part.rstrip("\n") for part in parts)]))
    chat.own_output = chat.mask.widen_cuts(cut_to_limit(chat.mask(transcript)))
