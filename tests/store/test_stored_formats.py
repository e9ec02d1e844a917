"""Runs stored by one release must open in every later release. Never edit a fixture."""

import json
import os
import sqlite3
from contextlib import closing
from functools import partial

import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from graph_nerve.store.listing import Selection
from graph_nerve.store.migrations.schema import MIGRATIONS
from graph_nerve.store.runs import open_store
from graph_nerve.store.tokens import Tokens, digest_of
from tests.support import DONE, END, FIXTURES, POSTGRES, listed, notes, report
from tests.support.vendors import THOUGHT

SQLITE = sorted(FIXTURES.glob("runs-*.sql"))


def load(fixture):
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        database.executescript(fixture.read_text())


@pytest.mark.parametrize(
    "fixture",
    [*SQLITE, *(pytest.param(file, marks=pytest.mark.live) for file in POSTGRES)],
    ids=lambda path: path.stem,
)
def test_stored_runs_open_resume_and_fork(space, request, fixture):
    expected = {"finished": "complete", "inside": "paused"}
    if fixture in POSTGRES:
        request.getfixturevalue("postgres").load(fixture)
        expected["sent"] = "paused"  # The test of workers goes on with it.
    else:
        load(fixture)
    assert listed(space) == expected
    assert "Saved city: Oslo" in space.cli("show", "finished", "--step", 3).out
    assert space.cli("report", "inside", "-o", "run.html").code == 0

    events = []
    script = space.script({"recall_memory": "city"}, DONE)
    fork = graph_nerve.fork("finished", step=2, generator=script, on_event=events.append)
    assert (fork.status, fork.plan) == ("complete", [{"text": "Pack", "done": False}])
    assert next(event.content for event in events if event.type == "action_finished") == "Oslo"
    assert len(events[1].added) == 5  # The task, and two steps of history.

    # A workflow, paused for an approval inside a sub-agent of its second stage.
    run = graph_nerve.resume(
        "inside", approve=True, generator=space.script(DONE, DONE, file="b.yml")
    )
    assert (run.status, run.result, run.steps) == ("complete", "Kept: a ticket", 5)


@pytest.mark.parametrize(
    "name", ["002", "003", pytest.param("003-postgres", marks=pytest.mark.live)]
)
def test_a_stored_fork_paused_in_mid_reply_resumes_with_its_secret(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"forked-{name}.sql")
    options, events = {"generator": space.script(DONE), "variables": {"PIN": "4711x"}}, []
    run = graph_nerve.resume("fork", approve=True, on_event=events.append, **options)
    outputs = [event.content for event in events if event.type == "action_finished"]
    assert (run.status, outputs[:-1]) == ("complete", ["x1174=nip", "b", "c"])

    assert graph_nerve.fork("fork", step=1, **options).goal == "one"
    space.cli("rm", "first")
    assert graph_nerve.fork("fork", step=1, **options).goal == "one"


@pytest.mark.parametrize("name", ["004", pytest.param("004-postgres", marks=pytest.mark.live)])
def test_a_stored_conversation_keeps_its_turns_question_summary_and_memories(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"talk-{name}.sql")
    assert space.cli("show", "talk", "--json").json["question"] == "Which seat?"
    assert space.cli("memory", "trips").out == "city: Oslo\n"
    script = space.script(DONE)
    assert space.cli("resume", "talk", "-P", "12A", "-G", script, "--window", 9).out == "done\n"
    asked = space.cli("show", "talk", "--step", 4).out.partition("--- step")[0]
    assert all(text in asked for text in ("gate 7", "Bound for Oslo.", "Check me in.", "12A"))


@pytest.mark.parametrize("name", ["005", pytest.param("005-postgres", marks=pytest.mark.live)])
def test_a_stored_workflow_resumes_inside_an_item_a_round_and_a_parallel_call(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"branches-{name}.sql")
    waiting = space.cli("show", "flow", "--json").json["approvals"]
    assert [one["key"] for one in waiting] == ["1[2]/1.2", "2@2"]
    run = graph_nerve.resume("flow", yes=True, generator=space.script(DONE))
    assert (run.status, run.result, run.steps) == ("complete", "done done 2", 3)


