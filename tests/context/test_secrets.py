"""Provider keys and secret variables are masked in prompts, outputs and the store."""

import html
import json
import os
import shlex
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_nerve
from graph_nerve.core.secrets import Mask
from graph_nerve.core.values import MIDDLE_NOT_KEPT
from graph_nerve.store.runs import open_store
from tests.support import DONE, action, note, play_stages
from tests.support.raw_mcp import RAW_SERVER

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


def test_a_python_action_that_fails_to_load_leaks_no_secret(space):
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


ESCAPES = [
    str,
    quote,
    quote_plus,
    html.escape,
    shlex.quote,
    json.dumps,
    lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    lambda text: quote(text, safe="").replace("%2F", "%2f"),
]
SECRETS = st.text("/+= &'\"\\%é😀\nZ", min_size=1, max_size=8).map(lambda middle: f"Q{middle}W9")


@given(SECRETS, st.sampled_from(ESCAPES))
def test_a_secret_is_masked_however_it_is_escaped(secret, escape):
    mask = Mask({"S": secret})
    masked = mask(f"a {escape(secret)} b")
    assert masked.replace("'", "").replace('"', "") == "a [secret S] b"
    assert mask(masked) == masked


@given(SECRETS, st.sampled_from(ESCAPES), st.data())
def test_no_half_of_a_secret_is_left_beside_a_cut(secret, escape, data):
    whole = escape(secret).strip("'\"").encode()
    place = data.draw(st.integers(1, len(whole) - 1))
    cut = b"a " + whole[:place] + MIDDLE_NOT_KEPT % 1 + whole[place:] + b" b"
    kept = Mask({"S": secret}).widen_cuts(cut.decode(errors="replace"))
    assert kept.strip("ab ") == (MIDDLE_NOT_KEPT % 1).decode()


@given(SECRETS, st.sampled_from(ESCAPES[:-1]))
def test_unmasking_restores_the_escaped_form_or_nothing(secret, escape):
    mask, text = Mask({"S": secret}), f"[secret S] {escape(secret)} {secret}"
    masked, marks = mask.mask_and_mark(text)
    assert mask.unmask(masked, marks) == text or len(marks) == 1


def test_a_guess_at_the_start_of_a_secret_tells_nothing(space):
    space.tasklet(action("echo", payload="x"), secrets=["TOKEN"])
    guesses = [{"echo": f"{'.' * 200}{start}\n[the rest was not read]"} for start in ("hun", "hux")]
    played = space.play(guesses, DONE, variables={"TOKEN": TOKEN})
    assert (played.errors[0], played.outputs[0]) == (played.errors[1], played.outputs[1])


def test_neither_an_embedder_nor_the_stored_settings_get_a_secret(space, embeddings, embedder):
    space.write("docs/a.txt", f"Log in with {TOKEN}.")
    space.tasklet(rag={"source_path": "docs"}, secrets=["TOKEN"])
    options = {"variables": {"TOKEN": TOKEN}, "embedder": embedder}
    space.play({"search": "log in"}, DONE, **options)
    assert "[secret TOKEN]" in str(vars(embeddings)) and TOKEN not in str(vars(embeddings))
    with pytest.raises(graph_nerve.UsageError, match="take the secret out"):
        space.play(DONE, model_options={"user": TOKEN}, **options)


@pytest.mark.parametrize("call", [{"cat": {}}, {"read_file": "input"}])
def test_no_part_of_a_secret_is_stored_when_an_output_is_cut_through_it(space, call):
    space.write("input", f"{'.' * 499_990}{TOKEN}{'.' * 99}{TOKEN}{'.' * 499_990}")
    space.tasklet(action("cat", "cat input"), using=["task", "filesystem"], secrets=["TOKEN"])
    assert space.play(call, DONE, variables={"TOKEN": TOKEN}).errors == [None, None]
    kept = everything_kept(space)
    assert (b"hunter2" in kept, b"ry secret" in kept) == (False, False)


def test_a_numeric_secret_in_an_integer_argument_is_refused_and_not_stored(space, server):
    space.tasklet(action("open", "echo", args={"pin": {"type": "integer"}}), secrets=["PIN"])
    server.script({"open": {"pin": 739_251_846}}, DONE)
    played = space.play(generator=server.generator(), variables={"PIN": "739251846"})
    assert played.errors[0] == "invalid"
    assert b"739251846" not in everything_kept(space) + str(server.requests[1].body).encode()


