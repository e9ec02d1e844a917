"""Importing Nerve 1.x agents. The samples were written for these tests."""

import json
import re
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.importer.folder import format_yaml
from graph_nerve.spec import document
from tests.support import DONE, PNG

ODD = 'it\'s  "$HOME" `id`; * \\n'


def convert(space, agent=None, **keys):
    """Imports the folder `old` into `new`, and returns what was printed."""
    if agent or keys:
        usual = {"agent": "You help.", "task": "Do it.", "using": ["task"]}
        space.write("old/agent.yml", agent or usual | keys)
    return space.cli("import", "old", "-o", "new")


def tool(command, *arguments, name="act", **keys):
    listed = [{"name": one, "description": "A text."} for one in arguments]
    return {"name": name, "description": "Acts.", "arguments": listed, "tool": command} | keys


def play(space, *replies, **options):
    return space.play(*replies, tasklet="new", **options)


def lines_of(printed, level):
    return re.findall(rf"^{level}: old/(\S+):", printed.out, re.MULTILINE)


def test_an_agent_becomes_a_readable_tasklet_that_checks_and_runs(space):
    space.write("old/rules.md", "Be brief.\n")
    space.write("logs/a.log", "oak\nash\noak\n")
    agent = """\
        agent: |
          You read logs.
          {% include 'rules.md' %}
        task: Count {{ tree }} for $5, then call task_complete_success.
        generator: ollama/qwen3?temperature=0.2
        defaults: {log_dir: logs}
        using: [task]
        limits: {max_steps: 7, timeout: 90}
        tools:
          - name: count
            description: Counts lines.
            arguments:
              - {name: word, description: What to seek., example: oak}
            tool: grep -c {{ word }} {{ log_dir }}/a.log
    """
    assert convert(space, agent).code == 0
    expected = """\
        name: old

        generator: ollama://qwen3

        model_options:
          temperature: 0.2

        inputs:
          log_dir:
            default: logs
          tree:
            type: string

        system_prompt: |-
          You read logs.
          $file://rules.md

        prompt: Count $tree for $$5, then call task_complete.

        using: [task]

        limits:
          cost: 10
          steps: 7
          time: 90

        tool_box:
          - tools:
              - name: count
                description: Counts lines.
                args:
                  word:
                    description: What to seek.
                    example: oak
                tool: grep -c $ATTRIBUTES.word $log_dir/a.log
                cwd: $PWD
                timeout: 60
    """
    assert space.read("new/task.yml") == space.write("expected", expected).read_text()
    assert space.cli("check", "--strict", "new").code == 0
    played = play(space, {"count": {"word": "oak"}}, DONE, variables={"tree": "oak"})
    assert (played.outputs[0], played.run.status) == ("2", "complete")
    assert "Be brief." in graph_nerve.load("new").system_prompt


def test_a_value_stays_text_wherever_a_command_places_it(space):
    commands = {
        "printf %s {{ a }}": ODD,
        "printf %s {{a}}_x | cat": f"{ODD}_x",
        'printf %s "<{{ a }}>"': f"<{ODD}>",
        "printf %s '$1\\\\{{ a }}'": f"$1\\{ODD}",
        'printf %s "$(printf %s {{ a }})"': ODD,
        '# don\'t mind\nX={{ a }}\nprintf %s "$X"': ODD,
        "printf %s '[{{ a | tojson }}]'": json.dumps([ODD]),
        "printf %s 'one\\ttwo'": "one\ttwo",
        "echo unused": "unused",
        "test {{ CURRENT_YEAR }} -gt 2000 && echo later": "later",
    }
    tools = [tool(command, "a", name=f"t{n}") for n, command in enumerate(commands)]
    assert convert(space, tools=tools).code == 0
    played = play(space, [{one["name"]: {"a": ODD}} for one in tools], DONE)
    assert played.outputs[:-1] == list(commands.values())


def test_a_value_inside_another_programs_code_asks_first(space):
    printed = convert(space, tools=[tool('sh -c "echo {{ a }}"', "a")])
    assert (printed.code, "inside quotes" in printed.out) == (1, True)
    assert play(space, {"act": {"a": "x"}}, DONE).run.status == "paused"


def test_a_picture_is_delivered_and_a_failure_stays_one(space):
    space.write("dot.png", PNG)
    convert(space, tools=[tool("cat {{ file }}", "file", mime="image/png")])
    played = play(space, {"act": {"file": "dot.png"}}, {"act": {"file": "none"}}, DONE)
    assert [len(one.pictures) for one in played.of("action_finished")[:2]] == [1, 0]
    assert played.errors[:2] == [None, "failed"]


def test_variables_of_the_system_prompt_reach_the_model(space):
    agent = "You speak {{ language | default('Welsh') }}. Today is {{ CURRENT_DATE }}."
    printed = convert(space, agent=yaml.dump({"agent": agent}))
    assert (printed.code, "'task' is added" in printed.out) == (0, True)
    request = str(play(space, DONE, variables={"task": "Greet."}).requests[0])
    assert all(text in request for text in ("speak <language>", "<language> is: Welsh", "Greet."))