def test_a_stored_runs_changes_to_files_are_shown_guarded_and_undone(space):
    fixture = (FIXTURES / "changes-006.sql").read_text().replace("/srv/shop", str(space.folder))
    load(space.write("../changes.sql", fixture.encode()))
    space.write("new/b", "made")
    path = space.write("a", b"1\r\nkey = none\r\n")
    assert "-key = [secret PIN]\n+key = none" in space.cli("diff", "edits").out
    assert space.cli("undo", "edits", "-D", "PIN=4711x").code == 0
    script = space.script({"write_file": {"path": "a", "text": "lost"}}, DONE)
    assert space.cli("resume", "edits", "-G", script, "-D", "PIN=4711x").code == 0
    assert path.read_bytes() == b"one\r\nkey = 4711x\r\n" and not (space.folder / "new").exists()
    assert space.cli("show", "edits", "--step", 5).out.count("The user has undone") == 2


UNKNOWN = "outcome is unknown"


@pytest.fixture(
    params=[
        pytest.param(f"{version}{kind}", marks=[pytest.mark.live] if kind else [])
        for version in ("005", "006")
        for kind in ("", "-postgres")
    ]
)
def effects(space, request, monkeypatch):
    """Loads the stopped runs, and returns a function that lists the effects made since then.

    Their commands are all `effect WORD`. A word that starts with `cut-` was running at a kill -9.
    """
    loader = request.getfixturevalue("postgres").load if "postgres" in request.param else load
    loader(FIXTURES / f"stopped-{request.param}.sql")
    log = space.write("effects", "")
    space.write("bin/effect", f'#!/bin/sh\necho "$1" >> "{log}"\necho "did $1"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(space.folder / "bin"), prepend=os.pathsep)
    return lambda: log.read_text().split()


def effect(word):
    return {"effect": {"payload": word}}


def finish(result):
    return {"task_complete": {"result": result}}


def ending(run):
    return run.status, run.result, run.steps


def told(request):
    """A request's messages after the system prompt. A reply is shown as its calls' arguments."""
    lines = []
    for message in request.messages[1:]:
        calls = [
            json.loads(call["function"]["arguments"]) for call in message.get("tool_calls", ())
        ]
        words = " ".join(str(value) for call in calls for value in call.values())
        text = words if calls else message["content"]
        lines.append(f"{message['role']}: {UNKNOWN if UNKNOWN in text else text}")
    return lines


def step(word, result=None):
    return [f"assistant: {word}", f"tool: {result or f'did {word}'}"]


def test_a_run_killed_among_parallel_calls_makes_only_the_one_not_begun(effects, server):
    server.script(END, END)
    run = graph_nerve.resume("group", generator=server.generator())
    assert (ending(run), effects()) == (("complete", "done", 2), ["four"])
    assert told(server.requests[0]) == [
        "user: Do it.",
        "assistant: one cut-two cut-three four",
        "tool: did one",
        *[f"tool: {UNKNOWN}"] * 2,
        "tool: did four",
    ]

    fork = graph_nerve.fork("group", step=1, generator=server.generator())
    assert (ending(fork), effects()) == (("complete", "done", 2), ["four"])
    assert server.requests[1].messages == server.requests[0].messages


def test_a_run_killed_in_a_fan_out_keeps_its_finished_items(effects, server):
    server.script(finish("C"), [effect("d"), finish("D")], [effect("e"), finish("E")])
    run = graph_nerve.resume("items", generator=server.generator())
    assert (ending(run), effects()) == (("complete", [*"ABCDE"], 6), ["d", "e"])
    assert [told(request) for request in server.requests] == [
        ["user: Item c", *step("cut-c", UNKNOWN)],
        ["user: Item d"],
        ["user: Item e"],
    ]

    fork = graph_nerve.fork("items", step=1, generator=server.generator())
    assert (ending(fork), effects()) == (("complete", [*"ABCDE"], 6), ["d", "e"])


def test_a_fork_of_a_killed_fan_out_starts_over(effects, server):
    server.script(*([effect(item), finish(item)] for item in "abcde"))
    fork = graph_nerve.fork("items", step=0, generator=server.generator())
    assert (ending(fork), effects()) == (("complete", [*"abcde"], 5), [*"abcde"])
    assert [told(one) for one in server.requests] == [[f"user: Item {item}"] for item in "abcde"]


def test_a_run_killed_in_a_sub_agent_goes_on_after_its_finished_step(effects, server):
    server.script(effect("more"), finish("Carried."), END)
    run = graph_nerve.resume("nested", generator=server.generator())
    assert (ending(run), effects()) == (("complete", "done", 6), ["more"])
    inner, _, outer = server.requests
    assert inner.text.startswith("You assist.") and outer.text.startswith("You help.")
    assert told(inner) == ["user: Help with the bags", *step("inner")]
    assert told(outer) == ["user: Do it.", *step("outer"), *step("the bags", "Carried.")]


def test_a_run_killed_in_a_sub_agent_is_forked_before_that_call(effects, server):
    server.script(END)
    fork = graph_nerve.fork("nested", step=1, generator=server.generator())
    assert (ending(fork), effects()) == (("complete", "done", 2), [])
    assert told(server.requests[0]) == ["user: Do it.", *step("outer")]


FIRST_TURN = ["user: Hello.", *step("greet"), "assistant: First answer."]


def test_a_chat_killed_in_its_second_turn_keeps_both_turns(effects, server):
    server.script(effect("check"), "Booked.")
    run = graph_nerve.resume("chat", generator=server.generator())
    assert (ending(run), run.goal, effects()) == (("complete", "Booked.", 5), "Book it.", ["check"])
    assert told(server.requests[0]) == [*FIRST_TURN, "user: Book it.", *step("cut-book", UNKNOWN)]


def test_a_killed_chat_is_forked_with_another_second_message(effects, server):
    server.script("Left it.")
    fork = graph_nerve.fork("chat", step=2, prompt="Leave it.", generator=server.generator())
    assert (ending(fork), effects()) == (("complete", "Left it.", 3), [])
    assert told(server.requests[0]) == [*FIRST_TURN, "user: Leave it."]


@pytest.mark.parametrize(
    "go_on", [graph_nerve.resume, partial(graph_nerve.fork, step=4)], ids=["resume", "fork"]
)
def test_a_stored_run_keeps_its_edits_and_its_summary(effects, server, go_on):
    server.script({"say": {}}, "Saw four plants.", END)
    run = go_on("edited", generator=server.generator())
    assert (ending(run), effects()) == (("complete", "done", 6), ["new"])
    assert (run.goal, run.memory) == ("Name plants.", {"town": "Lima"})
    assert run.plan == [{"text": "Look", "done": False}]
    first, summary, last = server.requests
    system = first.messages[0]["content"]
    assert all(text in system for text in ("Name plants.", "[ ] Look", "town: Lima", "two trees"))
    assert told(first) == ["user: Do it.", *step("cedar"), *step("daisy")]
    assert all(text in summary.text for text in ("Saw two trees.", "did cedar", "did daisy"))
    assert "Saw four plants." in last.text and "Saw two trees." not in last.text


def test_a_fork_from_before_a_stored_cut_has_the_edits_and_the_whole_history(effects, server):
    server.script(END)
    fork = graph_nerve.fork("edited", step=2, generator=server.generator())
    assert (ending(fork), fork.memory, effects()) == (("complete", "done", 3), {"town": "Lima"}, [])
    [request] = server.requests
    assert "Name plants." in request.text and "Saw two trees." not in request.text
    first = ["assistant: apple city Oslo", "tool: did apple", "tool: Saved city: Oslo"]
    assert told(request) == ["user: Do it.", *first, *step("birch")]


@pytest.mark.parametrize(
    ("go_on", "words", "made"),
    [
        (partial(graph_nerve.resume, approve=True), ["draft", "letter"], ["letter"]),
        (partial(graph_nerve.fork, step=1), ["draft"], []),
    ],
    ids=["resume", "fork"],
)
def test_stored_thinking_goes_back_to_anthropic_with_its_signatures(
    effects, vendors, monkeypatch, go_on, words, made
):
    vendors.generator("anthropic")  # Sets the key. The run goes on with its stored generator.
    monkeypatch.setenv("ANTHROPIC_BASE_URL", vendors.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", vendors.key)
    replies = []
    for number, (name, word) in enumerate(zip(["effect", "send"], words, strict=False), 1):
        thought = {"type": "thinking", "thinking": THOUGHT, "signature": f"{number:09}"}
        call = {"type": "tool_use", "id": f"toolu_{number:09}", "name": name}
        replies.append([thought, call | {"input": {"payload": word}}])
        vendors.issued[call["id"]] = "anthropic", [thought]
    vendors.script(END)
    assert (ending(go_on("signed")), effects()) == (("complete", "done", len(words) + 1), made)
    [request] = vendors.requests
    assert [message["content"] for message in request.messages[1::2]] == replies
    results = [message["content"][0]["content"] for message in request.messages[2::2]]
    assert results == [f"did {word}" for word in words]


@pytest.mark.parametrize(
    "go_on", [graph_nerve.resume, partial(graph_nerve.fork, step=3)], ids=["resume", "fork"]
)
def test_a_stored_fork_keeps_its_message_without_its_original(space, effects, server, go_on):
    assert space.cli("rm", "original").code == 0
    server.script(END)
    run = go_on("fork", generator=server.generator())
    assert (ending(run), run.goal, effects()) == (("complete", "done", 4), "Now unpack.", [])
    first = ["user: Do it.", *step("pack"), *step("Packed.", "The task is complete.")]
    later = ["assistant: (That call gave my answer.)", "user: Now unpack.", *step("unpack")]
    assert told(server.requests[0]) == [*first, *later]
    assert str(server.requests[0].messages).count("Packed.") == 1


def test_a_stored_run_keeps_what_it_was_told_of_its_jobs(space, server):
    load(FIXTURES / "jobs-006.sql")
    server.script(END)
    options = {"generator": server.generator(), "prompt": "And now?"}
    assert graph_nerve.resume("jobs", **options).status == "complete"
    [request] = server.requests
    assert request.text.count("job 1 (sleep 1.5) has ended with exit code 0") == 1
    assert request.last.startswith("And now?\n[job 2 (sleep 60) is gone")


def test_a_served_run_keeps_its_server_its_caller_and_the_tokens(space):
    load(FIXTURES / "served-007.sql")
    with open_store() as store:
        assert Tokens(store.database).find(digest_of("gn_fixture")) == ("ann", True)
        [served] = Selection("port 42423", "ci", ["ask"]).list_runs(store.database, ["paused"])
    assert (served.started_by, served.run.question) == ("ci", "Which region?")
    run = graph_nerve.resume("asked", prompt="North", generator=space.script(DONE))
    assert run.status == "complete"


def test_a_stored_run_keeps_what_its_hooks_said_and_does_not_run_them_again(space):
    dump = (FIXTURES / "hooks-007.sql").read_text()
    load(space.write("moved.sql", dump.replace("/srv/shop", str(space.folder))))
    shown = space.cli("show", "hooked").out
    assert "not that one" in shown and "[2] after_call: checked" in shown
    run = graph_nerve.resume("hooked", approve=True, generator=space.script(DONE, file="b.yml"))
    assert run.status == "complete"
    ran = [(one["hook"], one["name"]) for one in map(json.loads, space.read("told").splitlines())]
    assert ran == [("after_call", "note"), ("before_call", "task_complete")]


@pytest.mark.parametrize("name", ["007", pytest.param("007-postgres", marks=pytest.mark.live)])
def test_a_run_with_a_cut_a_skill_a_job_and_an_undo_goes_on(space, request, server, name):
    def moved(file):
        return (FIXTURES / file).read_text().replace("/srv/shop", str(space.folder))

    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(space.write("../long.sql", moved(f"long-{name}.sql").encode()))
    skill = "---\nname: invoices\ndescription: Writes invoices.\n---"
    space.write("skills/invoices/SKILL.md", skill)
    space.write("AGENTS.md", "Use tabs.")
    server.script({"note": "d"}, END)
    options = {"generator": server.generator("fireworks"), "window": 9}
    assert graph_nerve.resume("long", approve=True, pause_after=1, **options).status == "paused"
    space.write("AGENTS.md", "Use spaces.")
    assert graph_nerve.resume("long").status == "complete"
    assert space.read("notes").split() == ["c", "d"]

    sent_then = [message["content"] for message in json.loads(moved("long-007-request.json"))]
    for sent in server.requests:
        assert [message["content"] for message in sent.messages[: len(sent_then)]] == sent_then


def test_a_run_killed_between_a_long_output_and_its_evaluator_gives_the_whole(space, monkeypatch):
    dump = (FIXTURES / "judged-007.sql").read_text().replace("/FOLDER", str(space.folder))
    load(space.write("dump.sql", dump.encode()))
    space.write("bin/judge", "#!/bin/sh\nexit 42\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(space.folder / "bin"), prepend=os.pathsep)
    run = graph_nerve.resume("judged", generator=space.script(DONE))
    assert (run.status, run.steps) == ("complete", 1)
    assert run.result.split() == [str(number) for number in range(1, 1501)]


@pytest.mark.parametrize("kind", ["", "-postgres"])
def test_the_newest_format_has_a_fixture(kind):
    newest = max(MIGRATIONS)
    dumps = [file.read_text() for file in FIXTURES.glob(f"*-{newest[:3]}{kind}.sql")]
    assert any(f"'{newest}'" in dump for dump in dumps)


@pytest.fixture(params=["010", pytest.param("010-postgres", marks=pytest.mark.live)])
def whole_store(space, request):
    """Loads a chat with a cut, a paused run, a paused workflow and a batch. Returns the batch's id.

    Each of their commands appends its word to the file `notes`.
    """
    loader = request.getfixturevalue("postgres").load if "postgres" in request.param else load
    dump = (FIXTURES / f"whole-{request.param}.sql").read_text()
    loader(space.write("dump.sql", dump.replace("/FOLDER", str(space.folder)).encode()))
    [batch] = [run_id for run_id in listed(space) if run_id.startswith("batch-")]
    return batch


def test_a_whole_store_is_listed_searched_and_reported(space, whole_store):
    paused = dict.fromkeys(["paused", "flow", whole_store], "paused")
    assert listed(space) == {"chat": "complete"} | paused
    with open_store() as store:
        found = Selection(words="oslo").list_runs(store.database)
        assert [entry.run.run_id for entry in found] == ["chat"]
    texts = {"chat": "Saw an apple.", "paused": "noted draft", "flow": "parcel"}
    for run_id, text in (texts | {whole_store: "paid ann"}).items():
        assert text in report(space, run_id)


def test_a_stored_chat_goes_on_after_its_cut_and_forks_before_it(space, whole_store, server):
    server.script("Gate 7.", "Unpacked.")
    run = graph_nerve.resume("chat", prompt="Which gate?", generator=server.generator(), window=9)
    assert (ending(run), run.memory) == (("complete", "Gate 7.", 6), {"city": "Oslo"})
    fork = graph_nerve.fork("chat", step=2, prompt="Unpack.", generator=run.generator, window=9)
    after, before = server.requests
    kept = "Gate 7.", "Saw an apple.", "city: Oslo", "Book the trip.", "noted birch", "Booked."
    assert all(text in after.text for text in kept) and "noted apple" not in after.text
    assert "noted apple" in before.text and "Saw an apple." not in before.text
    assert (fork.result, notes(space)) == ("Unpacked.", [])


def test_a_stored_paused_run_goes_on_with_its_edit(space, whole_store, server):
    server.script(END)
    run = graph_nerve.resume("paused", approve=True, generator=server.generator())
    assert (ending(run), notes(space)) == (("complete", "done", 3), ["letter"])
    assert (run.goal, run.plan) == ("Send the letter.", [{"text": "Send it", "done": False}])
    [request] = server.requests
    assert all(text in request.text for text in ("Send the letter.", "noted draft", "sent letter"))


def test_a_stored_workflow_goes_on_in_its_last_stage(space, whole_store, server):
    server.script(END)
    run = graph_nerve.resume("flow", approve=True, generator=server.generator())
    assert (ending(run), notes(space)) == (("complete", "done", 2), ["parcel"])
    assert told(server.requests[0]) == ['user: Post ["a", "b"].', *step("parcel", "sent parcel")]


def test_a_stored_batch_runs_only_its_paused_row(space, whole_store):
    space.script({"pay": None}, file="pay-script.yml")
    printed = space.cli("resume", whole_store, "--yes")
    assert (printed.code, notes(space)) == (0, ["bob"])
    assert all(f"paid {name}" in printed.out for name in ("ann", "bob"))
    assert space.cli("runs", "--json").json[0]["counts"] == {"complete": 2, "queued": 1}
