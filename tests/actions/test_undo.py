"""`diff` and `undo`: seeing what the file actions changed, and taking it back."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.actions.files.diffs import format_unified
from graph_nerve.runs.changes import diff_run, undo_run
from graph_nerve.runs.conversation import open_conversation
from graph_nerve.runs.options import Options
from graph_nerve.store.runs import open_store
from tests.support import BOTH, COMMAND, DONE, END, HOSTILE, action, report, sql

FILES = {"using": ["filesystem", "task"]}
TOLD = "The user has undone"


@pytest.fixture(autouse=True)
def tasklet(space):
    space.write("a", "one\ntwo\n")
    space.tasklet(action("save", "sh -c 'echo theirs >> a'"), **FILES)


def edit(old, new, path="a"):
    return {"edit_file": {"path": path, "old": old, "new": new}}


def put(path, text):
    return {"write_file": {"path": path, "text": text}}


def play(space, *replies, **options):
    return space.play(*replies, DONE, **{"yes": True, "run_id": "r"} | options)


def stored_data():
    rows = sql("SELECT body FROM events") + sql("SELECT data FROM files")
    return b"".join(one.encode() if isinstance(one, str) else bytes(one) for (one,) in rows)


@BOTH
def test_an_undo_restores_old_files_and_removes_new_ones_with_their_folders(space):
    """After topcheer/ggcode#554, where new files stayed, and empty ones passed for new."""
    space.write("empty", "")
    news = [put("deep/er/b", "made"), put("deep/c", ""), put("kept/d", "made"), put("empty", "x")]
    play(space, edit("one", "1"), news, put("a", "all new"))
    space.write("kept/theirs", "")
    printed = space.cli("undo", "r")
    assert printed.code == 0 and "command" in printed.out
    assert printed.out.startswith("restored a\nremoved deep/er/b\nremoved deep/c\n")
    assert (space.read("a"), space.read("empty")) == ("one\ntwo\n", "")
    assert not Path("deep").exists() and os.listdir("kept") == ["theirs"]  # noqa: PTH208
    space.write("a", "all new")
    assert "No change" in space.cli("undo", "r").out and space.read("a") == "all new"
    assert "you undid changes: restored a, empty; removed" in space.cli("show", "r").out


def test_the_diff_is_a_patch_of_each_change_that_stands(space):
    play(space, edit("one", "1"), edit("nowhere", "x"), put("b", "made"), edit("two\n", "2"))
    printed = space.cli("diff", "r")
    first = "# step 1\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n-one\n+1\n two\n# step 3\n--- /dev/null\n"
    assert printed.out.startswith(first) and "command" in printed.err
    space.cli("undo", "r")
    assert space.cli("diff", "r").out == ""
    subprocess.run(["git", "apply"], input=printed.out, text=True, check=True)
    assert (space.read("a"), space.read("b")) == ("1\n2", "made")


@given(st.text("ab\n", max_size=40), st.text("ab\n", max_size=9), st.data())
def test_a_unified_diff_turns_the_old_text_into_the_new(before, put_in, data):
    start, end = sorted(data.draw(st.integers(0, len(before))) for _ in range(2))
    after, old, made, at = before[:start] + put_in + before[end:], before.splitlines(True), [], 0
    for hunk in format_unified(before, after).split("@@ -")[1:]:
        head, _, body = hunk.partition("\n")
        first, count, new_first, new_count = map(int, re.findall(r"\d+", head))
        lines = re.findall(r"([ +-])([ab]*\n?)", re.sub(r"\n\\.*\n", "", body))
        made, at = made + old[at : first - bool(count)], first - bool(count) + count
        assert old[at - count : at] == [text for sign, text in lines if sign != "+"]
        assert len(made) == new_first - bool(new_count)
        made += [text for sign, text in lines if sign != "-"]
    assert "".join(made + old[at:]) == after


def test_an_undo_from_a_step_keeps_the_earlier_ones(space):
    play(space, edit("one", "1"), edit("two", "2"), put("b", "made"))
    assert space.cli("undo", "r", "--step", 9).code == 2
    assert space.cli("undo", "r", "--step", 2).code == 0
    assert space.read("a") == "1\ntwo\n" and not Path("b").exists()
    assert space.cli("diff", "r").out.count("# step") == 1
    space.cli("undo", "r")
    assert space.read("a") == "one\ntwo\n"


