"""An action that runs a command. A value is never split into words or read by a shell."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from graph_nerve.actions.action import Args, CallContext
from graph_nerve.actions.pictures import MAX_BASE64
from graph_nerve.actions.process import ProcessResult, run_program
from graph_nerve.actions.sandbox.loopback import sandbox_with_jobs
from graph_nerve.core.changes import Finish
from graph_nerve.core.outcome import Outcome, Refusal, failure, too_long_to
from graph_nerve.core.text import as_text
from graph_nerve.core.values import MAX_BYTES, is_cut
from graph_nerve.machine.paths import expand_user, real_path
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.references import MissingVariables, fill

_OPTION = re.compile(r"(?!-\d+(\.\d+)?\Z)--?[^\s-]|--\Z")


@dataclass(frozen=True)
class Command:
    """The handler of an action that has a `tool`."""

    spec: ActionSpec
    folder: Path
    env: Mapping[str, str]

    def preview(self, args: Args, context: CallContext) -> str:
        line = format_env(self.env, args, context) + shlex.join(self._words(args, context))
        if _is_authors(self.spec.cwd, args, context):
            return line
        return f"cd {shlex.quote(str(self._folder(args, context)))} && {line}"

    def __call__(self, args: Args, context: CallContext) -> Outcome:
        words = self._words(args, context)
        env = {name: fill_template(value, args, context) for name, value in self.env.items()}
        keep = MAX_BASE64 if self.spec.returns_picture else context.output_bytes
        if self.spec.returns_picture or not self.spec.max_shown_output:
            context = replace(context, on_output=None)
        folder = self._folder(args, context)
        finished = execute(words, folder, env, context, keep)
        stderr = "" if self.spec.ignore_stderr else finished.stderr
        stdout = finished.stdout.rstrip("\n")
        if finished.code and finished.code == self.spec.complete_on_exit:
            if is_cut(stdout):
                return too_long_to("be the result")
            return Outcome(content=stdout, changes=[Finish(status="complete", result=stdout)])
        outcome = process_outcome(ProcessResult(finished.code, stdout, stderr), context)
        is_elsewhere = real_path(folder) != real_path(context.workspace.folder)
        if finished.code and (stdout or stderr) and is_elsewhere:  # Its message may be of a path.
            note = f"[it ran in {real_path(folder)}, not in {context.workspace.folder}]"
            return outcome.with_fields(content=f"{outcome.content}\n{note}")
        return outcome

    def _folder(self, args: Args, context: CallContext) -> Path:
        folder = self.folder / expand_user(fill_template(self.spec.cwd, args, context))
        if not os.path.isdir(folder):  # noqa: PTH112
            raise Refusal(f"The command can't run in {folder}: there is no such folder.")
        return folder

    def _words(self, args: Args, context: CallContext) -> list[str]:
        """Returns the command line. An argument that `tool` doesn't mention is added at its end."""
        templates = list(self.spec.tool or ())
        placed = {(reference.argument or "").lower() for reference in self.spec.references()}
        for name in self.spec.args:
            if name in args and name.lower() not in placed:
                templates += [f"--{name}", f"$ATTRIBUTES.{name}"]
        if self.spec.takes_payload and "payload" not in placed:
            templates.append("$PAYLOAD")
        words: list[str] = []
        authors_context = replace(context, variables=context.variables.disarm())
        for template in templates:
            word = fill_template(template, args, context)
            # A leading dash is allowed only if the word has one with the author's example values.
            example = fill_template(template, self.spec.examples, authors_context)
            if not example.startswith("-"):
                refuse_option(word, words)
            words.append(word)
        return words


def refuse_option(word: str, before: list[str]) -> None:
    """Refuses a word that looks like an option, unless a `--` stands before it."""
    if _OPTION.match(word) and "--" not in before:
        raise Refusal(
            f"'{word}' starts with a dash, so the command would read it as an option. "
            "Send a value that does not."
        )


def fill_template(template: str, args: Args, context: CallContext) -> str:
    """Fills in a call's arguments and variables. Raises `Refusal` if a variable is not set."""
    arguments = {name: as_text(value) for name, value in args.items()}
    try:
        return fill(template, context.variables, arguments)
    except MissingVariables as error:
        raise Refusal(f"${error.names[0]} is not set yet: another action sets it.") from None


def format_env(env: Mapping[str, str], args: Args, context: CallContext) -> str:
    """Returns `NAME=value ` for each variable that a model may have changed, for an approval."""
    return "".join(
        f"{name}={shlex.quote(fill_template(template, args, context))} "
        for name, template in env.items()
        if not _is_authors(template, args, context)
    )


def _is_authors(template: str, args: Args, context: CallContext) -> bool:
    """Checks that the template uses no argument, and no variable that the run has set."""
    value = fill_template(template, args, context)
    authors_context = replace(context, variables=context.variables.as_given().disarm())
    try:
        return value == fill_template(template, {}, authors_context)
    except Refusal:
        return False


def execute(
    words: list[str],
    folder: Path,
    env: Mapping[str, str],
    context: CallContext,
    keep: int = MAX_BYTES,
) -> ProcessResult:
    try:
        with ExitStack() as cleanup:
            return run_program(
                words,
                folder,
                env,
                context.timeout,
                context.stop,
                sandbox_with_jobs(context, cleanup),
                context.variables.withheld,
                keep=keep,
                on_output=context.on_output,
            )
    except (OSError, ValueError) as error:
        return not_started(words[0], error)


def not_started(program: str, error: OSError | ValueError) -> ProcessResult:
    cause = error.strerror if isinstance(error, OSError) else error
    return ProcessResult(127, "", f"can't run {program}: {cause}")


def process_outcome(finished: ProcessResult, context: CallContext) -> Outcome:
    """Turns a command's result into an outcome. Its exit code decides failure, not its stderr."""
    stdout = finished.stdout.rstrip("\n")
    stderr = finished.stderr.rstrip("\n")
    parts = []
    if stdout:
        parts.append(stdout)
    if stderr:
        parts.append(f"[stderr] {stderr}")
    if finished.code is None:
        note = f"[stopped at its time limit of {context.timeout:.3g} s]"
        return failure("\n".join([*parts, note]), "timeout")
    if finished.code:
        return failure("\n".join([*parts, f"[exit code {finished.code}]"]))
    return Outcome(content="\n".join(parts), value=stdout)
