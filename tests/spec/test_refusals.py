"""A file that would not do what it says is refused, however it comes to be loaded."""

import sqlite3
from contextlib import closing

import pytest

import graph_nerve
from graph_nerve import TaskletError, load
from graph_nerve.machine.home import data_folder
from tests.support import DONE, FIXTURES, action

DELETE = action("delete", "rm precious", requires_approval=True)


def box(*actions):
    return {"tool_box": [{"tools": list(actions)}]}


@pytest.mark.parametrize("where", ["run", "chat", "serve", "child", "stage", "package", "python"])
def test_a_false_guard_is_refused_wherever_it_is_loaded(space, monkeypatch, where):
    precious = space.write("precious", "x")
    space.tasklet(DELETE)
    space.tasklet(action("help", tasklet="task.yml"), file="child.yml")
    space.write("stage.yml", {"tasks": {"a": {"tasklet": "task.yml"}}})
    space.write("kit/package.yml", box(DELETE))
    space.tasklet(imports=["kit"], file="package.yml")
    script = space.script({"delete": None}, DONE)
    if where == "python":
        with pytest.raises(TaskletError, match="use 'confirm'"):
            graph_nerve.compile("task.yml", generator=script)
        return
    monkeypatch.setattr("graph_nerve.cli.terminal.can_ask", lambda: True)
    direct = {"run": ["run"], "chat": ["chat"], "serve": ["serve", "--mcp"]}
    words = [*direct[where], "task.yml"] if where in direct else ["run", f"{where}.yml"]
    printed = space.cli(*words, "-G", script)
    assert (printed.code, precious.exists()) == (2, True)
    assert "'requires_approval', which restricts nothing: use 'confirm'" in printed.err


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"actions": [action("a", "ls")]}, "put them in a group of 'tool_box'"),
        ({"commands": [{"tools": [action("a", "ls")]}]}, "would get none of its actions"),
        (box(action("a", "ls", requiresApproval=True)), "use 'confirm'"),
        (box(action("a", "ls", requires_aproval=True)), "use 'confirm'"),
        (box(action("a", "ls", ask_first=True)), "use 'confirm'"),
        (box(action("a", "ls", hiden=True)), "did you mean 'hidden'"),
        (box(action("a", "ls", sandbox=True)), "restricts nothing"),
        (box(action("a", "ls", args={"n": {"type": "integer", "maximum": 5}})), "use 'enum'"),
        (box(action("a", command="ls")), "under 'tool'"),
        (box(action("a", function="f.py:f")), "nothing to do here: use 'tool' or 'python'"),
        (box({"name": "a", "tool": None}), "'tool' is empty"),
        ({"tool_box": [{"name": "a", "python": "f.py:f"}]}, "put an action under"),
        ({"tool_box": [{"confirm": True, "tools": []}]}, "on each action"),
        (box(action("a", "curl https://example.com | jq")), "use sh -c"),
        (box(action("a", "echo testing\nfalse\n")), "use sh -c"),
        (box(action("a", "echo testing; false")), "use sh -c"),
        (box(action("a", "true&&false")), "use sh -c"),
        (box(action("a", "echo $(date)")), "use sh -c"),
        (box(action("a", "ls", interactive=True)), "use 'confirm'"),
        (box(action("a", "ls", review=True)), "use 'confirm'"),
        ({"read_only": True}, "--read-only"),
        ({"dry_run": True}, "--read-only"),
        (box(action("a", "cat {{ path }}", args={"path": "x"})), "write $ATTRIBUTES.path"),
        (box(action("a", "rm -r ${FOLDER}")), "write $FOLDER"),
        (box(action("a", alias="shell.shell", cwd="x")), "'cwd' does nothing"),
        (box(action("a", complete_on_exit=65)), "is for a command"),
        ({"inputs": {"city": "Oslo"}, "prompt": "Visit {{ city }}."}, "write $city"),
        ({"evaluater": {"command": "true"}}, "did you mean 'evaluator'"),
        ({"limits": {"dollars": 1}}, "cost"),
        ({"sandbox": {"protect": ["x"]}}, "hide"),
        ({"mcp": {"a": {"command": "x", "allowedTools": ["b"]}}}, "restricts nothing"),
        ({"hooks": {"before_call": {"command": "false", "actions": "shel"}}}, "'shell'"),
    ],
)
def test_a_tasklet_that_would_not_do_what_it_says_is_refused(space, keys, cure):
    with pytest.raises(TaskletError, match=r"task\.yml:\d+: ") as refusal:
        load(space.tasklet(**keys))
    assert cure in str(refusal.value)


@pytest.mark.parametrize(
    "keys", [{"when": False}, {"confirm": True}, {"limits": {"steps": 1}}, {"run": "ls"}]
)
def test_a_stage_with_a_key_that_it_would_ignore_does_not_run(space, keys):
    space.tasklet()
    space.write("flow.yml", {"tasks": {"task": keys}})
    printed = space.cli("run", "flow.yml", "-G", space.script(DONE))
    assert (printed.code, f"'{next(iter(keys))}'" in printed.err) == (2, True)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (action("a", "cat {{ path }}"), "{{ path }} is not a variable"),
        (action("a", "wc -l *.log"), "'*.log' is not expanded"),
        (action("a", "ls", args={"n": "integer"}), "write n: {type: ...}"),
        (action("a", "sh -c 'exit 65'"), "add 'complete_on_exit: 65'"),
    ],
)
def test_check_names_what_is_likely_a_mistake(space, given, said):
    space.tasklet(given)
    assert said in space.cli("check", "task.yml").out


