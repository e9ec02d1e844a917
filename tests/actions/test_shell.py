"""The `shell` action: it never waits for a person, and shows what a terminal would."""

import subprocess
import sys

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_nerve.machine.screen import Screen
from tests.support import DONE, action


def run(space, *commands, **keys):
    space.tasklet(using=["task", "shell"], **{"timeout": "10s"} | keys)
    return space.play(*({"shell": command} for command in commands), DONE, yes=True)


@pytest.fixture
def repository(space, monkeypatch):
    """A repository in mid-rebase, whose user has an editor and a pager that never end."""
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER"):
        monkeypatch.setenv(name, "sleep 60; :")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(space.write("config", "[user]\nname=A\nemail=a@b")))
    script = """git init -qb main; echo a >f; git add f; git commit -qm first; git branch side
        echo b >f; git commit -qam second; git checkout -q side; echo c >f; git commit -qam mine
        git rebase main; echo d >f; git add f"""
    subprocess.run(script, shell=True, capture_output=True, check=True)


def test_git_keeps_a_prepared_message_and_fails_at_once_without_one(space, repository):
    """After github.com/earendil-works/pi/issues/9936."""
    going_on = "git rebase --continue 2>&1 | tail -1; git log -1 --format=%s"
    played = run(space, going_on, "echo e >f; git commit -a", "git rebase -i HEAD~1", "$EDITOR f")
    assert played.outputs[0].endswith("refs/heads/side.\nmine")
    assert played.errors[1:4] == ["failed"] * 3
    assert "empty commit message" in played.outputs[1]


def test_pagers_and_prompts_do_not_wait(space, repository):
    asks = "printf 'protocol=https\\nhost=example.test\\n' | git credential fill"
    played = run(space, "echo hi | $PAGER", "read -p 'Sure? ' answer", "cat /dev/tty", asks)
    assert (played.outputs[0], played.errors[1:4]) == ("hi", ["failed"] * 3)


def test_a_tasklets_env_beats_the_unattended_settings(space):
    assert run(space, "echo $EDITOR", env={"EDITOR": "mine"}).outputs[0] == "mine"


def test_it_is_bash_and_the_model_is_told_that_and_its_time_limit(space):
    space.write("settings.sh", "names=(a b)")
    quick = {"name": "quick", "alias": "shell.shell", "timeout": "2s"}
    space.tasklet(quick, using=["task", "shell"], timeout="90s")
    played = space.play({"shell": "source settings.sh; echo ${names[1]}"}, DONE, yes=True)
    told = {one["function"]["name"]: one["function"] for one in played.requests[0].tools}
    assert played.outputs[0] == "b" and "/bash," in played.requests[0].system
    assert told["shell"]["description"].endswith("output. Time limit: 90 s.")
    assert told["quick"]["description"].endswith("output. Time limit: 2 s.")


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        # After github.com/yvgude/lean-ctx/issues/1140.
        (r"Merging (1/2)\rMerging (2/2)\r\033[KMerged.\n", "Merged."),
        (r"a long line\r           \rok\n", "ok"),
        (r"\033[1;31mred\033[0m\tand\r\nplain  \r\n", "red\tand\nplain  "),
        (r"a 0%%\nb 0%%\n\033[2A\033[2Ka 9%%\n\033[2Kb 9%%\n", "a 9%\nb 9%"),
        (r"\033]0;title\007\033]8;;file:///x\033\\link\033]8;;\033\\\033[?25l", "link"),
        (r"wait |\b/\b-\bdone", "wait done"),
        (r"at \0337one\0338two", "at two"),
        (r"error\033[2J\033[Hwatching", "error\nwatching"),
        (r"\033]no end\nkept \033[99999999999Zx", "no end\nkept x"),
        (r"\377\000a\303", "\ufffd\ufffda\ufffd"),
    ],
)
def test_the_model_sees_what_a_terminal_would_show_in_the_end(space, printed, shown):
    assert run(space, f"printf '{printed}'").outputs[0] == shown


def test_an_error_between_two_long_progress_bars_is_not_cut_out(space):
    bar = r"''.join(f'\r\x1b[32m{n:5} {60 * chr(35)}\x1b[0m' for n in range(10_000))"
    space.write("bars.py", f"bar = {bar}\nprint(bar, 'error: no disk', bar, sep='\\n')")
    last = f" 9999 {60 * '#'}"
    assert run(space, f"{sys.executable} bars.py").outputs[0] == f"{last}\nerror: no disk\n{last}"


def test_a_flood_keeps_its_start_and_end(space):
    played = run(
        space, "seq 1000000", "echo -n '<'; head -c 9000000 /dev/zero | tr '\\0' x; echo '>'"
    )
    assert played.outputs[0].startswith("1\n2\n") and played.outputs[0].endswith("99\n1000000")
    assert played.outputs[1].startswith("<x") and played.outputs[1].endswith("x>")


def test_store_to_gets_stdout_as_it_was_printed(space):
    space.tasklet(action("keep", alias="shell.shell", store_to="OUT"), using=["task"])
    played = space.play({"keep": r"printf 'a\rb\r\nc'; echo no >&2"}, DONE, yes=True)
    assert (played.outputs[0], played.run.variables["OUT"]) == ("b\nc\n[stderr] no", "a\rb\r\nc")


CODES = ["A", "2A", "C", "3D", "K", "1K", "2K", "J", "4G", "F", "31m", "?25l"]
PIECES = ["ab", "é", " ", "\n", "\r", "\b", "\x1b]0;t\x07", *(f"\x1b[{code}" for code in CODES)]


@given(st.lists(st.sampled_from(PIECES), max_size=25), st.integers(1, 9))
def test_the_screen_agrees_with_a_terminal_emulator_however_the_bytes_arrive(pieces, size):
    data, ours, theirs = "".join(pieces).encode(), Screen(), pyte.Screen(90, 26)
    pyte.ByteStream(theirs).feed(data.replace(b"\n", b"\r\n"))
    for start in range(0, len(data), size):
        ours.add(data[start : start + size])

    def trim(rows):
        return "\n".join(row.rstrip() for row in rows).rstrip()

    assert trim(ours.take().split("\n")) == trim(theirs.display)
