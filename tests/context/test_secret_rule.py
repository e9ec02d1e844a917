"""One rule says what is a secret, whatever its source, and leaves ordinary values alone."""

import json
import os
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.secrets import Mask
from tests.support import DONE, action
from tests.support.raw_mcp import RAW_SERVER

TOKEN = "ghp_4f9Xk2mQ7vLp0aZ8"
ONLY_OURS = "grep -E -e ^GITHUB_TOKEN= -e ^DATABASE_URL= -e ^SHOP_TOKEN="
SHOW = action("show", ["sh", "-c", f"env | {ONLY_OURS} | tee -a got"])


def kept(space):
    """Returns all that the store holds, with a report of the run `r`."""
    assert space.cli("report", "r", "-o", "../home/report.html").code == 0
    files = [file for file in (space.folder.parent / "home").rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


def masked(name, value, text=None):
    found = find_secrets(name, value)
    mask = Mask({f"S{number}": secret for number, (_, secret) in enumerate(found)})
    return mask(text or value)


@pytest.mark.parametrize("source", ["exported", "file", "flag", "env", "renamed", "action"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("GITHUB_TOKEN", TOKEN), ("DATABASE_URL", f"postgres://shop:{TOKEN}@db/orders")],
)
def test_only_commands_get_a_secret_whatever_its_source(
    space, server, monkeypatch, source, name, value
):
    space.write("keys", f"{name}={value}\n")
    flags = {"file": ["--env-file", "keys"], "flag": [f"-D{name}={value}"]}
    flags["renamed"] = [f"-DOTHER={value}"]
    env = {"flag": {name: f"${name}"}, "env": {name: value}, "renamed": {name: "$OTHER"}}
    if source == "exported":
        monkeypatch.setenv(name, value)
    own = {"env": {name: value}} if source == "action" else {}
    space.tasklet(SHOW | own | {"confirm": True}, env=env.get(source, {}))
    server.script({"show": {}}, DONE)
    generator, words = server.generator(), [*flags.get(source, []), "--json"]
    with mock.patch.dict(os.environ):
        first = space.cli("task.yml", "-G", generator, "--run-id", "r", *words)
        second = space.cli("resume", "r", "--approve", *words)
    assert second.code == 0, second.err
    assert f"{name}={value}\n" in space.read("got")
    sent = str([request.body for request in server.requests])
    assert "[secret " in sent
    assert TOKEN not in f"{first}{second}{sent}{kept(space)}"


def test_a_secret_written_in_an_mcp_servers_settings_is_masked_and_not_stored(space, server):
    tool = {"name": "get", "description": TOKEN, "inputSchema": {"type": "object"}}
    space.write("input", json.dumps([tool]))
    space.write("raw.py", RAW_SERVER)
    raw = {"command": ["python3", "raw.py", "input"], "env": {"SHOP_TOKEN": TOKEN}}
    headers = {"Authorization": "Bearer b34r3r-0f-th3-sh0p"}
    space.tasklet(
        mcp={"raw": raw, "web": {"url": "http://x", "headers": headers, "disabled": True}}
    )
    server.script(DONE)
    assert space.cli("task.yml", "-G", server.generator(), "--run-id", "r").code == 0
    assert "[secret SHOP_TOKEN]" in str(server.requests[0].body)
    assert TOKEN not in kept(space) and "b34r3r" not in kept(space)


def test_a_written_secret_that_has_left_the_file_is_asked_for(space):
    space.tasklet(SHOW | {"confirm": True}, env={"SHOP_TOKEN": TOKEN})
    space.cli("task.yml", "-G", space.script({"show": {}}, DONE), "--run-id", "r")
    (space.folder / "task.yml").unlink()
    assert "-D SHOP_TOKEN=" in space.cli("resume", "r", "--approve").err
    assert space.cli("resume", "r", "--approve", f"-DSHOP_TOKEN={TOKEN}").code == 0
    assert TOKEN in space.read("got") and TOKEN not in kept(space)


def test_two_secrets_with_one_name_are_both_masked(space, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    space.tasklet(action("show", "sh -c 'echo $$SHOP_TOKEN $0' $SHOP_TOKEN"))
    played = space.play({"show": {}}, DONE, variables={"SHOP_TOKEN": "another-token"})
    assert played.outputs[0] == "[secret SHOP_TOKEN.2] [secret SHOP_TOKEN]"


def test_a_value_that_merely_has_such_a_name_is_not_masked_and_blocks_no_call(space, monkeypatch):
    ordinary = {
        "SSH_AUTH_SOCK": "/tmp/ssh-Xk29aQ/agent.4711",
        "TOKENIZERS_PARALLELISM": "false",
        "PASSWORD_STORE_DIR": "/home/ann/passwords",
        "MAX_TOKENS": "10000000",
        "GIT_ASKPASS": "ksshaskpass",
        "OLDPWD": "/home/ann/shop",
        "API_KEY": "test",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/account.json",
        "SSH_PRIVATE_KEY": "~/.ssh/id_ed25519",
        "ISSUE_KEY": "SHOP-1234",
        "SORT_KEY": "customer_account_id",
        "TOKEN_STORE": "keychain",
        "DATABASE_URL": "postgres://postgres:postgres@localhost/shop",
        "PAGE": "https://example.com:8443/@ann?page=12345678",
    }
    for name, value in ordinary.items():
        monkeypatch.setenv(name, value)
    space.tasklet(action("echo", payload="text"))
    text = " ".join([*ordinary.values(), str(space.folder)])
    assert space.play({"echo": text}, DONE, variables=ordinary).outputs[0] == text


@pytest.mark.parametrize(
    ("value", "password"),
    [
        ("redis://:s3cr3t-pw@cache:6379/0", "s3cr3t-pw"),
        ("mysql://shop:hunter2@db/orders", "hunter2"),
        ("amqp://shop:p@ss-w0rd!@queue", "w0rd"),
        ("jdbc:postgresql://db/shop?user=ann&password=s3cr3t-pw&ssl=true", "s3cr3t-pw"),
        ("host=db user=ann password='two words'", "two words"),
        ("Data Source=db;Uid=sa;Pwd=abc12;", "abc12"),
        ("AccountName=shop;AccountKey=bXkga2V5IGlzIGhlcmU=;", "bXkga2V5"),
        (f"https://{TOKEN}@example.com/shop.git", TOKEN),
    ],
)
def test_a_password_is_found_in_an_address_or_a_connection_string(value, password):
    assert password not in masked("TARGET", value)
    assert masked("TARGET", value).startswith(value[:5])


@given(st.text("aZ9/@:#?%!&= é", min_size=6, max_size=12).map(lambda middle: f"Q{middle}W"))
def test_an_encoded_password_is_masked_in_both_spellings(password):
    """As reported in https://github.com/hashicorp/vault/pull/14744."""
    url = f"sqlserver://sa:{quote(password, safe='')}@db:1433"
    assert "W" not in masked("TARGET", url, f"{url} {password}")


def test_a_key_that_begins_with_a_slash_is_no_path():
    """As reported in https://github.com/NousResearch/hermes-agent/pull/112189."""
    assert (
        masked("AWS_SECRET_ACCESS_KEY", "/kQ7vLp0aZ8/Xk2mQ4f9+bT6yHn3cRw5uE1sDg0J") == "[secret S0]"
    )
    assert masked("APP_SECRET", "/run/secrets/app") == "/run/secrets/app"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SLACK_WEBHOOK_URL", "https://hooks.example.com/services/T012/B012/abcdEFGH1234Xk29fjq0"),
        ("ALERTS", "https://example.com/api/webhooks/1/abcdEFGH-1234Xk29fjq0?wait=true"),
        ("DBPASS", "Xk29fjq0"),
        ("REDISPASS", "Xk29fjq0"),
        ("DB_PW", "Xk29fjq0"),
        ("GH", "ghp_" + "Xk29fjq0" * 4),
        ("SESSION", "eyJhbGciOiJub25lIn0.eyJhIjoxfQ.Xk29fjq0"),
        ("CONFIG_JSON", '{"db": {"user": "ann", "password": "Xk29fjq0"}}'),
        ("SAS", "https://example.com/c?sv=1&sig=Zm9vXk29fjq0"),
        ("PASSWORD_PROD", "Xk29fjq0"),
    ],
)
def test_a_common_secret_is_masked(name, value):
    assert "Xk29fjq0" not in masked(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECRET_REGION", "eu-west-1"),
        ("TOKEN_AUDIENCE", "authenticated-users"),
        ("PASSWORD_RESET_SUBJECT", "Reset your password"),
        ("PROXY_BYPASS", "192.168.100.0/24,localhost"),
        ("WEBHOOK_URL", "https://example.com/hooks/incoming-payment-notices"),
        ("BRANCH", "sk-mend-the-login-page-again"),
        ("ROW", '{"key": "a1b2c3d4e5", "pass": "the second one"}'),
    ],
)
def test_a_setting_is_no_secret(name, value):
    assert find_secrets(name, value) == []


def test_a_call_that_holds_a_secret_is_told_the_variable(space, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    space.tasklet(action("echo", payload="text"))
    assert "the value of SHOP_TOKEN" in space.play({"echo": TOKEN}, DONE).outputs[0]
