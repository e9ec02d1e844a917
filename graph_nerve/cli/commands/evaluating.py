"""The command that measures a tasklet: eval."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_json, print_out
from graph_nerve.core.errors import UsageError

if TYPE_CHECKING:
    from graph_nerve.evals.scores import Results
    from graph_nerve.evals.trial import Trial


def add_eval_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", metavar="SUITE", type=Path, help="cases in YAML, CSV, xlsx or JSON Lines")
    add("--sheet", metavar="NAME", help="the sheet of a workbook to read (default: the first)")
    add("--encoding", metavar="NAME", help="the encoding of a table, such as cp1252")
    summary = "a tasklet, in place of the suite's; give it again to compare several"
    add("-T", "--tasklet", action="append", default=[], help=summary)
    add("-G", "--generator", action="append", help="a model; give it again to compare several")
    flags.add_expect(parser)
    add("--repeats", type=int, default=1, metavar="N", help="trials of each case (default: 1)")
    add("--concurrency", type=int, default=1, metavar="N", help="trials at once (default: 1)")
    add(
        "--min-pass",
        type=rate,
        default=0,
        metavar="RATE",
        help="exit with 1 if fewer trials pass, such as 0.8 or 80%%",
    )
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--fresh", action="store_true", help="don't go on from an interrupted evaluation")
    flags.add_json(parser)
    flags.add_options(parser, generator=False)


def rate(text: str) -> float:
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise UsageError(f"--min-pass {text}: write it like 0.8 or 80%")
    return value


def eval_command(arguments: Namespace) -> int:
    from graph_nerve.cli.files import require_writable, write
    from graph_nerve.cli.terminal import PlainView
    from graph_nerve.core.run import RunSummary
    from graph_nerve.evals.evaluate import Evaluation
    from graph_nerve.evals.formats import describe_trial, junit, paragraphs
    from graph_nerve.evals.scores import results_of
    from graph_nerve.runs.options import Options

    if min(arguments.repeats, arguments.concurrency) < 1:
        raise UsageError("--repeats and --concurrency must be 1 or more")
    has_several_tasklets = len(set(arguments.tasklet)) > 1
    if has_several_tasklets and not all(arguments.tasklet):
        raise UsageError("one -T is empty: name a tasklet")
    options = flags.options_of(arguments)
    generators = options.pop("generator") or []
    evaluation = Evaluation(
        arguments.suite,
        arguments.tasklet,
        generators,
        arguments.repeats,
        Options.of(options),
        arguments.sheet,
        arguments.encoding,
        arguments.expect or (),
    )
    for warning in evaluation.warnings:
        print_err(f"warning: {warning}")
    junit_file = arguments.junit and require_writable(arguments.junit)
    if arguments.fresh:
        evaluation.forget()
    finished: list[Trial] = []

    class TrialsView(PlainView):
        """The view of an evaluation's progress."""

        def status(self) -> str:
            return f"{len(finished)} of {len(evaluation)} trials done"

    def report(trial: "Trial", earlier: bool) -> None:
        finished.append(trial)
        verdict = "pass" if trial.passed else "FAIL"
        if earlier:
            verdict += " (earlier)"
        title = describe_trial(trial, with_tasklet=has_several_tasklets)
        view.write([("", f"[{len(finished)}/{len(evaluation)}] {verdict} {title}")])

    try:
        with TrialsView(RunSummary()) as view:
            results = results_of(evaluation.run(arguments.concurrency, report))
    except KeyboardInterrupt:
        print("interrupted: the same command goes on from here", file=sys.stderr)
        raise
    if junit_file:
        write(junit_file, "w", junit(results))
    if arguments.json:
        print_json(results)
    else:
        print_out("\n\n".join(paragraphs(results)))
    return _choose_exit_code(results, arguments.min_pass)


def _choose_exit_code(results: "Results", min_pass: float) -> int:
    if any(trial.status == "failed" for trial in results.trials):
        print(
            "some runs failed to reach an ending: the same command retries those", file=sys.stderr
        )
        return 3
    if any(trial.judge and trial.judge.passed is None for trial in results.trials):
        print_err("the model judge gave no verdict on some trials: the same command retries those")
        return 3
    return int(any(score.pass_rate < min_pass for score in results.scores))
