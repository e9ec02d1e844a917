"""One attempt at one case, in a scratch folder of its own."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from graph_nerve.actions.process import run_program
from graph_nerve.core.events import ActionFinished, Event
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import as_text, shorten
from graph_nerve.core.usage import Usage
from graph_nerve.evals.judge import Judge, Judgement
from graph_nerve.evals.sheet import ScoredRow
from graph_nerve.evals.suite import Case, Expect
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.replay import Replay
from graph_nerve.runs.known_answers import KnownAnswers, Miss
from graph_nerve.runs.options import Options, unstored_context
from graph_nerve.runs.start import start
from graph_nerve.spec.expressions import ExpressionError, evaluate, is_true
from graph_nerve.spec.workflow import Runnable

_CHECK_SECONDS = 300
_NO_VERDICT = ("failed", "interrupted", "cancelled")  # These say nothing of the tasklet.


@dataclass(frozen=True)
class PlannedTrial:
    """One trial that is still to be made."""

    case: Case
    case_number: int
    tasklet: Runnable
    tasklet_name: str | None
    """As `-T` gave it."""
    generator: str
    script: Replay | None
    judge: Judge | None
    answers: KnownAnswers
    repeat: int
    identity: str
    """A hash of all that the outcome depends on, to recognise a finished trial."""


class Trial(BaseModel, frozen=True):
    """How one attempt at a case went."""

    case: str
    case_number: int = 0
    """Its place in the suite, from 1, since two cases may share a name."""
    tasklet: str | None = None
    generator: str
    repeat: int
    run_id: str
    status: str
    passed: bool
    problems: list[str]
    usage: Usage
    judge: Judgement | None = None
    scored_fields: list[str] = []
    """The fields for which `--expect` found a known answer."""
    misses: list[Miss] | None = None

    @property
    def has_verdict(self) -> bool:
        """False if its run or its judge broke down, so that it is worth another try."""
        return self.status not in _NO_VERDICT and not (self.judge and self.judge.passed is None)


class _SuccessfulCalls:
    """Follows a run's events, and collects the names of the actions that succeeded."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._chains: dict[str, list[str]] = {}
        """The earlier links of each unfinished chain, under the key of its next link."""

    def __call__(self, event: Event) -> None:
        if not isinstance(event, ActionFinished):
            return
        links = [*self._chains.pop(event.key, []), event.name]
        if event.then:  # A chain succeeds only with its last link.
            self._chains[event.then["key"]] = links
        elif not event.error:
            self.names.update(links)


def run_trial(planned: PlannedTrial, generator: str, folder: Path, options: Options) -> Trial:
    """Runs one case and checks the result. A check's `./` paths start at the suite's `folder`."""
    case = planned.case
    tasklet = planned.tasklet
    calls = _SuccessfulCalls()

    with tempfile.TemporaryDirectory(prefix="graph-nerve-eval-") as name:
        scratch = Path(name)
        for file, text in case.files.items():
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file).write_text(text, encoding="utf-8")
        config, trial_options = case.configure(
            tasklet, replace(options, working_folder=scratch, on_event=calls)
        )
        isolation = {"uses_memory_store": False, "notifies": False}
        ended = start(config.model_copy(update=isolation), None, trial_options)
        problems = list(_check_expectations(case.expect, ended, calls.names))
        # The tasklet's own gate is meant to fail on some cases, so only the flag counts.
        if ended.failed_gate and config.settings.fail_if:
            problems.append(str(ended.gate))
        if case.expect.command:
            stop = options.stop or StopSignal()
            context = unstored_context(tasklet, trial_options)
            keys = context.variables.withheld
            failures = _run_check(case.expect.command, ended, folder, scratch, stop, keys)
            problems += [shorten(text, 300) for text in context.mask(failures)]
    known = case.known if isinstance(case, ScoredRow) else {}
    misses = planned.answers.find_misses(known, ended) if known else None
    if misses and ended.status == "complete":
        problems += map(str, misses)
    judgement = None
    if planned.judge and case.expect.judge and not problems:  # Else its verdict changes nothing.
        judgement = planned.judge.decide(
            case.expect.judge, config.prompt, ended.result, options.stop
        )
        if not judgement.passed:
            problems.append(str(judgement))
    return Trial(
        case=case.name,
        case_number=planned.case_number,
        tasklet=planned.tasklet_name,
        generator=generator,
        repeat=planned.repeat,
        run_id=ended.run_id,
        status=ended.status,
        passed=not problems,
        problems=problems,
        usage=ended.usage,
        judge=judgement,
        scored_fields=list(known),
        misses=misses,
    )


def _check_expectations(expect: Expect, ended: RunSummary, called: set[str]) -> Iterator[str]:
    if ended.status != expect.status:
        why = f" ({shorten(ended.reason, 200)})" if ended.reason else ""
        yield f"it ended as {ended.status}, not {expect.status}{why}"
        return
    result = "" if ended.result is None else as_text(ended.result)
    for text in expect.contains:
        if text.casefold() not in result.casefold():
            yield f"the result lacks {text!r}: {shorten(result, 100)!r}"
    if expect.matches and not re.search(expect.matches, result):
        yield f"the result doesn't match {expect.matches!r}: {shorten(result, 100)!r}"
    for source in expect.that:
        try:
            if not is_true(evaluate(source, {"result": ended.result})):
                yield f"it is false that {source}: {shorten(result, 200)}"
        except ExpressionError as error:
            yield f"can't tell whether {source} ({error}): {shorten(result, 200)}"
    for name in expect.actions:
        if name not in called:
            yield f"no call of {name} succeeded"


def _run_check(
    words: tuple[str, ...],
    ended: RunSummary,
    folder: Path,
    scratch: Path,
    stop: StopSignal,
    keys: frozenset[str],
) -> list[str]:
    command = [str(folder / word) if word.startswith("./") else word for word in words]
    stdin = ended.model_dump_json().encode()
    try:
        done = run_program(command, scratch, {}, _CHECK_SECONDS, stop, None, keys, stdin=stdin)
    except OSError as error:
        return [f"can't run the check {words[0]}: {error.strerror}"]
    if done.code == 0:
        return []
    output = (done.stdout + done.stderr).strip()
    ending = "ran out of time" if done.code is None else f"exited with {done.code}"
    return [f"the check {ending}: {output}".rstrip(": ")]
