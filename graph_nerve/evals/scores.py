"""Trials summed up by tasklet and generator, and compared, each with its 95% interval."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, pstdev

from pydantic import BaseModel

from graph_nerve.core.usage import Usage
from graph_nerve.evals.trial import Trial

_Z = 1.96


class Variant(BaseModel, frozen=True):
    """One of the things that are compared: a tasklet on a generator."""

    tasklet: str | None
    """As `-T` gave it. None: the suite names the tasklets."""
    generator: str

    def has(self, trial: Trial) -> bool:
        return (trial.tasklet, trial.generator) == (self.tasklet, self.generator)


class Judging(BaseModel, frozen=True):
    """The part that a model judge had in a score."""

    generator: str
    trials: int
    usage: Usage


class Score(Variant, frozen=True):
    """How one variant did on a suite."""

    trials: int
    passed: int
    pass_rate: float
    interval: tuple[float, float]
    usage: Usage
    judge: Judging | None


class Comparison(Variant, frozen=True):
    """How much more often a variant passed than its baseline did, on the same cases."""

    baseline: Variant
    cases: int
    left_out: int
    """The cases in which a run or a judge failed, which says nothing of either variant."""
    better: int
    worse: int
    difference: float | None
    interval: tuple[float, float]
    model_judged: bool


class Results(BaseModel, frozen=True):
    """An evaluation's scores and trials."""

    scores: list[Score]
    comparisons: list[Comparison]
    usage: Usage
    """What the trials and the judge spent together."""
    trials: list[Trial]


def results_of(trials: Sequence[Trial]) -> Results:
    grouped = defaultdict(list)
    for trial in trials:
        grouped[Variant(tasklet=trial.tasklet, generator=trial.generator)].append(trial)
    scores = [_score(variant, own) for variant, own in grouped.items()]
    spent = Usage()
    for score in scores:
        spent += score.usage
        if score.judge:
            spent += score.judge.usage
    return Results(
        scores=scores,
        comparisons=[
            _compare(variant, baseline, grouped) for variant, baseline in _pair_up(grouped)
        ],
        usage=spent,
        trials=list(trials),
    )


def _score(variant: Variant, trials: list[Trial]) -> Score:
    passed = sum(trial.passed for trial in trials)
    judged = [trial.judge for trial in trials if trial.judge]
    judging = None
    if judged:
        spent = sum((judgement.usage for judgement in judged), Usage())
        judging = Judging(generator=judged[0].generator, trials=len(judged), usage=spent)
    return Score(
        **dict(variant),
        trials=len(trials),
        passed=passed,
        pass_rate=passed / len(trials),
        interval=wilson(passed, len(trials)),
        usage=sum((trial.usage for trial in trials), Usage()),
        judge=judging,
    )


def _pair_up(grouped: dict[Variant, list[Trial]]) -> Iterator[tuple[Variant, Variant]]:
    """Pairs each variant with the first on its generator, and with the first of its tasklet.

    So a pair differs in one thing, unless each tasklet brings a generator of its own.
    """
    cases = {variant: {trial.case_number for trial in grouped[variant]} for variant in grouped}
    variants = list(grouped)
    for position, variant in enumerate(variants):
        candidates = [earlier for earlier in variants[:position] if cases[earlier] & cases[variant]]
        same_generator = [rival for rival in candidates if rival.generator == variant.generator]
        same_tasklet = [rival for rival in candidates if rival.tasklet == variant.tasklet]
        baselines = same_generator[:1] + same_tasklet[:1]
        for baseline in baselines or candidates[:1]:
            yield variant, baseline


def _compare(
    variant: Variant, baseline: Variant, grouped: dict[Variant, list[Trial]]
) -> Comparison:
    rates = _rates_by_case(grouped[variant])
    baseline_rates = _rates_by_case(grouped[baseline])
    pairs = [(rates[case], baseline_rates[case]) for case in rates if case in baseline_rates]
    differences = [rate - base for rate, base in pairs if rate is not None and base is not None]
    return Comparison(
        **dict(variant),
        baseline=baseline,
        cases=len(differences),
        left_out=len(pairs) - len(differences),
        better=sum(difference > 0 for difference in differences),
        worse=sum(difference < 0 for difference in differences),
        difference=round(fmean(differences), 4) if differences else None,
        interval=bonett_price(differences),
        model_judged=any(trial.judge for trial in grouped[variant] + grouped[baseline]),
    )


def _rates_by_case(trials: list[Trial]) -> dict[int, float | None]:
    """Gives each case one rate, since its repeats are not independent.

    The rate is None if one of the case's trials has no verdict.
    """
    cases = defaultdict(list)
    for trial in trials:
        cases[trial.case_number].append(trial)
    rates: dict[int, float | None] = {}
    for case, repeats in cases.items():
        if all(trial.has_verdict for trial in repeats):
            rates[case] = fmean(trial.passed for trial in repeats)
        else:
            rates[case] = None
    return rates


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """Returns the Wilson interval, which stays sensible with few trials, and at 0% or 100%."""
    scale = trials + _Z**2
    centre = (passed + _Z**2 / 2) / scale
    spread = _Z * math.sqrt(passed * (trials - passed) / trials + _Z**2 / 4) / scale
    return round(max(centre - spread, 0), 4), round(min(centre + spread, 1), 4)


def bonett_price(differences: Sequence[float]) -> tuple[float, float]:
    """Returns the interval of a mean paired difference, given one from -1 to 1 for each case.

    It adds one win and one loss, so that a few cases which happen to agree don't give a width
    of zero. Student's t replaces the method's normal quantile, which is too small for few cases.
    """
    if len(differences) < 2:
        return -1, 1
    padded = [*differences, -1, 1]
    centre = fmean(padded)
    spread = _student(len(differences) - 1) * pstdev(padded) / math.sqrt(len(padded))
    return round(max(centre - spread, -1), 4), round(min(centre + spread, 1), 4)


def _student(degrees: int) -> float:
    """Returns the 97.5% quantile of t, by its Cornish-Fisher series: within 1% from 2 degrees."""
    return _Z + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3 + 1.590 / degrees**4
