"""The kinds of file that retrieval and attachments read. LibreOffice saved the binary fixtures."""

import io
import json
import random
import shutil
from contextlib import suppress

import pytest
from pypdf import PdfWriter

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.convert import extract_text, read_parts
from graph_nerve.documents.parts import explain_damage
from tests.support import DONE, PNG, SAVED, best, everything, pdf
from tests.support.documents import archive

OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


@pytest.fixture
def by_words(embeddings):
    """Makes all vectors equal, so that a passage is found by its words or comes in file order."""
    embeddings.embed = lambda text: [1, 0]


def locked_pdf():
    writer = PdfWriter(io.BytesIO(pdf("Secret.")))
    writer.encrypt("password")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_ask_docs_reads_a_mixed_folder_with_no_keys(space, embedder):
    shutil.copytree(SAVED, "docs")
    space.write("docs/app.py", "import os\n\nPORT = 8472\n")
    space.write("docs/fleet.csv", "ship,berth\nAurora,9\n")
    found = {
        "staff handbook": "handbook.html",
        "Lisbon floor": "handbook.docx",
        "lighthouse": "plans.pptx, slide 3",
        "welder": "stock.xlsx, sheet Staff, row 2",
        "flights": "travel.pdf, page 1",
        "port": "app.py, lines 1-3",
        "Aurora": "fleet.csv, row 2",
    }
    searches = [{"search": query} for query in found]
    options = {"prompt": "?", "variables": {"DOCS": "docs"}, "embedder": embedder}
    played = space.play(*searches, DONE, tasklet="ask_docs", **options)
    for output, source in zip(played.outputs, found.values(), strict=False):
        assert f"[{source}]" in output
    assert played.run.status == "complete"


def test_a_web_page_is_read_in_the_encoding_that_it_declares():
    page = '<meta charset="windows-1252"><script>x = 1</script><p>café</p>'
    assert extract_text(page.encode("cp1252"), "a.htm") == "café"


