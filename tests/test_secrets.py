"""Keys and secret variables."""

import pytest

from tests.support import DONE, action

TOKEN, KEY = "hunter2/very secret", "sk-provider-key-123"


def everything_kept(space):
    files = [file for file in space.folder.parent.rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files if file.name != "input")


def test_secrets_reach_commands_and_nothing_else(space, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    space.write("input", f"{KEY} {TOKEN}\n" * 5000)
    space.tasklet(
        action("leak", "cat input", store_to="LEAK"),
        action("use", "sh -c 'echo $0; echo $0 | wc -c' $TOKEN", confirm=True),
        prompt="Log in with $TOKEN",
        secrets=["TOKEN"],
    )
    script = space.script({"leak": None}, {"use": None}, DONE)
    flags = "--record-to", "run.jsonl", "--save-to", "state.txt", "--json"
    first = space.cli("task.yml", "-G", script, "--run-id", "r", f"-DTOKEN={TOKEN}", *flags)
    assert first.json["goal"] == "Log in with [secret TOKEN]"
    assert "$TOKEN" in space.cli("resume", "r", "--approve").err

    monkeypatch.setenv("TOKEN", "a new value")
    second = space.cli("resume", "r", "--approve", *flags)
    assert "[secret TOKEN]\n    12" in second.err
    seen = everything_kept(space) + f"{first}{second}".encode()
    assert not [secret for secret in (TOKEN, KEY, "a new value") if secret.encode() in seen]


def test_commands_get_a_provider_key_only_if_it_is_passed_on(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    show = "printenv OPENAI_API_KEY"
    space.tasklet(action("a", show), action("b", show, env={"OPENAI_API_KEY": "$OPENAI_API_KEY"}))
    played = space.play({"a": None}, {"b": None}, DONE)
    assert played.outputs[:2] == ["[exit code 1]", "[secret OPENAI_API_KEY]"]
    assert KEY.encode() not in everything_kept(space)


def test_masking_never_changes_what_a_command_gets(space):
    space.tasklet(
        action("make_admin", "echo u:$PIN@host", store_to="URL"),
        action("use", "sh -c 'echo $0 | rev' $URL"),
        action("say", "touch", "x"),
        secrets=["PIN"],
    )
    steps = {"make_admin": None}, {"use": None}, {"say": "admin.txt"}, DONE
    played = space.play(*steps, variables={"PIN": "admin"})
    assert played.outputs[:2] == ["u:[secret PIN]@host", "tsoh@nimda:u"]
    assert played.errors[2] == "invalid"


def test_a_tool_that_fails_to_start_leaks_nothing(space):
    space.write("tools.py", "import os\nf = int(os.environ['TOKEN'])")
    space.tasklet(action("f", python="tools.py:f"), env={"TOKEN": "$TOKEN"}, secrets=["TOKEN"])
    printed = space.cli("task.yml", "-G", space.script(DONE), f"-DTOKEN={TOKEN}")
    assert "[secret TOKEN]" in printed.err


@pytest.mark.parametrize(
    ("keys", "problem"),
    [({"tool": "echo $TOKEN||hunter2"}, "has a default"), ({"store_to": "TOKEN"}, "never stored")],
)
def test_a_secret_is_kept_out_of_the_store_in_any_letter_case(space, keys, problem):
    space.tasklet(action("use", **keys), secrets=["token"])
    assert problem in space.cli("check", "task.yml").out


@pytest.mark.parametrize("name", ["TOKEN", "OPENAI_API_KEY"])
def test_a_terminal_does_not_echo_a_secret(space, monkeypatch, name):
    monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("graph_nerve.cli.terminal.can_ask", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda question: KEY)
    space.tasklet(prompt=f"Use ${name}", secrets=["token"])
    printed = space.cli("task.yml", "-G", space.script(DONE), "--json")
    assert printed.json["goal"] == f"Use [secret {name}]"