@pytest.mark.parametrize("since", ["saved", "removed", "linked"])
def test_a_file_that_has_changed_since_is_refused_and_the_others_are_restored(space, since):
    """After anomalyco/opencode#12201, where an undo took the user's own edit with it."""
    play(space, edit("one", "1"), put("b", "made"))
    outside = space.write("../outside", "1\ntwo\n")
    Path("a").unlink()
    if since == "saved":
        space.write("a", "1\ntwo\ntheirs\n")
    elif since == "linked":
        Path("a").symlink_to(outside)
    before = Path("a").exists() and space.read("a")
    printed = space.cli("undo", "r")
    assert printed.code == 1 and printed.out.startswith("refused a: it has ")
    assert (Path("a").exists() and space.read("a")) == before and not Path("b").exists()


def test_a_change_between_the_runs_own_is_kept(space):
    play(space, edit("one", "1"), {"save": None}, edit("two", "2"))
    printed = space.cli("undo", "r")
    assert printed.code == 1 and "from step 3" in printed.out
    assert space.read("a") == "1\n2\ntheirs\n"
    assert space.cli("undo", "r", "--step", 3).code == 0
    assert space.read("a") == "1\ntwo\ntheirs\n"


@BOTH
@pytest.mark.parametrize("was_written", [True, False])
def test_a_run_that_is_killed_in_a_write_can_be_undone_and_resumed(space, was_written):
    script = space.script(edit("one", "1"), edit("two", "2"), DONE)
    kill = f"""
        import os, graph_nerve
        rename = os.replace
        def replace(*paths, **folders):
            is_last = open("a").read().startswith("1")
            if {was_written} or not is_last:
                rename(*paths, **folders)
            if is_last:
                os.kill(os.getpid(), 9)
        os.replace = replace
        graph_nerve.run("task.yml", generator={script!r}, run_id="r", yes=True)
    """
    assert subprocess.run([COMMAND[0], space.write("kill.py", kill)]).returncode == -9
    assert space.read("a") == ("1\n2\n" if was_written else "1\ntwo\n")
    assert "may not have been written" in space.cli("diff", "r").out
    assert space.cli("undo", "r").code == 0
    assert not list(space.folder.glob(".graph-nerve*"))
    assert graph_nerve.resume("r").status == "complete"
    assert space.read("a") == "one\ntwo\n"
    asked = space.cli("show", "r", "--step", 3).out
    assert "outcome is unknown" in asked and TOLD in asked


def test_an_undo_that_was_cut_short_is_finished_by_another(space):
    play(space, edit("one", "1"), edit("two", "2"), put("b", "made"))
    space.write("a", "one\ntwo\n")
    printed = space.cli("undo", "r")
    assert printed.code == 0 and printed.out.startswith("a was already as before\nremoved b\n")


def test_a_run_that_is_held_or_whose_folder_is_gone_is_not_undone(space):
    Path("sub").mkdir()
    play(space, put("b", "made"), working_folder="sub")
    with open_store() as store, store.database.hold("r"):
        assert "another process" in space.cli("undo", "r").err
    shutil.move("sub", "moved")
    assert "which is not here" in space.cli("undo", "r").err


@BOTH
def test_the_model_is_told_once_and_later_requests_only_grow(space, server):
    server.script(edit("one", "1"), END, END, END, END)
    graph_nerve.run("task.yml", generator=server.generator(), run_id="r", yes=True)
    space.cli("undo", "r")
    graph_nerve.resume("r", prompt="And now?")
    graph_nerve.resume("r", prompt="And then?")
    graph_nerve.fork("r", step=3, prompt="And then?")
    _, before, told, later, forked = (request.messages for request in server.requests)
    assert told[: len(before)] == before and later[: len(told)] == told and forked == later
    assert "And now?" in told[-1]["content"] and "restored a" in told[-1]["content"]
    assert str(later).count(TOLD) == 1


