"""Files that are attached to a message."""

import base64
import json

import pytest

import graph_nerve
from graph_nerve.documents.convert import extract_text, is_document
from tests.support import DONE, END, PNG, SAVED, pdf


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


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"caf\xe9", "not UTF-8"),
        (b"%PDF-1.4 broken", "damaged"),
        (20_000_001, "20 MB"),
    ],
)
def test_an_attachment_that_cannot_be_used_is_refused_before_a_run_is_stored(space, content, cause):
    space.write("file", b"x" * content if isinstance(content, int) else content)
    printed = space.cli("run", space.tasklet(), "-G", space.script(DONE), "--attach", "file")
    assert printed.code == 2 and "can't attach file" in printed.err and cause in printed.err
    assert space.cli("runs", "--json").json == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "handbook.html",
            "# Staff handbook\n\n# Leave\n\nEveryone gets 27 days of leave. Set max_",
        ),
        ("handbook.docx", "| Office | Floor |\n| --- | --- |\n| Lisbon | 4 |"),
        ("plans.pptx", "[slide 3]\n# The ferry sails in March."),
        ("stock.xlsx", "gasket,007,NA,0.3,2026-03-01\nturbine,012,,1234567.89\n"),
        ("travel.pdf", "[page 1]\nThe office files"),
    ],
)
def test_an_attached_document_reaches_the_model_as_text(space, server, name, text):
    data = (SAVED / name).read_bytes()
    assert text in extract_text(data, name.upper())
    if is_document(name, data[:8]):
        assert text in extract_text(data)  # As from stdin.
    server.script(END)
    tasklet = space.tasklet(using=["task"])
    assert space.cli("run", tasklet, "-G", server.generator(), "--attach", SAVED / name).code == 0
    assert json.dumps(text)[1:-1] in json.dumps(server.requests[0].body)


def test_a_chat_shows_its_progress_through_a_long_attachment(space, server, terminal):
    space.write("long.txt", "".join(f"line {n}\n" for n in range(20_000)))
    server.script("Hello.", "First note.", "Second note.", "Long indeed.")
    chat = terminal("chat", space.tasklet(using=["task"]), "-G", server.generator(), "-P", "Hi.")
    chat.wait("Hello.")
    chat.type("/attach long.txt")
    chat.type("Read it.")
    chat.wait("read part 2 of a long input (100%)")
    chat.wait("Long indeed.")
    assert "First note.\nSecond note." in server.requests[-1].last
