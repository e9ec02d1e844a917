"""Actions that are Python functions, declared with `python: file.py:name`."""

import base64

import pytest
from langchain_core.tools import tool

from tests.support import DONE, PNG, action, is_gone, until

TOOLS = '''
import os, time
from pathlib import Path
from langchain_core.tools import tool
from sibling import FACTOR

def scale(number: int, label: str = "x") -> dict:
    """Scales a number.

    Args:
        number: What to scale.
    """
    print("noise")
    return {label: number * FACTOR, "key": os.environ.get("OPENAI_API_KEY")}

@tool
async def shout(text: str) -> str:
    """Shouts."""
    return text.upper()

def hang():
    Path("pid").write_text(str(os.getpid()))
    time.sleep(60)

def fail(hard: bool):
    os._exit(9) if hard else 1 / 0
'''


def test_python_actions_get_timeouts_approvals_and_no_keys_as_commands_do(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-tools")
    space.write("tools.py", TOOLS)
    space.write("sibling.py", "FACTOR = 3")
    space.tasklet(
        {"name": "scale", "python": "tools.py:scale"},
        action("loud", python="tools.py:shout", confirm=True),
        action("hang", python="tools.py:hang", timeout="500ms"),
        action("fail", python="tools.py:fail"),
    )
    steps = (
        {"scale": 2},
        {"hang": None},
        {"loud": "a"},
        {"loud": "b"},
        {"fail": False},
        {"fail": True},
    )
    played = space.play(*steps, DONE, ask=lambda request: '"b"' in request.command)
    functions = [tool["function"] for tool in played.requests[0].tools]
    [function] = [one for one in functions if one["name"] == "scale"]
    assert function["description"] == "Scales a number."
    assert function["parameters"]["properties"]["number"]["description"] == "What to scale."
    assert played.errors == [None, "timeout", "denied", None, "failed", "failed", None]
    assert (played.outputs[0], played.outputs[3]) == ('{"x": 6, "key": null}', "B")
    assert "ZeroDivisionError" in played.outputs[4]
    assert until(lambda: is_gone(space.read("pid")))


def test_a_file_that_fails_to_import_is_named_with_its_line(space):
    space.write("tools.py", "open('ran', 'w')\nimport missing_package\ndef f(): ...\n")
    space.tasklet(action("f", python="tools.py:f"))
    assert space.cli("check", "task.yml").code == 0
    assert not (space.folder / "ran").exists()
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert printed.code == 2
    assert "tools.py:2: ModuleNotFoundError" in printed.err


FLOOD = """
import os, sys, tracemalloc

def talk() -> int:
    for _ in range(100):
        print("x" * 1_000_000)
    return os.fstat(1).st_size

def give() -> str:
    text = "<" + "é" * 30_000_000 + ">"
    tracemalloc.start()
    return text

def peak() -> int:
    return tracemalloc.get_traced_memory()[1]

def die():
    print("x" * 1_000_000, "last words", sep="\\n", flush=True)
    os._exit(1)

def draw() -> str:
    return open("picture").read()
"""


def test_what_a_function_prints_or_returns_takes_bounded_room(space):
    space.write("tools.py", FLOOD)
    space.write("picture", base64.b64encode(PNG + bytes(2_000_000)))
    names = ["talk", "give", "peak", "die"]
    actions = [action(name, python=f"tools.py:{name}") for name in names]
    space.tasklet(*actions, action("draw", python="tools.py:draw", mime_type="image/png"))
    played = space.play(*({name: {}} for name in [*names, "draw"]), DONE)
    on_disk, given, peak, died = played.outputs[:4]
    assert int(on_disk) < 100_000 and int(peak) < 20_000_000
    assert given.startswith("<é") and given.endswith("é>")
    assert died.endswith("(last words)")
    assert played.of("action_finished")[4].pictures


def test_the_tools_argument_adds_actions_or_replaces_them_by_name(space):
    @tool
    def add(a: int, b: int) -> int:
        """Adds."""
        return a + b

    def finish(text: str) -> str:
        """Shouts."""
        return text.upper()

    def broken() -> str:
        raise RuntimeError("no luck")

    space.tasklet(action("finish", "false", complete_task=True))
    steps = {"add": {"a": 1, "b": 2}}, {"add": {"a": "x", "b": 2}}, {"broken": None}
    played = space.play(*steps, {"finish": "hi"}, tools=[add, finish, broken])
    assert played.errors == [None, "invalid", "failed", None]
    assert (played.outputs[0], played.run.result) == ("3", "HI")


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("chêne\nash".encode(), "chêne\nash"),
        (bytearray(b"oak"), "oak"),
        (PNG, f"[binary data, {len(PNG)} bytes, which can't be shown]"),
    ],
)
def test_bytes_reach_the_model_as_text_or_as_their_size(space, data, shown):
    def read() -> bytes:
        return data

    async def fetch() -> bytes:
        return data

    space.tasklet()
    played = space.play({"read": {}}, {"fetch": {}}, DONE, tools=[read, fetch])
    assert played.outputs[:2] == [shown, shown]
