"""The command line: its flags, stdin, env files, exit codes and what it prints."""

import json
import os
import pty
import select
import subprocess
import sys

import pytest

from tests.support import DONE, END, PNG, action

FIELDS = {"run_id", "status", "result", "steps", "usage", "goal", "plan", "memory", "variables"}


@pytest.mark.parametrize(
    ("replies", "flags", "status", "code"),
    [
        ([DONE], [], "complete", 0),
        ([{"task_impossible": "no"}], [], "impossible", 1),
        ([{"wait": 0}], ["--max-iterations", 1], "limit", 1),
        (["I refuse."] * 6, [], "stuck", 1),
        ([DONE], ["--window", "wide"], None, 2),
        ([{"wait": 0}], [], "failed", 3),
        ([{"risky": None}], [], "paused", 4),
    ],
)
def test_each_status_has_its_exit_code_and_prints_one_json_object(
    space, replies, flags, status, code
):
    space.tasklet(action("risky", confirm=True))
    words = ["run", "task.yml", "-G", space.script(*replies), *flags]
    printed = space.cli(*words, "--json")
    assert (printed.json["status"], printed.code) == (status, code)
    assert printed.json.keys() >= FIELDS
    assert space.cli(*words).out == ("done\n" if code == 0 else "")


@pytest.mark.parametrize(
    "words",
    [
        ["-T", "task.yml", "-DA=1", "-DB=x=y"],
        ["-T", "task.yml", "-D", "A=1", "B=x=y"],
        ["run", "--define", "A=1", "B=x=y", "task.yml"],
    ],
)
def test_variables_can_be_defined_with_each_of_nerves_flag_forms(space, words):
    space.tasklet(prompt="$A $B")
    assert space.cli(*words, "-G", space.script(DONE), "--json").json["goal"] == "1 x=y"


def test_the_environment_gives_defaults_and_the_prompt_flag_expands_no_variables(
    space, monkeypatch
):
    monkeypatch.setenv("NERVE_TASKLET", str(space.tasklet(prompt="$UNSET")))
    monkeypatch.setenv("NERVE_GENERATOR", space.script(DONE))
    assert space.cli("-P", "costs $UNSET", "--json").json["goal"] == "costs $UNSET"


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["run"], "name a tasklet"),
        (["task.yml", "-D", "A"], "NAME=VALUE"),
        (["task.yml", "--nope"], "--help"),
        (["task.yml", "-P", "x", "-G", "olama://x"], "did you mean 'ollama'"),
        (["task.yml", "-P", "x", "-G", "replay://none.yml"], "none.yml: can't be read"),
        (["task.yml", "--save-to", "no/such/file"], "can't write"),
        (["task.yml"], "pass one with -P"),
    ],
)
def test_a_wrong_command_line_runs_nothing(space, words, cure):
    space.tasklet(prompt=None)
    printed = space.cli(*words)
    assert printed.code == 2
    assert cure in printed.err
    assert space.cli("runs", "--json").json == []


def test_piped_progress_is_plain_and_holds_no_control_codes(space):
    space.tasklet(action("say", payload="x", max_shown_output=12))
    evil = "\x1b]0;title\x07\x9b2J\rlong enough to be cut"
    steps = {"say": evil}, {"save_memory": {"key": "k", "text": "v"}}, {"task_complete": evil}
    printed = space.cli("task.yml", "-G", space.script(*steps))
    assert not {"\x1b", "\x07", "\x9b", "\r"} & set(printed.out + printed.err)
    assert "    \\x1b]0;title\\x07\\x9b2…\n" in printed.err
    assert "memory: k = v" in printed.err
    assert "3 steps, 0 invalid replies" in printed.err


