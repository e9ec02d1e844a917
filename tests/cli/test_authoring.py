"""The commands for writing tasklets: `check`, `new` and `schema`."""

import json
import re

import jsonschema
import pytest
import yaml

from graph_nerve.core.text import count_tokens
from graph_nerve.spec.locate import SHIPPED
from tests.support import DONE, action

MANY_PROBLEMS = """\
system_prompt: Uses $NOTHING
prompt: Check $HOST on $PORT||22
using: [task, shel]
generator: olama://x
tool_box:
- tools:
  - name: a
    decription: b
    timeout: soon
    tool: echo $ATTRIBUTES.nope
  - name: b
    alias: shell.run
  - name: c
    judge: missing.yml
  - name: d
    args: {n: {type: integer, default: many}}
    python: tools.py:f
output: {type: objekt}
mcp: {s: {tools: [a]}}
"""


def test_check_lists_every_problem_and_the_variables(space):
    space.write("t.yml", MANY_PROBLEMS)
    printed = space.cli("check", "t.yml")
    assert printed.code == 2
    errors = [line for line in printed.out.splitlines() if line.startswith("error: t.yml:")]
    assert sorted(int(line.split(":")[2]) for line in errors) == [
        3,
        4,
        9,
        10,
        12,
        14,
        16,
        17,
        18,
        19,
    ]
    assert "warning: t.yml:8: " in printed.out
    assert "needs $HOST\n" in printed.out
    assert "$PORT (default 22)" in printed.out


def test_strict_makes_a_warning_an_error(space):
    space.tasklet(author="me")
    assert [space.cli("check", "task.yml", *flag).code for flag in ([], ["--strict"])] == [0, 2]


@pytest.mark.parametrize("words", [["check", "old"], ["run", "old/agent.yml"], ["demo", "-R", "x"]])
def test_nerve_1_is_refused_with_the_way_on(space, words):
    space.write("old/agent.yml", {"agent": "You help.", "task": "Do it."})
    printed = space.cli(*words)
    said = "not supported" if "-R" in words else "graph-nerve import old"
    assert (printed.code, said in printed.out + printed.err) == (2, True)


def test_new_writes_a_tasklet_that_runs_and_overwrites_nothing(space):
    assert space.cli("new", "mine").code == 0
    assert space.cli("check", "--strict", "mine").code == 0
    assert space.play({"count_lines": "task.yml"}, DONE, tasklet="mine").errors == [None, None]
    assert space.cli("new", "mine").code == 2


def test_the_schema_accepts_every_shipped_file_and_rejects_a_misspelt_key(space):
    schema = space.cli("schema").json
    files = list(SHIPPED.glob("*/*.yml"))
    for file in files:
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    assert space.cli("check", *files).code == 0
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"system_prompt": "x", "promt": "y"}, schema)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            {"prompt": "Help ${TEAM}."},
            "${TEAM} is not a variable, so it stays as it is: write $TEAM",
        ),
        ({"prompt": "Help {{ team }}."}, "write $team"),
        ({"env": {"A": "%TEAM%"}}, "write $TEAM"),
        ({"system_prompt": "You help $TEAM."}, "use $TEAM in 'prompt'"),
        ({"guidance": ["Obey {TEAM}."]}, "use $TEAM in 'prompt'"),
        ({"tool_box": [{"tools": [action("a", "ls ${FOLDER}")]}]}, "write $FOLDER"),
        ({"tool_box": [{"tools": [action("a", cwd="x")]}]}, "'cwd' does nothing"),
    ],
)
def test_check_warns_of_what_is_never_filled_in(space, keys, said):
    space.tasklet(**keys)
    printed = space.cli("check", "--strict", "task.yml")
    assert printed.code == 2 and said in printed.out and "task.yml:" in printed.out


def test_check_leaves_prices_code_and_other_programs_variables_alone(space):
    space.tasklet(
        action("a", "sh -c 'echo $${HOME} ${1}'"),
        action("b", "echo --format {{json}}"),
        system_prompt='It costs $5. Use `$PATH`. Reply {"a": 1}, 100% or 50%.',
        prompt="Explain $${NAME}.",
    )
    assert space.cli("check", "--strict", "task.yml").code == 0


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"max_steps": 3}, "'limits'"),
        ({"limits": {"max_tokens": 3}}, "'tokens'"),
        ({"permissions": ["read"]}, "use 'sandbox'"),
        ({"tool_box": [{"tools": [action("a", requires_approval=True)]}]}, "use 'confirm'"),
        ({"tool_box": [{"tools": [action("a", enabled=False)]}]}, "use 'hidden'"),
    ],
)
def test_a_key_that_only_looks_like_a_guard_fails_check_and_a_run(space, keys, cure):
    space.tasklet(**keys)
    printed = space.cli("check", "task.yml")
    assert printed.code == 2 and "restricts nothing" in printed.out and cure in printed.out
    printed = space.cli("run", "task.yml", "-G", space.script(DONE))
    assert printed.code == 2 and cure in printed.err


def sizes_in(printed):
    total, parts = re.search(
        r"about ([\d,]+) tokens before the task: ([^;\n]*)", printed.out
    ).groups()
    listed = (part.rpartition(" ") for part in parts.split(", "))
    sizes = {part: int(size.replace(",", "")) for part, _, size in listed}
    assert sum(sizes.values()) == int(total.replace(",", ""))
    return sizes


@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ({"using": [], "ends_on": "text"}, set()),
        ({}, {"memory", "goal", "planning", "task", "time", "read_output"}),
        (
            {"using": ["filesystem", "image", "task"]},
            {"filesystem", "image", "task", "read_output"},
        ),
    ],
)
def test_check_tells_the_size_of_a_request_by_part(space, keys, parts):
    space.tasklet(action("greet", "echo $WHO", args={"name": "Ann"}), **keys)
    assert sizes_in(space.cli("check", "task.yml")).keys() == {
        "system prompt",
        "own actions",
        *parts,
    }


def test_the_size_is_that_of_the_request_that_a_run_sends(space):
    space.tasklet(action("greet", args={"name": "Ann"}), action("link", hidden=True))
    [request] = space.play(DONE).requests
    sent = sum(map(count_tokens, [request.system, *map(json.dumps, request.tools)]))
    assert sum(sizes_in(space.cli("check", "task.yml")).values()) == sent


def test_the_size_leaves_out_what_only_code_could_tell(space):
    space.write("own.py", "open('ran', 'w')\ndef work(): ...")
    space.tasklet(
        action("work", python="own.py:work"), mcp={"s": {"command": "touch", "args": ["ran"]}}
    )
    printed = space.cli("check", "task.yml")
    assert "own actions" not in sizes_in(printed)
    assert "MCP and Python actions are not counted" in printed.out
    assert not (space.folder / "ran").exists()
