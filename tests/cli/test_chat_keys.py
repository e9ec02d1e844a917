"""What is typed at a chat during a turn or at an approval, through a real pseudo-terminal."""

import signal
import time

import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from graph_nerve.runs.conversation import find_latest_chat, open_conversation
from graph_nerve.runs.options import Options, new_config
from graph_nerve.runs.start import start
from tests.support import WAIT, action, until
from tests.support.server import stalling

CTRL_C = "\x03"


def answer(chat, line):
    before = chat.wait(lambda text: text.endswith("[y/N]"))
    chat.process.send(f"{line}\r")
    chat.wait(lambda text: text != before)


def test_lines_typed_during_a_turn_reach_the_model_and_answer_no_approval(space, server, terminal):
    """As reported against Roo Code, where a queued message approved or denied the next call,
    and against Claude Code, where the keys of a half-typed one did."""
    wait, make = action("wait", ["sh", "-c", WAIT]), action("make", "touch made", confirm=True)
    space.tasklet(wait, make, using=[])
    server.script([{"wait": {}}, {"make": {}}], stalling("One.\n\nTwo: __init__.py\n\nThr"), "Ok.")
    chat = terminal("chat", "task.yml", "-G", server.generator())
    chat.type("Go.\ry")  # Both lines reach the editor in one read.
    chat.wait("running wait")
    chat.process.send("y\r/model\r/plan\r\x1b[200~Use\rtabs\x1b[201~x\x7f.\rand hurr")
    assert "queued: Use tabs." in chat.wait("> and hurr")
    space.write("open", "")
    chat.wait("until you have finished typing")
    time.sleep(1.2)
    chat.process.send("y\r")
    chat.wait("Allow it?")
    assert len(server.requests) == 1
    answer(chat, "n")
    screen = chat.wait("Thr")
    assert "There is no plan." in screen and "The model is" not in screen
    assert server.requests[0].last == "y" and server.requests[1].last == "y\nUse\ntabs.\nand hurry"
    assert not (space.folder / "made").exists()

    chat.process.send("too late\r")
    chat.wait("queued: too late")
    chat.process.send(CTRL_C)
    chat.wait(lambda text: text.endswith("> /model\n  too late"))
    chat.process.send(CTRL_C)
    chat.type("Take option two.")
    assert chat.wait("Ok.").count("One.\n\nTwo: __init__.py\n\nThr\n") == 1
    assert "One.\n\nTwo: __init__.py\n\nThr\n\n(I was stopped here.)" in server.requests[2].text


def test_an_approval_takes_commands_and_says_what_it_covers(space, terminal):
    space.tasklet(using=["filesystem", "shell"])
    writes = [{"write_file": {"path": name, "text": "x"}} for name in "ab"]
    commands = [{"shell": one} for one in ("echo -n one two", "echo three", "echo a && touch c")]
    script = space.script(writes + commands, "Done.")
    chat = terminal("chat", "task.yml", "-G", script, "-P", "!touch no", "--run-id", "r")
    answer(chat, "/exit")
    assert chat.exit_code() == 0 and not (space.folder / "no").exists()

    chat = terminal("chat", "--continue")
    screen = chat.wait("Allow it?")
    assert "a: for the rest of the run, all edits in" in screen and "/continue" not in screen
    for line in ("/continue", "a", "w ls", "w echo", "not that"):
        answer(chat, line)
    screen = chat.wait("Done.")
    assert "start with `echo -n one`; w WORDS" in screen and "answer again" in screen
    assert screen.count("wants to run") == 3 and screen.count("denied: shell") == 1
    assert "an earlier answer covers plain commands that start with `echo`" in screen
    assert space.read("b") == "x" and not (space.folder / "c").exists()


