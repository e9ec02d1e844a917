"""A chat in tmux, which wraps its rows anew when its window is resized."""

import shlex
import subprocess
import tempfile
import time

import pytest

from tests.live.servers import program
from tests.support import COMMAND, until
from tests.support.server import stalling

pytestmark = pytest.mark.live


@pytest.fixture
def tmux():
    """Runs commands on a tmux server of the test's own."""
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        start = [program("tmux"), "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]

        def run(*words):
            return subprocess.check_output([*start, *map(str, words)], text=True)

        yield run
        run("kill-server")


@pytest.mark.parametrize("finished", [0, 300])
def test_a_resize_in_mid_stream_repeats_no_row(space, server, tmux, finished):
    space.tasklet(using=[])
    words = [f"word{n:03}" for n in range(600)]
    blocks = [" ".join(words[n : n + 100]) + "\n\n" for n in range(0, finished, 100)]
    server.script(stalling(*blocks, " ".join(words[finished:])))
    chat = [*COMMAND, "chat", "task.yml", "-G", server.generator(), "-P", "Talk."]
    tmux("new-session", "-d", "-x", 100, "-y", 30, f"unset COLUMNS LINES; {shlex.join(chat)}")

    def screen():
        return tmux("capture-pane", "-p", "-J", "-S", "-")

    until(lambda: words[-1] in screen(), 90)
    for columns, rows in ((60, 30), (120, 14), (70, 40), (40, 24), (100, 30)):
        tmux("resize-window", "-x", columns, "-y", rows)
        time.sleep(0.5)
    tmux("send-keys", "C-c")
    until(lambda: "/continue" in screen())
    assert [one for one in screen().split() if one.startswith("word")] == words
    assert "waiting for the model" not in screen()
