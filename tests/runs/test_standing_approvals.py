"""Answers that cover more than one call: `exact`, first words, all edits, and `--deny-all`."""

import pytest

import graph_nerve
from graph_nerve.cli.approvals import format_request, read_verdict
from graph_nerve.core.events import ApprovalRequested
from graph_nerve.core.outcome import Verdict
from tests.support import DONE, MARK, action, note, notes, play_stages, report


def asked_after(space, first, later, **cover):
    """Approves the first call for good, denies the rest, and returns those that asked."""
    asked = []

    def ask(request):
        asked.append(request)
        return len(asked) == 1 and Verdict(
            approved=True, always=True, **{"edits_in": request.edits_in} | cover
        )

    space.play(first, later, DONE, ask=ask, run_id="r")
    return [later[int(one.key.split("/")[0][2:]) - 1] for one in asked[1:]]


def write(path):
    return {"write_file": {"path": path, "text": "new"}}


def test_an_exact_entry_covers_one_command(space):
    allow = [{"exact": "rm -rf build"}, {"exact": "true && echo *.yml"}]
    space.tasklet(using=["task", "shell"], allow=allow)
    covered = ["rm -rf build", " rm  -rf 'build'\n", "true && echo *.yml"]
    others = ["rm -rf build src", "rm -rf", "rm -rf build; id", "true && echo *.yml x", ""]
    calls = [{"shell": one} for one in covered + others]
    assert space.play(calls, DONE, run_id="r").errors == [None] * 3
    for _ in others[1:]:
        assert graph_nerve.resume("r", approve=False).status == "paused"
    assert graph_nerve.resume("r", approve=False).status == "complete"


@pytest.mark.parametrize(
    "entry", [{"exakt": "ls"}, {"exact": " "}, {"exact": "a", "b": "c"}, ["a"]]
)
def test_a_wrong_entry_is_one_error_with_its_line(space, entry):
    space.tasklet(allow=["ls", entry])
    [error] = [line for line in space.cli("check", "task.yml").out.splitlines() if "allow" in line]
    assert "task.yml:5" in error and "'exact: COMMAND'" in error


def test_first_words_cover_plain_commands_and_no_chain(space):
    """As reported against Claude Code, where `git status && rm ...` passed as `git`."""
    space.tasklet(action("other", alias="shell.shell"), using=["task", "shell"])
    tails = " && touch x", "; touch x", " | tee x", " > x", " $(touch x)", " `touch x`", " &"
    tails += "\ntouch x", ' "$(touch x)"', " <(touch x)", " *", "de", " \\\n; touch x"
    others = [{"shell": f"echo hi{tail}"} for tail in tails]
    others += [{"shell": "A=1 echo hi"}, {"shell": "echo"}, {"other": "echo hi"}]
    covered = [{"shell": "echo hi"}, {"shell": "echo 'hi' -n 'a && b'"}]
    asked = asked_after(
        space, {"shell": "echo hi ho"}, covered + others, first_words=["echo", "hi"]
    )
    assert asked == others and not (space.folder / "x").exists()
    shown, cover = space.cli("show", "r").out, "start with `echo hi`)"
    assert f"[1] approved: shell (for the rest of the run: plain commands that {cover}" in shown
    assert f"[2] approved: shell (an earlier answer covers plain commands that {cover}" in shown


def test_all_edits_means_ordinary_files_of_the_working_folder(space):
    outside = space.write("../out/keep", "").parent
    (space.folder / "link").symlink_to(outside)
    (space.folder / "hooks").symlink_to(space.write(".git/hooks/keep", "").parent)
    space.tasklet(using=["task", "filesystem", "shell"], allow_paths=[str(outside)])
    covered = [write("src/b.py"), {"edit_file": {"path": "a.py", "old": "new", "new": "newer"}}]
    others = [*map(write, ["../out/a", "link/a", ".git/config", "hooks/pre-commit", ".env"])]
    others.append({"shell": "touch x"})
    assert asked_after(space, write("a.py"), covered + others) == others
    assert (space.read("a.py"), space.read("src/b.py")) == ("newer", "new")
    assert f"an earlier answer covers all edits in {space.folder}" in report(space, "r")


