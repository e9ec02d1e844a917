"""One conversion for read_file, attachments and the index: encodings, limits and old indexes."""

import sqlite3
import threading
import time
from contextlib import closing
from email.message import EmailMessage

import pytest
from openpyxl import Workbook
from openpyxl.comments import Comment

from graph_nerve.core.errors import Halt, UnreadableFile
from graph_nerve.documents.convert import extract_text
from graph_nerve.documents.process import MAX_MEMORY, Converter
from graph_nerve.machine.stop import StopSignal
from tests.support import DONE, PNG, everything, pdf
from tests.support.documents import docx, paragraph

SLOW = docx("<w:p/>" * 1_000_000)


def read_file(space, path, **options):
    space.tasklet(using=["filesystem", "task"])
    return space.play({"read_file": {"path": path}}, DONE, **options).of("action_finished")[0]


def test_an_email_reads_the_same_everywhere(space, server, index):
    message = EmailMessage()
    message.set_content("See the bill.", cte="base64")
    message.add_attachment(pdf("Total 40"), "application", "pdf", filename="b.pdf")
    message.add_attachment(PNG * 100, "image", "png", filename="c.png")
    space.write("docs/a.eml", message.as_bytes())
    assert everything(index()) == {
        "a.eml": "See the bill.",
        "a.eml, attachment b.pdf, page 1": "Total 40",
        "a.eml, attachment c.png": "[picture left out]",
    }
    text = read_file(space, "docs/a.eml").content
    assert text.startswith("See the bill.\n\n[attachment b.pdf, page 1]\nTotal 40")
    server.script(DONE)
    space.play(generator=server.generator(), attach=["docs/a.eml"])
    assert text in server.requests[0].last


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "café", "utf-16"),
        ("a.html", '<meta charset="Shift_JIS">請求書①', "cp932"),
        ("a.xml", '<?xml version="1.0" encoding="ISO-8859-1"?><a>5€</a>', "cp1252"),
        ("a.py", "# coding: koi8-r\nщи = 1", "koi8-r"),
        ("a.rb", "# coding: binary\ncafé", "utf-8"),
    ],
)
def test_text_is_decoded_as_it_declares(space, name, text, encoding):
    space.write(name, data := text.encode(encoding))
    assert read_file(space, name).content.endswith(text)
    assert extract_text(data, name).endswith(text[-4:])


@pytest.mark.parametrize("data", ["café".encode("cp1252"), "請求書".encode("shift_jis")])
def test_the_model_is_told_that_a_text_is_not_utf8(space, data):
    space.write("a.txt", data)
    assert read_file(space, "a.txt").content.startswith("[this file is not UTF-8")


def test_a_cut_through_a_character_is_not_blamed_on_the_file(space):
    space.write("a.txt", "請" * 400_000)
    assert "not UTF-8" not in read_file(space, "a.txt").content


def test_a_workbook_gives_what_is_beside_its_cells_and_ignores_a_far_empty_one(space, index):
    sheet = Workbook().active
    for n in range(1, 2000):
        sheet.cell(n, 1, "part"), sheet.cell(n, 16384, "")
    sheet["A1"].comment = Comment("Recount", "Ann")
    sheet.oddHeader.center.text, sheet.oddFooter.left.text = "Draft", "Acme"
    (space.folder / "docs").mkdir()
    sheet.parent.save("docs/a.xlsx")
    indexed = "".join(text for text, _ in index().search("anything", 100))
    for text in extract_text((space.folder / "docs/a.xlsx").read_bytes(), "a.xlsx"), indexed:
        assert all(word in text for word in ("Recount", "Draft", "Acme")) and ",," not in text


def test_tags_that_are_never_closed_lose_no_text():
    assert extract_text(b"<font>" * 1500 + b"deep<p>end", "a.html") == "deep\n\nend"


def test_a_slow_document_ends_with_the_run(space):
    space.write("a.docx", SLOW)
    space.tasklet(using=["filesystem", "task"])
    began = time.monotonic()
    played = space.play({"read_file": {"path": "a.docx"}}, DONE, max_time=0.5)
    assert played.run.status != "complete" and time.monotonic() - began < 8


def test_a_slow_attachment_is_refused_at_the_time_limit(space):
    space.write("a.docx", SLOW)
    flags = "-G", space.script(DONE), "--attach", "a.docx", "--max-time", "0.2"
    printed = space.cli("run", space.tasklet(), *flags)
    assert printed.code == 2 and "took over 0.2 s" in printed.err


def test_a_stop_ends_a_conversion():
    stop = StopSignal()
    threading.Timer(0.1, stop.request, ["stopped"]).start()
    with pytest.raises(Halt):
        extract_text(SLOW, "a.docx", stop)


def test_the_memory_limit_costs_one_file():
    with closing(Converter()) as converter:
        with pytest.raises(UnreadableFile, match="MB of memory"):
            converter.run(bytearray, MAX_MEMORY + 1)
        assert converter.run(list, [("", "next")]) == [("", "next")]


def test_an_index_of_a_release_reads_its_documents_again(space, index, embeddings):
    space.write("docs/a.txt", "Plain.")
    space.write("docs/b.docx", docx(paragraph("Body"), header=paragraph("Draft")))
    index().close()
    with closing(sqlite3.connect("data/graph-nerve-index.sqlite")) as old, old:
        old.execute("UPDATE about SET facts = json_remove(facts, '$.conversion')")
        old.execute("UPDATE passages SET text = 'Body' WHERE file = 'b.docx'")
    before = len(embeddings.texts)
    assert "Draft" in everything(index())["b.docx"]
    assert embeddings.texts[before:] == ["[header: Draft]\n\nBody", "anything"]
    assert index().embedded == 0
