"""Loading tasklets: the spellings and encodings that are accepted, variables, and errors."""

import time
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve import TaskletError, load
from graph_nerve.core.settings import parse_duration
from graph_nerve.spec import document
from tests.support import DONE, action

CLEAN = """\
system_prompt: Café helper
prompt: Do it
using: [task]
tool_box:
  - name: Tools
    tools:
      - name: greet
        example_payload: world
        tool: echo "hello there"
"""
HEAD = "system_prompt: x\ntool_box:\n- tools:\n  - name: a\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"# A title\n---\n\n{CLEAN}\n\n".encode(),
        CLEAN.replace("tool_box", "functions").replace("tools:", "actions:").encode(),
        CLEAN.replace("system_prompt", "System-Prompt").replace("[task]", "Task").encode(),
    ],
)
def test_encoding_line_endings_and_key_spelling_do_not_change_a_tasklet(space, saved):
    clean = load(space.write("task.yml", CLEAN))
    assert load(space.write("task.yml", saved)) == clean
    assert clean.actions[0].tool == ("echo", "hello there")


@pytest.mark.parametrize(
    ("text", "line", "cure"),
    [
        ("", 1, "start with 'system_prompt"),
        ("prompt: x\n", 1, "add 'system_prompt: ...'"),
        ("system_prompt: x\nusing:\n- task\n- memroy\n", 4, "did you mean 'memory'"),
        ("system_prompt: x\ntimeout: soon\n", 2, "like 30s"),
        ("system_prompt: x\nguidance:\n- Note: be brief\n", 3, "put it in quotes"),
        ("system_prompt: x\nprompt: a\nprompt: b\n", 3, "also on line 2"),
        ("```yaml\nsystem_prompt: x\n```\n", 1, "remove the ``` lines"),
        ("system_prompt: x\nusing:\n\t- task\n", 3, "not tabs"),
        ("system_prompt: x\nprompt: 'open\nusing: []\n", 2, "close the quote"),
        (b"system_prompt: x\nprompt: caf\xe9 noir\n", 2, "UTF-8"),
        (HEAD + "    tool: echo 'open\n", 5, "no closing quotation"),
        (HEAD + "    tool: echo $ATTRIBUTES.nope\n", 5, "not in 'args'"),
        (HEAD + "    complete_task: maybe\n", 5, "true or false"),
        (HEAD + "    confrim: true\n", 5, "did you mean 'confirm'"),
        (HEAD + "    env: {A=B: c}\n", 5, "letters, digits"),
        (HEAD + '    tool: "a\\0"\n', 5, "NUL"),
        (HEAD + "output: {pattern: (}\n", 5, "not a JSON Schema"),
        (HEAD + "output: {$defs: {a: {$ref: '#/$defs/a'}}}\n", 5, "can't follow"),
        (HEAD + "  - name: a\n", 5, "two actions named 'a'"),
        (HEAD + "  - name: has space\n", 5, "letters, digits"),
        (HEAD + "functions: []\n", 5, "keep one"),
        (HEAD + "    tool: echo $KEY||abc\nsecrets: [KEY]\n", 6, "remove the default"),
    ],
)
def test_an_error_in_a_tasklet_gives_the_file_the_line_and_the_fix(space, text, line, cure):
    space.write("bad.yml", text)
    printed = space.cli("run", "bad.yml")
    assert printed.code == 2
    assert f"bad.yml:{line}: " in printed.err
    assert cure in printed.err


def test_an_unknown_key_is_a_warning_with_the_likely_key(space):
    [warning] = load(space.write("t.yml", HEAD + "    decription: b\n")).warnings
    assert "t.yml:5: unknown key 'decription': did you mean 'description'?" in warning


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("system_prompt: " + "x" * 1_000_001, "larger than 1 MB"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "expands",
        ),
        ("a: &a [*a]", "expands"),
        ("a: " + "[" * 100_000, "nested"),
    ],
    ids=["large", "aliases", "cycle", "deep"],
)
def test_yaml_that_is_too_large_or_too_deep_is_refused_quickly(space, text, cause):
    path, started = space.write("t.yml", text), time.process_time()
    with pytest.raises(TaskletError, match=cause):
        load(path)
    assert time.process_time() - started < 1