def test_a_workflow_hands_variables_from_actor_to_actor(space):
    flow = "name: soup\ndescription: Cooks.\nactors:\n  plan: {generator: groq/a}\n  cook:\n"
    space.write("old/workflow.yml", flow)
    keep = tool(None, "steps", name="keep", complete_task=True)
    space.write("old/plan.yml", {"agent": "You plan.", "task": "Plan {{ dish }}.", "tools": [keep]})
    say = tool("echo {{ steps }}", name="say", complete_task=True)
    space.write("old/cook/agent.yml", {"task": "Follow {{ steps }}.", "tools": [say]})
    assert convert(space).code == 0
    assert [*graph_nerve.load("new").inputs] == ["dish"]
    script = space.script({"keep": {"steps": "boil"}}, file="plan-script.yml")
    space.write("new/plan.yml", space.read("new/plan.yml").replace("groq://a", script))
    assert play(space, {"say": {}}, variables={"dish": "leek"}).run.result == "boil"


def test_python_tools_are_never_run_by_import_and_work_afterwards(space):
    code = '''\
        import typing as t
        from nerve.runtime import state

        open("ran", "w").close()

        def _finish():
            state.set_task_complete()

        def judge(answer: str) -> None:
            """Judges."""
            _finish()

        async def greet(name: t.Annotated[str, "Whom."], times: int = 1) -> str:
            """Greets."""
            return ("é" and state.get_variable("word", "hi")) * times + name
    '''
    space.write("old/tools.py", code)
    printed = convert(space, using=[])
    assert (printed.code, lines_of(printed, "todo")) == (1, ["tools.py:7", "tools.py:9"])
    assert not list(space.folder.rglob("ran"))
    assert graph_nerve.load("new").using == ()  # The model may not stand in for the judge.
    played = play(space, {"greet": {"name": "!", "times": 2}}, max_iterations=1)
    assert played.outputs == ["hihi!"]


def test_a_missing_module_is_listed_and_its_tools_are_kept(space):
    space.write("old/tools.py", "import not_installed_here\ndef look(): 'Looks.'")
    assert lines_of(convert(space, using=[]), "todo") == ["tools.py:1"]
    tasklet = graph_nerve.load("new")
    assert (tasklet.actions[0].name, tasklet.using) == ("look", ("task",))


def test_a_jail_is_listed_and_nothing_is_read_unasked(space):
    agent = """\
        task: Read.
        using: [task, filesystem, shell]
        jail:
          filesystem: ["{{ WORKING_DIR }}/a", ../b]
          shell: [a]
    """
    printed = convert(space, agent)
    assert (printed.code, lines_of(printed, "todo")) == (1, ["agent.yml:4", "agent.yml:5"])
    assert "# todo: agent.yml:4: the jail" in space.read("new/task.yml")
    tasklet = graph_nerve.load("new")
    assert tasklet.allow_paths == ("$PWD/a", "$PWD/../b")
    assert [one.name for one in tasklet.actions] == ["read_file", "list_folder_contents"]
    assert play(space, {"read_file": "old/agent.yml"}, DONE).run.status == "paused"


