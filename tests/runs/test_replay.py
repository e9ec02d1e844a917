"""A run that is rebuilt from its journal is the run that never stopped."""

import json
import re
from collections import Counter

import pytest

import graph_nerve
from graph_nerve.store.runs import open_store
from tests.support import END, NOTE, SAVE, action, data, note, notes

AGAIN = "Once more."


def do(text, name="note"):
    return {name: {"payload": text}}


def end(result):
    return {"task_complete": {"result": result}}


def cuts(space):
    space.tasklet(NOTE, using=["task", "memory", "time"], compaction="drop")
    return [do("a"), SAVE, do("b"), do("c"), END, do("d"), END], {"window": 2}


def summaries(space):
    space.tasklet(NOTE, using=["task", "memory"], compaction="summary")
    first = [do("a"), SAVE, do("b"), "Noted a.", END]
    return [*first, do("c"), "Noted more.", END], {"window": 2}


def chains(space):
    head = action("head", "echo", "x", then="note", parallel=True)
    space.tasklet(head, action("look", "echo", "x", parallel=True), NOTE, using=["task"])
    mixed = [do("a", "head"), do("x", "look"), do("b", "head"), do("c")]
    return [mixed, [do("y", "look"), END, do("never")], do("d", "head"), END], {}


def sub_agents(space):
    space.tasklet(NOTE, file="child.yml", using=["task"])
    space.tasklet(NOTE, action("ask", tasklet="child.yml"), using=["task"])
    first = [[do("one", "ask"), do("b")], do("a"), end("A"), END]
    return [*first, do("two", "ask"), do("c"), end("C"), END], {}


def evaluator(space):
    judge = ["sh", "-c", "echo judged >> notes; tail -2 notes | grep -q last && exit 42; echo no"]
    space.tasklet(NOTE, using=[], evaluator={"command": judge})
    return [[do("a"), do("b")], "Thinking.", do("last"), do("c"), do("last")], {}


def invalid_replies(space):
    space.tasklet(NOTE, using=["task"])
    first = [do("x", "nope"), [do("a"), {"note": {}}, END], "Prose.", *[do("b")] * 3, END]
    return [*first, do("x", "nope"), END], {}


def stages(space):
    space.tasklet(NOTE, file="work.yml", using=["task"], prompt="Do $ITEM||it.")
    tasks = {
        "list": data(["a", "b"]),
        "each": note(for_each="list"),
        "never": note("never") | {"if": "false"},
        "loop": {"tasklet": "work.yml", "until": "round == 2", "max_rounds": 3},
        "work": {"for_each": ["x", "y", "z"]},
        "blocked": note("blocked"),
    }
    space.write("task.yml", {"tasks": tasks})
    items = [do("x"), end("X"), {"task_impossible": {"reason": "No."}}, do("z"), end("Z")]
    return [do("one"), end("1"), end("2"), *items], {}


AGENTS = [cuts, summaries, chains, sub_agents, evaluator, invalid_replies]


def sent(server):
    """Returns the requests, less their times and the cache key, which is the run's own."""
    bodies = [json.dumps(one.body | {"prompt_cache_key": None}) for one in server.requests]
    return [re.sub(r"\[clock: [^]]*\]|\d\d:\d\d(:\d\d)?", "[time]", body) for body in bodies]


def journal(run):
    with open_store() as store:
        return list(store.find(run).events())


def step_through(run, pause_after):
    while run.status == "paused":
        run = graph_nerve.resume(run, pause_after=pause_after)
    return run


def play(space, server, scenario, pause_after):
    """Plays a scenario, with an edit and a second turn if it is an agent's."""
    replies, options = scenario(space)
    space.write("notes", "")
    server.requests.clear()
    server.script(*replies)
    run = graph_nerve.run("task.yml", generator=server.generator(), pause_after=1, **options)
    if scenario in AGENTS and scenario is not sub_agents:
        graph_nerve.edit(run, goal="Take notes.", memory={"town": "Lima"})
    run = step_through(run, pause_after)
    if scenario in AGENTS:
        run = graph_nerve.resume(run, prompt=AGAIN, pause_after=pause_after)
        run = step_through(run, pause_after)
    assert len(server.requests) == len(replies), run.reason
    return run


def outcome(run):
    usage = run.usage.model_dump(exclude={"seconds"})
    return run.status, run.result, run.reason, run.goal, run.memory, usage


@pytest.mark.parametrize("scenario", [*AGENTS, stages])
def test_pausing_after_every_step_changes_nothing(space, server, scenario):
    seen = []
    for pause_after in (None, 1):
        run = play(space, server, scenario, pause_after)
        counts = Counter(
            (one.type, one.key.partition("-")[0])
            for one in journal(run)
            if one.type not in ("run_resumed", "run_finished")
        )
        seen.append((sent(server), notes(space), outcome(run), counts))
    for straight, stepped in zip(*seen, strict=True):
        assert stepped == straight


@pytest.mark.parametrize("scenario", [cuts, chains, evaluator, invalid_replies])
def test_a_fork_at_any_step_sends_what_its_original_sent(space, server, scenario):
    run = play(space, server, scenario, None)
    original, made = sent(server), notes(space)
    for step in range(1, run.steps):
        is_turn = AGAIN in original[step] and AGAIN not in original[step - 1]
        server.script("Hm.")
        fork = graph_nerve.fork(run, step=step, prompt=AGAIN if is_turn else None, pause_after=1)
        assert (sent(server)[-1], fork.steps) == (original[step], step + 1)
    assert [word for word in notes(space)[len(made) :] if word != "judged"] == []


def test_a_resumed_workflow_is_forked_after_any_finished_stage(space, server):
    run = play(space, server, stages, 1)
    made = notes(space)
    for step in (2, 3, 4):
        fork = graph_nerve.fork(run, step=step, pause_after=0)
        assert (fork.status, fork.steps, notes(space)) == ("paused", 3 * (step == 4), made)
    fork = graph_nerve.fork(run, step=5)
    assert (outcome(fork), notes(space)) == (outcome(run), made)


def test_a_chat_that_was_stuck_is_rebuilt_with_that_ending(space, server, terminal):
    server.script(*[do("a")] * 5, "Sorry.", "Bye.")
    file = space.tasklet(NOTE, using=["task"])
    chat = terminal("chat", file, "-G", server.generator(), "--run-id", "r", "-P", "Hi.")
    chat.wait("kept repeating")
    chat.type(AGAIN)
    chat.wait("Sorry.")
    graph_nerve.fork("r", step=6, prompt="Stop.")
    *_, live, rebuilt = server.requests
    assert "'stuck'" in live.text and rebuilt.messages[:-2] == live.messages
