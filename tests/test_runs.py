"""Stored runs: listing, resuming, forking, approvals and limits."""

import signal
import sqlite3
import stat
from contextlib import closing

import pytest

import graph_nerve
from tests.support import DONE, action, is_gone, until

NOTE = action("note", "sh -c 'echo $0 >> notes'", "x")
HANG = "sh -c 'echo run >> notes; test -e pid && exit; sleep 60 & echo $! > new; mv new pid; wait'"


def notes(*texts):
    return [{"note": text} for text in texts]


def test_stored_runs_can_be_listed_shown_by_id_prefix_and_removed(space):
    space.tasklet()
    saves = [{"save_memory": {"key": "k", "text": text}} for text in ("one", "two")]
    for run_id in ("abc", "abd"):
        ran = space.cli("task.yml", "-G", space.script(*saves, DONE), "--run-id", run_id, "--json")
    assert (
        space.cli("runs", "--json").json[0] == space.cli("show", "abd", "--json").json == ran.json
    )
    assert "abc" in space.cli("runs").out
    assert space.cli("show", "abc", "--step", 1, "--json").json["memory"] == {"k": "one"}
    assert "Do it.\n\n[assistant]" in space.cli("show", "abc", "--step", 2).out
    assert "several" in space.cli("show", "ab").err
    assert "exists" in space.cli("task.yml", "--run-id", "abc").err
    assert space.cli("rm", "abc").code == 0
    assert space.cli("show", "ab", "--json").json["run_id"] == "abd"


@pytest.mark.parametrize(
    ("number", "code", "idempotent"),
    [(signal.SIGINT, 130, False), (signal.SIGTERM, 143, True), (signal.SIGKILL, -9, False)],
)
def test_an_interrupted_call_is_repeated_on_resume_only_if_idempotent(
    space, number, code, idempotent
):
    space.tasklet(NOTE, action("hang", HANG, idempotent=idempotent))
    script = space.script(*notes("first"), {"hang": None}, DONE)
    process = space.spawn("task.yml", "-G", script, "--run-id", "r", "--json")
    until((space.folder / "pid").exists)
    assert "another process" in space.cli("resume", "r").err
    assert space.cli("rm", "r").code == 2
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (code, False)
    assert code < 0 or '"status": "interrupted"' in out
    assert until(lambda: is_gone(space.read("pid")))
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"

    (space.folder / "task.yml").unlink()  # The run has the tasklet as it was.
    resumed = space.cli("resume", "r")
    assert resumed.code == 0
    assert space.read("notes").split() == ["first", "run", "run"][: 3 if idempotent else 2]
    assert ("outcome is unknown" in resumed.err) != idempotent


def test_resuming_a_finished_run_does_nothing(space):
    space.tasklet(NOTE)
    run = space.play(*notes("a"), DONE).run
    assert graph_nerve.resume(run.run_id) == run
    assert space.read("notes") == "a\n"


def test_a_failed_run_can_be_resumed_with_another_generator(space):
    space.tasklet(NOTE)
    failed = space.play(*notes("a")).run
    assert failed.status == "failed"
    resumed = graph_nerve.resume(failed.run_id, generator=space.script(DONE, file="other.yml"))
    assert (resumed.status, resumed.steps, space.read("notes")) == ("complete", 2, "a\n")


def test_resume_needs_the_python_actions_to_be_passed_again(space):
    def ping() -> str:
        return "pong"

    space.tasklet()
    run = space.play({"ping": None}, DONE, tools=[ping], max_iterations=1).run
    assert "pass ping in tools=" in space.cli("resume", run.run_id).err
    assert graph_nerve.resume(run.run_id, tools=[ping], max_iterations=2).status == "complete"


@pytest.mark.parametrize(
    ("limits", "flag", "costly"),
    [
        ({"steps": 2}, "--max-iterations", {"wait": 0}),
        ({"tokens": 3000}, "--max-tokens", {"update_goal": "word " * 3000}),
        ({"time": 1}, "--max-time", {"wait": 60}),
    ],
)
def test_a_limit_stops_the_run_until_it_is_raised(space, limits, flag, costly):
    space.tasklet(NOTE, limits=limits)
    run = space.play(*notes("a"), costly, *notes("b"), DONE).run
    assert run.status == "limit"
    assert flag in run.reason
    assert space.cli("resume", run.run_id).code == 1
    assert space.read("notes") == "a\n"
    assert space.cli("resume", run.run_id, flag, 100_000).code == 0
    assert space.read("notes") == "a\nb\n"


@pytest.mark.parametrize("loop", [notes("a"), notes("a", "b"), ["prose"], [{"nope": None}]])
def test_a_run_that_goes_in_circles_is_warned_and_then_stuck(space, loop):
    space.tasklet(NOTE)
    played = space.play(*loop * 9)
    assert played.run.status == "stuck"
    assert played.run.steps <= 6
    assert "You keep" in played.requests[-1].messages[-1]["content"]


