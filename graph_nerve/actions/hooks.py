"""Running a hook's command, and reading the decision that a `before_call` hook prints.

No value that a model or an untrusted caller has set goes into the command's words.
"""

import json
import os
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from graph_nerve.actions.builtin.output import shorten_output
from graph_nerve.actions.process import require_program, run_program
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.context.run import RunContext
from graph_nerve.core.events import HookFinished, HookKind
from graph_nerve.core.text import as_text
from graph_nerve.machine.stop import StopSignal
from graph_nerve.spec.hooks import Hook
from graph_nerve.spec.references import MissingVariables, fill, machine_variables

_KEPT_TOKENS = 1000
_OBJECT_START = re.compile(r"^[ \t\ufeff]*(?=\{\s*[\"'])", re.MULTILINE)
_DECISIONS = ("permissionDecision", "decision", "permission", "behavior")
_REASONS = ("permissionDecisionReason", "reason", "stopReason", "agent_message", "message")
_NO_OBJECTION = ("allow", "approve", "defer", "")
_ANY_OBJECT_START = re.compile(r'\{\s*"')
# A field, as `key=value` in lower case, that can only mean no.
_PLAIN_DENIAL = re.compile(
    r"(is_?)?(allow(ed)?|approved?|permit(ted)?|ok|pass(ed)?|safe|proceed|continue)=(false|no|0)"
    r"|(is_?)?(block(ed)?|deny|denied|cancel(l?ed)?|reject(ed)?|abort)=(true|yes|1)"
    r"|(\w*decision|permission|behaviou?r|action|verdict|result|status|outcome|effect)"
    r"=(deny|denied|block(ed)?|reject(ed)?|cancel(l?ed)?|abort|forbid(den)?)"
)
_MENTIONS_DECISION = re.compile(rf"[\"']({'|'.join(_DECISIONS)}|continue)[\"']\s*:", re.I)


@dataclass(frozen=True)
class BoundHook:
    """A hook, with the folder and the sandbox of whoever declared it."""

    kind: HookKind
    spec: Hook
    number: int
    """Its position among the agent's hooks, which identifies it in the journal."""
    folder: Path
    sandbox: Sandbox | None = None
    is_operators: bool = False
    is_removed: bool = False
    """Whether it has left the config file since the run began. Only its stored results count."""

    def ended(self, **fields: Any) -> HookFinished:
        command = shlex.join(self.spec.command)
        return HookFinished(hook=self.kind, number=self.number, command=command, **fields)

    def run(self, run: RunContext, told: Mapping[str, Any], stop: StopSignal) -> HookFinished:
        """Runs the command with `told`, which must be masked. The caller stores the event."""
        if run.settings.read_only and not (self.spec.read_only or self.is_operators):
            return self.ended(problem="was withheld by --read-only, as it lacks 'read_only: true'")
        began = time.monotonic()
        stdin = json.dumps({"hook": self.kind, **told}).encode() + b"\n"
        stdout, stderr, problem = self._execute(run, stdin, stop)
        masked = [run.mask(run.mask.widen_cuts(text)).strip() for text in (stdout, stderr)]
        kept = [shorten_output(text, _KEPT_TOKENS, run.log) for text in masked]
        decision: dict[str, Any] = {}
        objection = find_objection(stdout) if self.kind == "before_call" else None
        if objection:
            reason = shorten_output(run.mask(objection.reason), _KEPT_TOKENS, run.log)
            decision = {"reason": reason, "asks": objection.kind == "ask"}
            if objection.kind == "deny" and not problem:
                problem = "printed a denial"
        return self.ended(
            **decision,
            problem=problem,
            stdout=kept[0],
            stderr=kept[1],
            cut=kept != masked,
            seconds=time.monotonic() - began,
        )

    def _execute(
        self, run: RunContext, stdin: bytes, stop: StopSignal
    ) -> tuple[str, str, str | None]:
        """Returns the command's stdout, its stderr, and what went wrong, if anything."""
        words: list[str] = []
        try:
            words = fill_command(self.spec, run)
            result = run_program(
                words,
                self.folder,
                {},
                self.spec.timeout,
                stop,
                self.sandbox,
                run.variables.withheld,
                stdin=stdin,
            )
        except MissingVariables as missing:
            return "", "", f"can't start, as ${missing.names[0]} is not set"
        except (OSError, ValueError) as error:
            explanation = explain_bad_program(words[0], self.folder) if words else None
            cause = getattr(error, "strerror", None) or error
            return "", "", explanation or f"can't start ({cause})"
        problem = None
        if result.code is None:
            problem = f"ran out of time after {self.spec.timeout:g} s"
        elif result.code:
            problem = f"exited with {result.code}"
        return result.stdout, result.stderr, problem


