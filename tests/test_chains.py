"""Chaining actions with `then`, replacing them with `replaces`, and query actions."""

import pytest

import graph_nerve
from graph_nerve.core.text import count_tokens
from tests.support import DONE, action

UPPER = action("upper", "sh -c 'echo $0 >> ran; echo $0 | tr a-z A-Z'", "x")
SAVE = action("save", "sh -c 'echo $0 >> saved; echo kept $0'", "x")


def test_approvals_hold_along_a_chain_and_no_link_runs_twice(space):
    space.tasklet(
        UPPER | {"then": "save", "complete_task": True}, SAVE | {"confirm": True, "hidden": True}
    )
    played = space.play({"save": "direct"}, {"upper": "a"}, {"upper": "b"})
    assert played.errors[0] == "invalid"
    assert played.run.approval.command.endswith(" A")
    assert graph_nerve.resume(played.run.run_id, approve=False).status == "paused"
    assert graph_nerve.resume(played.run.run_id, approve=True).result == "kept B"
    assert (space.read("ran"), space.read("saved")) == ("a\nb\n", "B\n")


def test_a_failed_link_ends_the_chain(space):
    space.tasklet(action("first", "false", then="save"), SAVE)
    assert space.play({"first": None}, DONE).errors == ["failed", None]


def test_a_replacement_keeps_the_name_the_arguments_and_the_originals_approval(space):
    wrap = {"name": "wrap", "tool": "echo echo", "replaces": "shell.shell", "then": "shell"}
    space.tasklet(wrap, using=["shell", "task"])
    asked = []
    played = space.play(
        {"shell": {"command": "hi"}}, DONE, ask=lambda call: not asked.append(call.command)
    )
    assert asked == ["echo hi"]
    assert played.requests[1].messages[-1]["content"] == "hi"
    names = [tool["function"]["name"] for tool in played.requests[0].tools]
    assert names == ["read_output", "task_complete", "task_impossible", "shell"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"then": "upper"}, "is a loop"),
        ({"then": "sav"}, "'save'"),
        ({"replaces": "nope"}, "not in use"),
    ],
)
def test_a_chain_that_loops_or_names_an_unknown_action_is_refused(space, keys, message):
    space.tasklet(UPPER | keys, SAVE)
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert (printed.code, message in printed.err) == (2, True)


@pytest.fixture
def asker(space):
    for number in range(6):
        space.write(
            f"docs/{number}.txt", f"Owls {{query_str}} fact {number}. " + "owls hunt at night " * 25
        )
    templates = {
        "template": "FIRST {query_str} {other}\n{context_str}",
        "refine_template": "AGAIN {query_str} after {existing_answer}\n{context_msg}",
    }
    ask = action("ask", query={"top_k": 6} | templates)
    space.tasklet(ask, using=["task"], rag={"source_path": "docs", "data_path": "index"})


def test_a_query_takes_one_request_if_all_passages_fit(space, asker, embedder):
    played = space.play({"ask": "owls?"}, "an answer", DONE, embedder=embedder)
    question = played.requests[1].messages[0]["content"]
    assert question.startswith("FIRST owls? {other}\n[")
    assert question.count("Owls {query_str} fact") == 6
    assert (played.outputs[0], played.run.steps) == ("an answer", 2)


def test_a_query_refines_its_answer_over_several_requests_within_the_limit(space, asker, embedder):
    replies = {"ask": "owls?"}, "one", "two", DONE
    played = space.play(*replies, embedder=embedder, context_window=1200)
    first, second = (request.messages[0]["content"] for request in played.requests[1:3])
    assert second.startswith("AGAIN owls? after one\n")
    assert (first + second).count("fact") == 6
    assert max(map(count_tokens, (first, second))) < 900
    assert played.outputs[0] == "two"
    spent = [event.usage.total_tokens for event in played.of("model_replied")]
    assert played.run.usage.total_tokens == sum(spent)
    limit = spent[0] + spent[1] + 1  # Room for the first pack, but not for the second.
    limited = space.play(*replies, embedder=embedder, context_window=1200, max_tokens=limit)
    assert (limited.run.status, len(limited.requests)) == ("limit", 2)


def test_the_index_command_builds_before_a_run_and_search_names_its_sources(space, embedder):
    space.write("docs/leave.md", "Staff get thirty days of leave.")
    space.write("docs/broken.pdf", b"not a PDF")
    words = "ask_docs", "-D", "DOCS=docs", "-E", embedder
    first = space.cli("index", *words)
    assert "1 passages, 1 of them" in first.out
    assert "broken.pdf" in first.err
    assert "0 of them" in space.cli("index", *words).out
    printed = space.cli(*words, "-P", "Leave?", "-G", space.script({"search": "leave"}, DONE))
    assert "[leave.md]\n    Staff get thirty" in printed.err
    assert space.cli("index", "demo").code == 2


def test_a_chain_cannot_bypass_the_replacement_of_an_action(space):
    guard = {"name": "guard", "tool": "echo", "replaces": "save", "then": "upper", "confirm": True}
    space.tasklet(guard, UPPER | {"then": "save"}, SAVE)
    assert space.play({"upper": "a"}, DONE).run.approval.command == "echo A"
    assert not (space.folder / "saved").exists()
    assert space.play({"save": "a"}, DONE, yes=True).outputs[-2] == "kept A"


def test_a_chain_fails_rather_than_pass_on_an_output_that_was_cut(space):
    space.tasklet(action("many", "seq 300000", then="save"), SAVE)
    assert space.play({"many": None}, DONE).errors == ["failed", None]