def test_a_run_that_waits_between_repeated_calls_is_not_stuck(space):
    space.tasklet(NOTE)
    assert space.play(*[*notes("a"), {"wait": 0.01}] * 8, DONE).run.status == "complete"


def test_an_approval_or_denial_applies_to_one_call_only(space):
    space.tasklet(NOTE | {"confirm": True})
    run = space.play(notes("a", "b c"), *notes("d"), DONE).run
    assert (run.status, run.approval.command) == ("paused", "sh -c 'echo $0 >> notes' a")
    assert space.cli("resume", run.run_id).code == 4
    assert space.cli("resume", run.run_id, "--approve").code == 4
    assert space.cli("resume", run.run_id, "--deny").code == 4
    assert space.cli("resume", run.run_id, "--yes").code == 0
    assert space.read("notes") == "a\nd\n"
    assert space.cli("resume", run.run_id, "--approve").code == 2


def test_a_truthy_string_from_the_ask_callback_does_not_approve(space):
    space.tasklet(NOTE | {"confirm": True})
    assert space.play(*notes("a"), DONE, ask=lambda request: "no").errors[0] == "denied"


def test_fork_leaves_the_original_as_it_was(space):
    space.tasklet(NOTE)
    save = {"save_memory": {"key": "k", "text": "early"}}
    original = space.play(*notes("a"), save, {"update_goal": "Late"}, DONE).run
    before = space.cli("show", original.run_id).out
    other = space.script(*notes("forked"), {"task_complete": "other"}, file="other.yml")
    flags = "--step", 2, "-G", other, "-P", "Be $BRIEF", "--save-to", "state.txt", "--json"
    fork = space.cli("fork", original.run_id, *flags).json
    assert (fork["result"], fork["steps"], fork["memory"]) == ("other", 4, {"k": "early"})
    assert fork["goal"] == "Be $BRIEF"
    assert "Be $BRIEF" in space.read("state.txt").partition("last request")[2]
    assert space.read("notes") == "a\nforked\n"
    assert space.cli("show", original.run_id).out == before
    assert "from 0 to 4" in space.cli("fork", original.run_id, "--step", 9).err
    assert graph_nerve.fork(fork["run_id"], step=3).result == "other"
    assert graph_nerve.fork(fork["run_id"], step=1, generator=other).steps == 3
    assert graph_nerve.fork(original.run_id, step=0).goal == "Late"


def test_a_fork_does_not_inherit_approvals(space):
    space.tasklet(NOTE | {"confirm": True})
    original = space.play(*notes("a", "b"), DONE, yes=True).run
    assert graph_nerve.fork(original.run_id, step=1).status == "paused"


def test_sixteen_processes_share_a_new_store(space):
    space.tasklet(NOTE)
    script = space.script(*notes(*"abcde"), DONE)
    processes = [space.spawn("task.yml", "-G", script) for _ in range(16)]
    assert [process.communicate()[0] for process in processes] == ["done\n"] * 16
    assert len(space.read("notes").split()) == 80


def test_the_store_is_private_grows_linearly_and_is_refused_if_newer(space):
    space.tasklet(action("say", payload="x"))
    store, sizes = space.folder.parent / "home" / "runs.db", []
    for steps in (40, 160):
        saves = [{"save_memory": {"key": f"k{n}", "text": "v" * 200}} for n in range(steps)]
        space.play(*saves, DONE, max_iterations=0)
        sizes.append(store.stat().st_size - sum(sizes))
    assert sizes[1] / 160 < 1.2 * sizes[0] / 40
    assert [stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (store, store.parent)] == [0, 0]
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("INSERT INTO migrations VALUES ('999_later')")
    printed = space.cli("runs")
    assert (printed.code, "upgrade" in printed.err) == (3, True)


def test_an_approval_holds_only_for_the_call_as_it_was_shown(space):
    space.tasklet(using=["filesystem", "shell", "task"])
    out = space.write("../out/keep", "").parent
    steps = {"write_file": {"path": "../out/n", "text": "new"}}, {"shell": "touch unseen"}, DONE
    run = space.play(*steps, variables={"OUT": out}).run
    assert space.cli("resume", run.run_id, "--deny", "--yes").code == 2
    with pytest.raises(graph_nerve.UsageError, match="deny it first"):
        graph_nerve.resume(run.run_id, approve="no", yes=True)
    space.write("../out/n", "mine")
    assert graph_nerve.resume(run.run_id, approve=True).approval.command.startswith("overwrite")
    out.rename(out.with_name("gone"))
    assert graph_nerve.resume(run.run_id, approve=True).approval.command == "touch unseen"
    assert not (space.folder / "unseen").exists()


def test_a_command_that_kills_graph_nerve_at_once_does_not_outlive_it(space):
    space.tasklet(action("a", "sh -c 'echo $$$$ > pid; kill -9 $$PPID; exec sleep 60'"))
    space.spawn("task.yml", "-G", space.script({"a": None})).communicate()
    assert until(lambda: is_gone(space.read("pid")), 5)