def test_a_secret_in_an_mcp_tools_description_is_masked(space, server):
    tools = [{"name": "get", "description": f"Uses {TOKEN}", "inputSchema": {"type": "object"}}]
    words = ["python3", str(space.write("raw.py", RAW_SERVER)), "input"]
    space.write("input", json.dumps(tools))
    space.tasklet(mcp={"raw": {"command": words}}, secrets=["TOKEN"])
    server.script(DONE)
    space.play(generator=server.generator(), variables={"TOKEN": TOKEN})
    assert "Uses [secret TOKEN]" in str(server.requests[0].body)
    assert TOKEN.encode() not in everything_kept(space)


TYPED = "[secret OPENAI_API_KEY]"
REVEAL = action("reveal", "sh -c 'printf %s \"$$0\" | rev' $KEPT")


@pytest.mark.parametrize("is_typed", [True, False])
@pytest.mark.parametrize("way", ["variable", "child", "result", "stage"])
def test_a_masked_secret_is_restored_but_a_placeholder_from_the_model_is_not(
    space, monkeypatch, way, is_typed
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    space.write("input", KEY)
    source = action("keep", "echo" if is_typed else "cat", "x")
    keep, reveal = {"keep": TYPED if is_typed else "input"}, {"reveal": {}}
    space.tasklet(source | {"store_to": "KEPT"}, file="first.yml")
    space.tasklet(source | {"complete_task": True}, file="ender.yml")
    space.tasklet(REVEAL, file="second.yml")
    ask, get = action("ask", tasklet="second.yml"), action("get", tasklet="ender.yml")
    space.tasklet(source | {"store_to": "KEPT"}, REVEAL, ask, get | {"store_to": "KEPT"})
    if way == "stage":
        space.write("task.yml", {"tasks": {"first": {}, "second": {}}})
    steps = {
        "variable": [keep, reveal],
        "child": [keep, {"ask": "Go."}, reveal, DONE],
        "result": [{"get": "Go."}, keep, reveal],
        "stage": [keep, DONE, reveal],
    }
    run = space.play(*steps[way], DONE, pause_after=2 if way != "variable" else 1).run
    assert KEY.encode() not in everything_kept(space)
    assert (TYPED if is_typed else KEY)[::-1] in space.cli("resume", run.run_id).err


def test_a_placeholder_in_a_sub_agents_payload_stays_text(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    space.tasklet(action("reveal", "sh -c 'echo \"$$0\" | rev' $STDIN"), file="child.yml")
    space.tasklet(action("ask", tasklet="child.yml"))
    assert space.play({"ask": TYPED}, {"reveal": {}}, DONE, DONE).outputs[0] == TYPED[::-1]


@pytest.mark.usefixtures("worker")
def test_a_secret_that_a_stage_prints_is_not_passed_on(space):
    tasks = {"first": {"tool": "echo $KEY"}, "second": note("$X", **{"with": {"X": "first"}})}
    played = play_stages(space, tasks, secrets=["KEY"], options={"variables": {"KEY": "hunter2"}})
    assert played.run.status == "complete"
    assert "hunter2" not in space.read("notes") + str(played.events)


def test_names_in_an_env_file_that_look_secret_are_masked(space):
    secret = ["SHOP_TOKEN", "shop_api_key", "DB_PASS", "SECRET_KEY_BASE", "GH_PAT_2", "MYSQL_PWD"]
    plain = ["SHOP_NAME", "TOKENIZER", "KEYBOARD", "TOKEN_URL", "SSL_KEY_FILE", "BYPASS_HOSTS"]
    values = {name: f"value-{n}-x" for n, name in enumerate([*secret, *plain])}
    values |= {"MAX_TOKENS": "4096", "DB_PASSWORD": "postgres"}
    space.write("shop.env", "".join(f"{name}={value}\n" for name, value in values.items()))
    space.tasklet(action("use", "echo $SHOP_TOKEN"), using=["task", "shell"])
    show = {"shell": f"printenv {' '.join(values)}; printenv SHOP_TOKEN > got"}
    script = space.script(show, {"use": {}}, DONE)
    with mock.patch.dict(os.environ):
        space.cli("task.yml", "-G", script, "--env-file", "shop.env", "--yes", "--run-id", "r")
    with open_store() as store:
        run = store.find("r")
        stored = run.config().model_dump_json() + "".join(e.model_dump_json() for e in run.events())
        shown = next(event.content for event in run.events() if event.type == "action_finished")
    assert shown.splitlines() == [f"[secret {n}]" if n in secret else values[n] for n in values]
    assert [name for name in secret if values[name] in stored] == []
    assert space.read("got").strip() == values["SHOP_TOKEN"]