def test_a_slow_action_is_reported_as_still_running(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.cli.terminal.QUIET_SECONDS", 0.5)
    space.tasklet()
    assert "... running wait" in space.cli("task.yml", "-G", space.script({"wait": 1.5}, DONE)).err


def test_the_flags_save_to_user_only_force_format_and_sleep_take_effect(space):
    space.tasklet()
    script = space.script('<save_memory key="port">5432</save_memory>', "<task_complete/>")
    flags = "--save-to", "state.txt", "--user-only", "--force-format", "--sleep", "0.2", "--json"
    assert space.cli("task.yml", "-G", script, *flags).json["usage"]["seconds"] >= 0.2
    saved = space.read("state.txt")
    assert "port = 5432" in saved
    assert "[user]\nYou help." in saved
    assert "<clear_plan/>" in saved
    assert "[system]" not in saved


def test_a_recorded_run_can_be_replayed(space):
    space.tasklet(action("say", "echo", "x"))
    script = space.script("", {"say": "010"}, {"add_plan_step": "a"}, DONE)
    first = space.cli("task.yml", "-G", script, "--record-to", "run.jsonl", "--json").json
    events = [json.loads(line) for line in space.read("run.jsonl").splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("run_started", "run_finished")
    again = space.cli("task.yml", "-G", "replay://run.jsonl", "--json").json
    assert [again[key] for key in ("result", "steps", "plan")] == ["done", 4, first["plan"]]
    assert again["usage"]["invalid_replies"] == 1


def test_generate_doc_describes_built_in_actions_and_a_tasklets_own(space):
    assert '<save_memory key="KEY">TEXT</save_memory>' in space.cli("--generate-doc").out
    assert "## list_processes" in space.cli("demo", "--generate-doc").out


def test_help_imports_no_slow_libraries():
    code = "import sys, graph_nerve.cli.main as cli; cli.run_command(['-h']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"langgraph", "langchain_core", "pydantic", "yaml", "rich"} & set(loaded)


def test_on_a_terminal_the_user_is_asked_for_missing_values_and_approvals(space):
    space.tasklet(action("make", "touch $NAME", "x", confirm=True), prompt=None)
    screen, terminal = pty.openpty()
    script = space.script({"make": "denied\u200b"}, *[{"make": "two words"}] * 2, DONE)
    process = space.spawn("task.yml", "-G", script, stdin=terminal, stderr=terminal)
    dialogue = [
        ("$NAME: ", "n"),
        ("task? ", "Go"),
        ("[y/N] ", "not that name"),
        ("[y/N] ", "a"),
        ("4 steps", ""),
    ]
    shown = ""
    for prompt, answer in dialogue:
        start = len(shown)
        while prompt not in shown[start:]:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 4096).decode(errors="replace")
        os.write(screen, f"{answer}\n".encode())
    assert process.communicate()[0] == "done\n"
    assert "touch n 'two words'" in shown
    assert (space.folder / "two words").exists()
    assert not list(space.folder.glob("denied*"))
    assert "touch n 'denied\\u200b'" in shown
    assert "They said: not that name" in shown
    assert shown.count("[y/N]") == 2


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"system_prompt": "$file://~no-such-user/a"}, []),
        ({"imports": ["~no-such-user/a"]}, []),
        ({"rag": {"source_path": "~no-such-user/a"}}, []),
        ({}, ["--save-to", "~no-such-user/a"]),
    ],
)
def test_the_home_of_an_unknown_user_is_a_missing_folder(space, keys, flags):
    space.tasklet(**keys)
    printed = space.cli("task.yml", "-G", space.script(DONE), *flags)
    assert (printed.code, "~no-such-user/a" in printed.err) == (2, True)


def test_stdin_is_the_prompt_or_a_variable(space):
    space.tasklet(prompt="Explain: $STDIN")
    words = ["run", "task.yml", "-G", space.script(DONE, DONE), "--json"]
    piped = "\ufeffERROR $HOME\r\nend\r\n".encode()
    assert space.cli(*words, "-P", "-", stdin=piped).json["goal"] == "ERROR $HOME\nend"
    run = space.cli(*words, stdin=piped).json
    assert run["goal"] == "Explain: ERROR $HOME\nend"
    assert (
        space.cli("resume", run["run_id"], "-P", "-", "--json", stdin=b"Why?").json["goal"]
        == "Why?"
    )
    for flags, data, cause in (
        (["-P", "-"], b"", "empty"),
        (["-P", "-"], PNG, "--attach -"),
        (["-P", "-", "--attach", "-"], b"x", "once"),
        ([], b"x" * 20_000_001, "20 MB"),
        ([], b"", "no value for $STDIN"),
    ):
        printed = space.cli(*words, *flags, stdin=data)
        assert printed.code == 2 and cause in printed.err


def test_an_env_file_brings_keys_and_a_missing_key_points_to_it(space, server, monkeypatch):
    space.tasklet(action("show", "sh -c 'echo $$CITY $$GRAPH_NERVE_API_KEY'"))
    generator = server.generator()
    key = os.environ["GRAPH_NERVE_API_KEY"]
    monkeypatch.delenv("GRAPH_NERVE_API_KEY")
    monkeypatch.setenv("CITY", "Oslo")
    assert ".env" not in space.cli("run", "task.yml", "-G", "openai://m").err
    space.write(".env", f'\ufeff#\r\nexport GRAPH_NERVE_API_KEY="{key}"\r\nCITY=Rome\r\n'.encode())
    assert "--env-file .env" in space.cli("run", "task.yml", "-G", "openai://m").err

    server.script({"show": {}}, END)
    out, err = space.spawn("run", "task.yml", "-G", generator, "--env-file", ".env").communicate()
    assert out == "done\n" and key not in err
    assert server.requests[1].last.startswith("Oslo\n")

    space.write("bad.env", f"A=1\n\nOPENAI_API_KEY: {key}\n")
    refused = space.cli("run", "task.yml", "--env-file", "bad.env")
    assert refused.code == 2 and "bad.env:3:" in refused.err and key not in refused.err
