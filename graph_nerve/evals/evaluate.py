"""Running a suite's trials, and going on where an interrupted evaluation stopped."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import UNCHOSEN, Settings
from graph_nerve.evals.judge import Judge
from graph_nerve.evals.sheet import read_scored_rows
from graph_nerve.evals.suite import Case, read_cases
from graph_nerve.evals.trial import PlannedTrial, Trial, run_trial
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.connect import GeneratorLike, ModelPool, connect, scripted_model
from graph_nerve.models.model import Model
from graph_nerve.models.replay import Replay, replies_in
from graph_nerve.runs.known_answers import KnownAnswers
from graph_nerve.runs.options import Options
from graph_nerve.spec.document import Items
from graph_nerve.spec.gate import explain_unknown_keys
from graph_nerve.spec.load import load
from graph_nerve.spec.locate import locate
from graph_nerve.spec.workflow import Runnable

SCRIPTED = "replay://case"
"""The name that all the cases' scripts share, so that they make one score."""


class Evaluation:
    """The trials of a suite, with each tasklet on each generator."""

    def __init__(
        self,
        suite: Path,
        tasklets: Sequence[str],
        generators: Sequence[str],
        repeats: int,
        options: Options,
        sheet: str | None = None,
        encoding: str | None = None,
        expect: Sequence[str] = (),
    ) -> None:
        """Plans the trials. Raises `UsageError` for a case that can't start, before any runs."""
        self._suite = suite
        self._repeats = repeats
        self._settings = Settings().update(**options.settings)
        if self._settings.fallback:
            raise UsageError("an evaluation scores the model that it names: take out --fallback")
        self._options = replace(options, settings={**options.settings, "fallback": ()})
        self.warnings: list[str] = []
        self._loaded: dict[Path, Runnable] = {}
        self._answers = KnownAnswers(expect)
        if expect:
            scored = [self._load(name, Path()) for name in tasklets if name]
            cases = read_scored_rows(suite, scored, self._answers, self.warnings, sheet, encoding)
        else:
            cases = read_cases(suite, self.warnings, sheet, encoding)
        self._judge = Judge(options) if any(case.expect.judge for case in cases) else None
        variants = list(product(tasklets or [""], generators or [""]))
        planned: dict[str, PlannedTrial] = {}
        for number, case in enumerate(cases, 1):
            for tasklet, generator in variants:
                for task in self._plan(number, case, tasklet, generator):
                    planned[task.identity] = task
        self._tasks = list(planned.values())
        self._check_scripts()
        digest = hashlib.sha256(str(suite.resolve()).encode()).hexdigest()[:20]
        self._journal = data_folder("evals") / f"{digest}.log"

    def __len__(self) -> int:
        return len(self._tasks)

    def forget(self) -> None:
        self._journal.unlink(missing_ok=True)

    def run(self, concurrency: int, report: Callable[[Trial, bool], None]) -> list[Trial]:
        """Runs the missing trials. `report` gets every trial, and whether it was done earlier."""
        done = self._load_finished_trials()
        stop = StopSignal()
        for task in self._tasks:
            if task.identity in done:
                report(done[task.identity], True)
        waiting = [task for task in self._tasks if task.identity not in done]
        if self._judge and waiting:
            self._judge.connect()
        # One model at a time: two embedded ones would fight over memory and cores.
        for generator in dict.fromkeys(task.generator for task in waiting):
            model = None if generator == SCRIPTED else connect(generator, self._settings)
            tasks = [task for task in waiting if task.generator == generator]
            pool = ThreadPoolExecutor(concurrency)
            try:
                futures = {pool.submit(self._try, task, model, stop): task for task in tasks}
                for future in as_completed(futures):
                    done[futures[future].identity] = future.result()
                    report(future.result(), False)
            except BaseException:
                stop.request("the evaluation stopped")
                raise
            finally:
                pool.shutdown(cancel_futures=True)
        if all(trial.has_verdict for trial in done.values()):
            self.forget()
        return [done[task.identity] for task in self._tasks]

    def _try(self, task: PlannedTrial, model: Model | None, stop: StopSignal) -> Trial:
        models = None
        if task.script:
            models = ScriptedPool(task.script, self._settings)
            model = models.model
        assert model
        options = replace(self._options, generator=model, models=models, stop=stop)
        trial = run_trial(task, model.name, self._suite.absolute().parent, options)
        if trial.has_verdict:
            with self._journal.open("a", encoding="utf-8") as journal:
                journal.write(f"\n{task.identity} {trial.model_dump_json()}")
        return trial

    def _load_finished_trials(self) -> dict[str, Trial]:
        if not self._journal.exists():
            return {}
        trials = {}
        for line in self._journal.read_bytes().split(b"\n"):
            identity, _, body = line.partition(b" ")
            with suppress(ValidationError):  # A crash may have cut the line short.
                trials[identity.decode()] = Trial.model_validate_json(body)
        return trials

    def _load(self, name: str, folder: Path) -> Runnable:
        file = locate(name, folder)
        if file not in self._loaded:
            self._loaded[file] = load(file)
        return self._loaded[file]

    def _plan(
        self, number: int, case: Case, tasklet: str, generator: str
    ) -> Iterator[PlannedTrial]:
        """Yields a case's repeats. An empty `tasklet` or `generator` leaves that to the suite."""
        suite = self._suite
        name = tasklet or case.tasklet
        if not name:
            raise UsageError(f"{suite}: {case.name} has no tasklet: pass -T, or add 'tasklet:'")
        definition = self._load(name, Path() if tasklet else suite.parent)
        for source in case.expect.that:
            for text in explain_unknown_keys(source, definition):
                warning = f"{suite}: on {name}, 'that' {text}"
                if warning not in self.warnings:
                    self.warnings.append(warning)
        script = None
        if case.replay and not generator:
            script = read_script(case.replay, suite, case.name)
            generator = SCRIPTED
        try:
            options = replace(self._options, generator=generator or None)
            config, _ = case.configure(definition, options)
        except UsageError as error:
            raise UsageError(f"{suite}: {case.name}: {error}") from None
        judge = self._judge if case.expect.judge else None
        facts = [number, tasklet, case.model_dump_json(), config.model_dump_json()]
        facts += [script and contents_of(script), judge and judge.generator]
        for repeat in range(1, self._repeats + 1):
            yield PlannedTrial(
                case=case,
                case_number=number,
                tasklet=definition,
                tasklet_name=tasklet or None,
                generator=SCRIPTED if script else config.generator or "",
                script=script,
                judge=judge,
                answers=self._answers,
                repeat=repeat,
                identity=hashlib.sha256(f"{repeat} {facts}".encode()).hexdigest(),
            )

    def _check_scripts(self) -> None:
        """Warns if `-G` overrides the scripts, and refuses a case that lacks one by mistake.

        Such a case would run on the default model, which may mean a download.
        """
        if any(task.case.replay and not task.script for task in self._tasks):
            self.warnings.append("with -G, the cases' replay scripts are not played")
        elif any(task.script for task in self._tasks):
            for task in self._tasks:
                if task.generator == UNCHOSEN:
                    raise UsageError(
                        f"{self._suite}: {task.case.name} has no 'replay', as other cases do, "
                        "and no model is named: add one, or pass -G"
                    )


def read_script(replay: str | Items, suite: Path, case: str) -> Replay:
    """Reads a case's `replay`: the replies that stand in for every chat model of its run."""
    if isinstance(replay, str):
        return Replay.of(suite.parent / expand_user(replay))
    return Replay(source=f"{suite}: the replay of {case}", replies=replies_in(replay))


def contents_of(script: Replay) -> list[object]:
    """Returns what a script says, without the ids that its messages get anew at each reading."""
    return [(reply.text, reply.tool_calls) for reply in script.replies]


class ScriptedPool(ModelPool):
    """Gives the script for any generator, so that no stage or sub-agent reaches its own model."""

    def __init__(self, script: Replay, settings: Settings) -> None:
        super().__init__(settings)
        self.model = scripted_model(script, SCRIPTED, settings)

    def get(self, generator: GeneratorLike, stop: StopSignal) -> Model:
        return self.model
