"""What an approval shows, what `allow` lets through, and which file reads need approval."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.allow import split_plain_command
from graph_nerve.core.outcome import Verdict
from tests.support import DONE, action
from tests.test_mcp_schemas import serving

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
    assert "drop all" in space.play({"go": "drop all"}).run.approval.command


def test_an_approval_shows_variables_that_the_model_set_but_not_the_authors(space):
    go = action("go", SHOW, confirm=True, env={"Q": "$KEPT", "MODE": "quiet", "WHO": "$WHO"})
    space.tasklet(action("keep", payload="x", store_to="KEPT"), go)
    run = space.play({"keep": "drop all"}, {"go": {}}, variables={"WHO": "me"}).run
    assert run.approval.command == "Q='drop all' sh -c 'echo \"$Q\"'"


def test_an_approval_shows_what_the_model_put_in_an_mcp_servers_settings(space):
    server = serving(space, ["go"], env={"SEEN": "$STDIN"}, confirm=True)
    space.tasklet(file="child.yml", mcp={"raw": server})
    space.tasklet(action("ask", tasklet="child.yml"))
    assert (
        space.play({"ask": "drop all"}, {"go": {}}).run.approval.command == "STDIN='drop all' go {}"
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
    assert "x-role: root" in run.approval.command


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
    assert graph_nerve.resume("r").approval.command == "echo a b"
    assert graph_nerve.fork("r", step=1).approval.command == "echo a"


@pytest.mark.parametrize(
    "name", [".env", "app/.env.local", ".ssh/id_ed25519", ".aws/config", "tls/server.KEY", ".netrc"]
)
def test_reading_a_credential_file_needs_approval_unless_the_user_or_author_named_it(space, name):
    space.write(name, "s3cret")
    (space.folder / "plain.txt").symlink_to(name)
    space.tasklet(using=["task", "filesystem"], allow_paths=["."])
    for path in (name, "plain.txt"):
        assert "may hold credentials" in space.play({"read_file": path}).run.approval.command
    assert space.play({"read_file": name}, DONE, variables={"F": name}).outputs[0] == "s3cret"
    space.tasklet(using=["task", "filesystem"], allow_paths=[name])
    assert space.play({"read_file": name}, DONE).outputs[0] == "s3cret"


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "environment.md", ".env/lib/a.py"])
def test_files_that_only_resemble_credential_files_need_no_approval(space, name):
    space.write(".env/pyvenv.cfg", "")
    space.write(name, "text")
    space.tasklet(using=["task", "filesystem"])
    assert space.play({"read_file": name}, DONE).outputs[0] == "text"