@pytest.mark.parametrize(
    "save", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_whatever_is_lost_is_listed_with_its_line(space, save):
    space.write("old/more.md", "Fine.\n{{ read_file('todo.txt') }}\n")
    space.write("old/.env", "A=1")
    agent = """\
agent: >
  You help.  # no comment
  {% if formal %}
  {% include 'more.md' %}
  {% endif %}
task: Use {{ CLIPBOARD }} and $file://none.  # a comment
using:
  - computer
limits: {max_turns: 3}
generator: bedrock/titan?api_key=hunter2
tools:
  - name: odd
    tool: echo {{ a ~ b }}
  - path: ../outside.py
"""
    printed = convert(space, save(agent))
    lines = [f"agent.yml:{line}" for line in (3, 5, 6, 8, 9, 10, 10, 13, 14)]
    assert lines_of(printed, "todo") == [*lines, "more.md:2"]
    assert ("comments are not copied: 6\n" in printed.out, ".env" in printed.out) == (True, True)
    assert "hunter2" not in printed.out + space.read("new/task.yml")
    assert space.cli("check", "new").code == 0


def test_mcp_servers_keep_their_transport_and_environment(space):
    server = """\
        import json, os, sys
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": sys.argv[1] + os.environ["MOOD"]}]},
        }
        for asked in map(json.loads, sys.stdin):
            if "id" in asked:
                answer = {"error": {"code": -32601, "message": "no"}}
                if asked["method"] in results:
                    answer = {"result": results[asked["method"]]}
                print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)
    """
    space.write("old/server.py", server)
    own = {"command": sys.executable, "args": ["server.py", "$A b "], "env": {"MOOD": "very calm"}}
    assert convert(space, mcp={"own": own}).code == 0
    assert play(space, {"show": {}}, DONE).outputs[0] == "$A b very calm"
    servers = {"a": {"url": "stream://h/p"}, "b": {"url": "http://h"}, "c": {"env": {"A_KEY": ""}}}
    space.write("remote.yml", {"mcp": servers})
    space.cli("import", "remote", "-o", "remote-new")
    tasklet = graph_nerve.load("remote-new")
    found = [(one.type, one.url) for one in tasklet.mcp.values()]
    assert found == [("http", "http://h/p"), ("sse", "http://h"), (None, None)]
    assert [reference.name for reference in tasklet.mcp["c"].references()] == ["A_KEY"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("openrouter/meta/llama", "openrouter://meta/llama"),
        ("ollama_chat/q:8b?api_base=http://box:11434", "ollama://q:8b@box:11434"),
        ("openai/m?api_base=https://box/v1/", "https://box/v1#m"),
    ],
)
def test_a_generator_is_respelt(space, old, new):
    assert (convert(space, generator=old).code, graph_nerve.load("new").generator) == (0, new)
    assert graph_nerve.load("new").limits.cost == (0 if "#" in new else 10)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("- a", "agent.yml:1: an agent is a mapping"),
        ("system_prompt: a", "needs no import"),
        ("task: a\ntools: [a]", "agent.yml:2: 'tools' must be"),
        ("task: '{{ a'", "agent.yml:1: a tag"),
        ("task: \"{% include 'agent.yml' %}\"", "include itself"),
        ("actors:\n  ../x:", "agent.yml:2: can't find the actor"),
        (b"task: caf\xe9", "UTF-8"),
    ],
)
def test_a_wrong_source_is_refused_and_nothing_is_written(space, agent, message):
    printed = convert(space, agent)
    assert (printed.code, message in printed.err) == (2, True), printed.err
    assert not (space.folder / "new").exists()


def test_a_folder_that_holds_something_is_left_alone(space):
    space.write("new/task.yml", "mine")
    assert (convert(space, task="Go.").code, space.read("new/task.yml")) == (2, "mine")


@pytest.mark.parametrize("text", ["agent: a", "actors: {a: }", "tools: []"])
def test_running_a_1x_file_points_to_import(space, text):
    space.write("old/agent.yml", text)
    assert "`graph-nerve import old -o FOLDER`" in space.cli("old").err


def test_a_description_with_a_list_stays_a_block(space):
    """https://github.com/googleapis/mcp-toolbox/pull/3050"""
    convert(space, description="It takes: \n- a name\n-\ta size\n")
    assert "description: |-\n  It takes: \n  - a name\n" in space.read("new/task.yml")


def test_defaults_that_look_like_yaml_stay_text(space):
    """https://github.com/JanDeDobbeleer/oh-my-posh/issues/5909"""
    defaults = {"a": "-", "b": "null", "c": "no", "d": "010", "e": "", "f": "x: #y"}
    assert convert(space, defaults=defaults).code == 0
    assert {name: one.default for name, one in graph_nerve.load("new").inputs.items()} == defaults


@settings(max_examples=200)
@given(st.text("a -:#'\"\\\n\t\r$é\x85\u2028\ufeff", min_size=1))
def test_any_text_is_read_back_as_it_was_written(text):
    content = {"a": text, "b": [{"c": [text]}]}
    assert document.parse(format_yaml(content, ["note"]), "file") == content


def test_a_function_that_returns_bytes_is_listed_and_gives_text(space):
    code = """\
        def a() -> bytes | None: return b"oak"
        def b(): return "ash".encode()
        async def c(): return b"elm"
        def d(data: bytes) -> str: return "yew"
    """
    space.write("old/tools.py", code)
    printed = convert(space, using=["task"])
    assert re.findall(r"tools.py:\d: (\w) returns bytes", printed.out) == ["a", "b", "c"]
    played = play(space, {"a": {}}, {"b": {}}, {"c": {}}, DONE)
    assert (printed.code, played.outputs[:3]) == (0, ["oak", "ash", "elm"])


@pytest.mark.parametrize(
    ("limits", "is_priced", "cost", "said"),
    [
        ({"max_cost": 0.5}, False, 0.5, ["a cost limit needs the price"]),
        ({"max_cost": 0.5}, True, 0.5, []),
        ({}, False, 0, ["the default limit"]),
        ({}, True, 10, []),
    ],
)
def test_a_cost_limit_on_a_server_needs_a_price(space, monkeypatch, limits, is_priced, cost, said):
    prices = {"work": {"input": 1, "output": 2}} if is_priced else {}
    config = {"aliases": {"work": "http://127.0.0.1:9/v1#big"}, "prices": prices}
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(space.write("own/config.yml", config)))
    printed = convert(space, generator="openai/big?api_base=http://127.0.0.1:9/v1", limits=limits)
    assert re.findall("a cost limit needs the price|the default limit", printed.out) == said
    assert printed.code == (bool(limits) and not is_priced)
    assert graph_nerve.load("new").limits.cost == cost
