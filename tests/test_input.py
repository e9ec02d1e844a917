"""Stdin, attachments and env files."""

import base64
import json
import os

import pytest

import graph_nerve
from tests.support import DONE, PNG, action
from tests.test_retrieval import pdf
from tests.test_vendors import END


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
        ([], b"x" * 1_000_001, "1 MB"),
        ([], b"", "no value for $STDIN"),
    ):
        printed = space.cli(*words, *flags, stdin=data)
        assert printed.code == 2 and cause in printed.err


@pytest.mark.parametrize("data", [b"", b"ERROR"])
def test_an_open_pipe_blocks_nothing_and_unread_data_gets_a_warning(space, data):
    reading, writing = os.pipe()
    os.write(writing, data)
    process = space.spawn("run", space.tasklet(), "-G", space.script(DONE), stdin=reading)
    out, err = process.communicate(timeout=60)
    assert (out, "nothing reads the piped input" in err) == ("done\n", bool(data))


def test_attachments_reach_the_model_and_are_stored_masked(space, server, database):
    space.tasklet(using=["task"], secrets=["PIN"])
    space.write("notes.txt", b"\xef\xbb\xbfgate 7\r\npin 4711x")
    space.write("ticket.PDF", pdf("seat 12"))
    pictures = [space.write(f"{n}.png", PNG + bytes([n])) for n in range(4)]
    files = ["notes.txt", "ticket.PDF", "-", *pictures]
    flags = [word for file in files for word in ("--attach", file)] + ["-D", "PIN=4711x"]
    server.script(END, END)
    words = ["run", "task.yml", "-G", server.generator(), "--run-id", "r"]
    assert space.cli(*words, *flags, stdin=b"piped").code == 0
    sent = json.dumps(server.requests[0].messages)
    assert all(text in sent for text in ("gate 7\\npin [secret PIN]", "seat 12", "piped"))
    assert sent.count("data:image/png") == 4

    pictures[0].unlink()
    later = space.write("later.txt", "row 3")
    graph_nerve.fork("r", step=1, prompt="And?", attach=later, variables={"PIN": "4711x"})
    sent = json.dumps(server.requests[1].messages)
    assert base64.b64encode(PNG + bytes([0])).decode() in sent and "row 3" in sent


def test_a_long_attachment_is_cut_with_a_warning_and_can_be_paged(space, server):
    space.tasklet(using=["task"])
    space.write("log.txt", "".join(f"line {n}\n" for n in range(5000)))

    def page(request):
        return {"read_output": {"id": request.last.split("with id ")[1][:8], "offset": 20_000}}

    server.script(page, END)
    played = space.play(generator=server.generator(), attach=["log.txt"], context_window=4096)
    assert "line 0\n" in server.requests[0].last and "line 4999" in server.requests[0].last
    assert "line 2112\n" in played.outputs[0]
    assert "log.txt is too long" in played.of("notice")[0].text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        ("text".encode("utf-16"), "UTF-8"),
        (b"%PDF-1.4 broken", "damaged"),
        (20_000_001, "20 MB"),
    ],
)
def test_an_attachment_that_cannot_be_used_is_refused_before_a_run_is_stored(space, content, cause):
    space.write("file", b"x" * content if isinstance(content, int) else content)
    printed = space.cli("run", space.tasklet(), "-G", space.script(DONE), "--attach", "file")
    assert printed.code == 2 and "can't attach file" in printed.err and cause in printed.err
    assert space.cli("runs", "--json").json == []


def test_an_env_file_brings_keys_and_a_missing_key_points_to_it(space, server, monkeypatch):
    space.tasklet(action("show", "sh -c 'echo $$CITY $$OPENAI_API_KEY'"))
    generator = server.generator()
    key = os.environ["OPENAI_API_KEY"]
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("CITY", "Oslo")
    assert ".env" not in space.cli("run", "task.yml", "-G", "openai://m").err
    space.write(".env", f'\ufeff# keys\r\nexport OPENAI_API_KEY="{key}"\r\nCITY=Rome\r\n'.encode())
    assert "--env-file .env" in space.cli("run", "task.yml", "-G", "openai://m").err

    server.script({"show": {}}, END)
    out, err = space.spawn("run", "task.yml", "-G", generator, "--env-file", ".env").communicate()
    assert out == "done\n" and key not in err
    assert server.requests[1].last.startswith("Oslo\n")

    space.write("bad.env", f"A=1\n\nOPENAI_API_KEY: {key}\n")
    refused = space.cli("run", "task.yml", "--env-file", "bad.env")
    assert refused.code == 2 and "bad.env:3:" in refused.err and key not in refused.err
