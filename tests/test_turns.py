"""Later turns of a run: messages, questions, and a compiled graph's thread."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import graph_nerve
from tests.server import error
from tests.support import DONE, action, until
from tests.test_vendors import END, MODELS, echo

NOTE = {"save_memory": {"key": "city", "text": "Oslo"}}
MARK = action("mark", "sh -c 'echo x >> marks'")


def roles(request):
    return [message["role"] for message in request.messages]


@pytest.mark.parametrize("call_format", ["native", "json", "xml"])
def test_a_message_adds_to_a_finished_run_and_changes_nothing_earlier(space, server, call_format):
    space.tasklet()
    server.script(NOTE, {"add_plan_step": {"step": "Pack"}}, END, END)
    first = space.play(generator=server.generator(), call_format=call_format).run
    run = graph_nerve.resume(first, prompt="And $HOME?")
    before, after = server.requests[-2:]
    assert after.messages[: len(before.messages)] == before.messages
    assert roles(after)[-2:] == ["assistant", "user"] and after.last.endswith("And $HOME?")
    assert (run.status, run.steps, run.goal) == ("complete", 4, "And $HOME?")
    assert (run.memory, run.plan) == (first.memory, first.plan)
    assert graph_nerve.resume(run).steps == 4


@pytest.mark.parametrize("vendor", MODELS)
def test_each_vendor_takes_a_later_turn(space, vendors, vendor):
    space.tasklet(action("echo", payload="text"), using=["task"])
    vendors.script(echo("a"), END, echo("b"), END)
    run = space.play(generator=vendors.generator(vendor, MODELS[vendor])).run
    assert graph_nerve.resume(run, prompt="Again.").steps == 4


def test_a_text_answer_is_followed_by_the_users_message_alone(space, server):
    space.tasklet(using=[])
    server.script("Paris.", "Berlin.")
    run = graph_nerve.resume(space.play(generator=server.generator()).run, prompt="And Germany?")
    assert run.result == "Berlin."
    said = [message["content"] for message in server.requests[-1].messages[1:]]
    assert said == ["Do it.", "Paris.", "And Germany?"]


def test_a_message_overtakes_the_calls_that_were_waiting(space, server, database):
    space.tasklet(action("risky", "touch risky", confirm=True), MARK)
    server.script([{"risky": {}}, {"mark": {}}], END)
    space.play(generator=server.generator(), run_id="r")
    assert "approve it first" in space.cli("resume", "r", "--approve", "-P", "Stop.").err
    run = space.cli("resume", "r", "-P", "No, leave it.", "--json").json
    assert (run["status"], run["approval"]) == ("complete", None)
    assert server.requests[-1].text.count("Not run, because the user sent a new message") == 2
    assert not {"risky", "marks"} & {path.name for path in space.folder.iterdir()}


def test_a_message_outlasts_a_failed_request_and_is_read_once(space, server):
    space.tasklet()
    server.script(error(401, "no"), error(401, "no"), END)
    run = space.play(generator=server.generator()).run
    assert graph_nerve.resume(run, prompt="Hello?").status == "failed"
    assert graph_nerve.resume(run).status == "complete"
    assert roles(server.requests[-1]) == ["system", "user", "assistant", "user"]
    assert server.requests[-1].last.endswith("Hello?")


def test_a_turn_that_is_killed_goes_on_without_repeating_an_action(space):
    hang = action("hang", "sh -c 'echo x >> hangs; exec sleep 60'")
    space.tasklet(MARK, hang)
    space.play(DONE, {"mark": ""}, {"hang": ""}, {"task_complete": "two"}, run_id="r")
    with space.spawn("resume", "r", "-P", "More.") as process:
        until((space.folder / "hangs").exists, 60)
        process.kill()
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"
    assert space.cli("resume", "r").out == "two\n"
    assert (space.read("marks"), space.read("hangs")) == ("x\n", "x\n")
    assert space.cli("show", "r", "--step", 4).out.count("[user]\nIt is now") == 2


def test_the_step_limit_counts_from_the_latest_message_and_other_limits_do_not(space):
    space.tasklet()
    run = space.play(NOTE, DONE, NOTE, DONE, NOTE, max_iterations=2).run
    run = graph_nerve.resume(run, prompt="Again.")
    assert (run.status, run.steps) == ("complete", 4)
    assert graph_nerve.resume(run, prompt="More.", max_tokens=run.usage.total_tokens).steps == 4


def test_a_fork_replaces_a_later_message_or_keeps_an_earlier_one(space, server):
    space.tasklet(using=["task"])
    server.script(*[END] * 5)
    run = graph_nerve.resume(space.play(generator=server.generator()).run, prompt="Second.")
    for step, users in ((0, []), (1, []), (2, ["Second."])):
        fork = graph_nerve.fork(run, step=step, prompt="Other.")
        said = [one["content"] for one in server.requests[-1].messages if one["role"] == "user"]
        assert (fork.status, said) == ("complete", ["Do it.", *users, "Other."])


def test_the_latest_message_outlasts_a_cut(space, server):
    space.tasklet(action("echo", payload="text"), using=["task"])
    server.script(END, *map(echo, "abcde"), END)
    run = space.play(generator=server.generator(), window=2).run
    graph_nerve.resume(run, prompt="Find the zebra.")
    assert all("Find the zebra." in request.text for request in server.requests[1:])


def test_a_message_that_cannot_be_taken_leaves_the_run_as_it_was(space):
    space.tasklet(file="a.yml")
    space.play(DONE, tasklet=space.write("flow.yml", {"tasks": {"a": None}}), run_id="flow")
    space.play(DONE, tasklet="a.yml", run_id="r")
    for words, cause in (
        (["flow", "-P", "Hi"], "a workflow takes no message"),
        (["r", "-P", " "], "empty"),
        (["r", "-P", "x" * 1_000_001], "attach it"),
        (["r", "-P", "Hi", "--attach", "none.txt"], "none.txt"),
    ):
        printed = space.cli("resume", *words)
        assert printed.code == 2 and cause in printed.err
        assert space.cli("show", words[0], "--json").json["status"] == "complete"


@pytest.mark.parametrize("inside", ["main", "sub-agent", "stage"])
def test_a_question_pauses_until_resume_brings_the_answer(space, database, inside):
    space.tasklet(using=["task", "user"], file="main.yml")
    space.tasklet(action("child", tasklet="main.yml"), file="sub-agent.yml")
    space.write("stage.yml", {"tasks": {"main": None}})
    first = [{"child": "Go"}] * (inside == "sub-agent")
    script = space.script(*first, {"ask_user": "Where?"}, {"ask_user": "When?"}, DONE, DONE)
    asked = space.cli("run", inside, "-G", script, "--run-id", "r", "--yes", "--json")
    assert (asked.code, asked.json["question"], asked.json["approval"]) == (4, "Where?", None)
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


def test_a_graphs_thread_is_a_conversation_or_a_series_of_tasks(space, server):
    space.tasklet(action("risky", "touch risky", confirm=True), using=["task", "user", "memory"])
    graph = graph_nerve.compile(
        "task.yml", generator=server.generator(), checkpointer=InMemorySaver()
    )
    thread = {"configurable": {"thread_id": "t"}}

    def say(text):
        return graph.invoke({"messages": [{"role": "user", "content": text}]}, thread)

    server.script(NOTE, "Noted.", {"ask_user": {"question": "Sure?"}}, {"risky": {}}, "Fine.", END)
    assert say("I live in Oslo.")["result"] == "Noted."
    assert say("Go.")["__interrupt__"][0].value["question"] == "Sure?"
    assert graph.invoke(Command(resume="yes"), thread)["__interrupt__"][0].value["name"] == "risky"
    state = say("No, don't.")
    assert (state["status"], state["result"], state["goal"]) == ("complete", "Fine.", "No, don't.")
    users = [one["content"] for one in server.requests[-1].messages if one["role"] == "user"]
    assert users == ["I live in Oslo.", "Go.", "No, don't."]
    assert not (space.folder / "risky").exists()

    assert graph.invoke({"prompt": "Anew."}, thread)["memory"] == {"city": "Oslo"}
    assert roles(server.requests[-1]) == ["system", "user"]


def test_a_graph_with_no_checkpointer_takes_a_whole_conversation(space, server):
    space.tasklet(using=[])
    server.script("Ann.")
    history = [("user", "I am Ann."), ("assistant", "Hello."), ("user", "Who am I?")]
    state = graph_nerve.compile("task.yml", generator=server.generator()).invoke(
        {"messages": history}
    )
    assert state["result"] == "Ann."
    assert [(one["role"], one["content"]) for one in server.requests[0].messages[1:]] == history
