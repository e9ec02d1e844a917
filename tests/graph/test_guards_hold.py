"""A denial, a guard and the question about credentials hold, and `--yes` ends with its task."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import graph_nerve
from graph_nerve.actions.hooks import find_objection
from graph_nerve.core import events
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.requests import RequestHistory
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from graph_nerve.store.runs import open_store
from tests.support import DONE, NOTE, action, note_calls, notes, sql

ASKS = NOTE | {"confirm": True}
READ_LOG = action("read_log", "tail -n 20", "app.log")


def history(run_id, kind):
    with open_store() as store:
        return [event for event in store.find(run_id).events() if event.type == kind]


def waits_for(played):
    assert played.run.status == "paused"
    return played.run.approvals[0].command


@pytest.fixture
def credentials(space, monkeypatch):
    monkeypatch.setenv("HOME", str(space.folder.parent / "me"))
    space.write(".env", "one")
    space.write("logs/app.log", "started")
    (space.folder / "link.log").symlink_to(".env")
    return space.write("../me/.aws/credentials", "two")


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({}, "~/.aws/credentials"),
        ({}, "../me/.aws"),
        ({}, "link.log"),
        ({"tool": "cat logs/$PAYLOAD"}, "../.env"),
        ({"tool": "cat .$PAYLOAD"}, "env"),
        ({"cwd": "logs"}, "../.env"),
        ({"tool": "cat $FILE", "define": {"FILE": "logs/$PAYLOAD"}}, "../.env"),
        ({"tool": "echo"}, "data=@.env"),
    ],
)
def test_a_command_asks_before_it_gets_a_credentials_file(space, credentials, keys, value):
    space.tasklet(READ_LOG | keys, allow=["tail", "cat"])
    assert "may hold credentials" in waits_for(space.play({"read_log": value}))


def test_python_and_an_allowed_shell_command_ask_too(space, credentials):
    space.write("lib.py", "def show(paths: list[str]):\n    'Shows.'\n    return paths\n")
    space.tasklet(action("show", python="lib.py:show"), using=["shell"], allow=["cat"])
    for call in ({"show": {"paths": ["a", str(credentials)]}}, {"shell": "cat .env"}):
        assert "may hold credentials" in waits_for(space.play(call))

    def size(path: str) -> int:
        """Measures."""
        return len(path)

    assert "may hold credentials" in waits_for(space.play({"size": {"path": ".env"}}, tools=[size]))


def test_ordinary_values_and_files_that_people_named_ask_nothing(space, credentials):
    own = action("own", "cat .env", "x")
    space.tasklet(READ_LOG, NOTE, own, using=["task", "shell"], allow=["wc .env"])
    calls = [{"read_log": "logs/app.log"}, {"own": "logs/app.log"}, {"shell": "wc .env -c"}]
    calls += note_calls("ignore .env in git", ".", "missing.key", "x" * 3000)
    assert set(space.play(*calls, DONE).errors) == {None}
    assert space.play({"read_log": ".env"}, DONE, variables={"LOG": ".env"}).outputs[0] == "one"


def guard_with(space, printed, ending="", **keys):
    space.write("decision", printed.encode())
    guard = {"command": ["sh", "-c", f"cat decision; {ending}"], "actions": "note"}
    space.tasklet(NOTE, hooks={"before_call": guard}, **keys)


NESTED = {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "Why."}}


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        ('{"decision":"block","reason":"Why."}', "Why."),
        (f"checking\n{json.dumps(NESTED, indent=2)}\ndone", "Why."),
        ('\ufeff{"continue": false, "stopReason": "Why."}\r\n', "Why."),
        ('{"decision": "allow"}\n{"permission": "DENY", "message": "Why."}', "Why."),
        ('{"decision": "block", "reason": "a "b" c"}', "not valid JSON"),
        ('{"hookSpecificOutput": {"updatedInput": {"payload": "other"}}}', "other"),
    ],
)
def test_a_guard_that_prints_a_denial_denies(space, printed, said):
    guard_with(space, printed)
    played = space.play(*note_calls("a"), DONE, yes=True)
    assert (notes(space), played.errors[0]) == ([], "denied")
    assert said in played.outputs[0]


def test_a_printed_denial_holds_beside_a_log_line(space):
    """https://github.com/anthropics/claude-code/issues/4669: the call ran all the same."""
    guard_with(space, json.dumps(NESTED["hookSpecificOutput"], indent=2), "echo checked >&2")
    assert "Why." in space.play(*note_calls("a"), DONE).outputs[0]
    assert notes(space) == []