def test_all_edits_holds_in_sub_agents_and_after_a_resume_but_not_in_a_fork(space):
    space.tasklet(file="child.yml", using=["task", "filesystem"])
    space.tasklet(action("ask", tasklet="child.yml"), using=["task", "filesystem"])
    always = Verdict(approved=True, always=True, edits_in=str(space.folder))
    steps = write("a"), {"ask": "Go."}, write("b"), DONE, DONE
    space.play(*steps, ask=lambda _: always, approver="ann", pause_after=1, run_id="r")
    assert graph_nerve.fork("r", step=1).status == "paused"
    events = []
    assert graph_nerve.resume("r", on_event=events.append).status == "complete"
    [answer] = [one for one in events if one.type == "approval_answered"]
    assert (answer.earlier, answer.always, answer.by) == (True, False, "ann")


def test_an_answer_says_who_gave_it(space):
    space.tasklet(MARK | {"confirm": True})
    space.play({"mark": None}, {"mark": None}, DONE, run_id="r")
    graph_nerve.resume("r", approve=True, approver="ann")
    graph_nerve.resume("r", approve=False)
    shown = space.cli("show", "r").out
    assert "[1] approved: mark (by ann)\n" in shown and "[2] denied: mark\n" in shown


def test_deny_all_answers_no_in_sub_agents_too_and_leaves_allow_alone(space):
    space.tasklet(MARK | {"confirm": True}, file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"), using=["task", "shell"], allow=["true"])
    steps = {"shell": "touch x"}, {"shell": "true"}, {"ask": "Go."}, {"mark": None}, DONE, DONE
    played = space.play(*steps, deny_all=True, ask=lambda _: True)
    assert (played.run.status, played.errors[:3]) == ("complete", ["denied", None, "denied"])
    assert [one.by for one in played.of("approval_answered")] == ["--deny-all"] * 2
    assert not {"x", "marks"} & {one.name for one in space.folder.iterdir()}


def test_deny_all_answers_no_in_stages(space):
    tasks = {"each": note(for_each=["a", "b"], max_parallel=2, confirm=True)}
    run = play_stages(space, tasks, options={"deny_all": True}).run
    assert (run.status, run.approvals, notes(space)) == ("impossible", [], [])


def test_deny_all_and_yes_exclude_each_other_and_the_later_one_holds(space):
    space.tasklet(MARK | {"confirm": True})
    script = space.script(*[{"mark": None}, DONE] * 4)
    printed = space.cli("run", "task.yml", "-G", script, "--yes", "--deny-all")
    assert printed.code == 2 and "pass one of them" in printed.err
    assert space.cli("run", "task.yml", "-G", script, "--run-id", "r").code == 4
    assert space.cli("resume", "r", "--approve", "--deny-all").code == 2
    counts = []
    for flags in (["--deny-all"], ["-P", "a"], ["-P", "b", "--yes"], ["-P", "c", "--deny-all"]):
        assert space.cli("resume", "r", *flags).code == 0
        counts.append(space.read("marks").count("x") if (space.folder / "marks").exists() else 0)
    assert counts == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("command", "answer", "said"),
    [
        ("curl -s localhost:8000/", "w", "of this command, as in `w curl`"),
        ("git status", "w ls", "of this command, as in `w git`"),
        ("git log > notes", "w git", "only a plain command"),
    ],
)
def test_a_refused_w_says_why(command, answer, said):
    fields = {"run_id": "r", "name": "shell", "command": command, "runs_command": True}
    request = ApprovalRequested(**fields)
    assert said in read_verdict(answer, request)
    assert "`curl -s" not in str([*format_request(request)])
