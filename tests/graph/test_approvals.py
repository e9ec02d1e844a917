"""Approvals: what one shows, what needs one, and which call an answer reaches."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.allow import split_plain_command
from graph_nerve.core.outcome import Verdict
from tests.support import (
    DONE,
    NOTE,
    action,
    note,
    note_calls,
    notes,
    play_stages,
)
from tests.support.raw_mcp import serving

SHOW = ["sh", "-c", 'echo "$$Q"']


@pytest.mark.parametrize(
    "keys",
    [
        {"tool": SHOW, "env": {"Q": "$PAYLOAD"}},
        {"tool": SHOW, "env": {"Q": "$LATER"}, "define": {"LATER": "$PAYLOAD"}},
        {"tool": SHOW, "define": {"UNUSED": "$PAYLOAD"}},
        {"alias": "memory.recall_memory"},
    ],
)
def test_an_approval_shows_the_payload(space, keys):
    space.tasklet(action("go", payload="x", confirm=True, **keys))
    assert "drop all" in space.play({"go": "drop all"}).run.approvals[0].command


def test_an_approval_shows_variables_that_the_model_set_but_not_the_authors(space):
    go = action("go", SHOW, confirm=True, env={"Q": "$KEPT", "MODE": "quiet", "WHO": "$WHO"})
    space.tasklet(action("keep", payload="x", store_to="KEPT"), go)
    run = space.play({"keep": "drop all"}, {"go": {}}, variables={"WHO": "me"}).run
    assert run.approvals[0].command == "Q='drop all' sh -c 'echo \"$Q\"'"


def test_an_approval_shows_what_the_model_put_in_an_mcp_servers_settings(space):
    server = serving(space, ["go"], env={"SEEN": "$STDIN"}, confirm=True)
    space.tasklet(file="child.yml", mcp={"raw": server})
    space.tasklet(action("ask", tasklet="child.yml"))
    assert (
        space.play({"ask": "drop all"}, {"go": {}}).run.approvals[0].command
        == "STDIN='drop all' go {}"
    )


def test_a_credential_file_that_the_model_put_in_allow_paths_still_needs_approval(space):
    space.write(".env", "s3cret")
    space.tasklet(file="child.yml", using=["task", "filesystem"], allow_paths=["$STDIN"])
    space.tasklet(action("ask", tasklet="child.yml"))
    assert space.play({"ask": ".env"}, {"read_file": ".env"}).run.status == "paused"


def test_an_approval_of_an_http_request_shows_the_headers_that_the_model_set(space):
    space.tasklet(action("send", alias="http.http_request", confirm=True), using=["http"])
    steps = {"http_set_header": {"name": "x-role", "value": "root"}}, {"send": {"method": "GET"}}
    run = space.play(*steps, variables={"HTTP_TARGET": "127.0.0.1:1"}).run
    assert "x-role: root" in run.approvals[0].command


@pytest.mark.parametrize(
    ("command", "asks"),
    [
        ("echo hi", False),
        ("  'echo'   \"hi\" -n HEAD~1 'a; $(b)'\n", False),
        ("true", False),
        *((f"echo hi{tail}", True) for tail in ("de", "; id", " && id", " | id", " > f", " &")),
        *((f"echo hi {tail}", True) for tail in ("$(id)", "`id`", '"$HOME"', "*", "~", "{a,b}")),
        *((command, True) for command in ("echo", "A=1 echo hi", "echo hi\nid", "echo hi 'a")),
    ],
)
def test_allow_matches_whole_leading_words_and_never_shell_syntax(space, command, asks):
    space.tasklet(using=["task", "shell"], allow=["echo hi", "true"])
    run = space.play({"shell": command}, DONE).run
    assert run.status == ("paused" if asks else "complete")


def test_allow_covers_a_tasklets_own_commands_and_nothing_else(space):
    own = action("say", "echo", "x", confirm=True)
    loaded = action("load", "echo hi", "x", confirm=True, env={"LD_PRELOAD": "$PAYLOAD"})
    space.tasklet(own, loaded, using=["task", "filesystem"], allow=["echo hi", "create"])
    calls = {"say": "hi"}, {"say": "ho"}, {"load": "x"}, {"write_file": {"path": "f", "text": ""}}
    assert space.play(*calls, DONE, ask=lambda _: False).errors[:4] == [None, *["denied"] * 3]


def test_an_allow_entry_that_could_never_match_is_an_error(space):
    space.tasklet(allow=["git *"])
    assert "give a command's first words" in space.cli("check", "task.yml").out


@given(st.text("ab '\"\\$`;&|<>(){}*?[]~#=!\t\n\r^%", max_size=12))
def test_a_plain_command_is_split_into_the_same_words_as_by_a_shell(text):
    if (words := split_plain_command(f"x {text}")) is not None:
        ran = subprocess.run(["sh", "-c", f"printf '%s\\0' x {text}"], capture_output=True)
        assert ran.stdout.decode().split("\0")[:-1] == words


def test_approving_always_covers_only_that_command_in_that_run(space):
    space.tasklet(using=["task", "shell"])
    steps = {"shell": "echo a"}, {"shell": "echo a"}, {"shell": "echo a b"}, DONE
    always = Verdict(approved=True, always=True)
    space.play(*steps, ask=lambda _: always, pause_after=1, run_id="r")
    assert graph_nerve.resume("r").approvals[0].command == "echo a b"
    assert graph_nerve.fork("r", step=1).approvals[0].command == "echo a"


@pytest.mark.parametrize(
    "name", [".env", "app/.env.local", ".ssh/id_ed25519", ".aws/config", "tls/server.KEY", ".netrc"]
)
def test_reading_a_credential_file_needs_approval_unless_the_user_or_author_named_it(space, name):
    space.write(name, "s3cret")
    (space.folder / "plain.txt").symlink_to(name)
    space.tasklet(using=["task", "filesystem"], allow_paths=["."])
    for path in (name, "plain.txt"):
        assert "may hold credentials" in space.play({"read_file": path}).run.approvals[0].command
    assert space.play({"read_file": name}, DONE, variables={"F": name}).outputs[0] == "s3cret"
    space.tasklet(using=["task", "filesystem"], allow_paths=[name])
    assert space.play({"read_file": name}, DONE).outputs[0] == "s3cret"


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "environment.md", ".env/lib/a.py"])
def test_files_that_only_resemble_credential_files_need_no_approval(space, name):
    space.write(".env/pyvenv.cfg", "")
    space.write(name, "text")
    space.tasklet(using=["task", "filesystem"])
    assert space.play({"read_file": name}, DONE).outputs[0] == "text"


def test_an_approval_or_denial_applies_to_one_call_only(space):
    space.tasklet(NOTE | {"confirm": True})
    run = space.play(note_calls("a", "b c"), *note_calls("d"), DONE).run
    assert (run.status, run.approvals[0].command) == ("paused", "sh -c 'echo $0 >> notes' a")
    assert space.cli("resume", run.run_id).code == 4
    assert space.cli("resume", run.run_id, "--approve").code == 4
    assert space.cli("resume", run.run_id, "--deny").code == 4
    assert space.cli("resume", run.run_id, "--yes").code == 0
    assert space.read("notes") == "a\nd\n"
    assert space.cli("resume", run.run_id, "--approve").code == 2


def test_a_truthy_string_from_the_ask_callback_does_not_approve(space):
    space.tasklet(NOTE | {"confirm": True})
    assert space.play(*note_calls("a"), DONE, ask=lambda request: "no").errors[0] == "denied"


def test_an_approval_holds_only_for_the_call_as_it_was_shown(space):
    space.tasklet(using=["filesystem", "shell", "task"])
    out = space.write("../out/keep", "").parent
    steps = {"write_file": {"path": "../out/n", "text": "new"}}, {"shell": "touch unseen"}, DONE
    run = space.play(*steps, variables={"OUT": out}).run
    assert space.cli("resume", run.run_id, "--deny", "--yes").code == 2
    with pytest.raises(graph_nerve.UsageError, match="deny it first"):
        graph_nerve.resume(run.run_id, approve="no", yes=True)
    space.write("../out/n", "mine")
    assert graph_nerve.resume(run.run_id, approve=True).approvals[0].command.startswith("overwrite")
    out.rename(out.with_name("gone"))
    assert graph_nerve.resume(run.run_id, approve=True).approvals[0].command == "touch unseen"
    assert not (space.folder / "unseen").exists()


@pytest.mark.usefixtures("database")
def test_an_approval_inside_a_sub_agent_is_answered_later(space):
    space.tasklet(action("book", "touch booked", confirm=True), file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"))
    paused = space.play({"ask": "Book."}, {"book": ""}, DONE, DONE, run_id="r").run
    assert paused.approvals[0].command == "touch booked"
    assert space.cli("resume", "r", "--approve").code == 0
    assert (space.folder / "booked").exists()


@pytest.mark.parametrize(("using", "name"), [(["shell", "task"], "shell"), (["task"], "run")])
def test_the_shell_needs_approval_under_any_name(space, using, name):
    space.tasklet(action("run", alias="shell.shell"), using=using)
    run = space.play({name: "echo a | tr a b > out"}, DONE).run
    assert (run.status, run.approvals[0].command) == ("paused", "echo a | tr a b > out")
    assert space.cli("resume", run.run_id, "--approve").code == 0
    assert space.read("out") == "b\n"


def test_sub_agents_run_together_and_wait_for_their_own_approvals(space):
    space.tasklet(action("ask", tasklet="child.yml", parallel=True), using=["task"])
    note = action("note", "sh -c 'echo $0 >> notes; echo $0' $STDIN", confirm=True)
    space.script({"note": None}, DONE, file="own.yml")
    space.tasklet(note, file="child.yml", generator="replay://own.yml")
    run = space.play([{"ask": name} for name in "abc"], DONE).run
    assert [one.command[-1] for one in run.approvals] == [*"abc"]
    graph_nerve.resume(run, approve=True, call=run.approvals[2].key)
    with pytest.raises(graph_nerve.UsageError, match="not between steps"):
        graph_nerve.edit(run, goal="Another.")
    graph_nerve.resume(run, approve=False)
    run = graph_nerve.resume(run, approve=True)
    assert (run.status, run.steps, space.read("notes")) == ("complete", 8, "c\nb\n")


@pytest.mark.usefixtures("worker")
def test_several_approvals_wait_and_each_answer_reaches_its_own_call(space, database):
    tasks = {
        "each": note(for_each=["a", "b"], max_parallel=2, confirm=True),
        "other": note("c", needs=[], confirm=True),
    }
    run = play_stages(space, tasks).run
    assert [one.key for one in run.approvals] == ["1[1]", "1[2]", "2"]
    assert "no call '7'" in space.cli("resume", run.run_id, "--approve", "--call", "7").err
    printed = space.cli("resume", run.run_id, "--approve", "--call", "1[2]")
    assert (printed.code, notes(space), "2 calls wait" in printed.err) == (4, ["b"], True)
    assert graph_nerve.resume(run, approve=False).approvals[0].key == "2"
    run = graph_nerve.resume(run, approve=True)
    assert (run.status, run.approvals, notes(space)) == ("impossible", [], ["b", "c"])


@pytest.mark.usefixtures("worker")
def test_a_denial_holds_if_the_next_question_is_interrupted(space):
    def ask(request):
        if request.key == "1[2]":
            raise KeyboardInterrupt
        return False

    tasks = {"each": note(for_each=["a", "b"], max_parallel=2, confirm=True)}
    with pytest.raises(KeyboardInterrupt):
        play_stages(space, tasks, options={"ask": ask, "run_id": "w"})
    assert (graph_nerve.resume("w", yes=True).status, notes(space)) == ("impossible", ["b"])


def test_an_approval_and_a_denial_name_their_action(space):
    space.tasklet(action("say", "echo", "x", confirm=True))
    space.play({"say": "a"}, {"say": "b"}, DONE, run_id="r")
    assert "\n[1] approved: say\n[1] say(" in space.cli("resume", "r", "--approve").err
    assert "\n[2] denied: say\n" in space.cli("resume", "r", "--deny").err
    assert "\n[1] approved: say\n" in space.cli("show", "r").out
