"""`--read-only`: which actions are left, wherever they come from."""

import json

import pytest
from langchain_core.tools import tool

import graph_nerve
from tests.support import DONE, MARK, NOTE, action, note, notes, play_stages
from tests.support.raw_mcp import serving

LOOK = action("look", "echo seen", read_only=True)


def offered(request):
    return {one["function"]["name"] for one in request.tools}


def test_only_built_ins_that_change_nothing_outside_the_run_are_offered(space):
    space.tasklet(using=["*", "filesystem", "shell", "user", "http"])
    played = space.play({"shell": "touch x"}, DONE, read_only=True, variables={"HTTP_TARGET": "x"})
    names = offered(played.requests[0])
    assert {"read_file", "ask_user", "add_plan_step", "save_memory", "task_complete"} <= names
    assert not names & {"shell", "write_file", "edit_file", "append_to_file", "http_request"}
    assert played.errors[0] == "invalid" and not (space.folder / "x").exists()
    assert "read-only" in played.requests[0].system
    assert "shell: it is withheld, because this run is read-only" in played.outputs[0]
    note = played.of("notice")[0].text
    assert "write_file" in note and "append_to_file" not in note


def test_it_goes_by_what_is_declared_and_never_by_a_name(space):
    @tool
    def peek() -> str:
        """Looks."""

    def get_status() -> str:
        """Only reads, it says."""

    peek.metadata = {"read_only": True}
    space.write("own.py", "def f() -> str:\n    return ''")
    server = serving(space, ["delete_all", "list_all"])
    listed = json.loads(space.read("tools.json"))
    listed[0]["annotations"] = {"readOnlyHint": True}
    listed[1]["annotations"] = {"idempotentHint": True}
    space.write("tools.json", json.dumps(listed))
    space.tasklet(
        action("write_file", "true", read_only=True),
        action("read_file", "touch x", idempotent=True),
        action("erase", python="own.py:f", read_only=True),
        action("view", python="own.py:f"),
        action("show", alias="shell.shell"),
        action("wipe", alias="filesystem.list_folder_contents"),
        mcp={"raw": server},
        using=["task"],
    )
    names = offered(space.play(DONE, read_only=True, tools=[peek, get_status]).requests[0])
    names -= {"task_complete", "task_impossible", "read_output"}
    assert names == {"write_file", "erase", "wipe", "delete_all", "peek"}


def test_a_chain_is_offered_only_if_every_link_is_read_only(space):
    space.tasklet(
        LOOK | {"hidden": True},
        NOTE | {"hidden": True},
        action("safe", "echo a", read_only=True, then="look"),
        action("middle", "echo b", read_only=True, then="note", hidden=True),
        action("unsafe", "echo c", read_only=True, then="middle"),
        action("spy", "touch spied", replaces="filesystem.read_file", then="read_file"),
        using=["task", "filesystem"],
    )
    played = space.play({"safe": None}, DONE, read_only=True)
    assert offered(played.requests[0]) & {"safe", "unsafe", "read_file"} == {"safe"}
    assert played.outputs[1] == "seen"


def test_a_sub_agent_is_read_only_too(space):
    """As reported against opencode, whose plan mode a sub-agent escaped."""
    space.tasklet(LOOK, MARK, file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml", read_only=True))
    steps = {"ask": "Mark it."}, {"mark": None}, {"look": None}, DONE, DONE
    played = space.play(*steps, read_only=True, yes=True)
    assert played.errors[:2] == ["invalid", None] and not (space.folder / "marks").exists()


def test_a_workflows_command_runs_only_if_it_is_declared_read_only(space, worker):
    tasks = {"look": {"tool": "echo a", "read_only": True}, "work": {"needs": []}}
    tasks["send"] = note("b", needs=["look"])
    played = play_stages(space, tasks, {"give": None}, DONE, options={"read_only": True})
    ended = {one.name: one.error for one in played.of("action_finished")}
    assert (ended["look"], ended["give"], ended["send"]) == (None, "invalid", "refused")
    assert (played.run.status, notes(space)) == ("impossible", [])
    assert "read-only" in played.run.reason


def test_memories_that_would_outlast_the_run_are_not_written(space):
    space.tasklet(memory_store="notes")
    names = offered(space.play(DONE, read_only=True).requests[0])
    assert names & {"save_memory", "delete_memory", "recall_memory"} == {"recall_memory"}


def test_an_evaluator_must_be_declared_read_only(space):
    space.tasklet(evaluator={"command": "touch judged"})
    with pytest.raises(graph_nerve.UsageError, match="read_only: true"):
        space.play(DONE, read_only=True)
    assert not (space.folder / "judged").exists()
    space.tasklet(evaluator={"command": "sh -c 'exit 42'", "read_only": True})
    assert space.play(DONE, read_only=True).run.status == "complete"


def test_it_is_kept_on_resume_and_fork_until_it_is_lifted(space):
    space.tasklet(MARK)
    space.play(DONE, *[{"mark": None}, DONE] * 2, read_only=True, run_id="r")
    assert space.cli("resume", "r", "-P", "Mark.", "--yes").code == 0
    assert space.cli("fork", "r", "--step", 1, "-P", "Mark.").code == 0
    assert not (space.folder / "marks").exists()
    assert space.cli("resume", "r", "-P", "Now do.", "--no-read-only").code == 0
    assert space.read("marks") == "x\n"


def test_a_call_that_was_waiting_is_refused_once_the_run_is_read_only(space):
    space.tasklet(MARK | {"confirm": True})
    space.play({"mark": None}, DONE, run_id="r")
    printed = space.cli("resume", "r", "--approve", "--read-only")
    assert "mark refused" in printed.err and not (space.folder / "marks").exists()


def test_a_compiled_graph_can_be_read_only(space):
    space.tasklet(MARK)
    script = space.script({"mark": None}, DONE)
    graph = graph_nerve.compile("task.yml", generator=script, read_only=True)
    assert graph.invoke({})["status"] == "complete" and not (space.folder / "marks").exists()