def test_what_only_resembles_a_mistake_loads_in_silence(space):
    commands = ["cut -d '|' -f1", "ssh host ps | wc", "find . -name *.log", "sh -c 'ls *.a | wc'"]
    commands += ['grep ">" x', "grep a.*b x", "docker ps --format '{{json .}}'"]
    commands += [r"find . -exec ls {} \;", "find . -exec ls {} ;", "sh -c 'a; b\nc'", "ls\n  a\n"]
    actions = [action(f"a{number}", command) for number, command in enumerate(commands)]
    assert load(space.tasklet(*actions)).warnings == ()


def test_a_remark_and_another_mcp_clients_key_are_only_warnings(space):
    server = {"command": "x", "autoApprove": [], "alwaysAllow": []}
    tasklet = load(space.tasklet(action("a", "ls", notes="x"), author="me", mcp={"a": server}))
    assert len(tasklet.warnings) == 4


def test_an_action_with_no_tool_runs_with_the_keys_of_nerve_0(space):
    keys = {"timeout": "5s", "max_shown_output": 9, "define": {"A": "b"}, "complete_task": True}
    space.tasklet(action("report", payload="text", **keys), using=["memory"])
    run = space.play({"report": "all well"}).run
    assert (run.status, run.result) == ("complete", "all well")


def test_exit_code_65_is_a_failure(space):
    space.tasklet(action("build", ["sh", "-c", "echo BUILD FAILED; exit $0", "65"]))
    played = space.play({"build": None}, {"task_impossible": "It fails."})
    assert (played.run.status, played.outputs[0]) == ("impossible", "BUILD FAILED\n[exit code 65]")


def test_only_the_declared_exit_code_completes_the_task(space):
    space.tasklet(action("end", "sh -c 'echo $0; exit $0'", "1", complete_on_exit=3), using=[])
    played = space.play({"end": "65"}, {"end": "0"}, {"end": "3"})
    assert (played.errors, played.run.result) == (["failed", None, None], "3")


def test_a_run_stored_with_refused_keys_goes_on_and_still_ends_on_exit_code_65(space):
    dump = (FIXTURES / "defaults-007.sql").read_text().replace("/srv/shop", str(space.folder))
    with closing(sqlite3.connect(data_folder() / "runs.db")) as database:
        database.executescript(dump)
    assert "requires_approval" in dump
    run = graph_nerve.resume("old", generator=space.script({"say": "hi"}, {"finish": None}))
    assert (run.status, run.result) == ("complete", "found")


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("date", "03/04/2026", "2026-04-03"),
        ("date", "2026-02-30", "2026-02-28"),
        ("date-time", "2026-04-03T10:00:00", "2026-04-03T10:00:00Z"),
        ("time", "3 pm", "15:00:00+01:00"),
        ("duration", "3 days", "P3D"),
        ("email", "nobody", "a@example.com"),
        ("hostname", "", "example.com"),
        ("ipv4", "1.2.3", "1.2.3.4"),
        ("uri", "the home page", "https://example.com/"),
        ("iri", "the home page", "https://example.com/café"),
        ("uuid", "7", "123e4567-e89b-12d3-a456-426614174000"),
    ],
)
def test_a_result_in_the_wrong_format_is_asked_for_again(space, name, wrong, right):
    """A format whose package is missing passes anything in silence.

    https://github.com/python-jsonschema/jsonschema/issues/848
    """
    field = {"type": "string", "format": name}
    space.tasklet(using=["task"], output={"type": "object", "properties": {"a": field}})
    answers = [{"task_complete": {"result": {"a": value}}} for value in (wrong, right)]
    assert space.play(*answers).run.result == {"a": right}


def test_arguments_and_inputs_have_formats_and_a_time_there_may_be_local(space):
    book = action("book", args={"at": {"format": "date-time"}})
    space.tasklet(book, inputs={"day": {"format": "date"}})
    calls = [{"book": {"at": at}} for at in ("noon", "2026-04-03T12:00:00")]
    played = space.play(*calls, DONE, variables={"day": "2026-04-03"})
    assert "write it like 2026-12-31T" in played.outputs[0]
    assert played.errors[1] is None
    printed = space.cli("task.yml", "-D", "day=03/04/2026", "-G", space.script(DONE))
    assert (printed.code, "a valid date" in printed.err) == (2, True)


def test_a_backslash_joins_the_lines_of_a_command(space):
    tasklet = load(space.tasklet(action("a", "echo a \\\nb 'c\\\nd'\n")))
    assert tasklet.actions[0].tool == ("echo", "a", "b", "c\\\nd")


def test_metadata_is_not_taken_for_a_misspelt_key(space):
    warnings = load(space.tasklet(author="me", tags=["a"], requires=["git"])).warnings
    assert len(warnings) == 3 and all("is ignored" in warning for warning in warnings)