@pytest.mark.parametrize(
    ("name", "make", "cure"),
    [
        ("a.txt", lambda: "請求書".encode("shift_jis"), "line 1 is not UTF-8"),
        ("a.html", lambda: b"<p>caf\xe9", "line 1 is not UTF-8"),
        ("a.py", lambda: b"\xef\xbb\xbfa\nb\ncaf\xe9", "line 3 is not UTF-8"),
        ("a.doc", lambda: OLD_OFFICE, "save it as .docx"),
        ("a.xls", lambda: OLD_OFFICE, "save it as .xlsx"),
        ("a.xlsx", lambda: OLD_OFFICE, "with no password"),
        ("a.pdf", locked_pdf, "with no password"),
        ("a.docx", lambda: (SAVED / "handbook.docx").read_bytes()[:999], "damaged"),
        ("a.docx", lambda: archive({"word/document.xml": bytes(30_000_001)}), "30 MB of XML"),
        ("a.html", lambda: b" " * 30_000_001, "30 MB of HTML"),
        ("", lambda: archive({"a.txt": "a"}), "unpack it"),
        ("a.out", lambda: b"\x7fELF\0", "binary"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause_and_cure(name, make, cure):
    with pytest.raises(UnreadableFile, match=cure):
        extract_text(make(), name)


@pytest.mark.parametrize("name", ["handbook.docx", "plans.pptx", "stock.xlsx", "travel.pdf"])
def test_a_damaged_document_gives_text_or_a_refusal(name):
    chance = random.Random(0)
    for _ in range(15):
        data = bytearray((SAVED / name).read_bytes())
        start = chance.randrange(len(data))
        data[start : start + chance.randrange(40)] = chance.randbytes(chance.randrange(40))
        with suppress(UnreadableFile), explain_damage():
            assert read_parts(bytes(data), name)


def test_each_passage_of_code_is_exactly_the_lines_that_it_names(space, index):
    chance, files = random.Random(0), {}
    for n in range(30):
        files[f"{n}.py"] = chance.choices(
            ["", " ", "}", "    x = 1", "\f#", "y" * 25, "z " * 40], k=40
        )
        space.write(f"docs/{n}.py", chance.choice(["\n", "\r\n"]).join(files[f"{n}.py"]).encode())
    unseen = {(name, n) for name in files for n, line in enumerate(files[name]) if line.strip()}
    for text, source in index(chunk_size=60).search("x", 10_000):
        name, *_, span = source.replace(",", "").split()
        first, last = int(span.split("-")[0]) - 1, int(span.split("-")[-1])
        lines = "\n".join(files[name][first:last])
        assert len(text) <= 60
        assert text == lines or (len(lines) > 60 and first + 1 == last and text in lines)
        unseen -= {(name, n) for n in range(first, last)}
    assert not unseen


def test_a_notebook_is_indexed_without_its_outputs(space, index):
    cell = {"cell_type": "code", "source": ["plot(tides)"], "outputs": [{"image/png": "iVBOR"}]}
    space.write("docs/a.ipynb", json.dumps({"cells": [cell], "nbformat": 4}))
    assert everything(index()) == {"a.ipynb": "```python\nplot(tides)\n```"}


def test_a_walk_leaves_out_keys_and_clutter_and_says_why(space, embedder, embeddings):
    space.write("docs/Makefile", "all: build")
    causes = {
        "credentials.json": "keys or passwords",
        "deploy/prod.env": "keys or passwords",
        "server.pem": "keys or passwords",
        "node_modules/a.js": "installed",
        "env/pyvenv.cfg": "installed",
        "package-lock.json": "generated",
        "~$report.docx": "generated",
        ".git/config": "hidden",
    }
    for name in causes:
        space.write(f"docs/{name}", "private")
    for n in range(9):
        space.write(f"docs/{n}.png", PNG)
    space.write("docs/dump.sql", "x" * 5_000_001)
    space.write("docs/old.doc", OLD_OFFICE)
    causes |= {"2.png and 6 more": "binary", "dump.sql": "5 MB", "old.doc": "as .docx"}
    lines = space.cli("index", "ask_docs", "-D", "DOCS=docs", "-E", embedder).err.splitlines()
    for name, cause in causes.items():
        assert any(f"skipped {name.split('/')[0]}" in line and cause in line for line in lines)
    assert embeddings.texts == ["all: build"]


def test_a_link_to_a_key_is_left_out(space, embedder, embeddings):
    space.write("docs/a.txt", "Public.")
    (space.folder / "docs/b.txt").symlink_to(space.folder / space.write("id_rsa", "private"))
    assert "b.txt" in space.cli("index", "ask_docs", "-D", "DOCS=docs", "-E", embedder).err
    assert embeddings.texts == ["Public."]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("请在周五之前提交报销单。", "怎么报销"),
        ("这是KX200型号", "kx200"),
        ("The KX200 pump.", "KX200是什么"),
        ("他住在上海。", "上海"),
        ("我的猫很胖。", "猫"),
        ("提交报\n销单", "报销"),
        ("新しいｺﾝﾋﾟｭｰﾀを買った", "コンピュータ"),
        ("서울에서 만나요", "서울"),
        ("\u2ed3\u2f63", "长生"),
        ("ＫＸ２００", "KX200"),  # noqa: RUF001
        ("The o\ufb03ce \ufb01les.", "office"),
        ("reim\xadburse\xadment", "reimbursement"),
        ("inter-\nconti\xad\nnental", "intercontinental"),
        ("a well-\nknown rule", "known"),
        ("caf\xb4e", "café"),
        ("Acme™ grants leave²", "acme"),
        ("Acme™ grants leave²", "leave"),
    ],
)
def test_words_are_found_however_they_are_spelled(space, index, by_words, text, query):
    for n, other in enumerate(["海上有风。", "One.", "Two.", "Three.", "Four."]):
        space.write(f"docs/{n}.txt", other)
    space.write("docs/z.txt", text)
    assert index().search(query, 1) == [(text, "z.txt")]


def test_a_word_that_a_pdf_hyphenates_is_found(space, index, by_words):
    shutil.copytree(SAVED, "docs")
    assert best(index(), "reimbursement") == "travel.pdf, page 1"


def test_no_query_is_a_syntax_error(space, index):
    space.write("docs/a.txt", "Text.")
    found, chance = index(), random.Random(0)
    for _ in range(40):
        query = "".join(chance.choices('a"\uff02*(:-\n\xad_\u0301猫ー²\0 ', k=8))
        assert len(found.search(f"{query}.", 1)) == 1
