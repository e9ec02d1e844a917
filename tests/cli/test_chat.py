"""`chat`, through a real pseudo-terminal."""

import json
import signal

from graph_nerve.machine.home import data_folder
from tests.support import action, is_gone, until
from tests.support.server import Raw, error

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


def test_a_chat_has_editing_markdown_approvals_questions_and_commands(space, server, terminal):
    make = action("make", "touch", "x", confirm=True)
    space.tasklet(make, using=["*", "user"], secrets=["PIN"])
    server.script(
        "**Hello**, <b>Ann</b>. \x1b[2J&#x202e;\n\n- [docs](http://example.test/a)",
        "Two lines.",
        "Once more.",
        {"save_memory": {"key": "city", "text": "Oslo"}},
        {"ask_user": {"question": "Which name?"}},
        {"make": {"payload": "made"}},
        error(401, "no"),
    )
    chat = terminal(
        "chat", "task.yml", "-G", server.generator(), "-D", "PIN=4711x", "--run-id", "r"
    )
    chat.type("I am Anx\x7fn, 4711x")
    screen = chat.wait("example.test/a")
    assert "Hello, <b>Ann</b>. \\x1b[2J&#x202e;" in screen and "• docs" in screen
    assert server.requests[0].last.endswith("I am Ann, [secret PIN]")
    chat.type("\x1b[200~one\rtwo\x1b[201~")
    chat.wait("Two lines.")
    chat.type(UP)
    chat.wait("Once more.")
    assert [r.last.endswith("one\ntwo") for r in server.requests[1:]] == [True, True]

    chat.type("/etc/hosts is a path")
    chat.wait("Your answer:")
    chat.process.send("made\r")
    chat.wait("Allow it?")
    chat.process.send("y\r")
    chat.wait("refused the key")
    assert (space.folder / "made").exists()

    other = space.script("From the other model.")
    space.write("notes.txt", "gate 7")
    for command, shown in {
        "/memory": "city: Oslo",
        "/plan": "There is no plan.",
        "/cost": "6 steps",
        "/modle": "did you mean '/model'",
        "/model nonsense": "is not a generator",
        f"/model {other}": "The model is replay://",
        "/attach notes.txt": "will go with your next message",
        "Read it.": "From the other model.",
    }.items():
        chat.type(command)
        chat.wait(shown)
    chat.at_prompt()
    chat.process.send(CTRL_D)
    assert chat.exit_code() == 0 and "chat --resume r" in chat.text
    assert "gate 7" in space.cli("show", "r", "--step", 7).out
    assert "4711x" not in (data_folder() / "chat-history").read_text()


def test_a_reply_is_markdown_while_it_streams_and_ctrl_c_stops_only_the_turn(
    space, server, terminal
):
    pieces = [{"choices": [{"delta": {"content": text}}]} for text in ["**bold** ", *["on "] * 99]]
    stream = "".join(f"data: {json.dumps(piece)}\n\n" for piece in pieces)
    hang = action("hang", "sh -c 'echo $$$$ > pid; exec sleep 60'")
    space.tasklet(hang, action("mark", "touch marked"))
    slow = Raw(200, stream, {"Content-Type": "text/event-stream"}, seconds_per_byte=0.01)
    server.script(slow, [{"hang": {}}, {"mark": {}}], "Still here.")
    chat = terminal("chat", "task.yml", "-G", server.generator(), "-P", "Talk.")
    assert "**" not in chat.wait("bold on")
    chat.process.send(CTRL_C)
    chat.type("/continue")
    pid = until(lambda: (space.folder / "pid").exists() and space.read("pid"))
    chat.process.send(CTRL_C)
    chat.at_prompt()
    chat.process.send(f"half a line{CTRL_C}")
    chat.wait("half a line\n")
    chat.type("Never mind.")
    chat.wait("Still here.")
    assert is_gone(pid) and not (space.folder / "marked").exists()
    assert "half a line" not in server.requests[-1].text
    chat.at_prompt()
    chat.process.kill(signal.SIGTERM)
    assert chat.exit_code() == 143


def test_a_killed_chat_is_reopened_where_it_was(space, terminal):
    space.tasklet(action("make", "sh -c 'echo x >> made'", confirm=True))
    script = space.script("First answer.", {"make": ""}, "Made it.")
    chat = terminal("chat", "task.yml", "-G", script, "--run-id", "r", "-P", "Hello")
    chat.type("Make it.")
    chat.wait("Allow it?")
    chat.process.kill(signal.SIGKILL)
    chat.process.wait()

    chat = terminal("chat", "--resume", "r")
    assert "> Hello\nFirst answer." in chat.wait("Allow it?")
    chat.process.send("y\r")
    chat.wait("Made it.")
    chat.type("/exit")
    assert chat.exit_code() == 0 and space.read("made") == "x\n"


def test_a_python_files_process_lasts_from_turn_to_turn(space, terminal):
    space.write(
        "count.py",
        "seen = []\ndef count() -> str:\n    seen.append(1)\n    return f'n={len(seen)}'",
    )
    space.tasklet({"name": "count", "python": "count.py:count"})
    script = space.script({"count": None}, "One.", {"count": None}, "Two.")
    chat = terminal("chat", "task.yml", "-G", script, "-P", "Count.")
    chat.type("Again.")
    assert "n=2" in chat.wait("Two.")


def test_without_a_terminal_chat_names_the_commands_for_scripts(space):
    printed = space.cli("chat")
    assert printed.code == 2 and "resume -P" in printed.err