def test_a_chat_is_undone_between_its_turns(space, server):
    server.script(edit("one", "1"), "Edited.", put("a", "again"), "I see.")
    options = Options.of({"generator": server.generator(), "yes": True})
    with open_conversation(graph_nerve.load("task.yml"), None, options) as chat:
        assert diff_run(chat.stored) == "" and "No change" in str(undo_run(chat.stored))
        chat.send("Edit it.")
        assert "+1" in diff_run(chat.stored) and not undo_run(chat.stored).refused
        assert chat.send("Well?").result == "I see."
    assert TOLD in server.requests[2].messages[-1]["content"]
    assert space.read("a") == "one\ntwo\n"  # It had not read the restored file.


def test_a_paused_sub_agent_of_a_stage_is_undone_and_told(space, server):
    space.tasklet(file="child.yml", **FILES)
    space.tasklet(action("help", tasklet="child.yml"), using=["task"])
    flow = space.write("flow.yml", {"tasks": {"x": {"tool": "true"}, "y": {"tasklet": "task.yml"}}})
    ask = {"help": {"payload": "Go."}}
    server.script(ask, edit("one", "1"), END, ask, END, END)
    graph_nerve.run(flow, generator=server.generator(), run_id="r", yes=True, pause_after=2)
    assert space.cli("diff", "r").out.startswith("# step 2, in y, in child\n")
    assert space.cli("undo", "r", "--step", 2).code == 0 and space.read("a") == "one\ntwo\n"
    assert graph_nerve.resume("r").status == "complete"
    assert [request.text.count(TOLD) for request in server.requests] == [0, 0, 1, 1, 0, 1]


@BOTH
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_a_secret_is_never_stored_and_is_put_back_from_its_variable(space, encoding):
    text = "café\nkey = sk-opal-4711\nurl = ?k=sk-opal-4711\n[secret PIN]\n"
    path = space.write("a", before := text.encode(encoding))
    space.tasklet(secrets=["PIN"], **FILES)
    play(space, edit("url", "URL"), put("a", "tea\n4711\n[x]\n"), variables={"PIN": "sk-opal-4711"})
    assert b"opal" not in stored_data().replace(b"\0", b"")
    for wrong in ([], ["-D", "PIN=another"]):
        printed = space.cli("undo", "r", *wrong)
        assert printed.code == 1 and "held a secret (PIN)" in printed.out
    assert space.cli("undo", "r", "-D", "PIN=sk-opal-4711").code == 0
    assert path.read_bytes() == before


def test_no_piece_of_a_secret_is_stored_where_the_new_text_begins_like_it(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-opal-4711")
    space.write("a", "key = sk-opal-4711\n")
    play(space, put("a", "key = sk-1\n"))
    assert b"opal" not in stored_data()
    assert space.cli("undo", "r").code == 0 and space.read("a") == "key = sk-opal-4711\n"


def test_a_credential_files_text_is_never_stored(space):
    space.write(".env", "PASSWORD=hunter2\nDEBUG=0\n")
    space.write("prod.env", "PASSWORD=hunter2\n")
    play(space, edit("DEBUG=0", "DEBUG=1", ".env"), put("prod.env", "gone\n"))
    assert b"hunter" not in stored_data()
    assert space.cli("diff", "r").out.count("it may hold credentials") == 2
    printed = space.cli("undo", "r")
    assert printed.code == 1 and "refused prod.env: its old text was not stored" in printed.out
    assert space.read(".env") == "PASSWORD=hunter2\nDEBUG=0\n"


def test_an_edit_of_a_large_file_stores_only_what_it_replaced(space):
    space.write("a", "some line\n" * 100_000 + "one\n" + "some line\n" * 100_000)
    play(space, edit("one", "1"))
    assert len(stored_data()) < 20_000
    assert "@@ -99998,7 +99998,7 @@" in space.cli("diff", "r").out


def test_the_report_shows_each_edit_as_a_diff(space):
    play(space, edit("one", HOSTILE), edit("two", "2"))
    space.cli("undo", "r", "--step", 2)
    page = report(space, "r")
    assert '<span class="removed">-one</span><span class="added">+&lt;/script&gt;' in page
    assert page.count(">undone<") == 1 and "Changes undone: restored a" in page
    assert "\x1b" not in page + space.cli("diff", "r").out


def test_a_step_with_nothing_to_undo_is_answered_with_those_that_stand(space):
    run = play(space, put("x", "1"), put("y", "2"), put("z", "3")).run
    space.cli("undo", run.run_id, "--step", 3)
    assert space.cli("undo", run.run_id, "--step", 99).err.endswith("choose from: 1, 2\n")
