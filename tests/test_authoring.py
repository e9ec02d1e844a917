"""The commands for writing tasklets: `check`, `new` and `schema`."""

import jsonschema
import pytest
import yaml

from graph_nerve.spec.locate import SHIPPED
from tests.support import DONE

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
    space.tasklet(promt="x")
    assert [space.cli("check", "task.yml", *flag).code for flag in ([], ["--strict"])] == [0, 2]


@pytest.mark.parametrize("words", [["check", "old"], ["run", "old/agent.yml"], ["demo", "-R", "x"]])
def test_nerve_1_is_said_to_be_unsupported(space, words):
    space.write("old/agent.yml", {"agent": "You help.", "task": "Do it."})
    printed = space.cli(*words)
    assert (printed.code, "not supported" in printed.out + printed.err) == (2, True)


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
