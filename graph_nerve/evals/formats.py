"""An evaluation's results as text and as JUnit XML."""

from collections.abc import Iterator
from xml.etree import ElementTree

from graph_nerve.core.text import make_printable
from graph_nerve.core.usage import Usage
from graph_nerve.evals.scores import Comparison, Results, Score, Variant
from graph_nerve.evals.trial import Trial
from graph_nerve.runs.known_answers import Scorecard
from graph_nerve.views.text import format_cost, format_table


def describe_trial(trial: Trial, *, with_tasklet: bool) -> str:
    return f"{trial.case} on {_name(trial, with_tasklet)}{_judged_mark(trial.judge is not None)}"


def _judged_mark(is_judged: bool) -> str:
    return " (model-judged)" if is_judged else ""


def _name(variant: Variant | Trial, with_tasklet: bool) -> str:
    return f"{variant.tasklet} with {variant.generator}" if with_tasklet else variant.generator


def _has_several_tasklets(results: Results) -> bool:
    return len({score.tasklet for score in results.scores}) > 1


def _show_commands(trial: Trial) -> Iterator[str]:
    yield f"graph-nerve show {trial.run_id}"
    if trial.judge:
        yield f"graph-nerve show {trial.judge.run_id}  # the model judge"


def paragraphs(results: Results) -> Iterator[str]:
    """Yields the failures, each field's score, the comparisons, the judge's cost and the totals."""
    with_tasklet = _has_several_tasklets(results)
    for trial in results.trials:
        if not trial.passed:
            title = f"FAIL {describe_trial(trial, with_tasklet=with_tasklet)}"
            yield "\n    ".join([title, *trial.problems, *_show_commands(trial)])
    for score in results.scores:
        card = Scorecard()
        for trial in filter(score.has, results.trials):
            card.add(trial.scored_fields, trial.misses)
        lines = list(card.describe())
        if lines:
            yield "\n    ".join([_name(score, with_tasklet), *lines])
    for comparison in results.comparisons:
        yield _describe_comparison(comparison, with_tasklet)
    judgings = [score.judge for score in results.scores if score.judge]
    if judgings:
        spent = sum((judging.usage for judging in judgings), Usage())
        count = sum(judging.trials for judging in judgings)
        yield (
            f"A model, {judgings[0].generator}, judged {count} of the "
            f"trials, and it can be wrong.\nIts tokens: {spent.total_tokens:,}. Its cost: "
            f"{format_cost(spent.cost)}. With the trials below: {format_cost(results.usage.cost)}."
        )
    averages = "STEPS", "INVALID", "TOKENS", "TIME", "CACHED", "COST"
    rows = [("TASKLET", "GENERATOR", "PASSED", "RATE (95%)", *averages), *map(_row, results.scores)]
    yield format_table([row if with_tasklet else row[1:] for row in rows])


def _describe_comparison(comparison: Comparison, with_tasklet: bool) -> str:
    low, high = comparison.interval
    if low > 0:
        finding = "better"
    elif high < 0:
        finding = "worse"
    else:
        finding = "no clear difference"
    pair = f"{_name(comparison, with_tasklet)} against {_name(comparison.baseline, with_tasklet)}"
    lines = [f"{pair}: {finding}{_judged_mark(comparison.model_judged)}"]
    if comparison.difference is not None:
        same = comparison.cases - comparison.better - comparison.worse
        lines.append(
            f"{comparison.difference * 100:+.0f} points "
            f"(95%: {low * 100:+.0f} to {high * 100:+.0f}); "
            f"cases: {comparison.better} better, {comparison.worse} worse, {same} the same"
        )
    if comparison.left_out:
        lines.append(f"cases left out, as a run or the judge failed: {comparison.left_out}")
    return "\n    ".join(lines)


def _row(score: Score) -> tuple[str, ...]:
    usage = score.usage
    trials = score.trials
    low, high = score.interval
    return (
        score.tasklet or "",
        score.generator,
        f"{score.passed}/{trials}",
        f"{score.pass_rate:.0%} ({low:.0%} to {high:.0%}){_judged_mark(score.judge is not None)}",
        f"{usage.steps / trials:.1f}",
        f"{usage.invalid_replies / trials:.1f}",
        f"{usage.total_tokens / trials:,.0f}",
        f"{usage.seconds / trials:.1f} s",
        f"{usage.cached_tokens / trials:,.0f}",
        format_cost(usage.cost and usage.cost / trials),
    )


def junit(results: Results) -> str:
    root = ElementTree.Element("testsuites")
    with_tasklet = _has_several_tasklets(results)
    for score in results.scores:
        name = make_printable(_name(score, with_tasklet))
        failures = str(score.trials - score.passed)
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
        judgement = f"{trial.judge} (cost: {format_cost(trial.judge.usage.cost)})"
        ElementTree.SubElement(case, "system-out").text = make_printable(judgement)
    return case