def explain_bad_program(name: str, folder: Path) -> str | None:
    """Says why a hook's program can't start in `folder`, with the cure."""
    try:
        require_program(name, folder, os.environ)
    except (OSError, ValueError):
        file = folder / name
        if not os.path.isfile(file):  # noqa: PTH113 (`is_file` raises on a very long name)
            place = folder if "/" in name else "PATH"
            cause = f"{name} is not found from {place}: install it, or mend its path"
        elif "/" in name:
            cause = f"it is not executable: run chmod +x {shlex.quote(str(file))}"
        else:
            cause = f"{name} is not on PATH: write ./{name}"
        return f"can't start ({cause})"
    return None


def fill_command(hook: Hook, run: RunContext) -> list[str]:
    """Fills in the operator's own values. Raises `MissingVariables`."""
    own = {name: text for name, text in run.variables.items() if name in run.config.user_set}
    values = {**os.environ, **machine_variables(run.config.working_folder), **own}
    return [fill(word, values) for word in hook.command]


@dataclass(frozen=True)
class Objection:
    """A guard's refusal of a call, or its wish that a person be asked."""

    kind: Literal["deny", "ask"]
    reason: str


def find_objection(stdout: str) -> Objection | None:
    """Returns the strictest decision that a hook printed as JSON, as other agents' hooks do.

    The output may have other lines around the JSON.
    """
    objections: list[Objection] = []
    position = 0
    while start := _OBJECT_START.search(stdout, position):
        try:
            printed, position = json.JSONDecoder().raw_decode(stdout, start.end())
            objections += _read_object(printed, "")
        except (ValueError, RecursionError):
            if _MENTIONS_DECISION.search(stdout, start.end()):
                objections.append(Objection("deny", "Its decision is not valid JSON."))
            break
    objections += _find_plain_denials(stdout)
    for objection in objections:
        if objection.kind == "deny":
            return objection
    return objections[0] if objections else None


def _find_plain_denials(stdout: str) -> list[Objection]:
    """Finds the denials in other spellings, or after a log's prefix."""
    denials = []
    position = 0
    while start := _ANY_OBJECT_START.search(stdout, position):
        try:
            printed, position = json.JSONDecoder().raw_decode(stdout, start.start())
        except (ValueError, RecursionError):
            position = start.end()
            continue
        if printed.get("hook") == "before_call":  # The guard has echoed its input.
            continue
        fields = {key.lower(): value for key, value in printed.items()}
        if any(_PLAIN_DENIAL.fullmatch(f"{key}={value}".lower()) for key, value in fields.items()):
            denials.append(Objection("deny", as_text(fields.get("reason") or "")))
        denials += _read_object(printed, "")
    return denials


def _read_object(printed: dict[str, Any], outer_reason: str) -> list[Objection]:
    """Returns the objections in a JSON object, and in the objects nested in it."""
    reasons = [as_text(printed[key]) for key in _REASONS if printed.get(key)]
    reason = reasons[0] if reasons else outer_reason
    objections = []
    for key in ("hookSpecificOutput", "decision"):
        if isinstance(printed.get(key), dict):
            objections += _read_object(printed[key], reason)
    for key in _DECISIONS:
        if printed.get(key) is None or isinstance(printed[key], dict):
            continue
        decision = str(printed[key]).strip().lower()
        if decision == "ask":
            objections.append(Objection("ask", reason))
        elif decision not in _NO_OBJECTION:  # A word that we don't know lets nothing through.
            objections.append(Objection("deny", reason))
    if str(printed.get("continue")).lower() == "false":
        objections.append(Objection("deny", reason))
    if printed.get("updatedInput"):
        wanted = as_text(printed["updatedInput"])
        objections.append(Objection("deny", f"It wants these arguments instead: {wanted}"))
    return objections
