"""The model's questions to the user."""

import asyncio
import runpy
import subprocess
import sys

import pytest

import graph_nerve
from tests.support import DONE, MARK, action, notes, play_stages, until


@pytest.mark.parametrize("inside", ["main", "sub-agent", "stage"])
def test_a_question_pauses_until_resume_brings_the_answer(space, database, inside):
    space.tasklet(using=["task", "user"], file="main.yml")
    space.tasklet(action("child", tasklet="main.yml"), file="sub-agent.yml")
    space.write("stage.yml", {"tasks": {"main": None}})
    first = [{"child": "Go"}] * (inside == "sub-agent")
    script = space.script(*first, {"ask_user": "Where?"}, {"ask_user": "When?"}, DONE, DONE)
    asked = space.cli("run", inside, "-G", script, "--run-id", "r", "--yes", "--json")
    assert (asked.code, asked.json["question"], asked.json["approvals"]) == (4, "Where?", [])
    assert space.cli("resume", "r", "--json").json["question"] == "Where?"
    assert space.cli("resume", "r", "-P", "Oslo", "--json").json["question"] == "When?"
    events = []
    run = graph_nerve.resume("r", prompt="May", on_event=events.append)
    assert (run.status, run.question) == ("complete", None)
    assert next(e.content for e in events if e.type == "action_finished") == "May"
    assert "user_message" not in {event.type for event in events}


def test_callbacks_answer_in_place_and_may_be_async(space):
    async def approve(event):
        await asyncio.sleep(0)
        return True

    space.tasklet(MARK | {"confirm": True}, using=["task", "user"], secrets=["PIN"])
    options = {"ask": approve, "ask_user": "{} 4711x".format, "variables": {"PIN": "4711x"}}
    played = space.play({"mark": ""}, {"ask_user": "Pin?"}, DONE, **options)
    assert played.outputs[:2] == ["", "Pin? [secret PIN]"]
    assert space.read("marks") == "x\n"


def test_a_run_asks_its_question_at_the_terminal(space, terminal):
    space.tasklet(using=["task", "user"])
    script = space.script({"ask_user": "Where to?"}, DONE)
    run = terminal("run", "task.yml", "-G", script, "--run-id", "r")
    assert "Where to?" in run.wait("Your answer:")
    run.process.send("Oslo\r")
    assert run.exit_code() == 0 and "[tool]\nOslo" in space.cli("show", "r", "--step", 2).out


@pytest.mark.usefixtures("worker")
def test_each_branch_gets_the_answer_to_its_own_question(space):
    ask = action("ask", alias="user.ask_user", complete_task=True)
    space.tasklet(ask, file="work.yml")
    run = play_stages(space, {"work": {"for_each": [1, 2], "max_parallel": 2}}, {"ask": "Who?"}).run
    assert graph_nerve.resume(run, prompt="Ann").question == "Who?"
    assert graph_nerve.resume(run, prompt="Bo").result == ["Ann", "Bo"]


def test_an_answer_that_is_not_text_is_refused_and_the_question_stays_open(space):
    space.tasklet(using=["task", "user"])
    run = space.play({"ask_user": "Sure?"}, DONE).run
    with pytest.raises(graph_nerve.UsageError, match="is text"):
        graph_nerve.resume(run, prompt=False)
    assert graph_nerve.resume(run, prompt="No").status == "complete"


BOOKING = """
import json, sys, time
from pathlib import Path
from langgraph.types import interrupt
import graph_nerve

def book(city: str) -> str:
    "Books a trip."
    with open("notes", "a") as file:
        file.write("attempt\\n")
    day, seat = interrupt("Which day?"), interrupt("Which seat?")
    if seat == "hang":
        Path("hanging").touch()
        time.sleep(60)
    return f"{city} {day} {seat}"

if __name__ == "__main__":
    graph_nerve.resume("r", prompt=sys.argv[1], tools=[book])
"""


@pytest.fixture
def book(space):
    space.tasklet(using=["task"])
    return runpy.run_path(space.write("booking.py", BOOKING))["book"]


def test_a_function_that_interrupts_asks_the_user_and_starts_once_for_each_answer(space, book):
    answers = {"Which day?": "Monday", "Which seat?": "12A"}
    played = space.play({"book": "Oslo"}, DONE, tools=[book], ask_user=answers.get)
    assert played.requests[-1].messages[-1]["content"] == "Oslo Monday 12A"
    assert (played.run.status, len(notes(space))) == ("complete", 3)


@pytest.mark.parametrize(("seat", "told"), [("12A", "Oslo Monday 12A"), ("hang", "is unknown")])
def test_an_interrupted_function_goes_on_in_another_process_but_not_after_a_kill(
    space, book, seat, told
):
    run = space.play({"book": "Oslo"}, DONE, tools=[book], run_id="r").run
    assert (run.status, run.question, len(notes(space))) == ("paused", "Which day?", 1)
    assert (graph_nerve.resume(run, tools=[book]).question, len(notes(space))) == ("Which day?", 1)
    run = graph_nerve.resume(run, prompt="Monday", tools=[book])
    assert (run.question, len(notes(space))) == ("Which seat?", 2)
    with subprocess.Popen([sys.executable, "booking.py", seat]) as process:
        until(lambda: process.poll() is not None or (space.folder / "hanging").exists())
        process.kill()
    assert (graph_nerve.resume(run, tools=[book]).status, len(notes(space))) == ("complete", 3)
    assert told in space.cli("show", "r", "--step", 2).out