def test_a_printed_denial_keeps_its_reason_when_the_guard_then_fails(space):
    """https://github.com/eqtylab/cupcake/issues/117: a decision was lost with exit code 1."""
    guard_with(space, json.dumps(NESTED), "exit 1")
    assert "Why." in space.play(*note_calls("a"), DONE).outputs[0]


@pytest.mark.parametrize(
    "printed", ["ok", '{"decision":"approve"}', '{"args":{"decision":"block"},"continue":true}']
)
def test_other_output_of_a_guard_denies_nothing(space, printed):
    guard_with(space, printed)
    space.play(*note_calls("a"), DONE)
    assert notes(space) == ["a"]


def test_a_guard_can_ask_even_about_an_allowed_command(space):
    guard_with(space, '{"permissionDecision": "ask", "reason": "Why."}', allow=["sh"])
    assert "Why." in waits_for(space.play(*note_calls("a"), DONE, run_id="r"))
    graph_nerve.resume("r", approve=True)
    assert notes(space) == ["a"]


@given(st.text("{}[]\"':, \nab"), st.text())
def test_no_other_output_hides_a_denial(before, after):
    assert find_objection(f'{before}\n{{"decision": "block"}}\n{after}').kind == "deny"


@pytest.fixture
def asked_about_link(space, credentials):
    space.tasklet(using=["task", "filesystem"])
    [request] = space.play({"read_file": "link.log"}, DONE, run_id="r").run.approvals
    return request


def test_a_denial_holds_when_the_call_would_no_longer_ask(space, asked_about_link):
    (space.folder / "link.log").unlink()
    space.write("link.log", "plain")
    assert space.cli("resume", "r", "--deny").code == 0
    assert history("r", "action_finished")[0].error == "denied"
    assert [answer.approved for answer in history("r", "approval_answered")] == [False]


@pytest.mark.parametrize("is_queued", [True, False])
def test_a_denial_holds_after_a_crash_under_yes(space, asked_about_link, is_queued):
    denial = events.ApprovalAnswered(approved=False, **asked_about_link.place)
    if is_queued:
        answer = events.Answer(question=asked_about_link, approved=False)
        denial = events.RunQueued(queue="q", answer=answer)
    with open_store() as store:
        stored = store.find("r")
        stored.reopen(stored.config(), [denial])
    assert graph_nerve.resume("r", yes=True).status == "complete"
    assert history("r", "action_finished")[0].error == "denied"


def test_a_denial_holds_against_a_standing_approval(space):
    space.tasklet(ASKS | {"parallel": True})
    run = space.play(note_calls("a", "b"), DONE).run
    always = Verdict(approved=True, always=True, first_words=["sh"])
    graph_nerve.resume(run, approve=False, call="1.2", ask=lambda request: always)
    assert notes(space) == ["a"]


def test_yes_lasts_through_a_pause_and_a_question_and_ends_with_its_task(space):
    space.tasklet(ASKS, using=["task", "user"])
    replies = *note_calls("a"), {"ask_user": "Go?"}, *note_calls("b"), DONE, *note_calls("c"), DONE
    space.play(*replies, yes=True, pause_after=1, run_id="r")
    graph_nerve.resume("r")
    assert graph_nerve.resume("r", prompt="Go.").status == "complete"
    assert space.cli("resume", "r", "-P", "More.").code == 4
    assert notes(space) == ["a", "b"]
    assert graph_nerve.resume("r", yes=True).status == "complete"


def test_yes_ends_with_its_chat(space):
    tasklet = graph_nerve.load(space.tasklet(ASKS))
    script = space.script("Hi.", *note_calls("a"), "Done.", *note_calls("b"))
    with open_conversation(tasklet, "r", Options.of({"generator": script, "yes": True})) as chat:
        chat.send("Hello.")
        chat.send("Note it.")
    with open_conversation(None, "r", Options()) as chat:
        assert chat.send("Again.").status == "paused"
    assert notes(space) == ["a"]


@pytest.fixture
def configure(space, monkeypatch):
    def write(hooks, folder="mine"):
        file = space.write(f"../{folder}/config.yml", {"hooks": hooks})
        monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(file.resolve()))

    return write


DENIES = {"before_call": {"command": "false", "actions": "note"}}