def test_the_users_own_commands_go_with_the_next_message(space, server, terminal):
    space.tasklet(using=[], secrets=["PIN"])
    server.streams = True
    server.script("First.\n\nSecond.\n\nThird.", "Fine.")
    chat = terminal("chat", "task.yml", "-G", server.generator(), "-D", "PIN=4711x", "--read-only")
    chat.type("!printf a%s 4711x | tee page.html; exit 3")
    assert "\na4711x\nexit code 3" in chat.wait("exit code 3")
    chat.type("!echo sl''ow; sleep 60")
    chat.wait("slow")
    chat.process.send(CTRL_C)
    chat.type("!cat page.html")
    chat.wait("exit code 0")
    assert server.requests == []
    chat.type("Why?")
    chat.type("And?")
    assert (
        chat.wait("Fine.").count("> Why?\nFirst.\n\nSecond.\n\nThird.\nno actions ran\n\n> And?")
        == 1
    )
    told = server.requests[0].last
    assert "a[secret PIN]\n[exit code 3]\n$ cat page.html\n" in told and "slow" not in told
    assert server.requests[1].last == "And?"


def test_continue_finds_the_chat_that_was_last_used_in_this_folder(space, database):
    def talk(run_id, file=None, **options):
        given = Options.of({"generator": script, **options})
        with open_conversation(file and graph_nerve.load(file), run_id, given) as conversation:
            conversation.send("Hi.")

    script, task, other = space.script("A.", "B."), space.tasklet(), space.tasklet(file="b.yml")
    with pytest.raises(graph_nerve.UsageError, match="there is no chat in"):
        find_latest_chat(None)
    talk("old", task)
    talk("new", other)
    talk("old")
    talk("elsewhere", task, working_folder=space.write("sub/x", "").parent)
    given = Options.of({"generator": script})  # A served chat is untrusted.
    served = new_config(graph_nerve.load(task), "Hi.", given).model_copy(update={"is_chat": True})
    start(served, "served", given)
    assert (find_latest_chat(None), find_latest_chat("b")) == ("old", "new")


def test_diff_and_undo_take_back_an_edit_and_the_model_is_told(space, server, terminal):
    space.tasklet(using=["filesystem"])
    server.script({"write_file": {"path": "new.txt", "text": "first\n"}}, "Written.", "Noted.")
    chat = terminal("chat", "task.yml", "-G", server.generator(), "--yes", "-P", "Write.")
    chat.wait("Written.")
    chat.type("/diff")
    assert "+++ b/new.txt" in chat.wait("Only the file actions are covered")
    chat.type("/undo")
    chat.wait("removed new.txt")
    chat.type("Again?")
    chat.wait("Noted.")
    assert not (space.folder / "new.txt").exists()
    assert server.requests[-1].last.startswith("[The user has undone")
    assert "undone" not in server.requests[1].text
    chat.type("!true")
    chat.type("/exit")
    assert chat.exit_code() == 0 and "this chat: the output of your ! commands" in chat.text
    screen = terminal("chat", "--continue").at_prompt()
    assert "Reopened run " in screen and "Written.\nyou undid changes: removed new.txt" in screen


def test_a_queued_line_and_a_commands_output_outlast_a_crash(space, server, terminal):
    space.tasklet(action("wait", ["sh", "-c", WAIT]), using=[])
    server.script([{"wait": {}}], "Ok.")
    chat = terminal("chat", "task.yml", "-G", server.generator(), "--run-id", "r", "-P", "Go.")
    chat.wait("running wait")
    chat.process.send("Use tabs.\r")
    until(lambda: list(data_folder("files").glob("r/unsent.json")))
    chat.process.kill(signal.SIGKILL)
    chat.exit_code()
    chat = terminal("chat", "--resume", "r")
    chat.wait("> Use tabs.")
    chat.process.send("\x15")
    chat.type("!echo forty$((1+1))")
    chat.type("/exit")
    assert chat.exit_code() == 0
    terminal("chat", "--resume", "r", "-P", "And?").wait("Ok.")
    assert "forty2" in server.requests[-1].text
