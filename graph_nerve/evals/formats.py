"""An evaluation's results as text and as JUnit XML."""

from collections.abc import Iterator
from xml.etree import ElementTree

from graph_nerve.core.text import make_printable
from graph_nerve.core.usage import Usage
from graph_nerve.evals.scores import Comparison, Results, Score, Variant
from graph_nerve.evals.trial import Trial
from graph_nerve.views.text import format_cost, format_table

_JUDGED = " (model-judged)"


def describe_trial(trial: Trial, *, with_tasklet: bool) -> str:
    return f"{trial.case} on {_name(trial, with_tasklet)}{_JUDGED * bool(trial.judge)}"


def _name(one: Variant | Trial, with_tasklet: bool) -> str:
    return f"{one.tasklet} with {one.generator}" if with_tasklet else one.generator


def _has_several_tasklets(results: Results) -> bool:
    return len({score.tasklet for score in results.scores}) > 1


def _show_commands(trial: Trial) -> Iterator[str]:
    yield f"graph-nerve show {trial.run_id}"
    if trial.judge:
        yield f"graph-nerve show {trial.judge.run_id}  # the model judge"


def paragraphs(results: Results) -> Iterator[str]:
    """Yields the failures, the comparisons, what the judge spent, and last the scores."""
    several = _has_several_tasklets(results)
    for trial in (trial for trial in results.trials if not trial.passed):
        title = f"FAIL {describe_trial(trial, with_tasklet=several)}"
        yield "\n    ".join([title, *trial.problems, *_show_commands(trial)])
    yield from (_describe_comparison(one, several) for one in results.comparisons)
    if judged := [score.judge for score in results.scores if score.judge]:
        spent = sum((one.usage for one in judged), Usage())
        yield (
            f"A model, {judged[0].generator}, judged {sum(one.trials for one in judged)} of the "
            f"trials, and it can be wrong.\nIts tokens: {spent.total_tokens:,}. Its cost: "
            f"{format_cost(spent.cost)}. With the trials below: {format_cost(results.usage.cost)}."
        )
    averages = "STEPS", "INVALID", "TOKENS", "TIME", "CACHED", "COST"
    rows = [("TASKLET", "GENERATOR", "PASSED", "RATE (95%)", *averages), *map(_row, results.scores)]
    yield format_table([row if several else row[1:] for row in rows])


def _describe_comparison(one: Comparison, several: bool) -> str:
    low, high = one.interval
    finding = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
    lines = [f"{_name(one, several)} against {_name(one.baseline, several)}: {finding}"]
    lines[0] += _JUDGED * one.model_judged
    if one.difference is not None:
        lines.append(
            f"{one.difference * 100:+.0f} points (95%: {low * 100:+.0f} to {high * 100:+.0f}); "
            f"cases: {one.better} better, {one.worse} worse, "
            f"{one.cases - one.better - one.worse} the same"
        )
    if one.left_out:
        lines.append(f"cases left out, as a run or the judge failed: {one.left_out}")
    return "\n    ".join(lines)


def _row(score: Score) -> tuple[str, ...]:
    usage, trials, (low, high) = score.usage, score.trials, score.interval
    return (
        score.tasklet or "",
        score.generator,
        f"{score.passed}/{trials}",
        f"{score.pass_rate:.0%} ({low:.0%} to {high:.0%}){_JUDGED * bool(score.judge)}",
        f"{usage.steps / trials:.1f}",
        f"{usage.invalid_replies / trials:.1f}",
        f"{usage.total_tokens / trials:,.0f}",
        f"{usage.seconds / trials:.1f} s",
        f"{usage.cached_tokens / trials:,.0f}",
        format_cost(usage.cost and usage.cost / trials),
    )


def junit(results: Results) -> str:
    root, several = ElementTree.Element("testsuites"), _has_several_tasklets(results)
    for score in results.scores:
        name, failures = make_printable(_name(score, several)), str(score.trials - score.passed)
        suite = ElementTree.SubElement(
            root, "testsuite", name=name, tests=str(score.trials), failures=failures
        )
        suite.extend(_testcase(trial, name) for trial in results.trials if score.has(trial))
    return ElementTree.tostring(root, "unicode", xml_declaration=True)


def _testcase(trial: Trial, suite: str) -> ElementTree.Element:
    title = make_printable(trial.case) + (f" #{trial.repeat}" if trial.repeat > 1 else "")
    seconds = str(trial.usage.seconds)
    case = ElementTree.Element("testcase", classname=suite, name=title, time=seconds)
    if not trial.passed:
        message = make_printable("; ".join(trial.problems))
        failure = ElementTree.SubElement(case, "failure", message=message)
        failure.text = "\n".join(_show_commands(trial))
    if trial.judge:
        said = f"{trial.judge} (cost: {format_cost(trial.judge.usage.cost)})"
        ElementTree.SubElement(case, "system-out").text = make_printable(said)
    return case