def test_scalars_stay_as_written_and_anchors_merge(space):
    text = "    args: &shared {mode: 010, on: no, version: 1.10}\n    example_payload: {n: 1}\n"
    text += "  - name: b\n    args: {<<: *shared, mode: x}\n"
    first, second = load(space.write("t.yml", HEAD + text)).actions
    assert first.examples == {"payload": '{"n": 1}', "mode": "010", "on": "no", "version": "1.10"}
    assert second.examples == first.examples | {"mode": "x", "payload": ""}


def test_a_tasklet_is_frozen(space):
    with pytest.raises(ValueError, match="frozen"):
        load(space.tasklet()).prompt = "other"


def test_a_tasklet_is_found_by_file_folder_or_name(space, monkeypatch):
    monkeypatch.setenv("HOME", str(space.folder / "me"))
    space.tasklet(file="me/.nerve/tasklets/mine/task.yml")
    space.tasklet(file="folder/task.yaml")
    names = ["mine", "folder", "demo", "ssh_agent"]
    assert [load(name).name for name in names] == names
    with pytest.raises(TaskletError, match="did you mean 'ssh_agent'"):
        load("ssh-agent")


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("2m", 120), ("1h30m", 5400), ("500ms", 0.5), (7, 7)]
)
def test_a_timeout_is_read_as_seconds_or_with_units(space, text, seconds):
    assert load(space.tasklet(timeout=text)).timeout == seconds


@pytest.mark.parametrize(
    ("prompt", "goal"),
    [
        ("$A and $a", "$B and $B"),
        ("$A||no $NONE||me@host:22/x.y next", "$B me@host:22/x.y next"),
        ("'$NONE||x' costs $5, $$A", "'x' costs $5, $A"),
        ("$FROM_ENV", "env"),
    ],
)
def test_variables_are_filled_in_once(space, monkeypatch, prompt, goal):
    monkeypatch.setenv("A", "loses to -D")
    monkeypatch.setenv("FROM_ENV", "env")
    space.tasklet(prompt=prompt, system_prompt="Keep $THIS")
    played = space.play(DONE, variables={"A": "$B"})
    assert played.run.goal == goal
    assert "Keep $THIS" in played.requests[0].system


def test_every_missing_variable_is_named_before_anything_runs(space):
    space.tasklet(action("a", "echo $TWO"), prompt="$ONE")
    printed = space.cli("task.yml", "-G", space.script(DONE))
    assert printed.code == 2
    assert "$ONE, $TWO" in printed.err
    assert space.cli("runs", "--json").json == []


KEYS = st.sampled_from(
    ["system_prompt", "using", "tool_box", "tools", "name", "tool", "args", "timeout", "limits"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def test_any_document_loads_or_is_explained(space):
    @given(VALUES.map(yaml.safe_dump) | st.text("a:-[]{}&*!|>'\"#<? \n\t", max_size=30))
    def check(text):
        try:
            assert load(space.write("t.yml", text.encode())).folder == space.folder
        except TaskletError as error:
            assert "t.yml:" in str(error)

    check()


@given(
    st.dictionaries(
        st.text(max_size=5).filter(lambda key: key != "<<"),
        st.text().filter(lambda text: "\0" not in text),
        max_size=4,
    )
)
def test_any_text_written_as_yaml_is_parsed_back_unchanged(mapping):
    assert document.parse(yaml.safe_dump(mapping), "t") == mapping


@given(st.integers(0, 99), st.integers(0, 99), st.text("0123456789hms. -", max_size=8))
def test_durations_add_up_or_are_refused(hours, seconds, noise):
    assert parse_duration(f"{hours}h{seconds}s") == hours * 3600 + seconds
    with suppress(ValueError):
        assert parse_duration(noise) >= 0


def test_loads_reads_a_tasklet_from_text_and_gives_the_line_of_an_error(space):
    tasklet = graph_nerve.loads("\n    system_prompt: Hi\n    prompt: Go\n")
    assert space.play(DONE, tasklet=tasklet).run.tasklet == "tasklet"
    with pytest.raises(graph_nerve.TaskletError, match="<text>:2: "):
        graph_nerve.loads("system_prompt: Hi\nusing: [nope]")
