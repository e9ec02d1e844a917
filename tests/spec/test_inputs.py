"""`inputs`: a tasklet's typed parameters."""

import pytest

import graph_nerve
from tests.support import DONE, action

INPUTS = {
    "city": "Oslo",
    "days": {"type": "integer", "default": 3},
    "by": {"enum": ["air"], "default": "air"},
}


@pytest.fixture(autouse=True)
def trip(space):
    space.tasklet(inputs=INPUTS, prompt="$CITY for $DAYS days")


def test_a_default_fills_in_and_any_letter_case_will_do(space):
    assert space.play(DONE, variables={"CITY": "Rome"}).run.goal == "Rome for 3 days"
    assert space.play(DONE, variables={"city": "Rome", "Days": 5}).run.goal == "Rome for 5 days"
    graph = graph_nerve.compile("task.yml", generator=space.script(DONE))
    assert graph.invoke({"variables": {"city": "Rome"}})["goal"] == "Rome for 3 days"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no value for $city:"),
        (["-Dcity=a", "-DDAYS=many"], "it must be integer"),
        (["-Dcity=a", "-Dby=sea"], 'it must be one of ["air"]'),
    ],
)
def test_a_wrong_input_runs_nothing(space, flags, message):
    printed = space.cli("task.yml", "-G", space.script(DONE), *flags)
    assert (printed.code, message in printed.err) == (2, True), printed.err


def test_a_stage_and_a_sub_agent_have_their_inputs_checked_too(space):
    tasks = {"task": {"for_each": [2, "many"], "with": {"days": "item", "city": "PLACE"}}}
    flow = space.write("flow.yml", {"inputs": {"place": {"default": "Rome"}}, "tasks": tasks})
    played = space.play(DONE, tasklet=flow)
    assert played.of("run_started")[1].prompt == "Rome for 2 days"
    assert "item 2: wrong input 'days'" in played.run.reason
    space.tasklet(action("plan", tasklet="task.yml", args={"city": "Bern"}), file="boss.yml")
    played = space.play({"plan": {"city": "Bern"}}, DONE, DONE, tasklet="boss.yml")
    assert played.of("run_started")[1].prompt == "Bern for 3 days"
