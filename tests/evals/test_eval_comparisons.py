"""Tasklets and generators side by side, with their paired differences."""

import random
from itertools import product
from statistics import fmean
from xml.etree import ElementTree

import pytest

from graph_nerve.evals.scores import bonett_price
from tests.support import action

BOTH = "eval", "cases.csv", "-T", "a.yml", "-T", "b.yml"


@pytest.fixture
def script(space):
    """a.yml passes the first of four cases that share a name, and b.yml the other three."""
    for name in "ab":
        say = action("say", f"sh -c 'echo {name} | tee -a $0' {space.folder}/ran")
        space.tasklet(say | {"complete_task": True}, file=f"{name}.yml", name="same")
    space.write("cases.csv", "name,contains\nx,a\nx,b\nx,b\nx,b\n")
    return space.script({"say": None})


def test_tasklets_are_compared_case_by_case(space, script):
    results = space.cli(*BOTH, "-G", script, "--repeats", 2, "--json", "--junit", "out.xml").json
    scores = [(one["tasklet"], one["passed"]) for one in results["scores"]]
    assert scores == [("a.yml", 2), ("b.yml", 6)]
    [found] = results["comparisons"]
    assert (found["tasklet"], found["baseline"]["tasklet"]) == ("b.yml", "a.yml")
    assert [found[key] for key in ("cases", "better", "worse", "difference")] == [4, 3, 1, 0.5]
    suites = [(one.get("name"), len(one)) for one in ElementTree.parse("out.xml").getroot()]
    assert suites == [(f"a.yml with {script}", 8), (f"b.yml with {script}", 8)]
    printed = space.cli(*BOTH, "-G", script, "--min-pass", 0.5)
    assert printed.code == 1
    assert f"b.yml with {script} against a.yml with {script}: no clear difference" in printed.out
    low, high = (round(one * 100) for one in found["interval"])  # Repeats added no certainty.
    assert f"+50 points (95%: {low} to +{high}); cases: 3 better, 1 worse" in printed.out


def test_crossed_variants_are_paired_so_that_one_thing_differs(space, script):
    other = space.script({"task_impossible": "no"}, file="other.yml")
    found = space.cli(*BOTH, "-G", script, "-G", other, "--json").json["comparisons"]
    assert [
        (one["tasklet"], one["generator"], *one["baseline"].values(), one["difference"])
        for one in found
    ] == [
        ("a.yml", other, "a.yml", script, -0.25),
        ("b.yml", script, "a.yml", script, 0.5),
        ("b.yml", other, "a.yml", other, 0),
        ("b.yml", other, "b.yml", script, -0.75),
    ]


def test_a_failed_run_is_no_evidence_and_only_it_is_run_again(space, script):
    space.write("b.yml", space.read("b.yml") + "generator: replay://own.yml\n")
    space.write("a.yml", space.read("a.yml") + f"generator: {script}\n")
    space.write("own.yml", [])
    printed = space.cli(*BOTH)
    assert (printed.code, "as a run or the judge failed: 4" in printed.out) == (3, True)
    assert "points" not in printed.out
    space.write("own.yml", [{"say": None}])
    [found] = space.cli(*BOTH, "--json").json["comparisons"]
    assert (found["difference"], space.read("ran").split()) == (0.5, [*"aaaabbbb"])


def test_cases_with_their_own_tasklets_still_make_one_score(space, script):
    space.write("cases.csv", "tasklet,contains\na.yml,a\nb.yml,b\n")
    results = space.cli("eval", "cases.csv", "-G", script, "--json", "--junit", "out.xml").json
    assert ([one["passed"] for one in results["scores"]], results["comparisons"]) == ([2], [])
    assert ElementTree.parse("out.xml").find("testsuite").get("name") == script


def test_a_clean_sweep_counts_from_six_cases_as_in_the_sign_test():
    assert [bonett_price([1] * cases)[0] > 0 for cases in range(8)] == [False] * 6 + [True] * 2


# Each is a population of cases, given by the chances that the baseline and the variant pass.
POPULATIONS = {
    "coins": [(0.5, 0.5)],
    "nearly always pass": [(0.9, 0.98)],
    "a rare win": [(1, 1)] * 9 + [(0, 1)],
    "opposites": [(0, 1), (1, 0)],
    "mostly wins": [(0, 1)] * 4 + [(1, 0)],
    "easy and hard": [(0.05, 0.2), (0.4, 0.7), (0.9, 0.95), (1, 0.8)],
}


def coverage(population, cases, repeats, suites):
    chance, covered = random.Random(1), 0
    truth = fmean(new - old for old, new in population)
    for _ in range(suites):
        differences = [
            fmean((chance.random() < new) - (chance.random() < old) for _ in range(repeats))
            for old, new in chance.choices(population, k=cases)
        ]
        low, high = bonett_price(differences)
        covered += low <= truth <= high
    return covered / suites


@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_holds_the_true_difference(name):
    for cases, repeats in product((3, 5, 10, 30), (1, 5)):
        assert coverage(POPULATIONS[name], cases, repeats, 300) >= 0.92, (cases, repeats)