@pytest.mark.parametrize("way", ["resume", "fork", "chat"])
def test_a_guard_that_was_added_since_applies(space, configure, way):
    space.tasklet(NOTE)
    space.play(DONE, *note_calls("a"), DONE, "Done.", run_id="r")
    configure(DENIES)
    if way == "chat":
        with open_conversation(None, "r", Options()) as chat:
            run = chat.send("More.")
    elif way == "fork":
        run = graph_nerve.fork("r", step=1, prompt="More.")
    else:
        run = graph_nerve.resume("r", prompt="More.")
    assert (history(run.run_id, "action_finished")[1].error, notes(space)) == ("denied", [])


def test_a_new_guard_sees_a_waiting_call_that_another_had_passed(space, configure):
    space.tasklet(ASKS, hooks={"before_call": "true"})
    space.play(*note_calls("a"), DONE, run_id="r")
    configure(DENIES)
    graph_nerve.resume("r", approve=True)
    assert notes(space) == []


def test_changed_hooks_leave_earlier_calls_and_endings_as_they_were(space, configure):
    def says(word):
        return {"command": f"sh -c 'echo {word} | tee -a {space.folder}/notes'"}

    def after(word):
        return says(word) | {"actions": "look"}

    space.tasklet(
        action("look", "true"),
        hooks={"after_call": after("own"), "on_finish": says("end")},
        using=["task"],
    )
    configure({"after_call": after("old")})
    space.play(*[{"look": None}, DONE] * 3, run_id="r")
    configure({"after_call": [after("new"), after("newer")], "on_finish": says("told")})
    graph_nerve.resume("r", prompt="More.")
    configure({})
    graph_nerve.resume("r", prompt="Again.")
    graph_nerve.resume("r")
    assert " ".join(notes(space)) == "old own end new newer own told end own end"
    requests = RequestHistory()
    *_, last = map(requests.add, history("r", "model_asked"))
    results = [message["content"] for message in last.messages if message["role"] == "tool"]
    said = [" ".join(text.split()) for text in results if text.endswith("own")]
    assert said == ["old own", "new newer own", "own"]


def test_another_users_config_file_lifts_no_guard(space, configure):
    space.tasklet(NOTE)
    configure(DENIES)
    space.play(DONE, *note_calls("a"), DONE, run_id="r")
    configure({"on_finish": "true"}, folder="theirs")
    assert graph_nerve.resume("r", prompt="More.").status == "complete"
    assert notes(space) == []


@pytest.mark.parametrize("by_id", [False, True])
def test_a_denial_holds_in_a_compiled_graph(space, credentials, by_id):
    space.tasklet(using=["task", "filesystem"])
    script = space.script({"read_file": "link.log"}, DONE)
    graph = graph_nerve.compile("task.yml", generator=script, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    [asked] = graph.invoke({}, thread)["__interrupt__"]
    (space.folder / "link.log").unlink()
    space.write("link.log", "plain")
    state = graph.invoke(Command(resume={asked.id: "no"} if by_id else "no"), thread)
    assert "did not allow" in str(state["messages"])


def test_a_stored_summary_with_one_approval_can_be_answered(space):
    space.tasklet(ASKS)
    summary = space.play(*note_calls("a"), DONE, run_id="r").run.model_dump(mode="json")
    [summary["approval"]] = summary.pop("approvals")
    sql("UPDATE runs SET summary = ?", json.dumps(summary))
    assert "approval" not in space.cli("show", "r", "--json").json
    graph_nerve.resume("r", approve=True)
    assert notes(space) == ["a"]


def test_a_clean_up_keeps_a_run_that_waits_for_approval(space):
    space.tasklet(ASKS)
    space.play(*note_calls("a"), run_id="r")
    assert "kept r" in space.cli("rm", "--older-than", "0s").err
    assert space.cli("rm", "--status", "paused").err == "removed r\n"


@pytest.mark.parametrize(
    "printed",
    [
        '{"allow": false}',
        '{"approved": false}',
        '{"block": true}',
        '{"action":"deny"}',
        '{"cancel": true}',
        '{"Decision":"Block"}',
        'guard: {"decision":"block"}',
    ],
)
def test_a_plain_denial_in_another_spelling_holds(space, printed):
    guard_with(space, printed)
    space.play(*note_calls("a"), DONE)
    assert notes(space) == []


@pytest.mark.parametrize(
    "printed",
    [
        '{"allow": true, "block": false}',
        'got {"hook": "before_call", "action": "cancel", "args": {"block": true}}',
        'got {"cut\n{"decision": "allow"}',
    ],
)
def test_what_only_resembles_a_denial_is_none(printed):
    assert find_objection(printed) is None
