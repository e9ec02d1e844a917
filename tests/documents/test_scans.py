"""A scanned page reaches the model as a picture, and no task completes without its pictures."""

import io
from contextlib import closing
from email.message import EmailMessage

import pytest
from PIL import Image

import graph_nerve
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.reader import Reader
from graph_nerve.spec.integrations import Rag
from tests.support import DONE, END, PNG
from tests.support.documents import drawn_pages, scan
from tests.support.server import error
from tests.support.vendors import pictures_in

COVER = "BT /F 10 Tf 10 200 Td (Please find the invoice enclosed.) Tj ET"


def attach(space, server, data, name="a.pdf"):
    """Returns the request's text and its pictures."""
    space.tasklet(using=["task"])
    server.script(END)
    played = space.play(generator=server.generator(), attach=[space.write(name, data)])
    assert played.run.status == "complete"
    return server.requests[0].text, pictures_in(server.requests[0].body)


@pytest.mark.parametrize("stamp", ["x", "RECEIVED 3 May. Scanned by the post room. " * 3])
def test_report_a_stamp_does_not_hide_a_scan(space, server, stamp):
    """https://github.com/ocrmypdf/OCRmyPDF/issues/1563"""
    text, [picture] = attach(space, server, drawn_pages(scan(stamp)))
    assert stamp.strip() in text
    page = Image.open(io.BytesIO(picture)).convert("L")
    assert page.size == (1568, 1568)
    assert page.getpixel((20, 700)) < 50 < 200 < page.getpixel((1550, 700))


def test_report_every_scan_behind_a_covering_page_is_sent(space, server):
    """https://github.com/NousResearch/hermes-agent/pull/81680"""
    scans = [scan(shade=20 * number) for number in range(8)]
    text, pictures = attach(space, server, drawn_pages(COVER, *scans))
    assert "invoice enclosed" in text and "page 9 of" in text
    shades = [Image.open(io.BytesIO(data)).convert("L").getpixel((5, 700)) for data in pictures]
    assert len(set(shades)) == 8 and shades == sorted(shades)


def test_a_logo_a_blank_page_and_a_page_that_has_had_ocr_stay_text(space, server):
    ocr = f"{scan()} 3 Tr {COVER}"
    data = drawn_pages(scan("Acme", size=40), "1 g 0 0 400 400 re f", ocr)
    text, pictures = attach(space, server, data)
    assert "invoice enclosed" in text and pictures == []


def test_a_scan_in_an_email_is_sent(space, server):
    mail = EmailMessage()
    mail.set_content("See the scan.")
    mail.add_attachment(drawn_pages(scan()), "application", "pdf", filename="bill.pdf")
    text, pictures = attach(space, server, mail.as_bytes(), "a.eml")
    assert "page 1 of bill.pdf" in text and len(pictures) == 1


def test_too_many_scanned_pages_are_refused(space):
    space.write("a.pdf", drawn_pages(*[scan()] * 51))
    printed = space.cli("run", space.tasklet(), "-G", space.script(DONE), "--attach", "a.pdf")
    assert printed.code == 2 and "51 scanned pages" in printed.err and "split it" in printed.err


def test_read_file_shows_a_whole_scan_and_it_stays(space, server):
    space.tasklet(using=["task", "filesystem"])
    space.write("a.pdf", drawn_pages(*(scan(shade=20 * number) for number in range(7))))
    space.write("b.txt", "more")
    server.script({"read_file": {"path": "a.pdf"}}, {"read_file": {"path": "b.txt"}}, END)
    space.play(generator=server.generator())
    assert [len(pictures_in(request.body)) for request in server.requests] == [0, 7, 7]


def test_a_row_fails_if_the_model_cannot_see_its_file(space, server):
    space.write("rows.csv", "id,scan\n1,a.pdf\n")
    space.write("a.pdf", drawn_pages(COVER, scan()))
    server.script(END)
    words = "--each", "rows.csv", "--attach", "$SCAN", "-G", server.generator("ollama")
    printed = space.cli("run", space.tasklet(using=["task"]), *words)
    assert printed.code != 0 and "can't see pictures" in printed.out + printed.err
    assert server.requests == []


@pytest.mark.parametrize("refusal", ["unknown variant `image_url`", "Could not process image"])
def test_a_refused_photo_fails_the_run_and_another_model_goes_on(space, server, refusal):
    space.tasklet(using=["task"])
    server.script(error(400, refusal), END)
    run = space.play(generator=server.generator("deepseek"), attach=[space.write("a.png", PNG)]).run
    assert (run.status, len(server.requests)) == ("failed", 1) and "-G" in run.reason
    assert graph_nerve.resume(run, generator=server.generator()).status == "complete"
    assert pictures_in(server.requests[-1].body) == [PNG]


def test_a_chat_says_that_the_model_cannot_see_and_goes_on(space, server, terminal):
    space.write("a.png", PNG)
    server.script("Describe it, please.")
    words = "-G", server.generator("ollama"), "--attach", "a.png", "-P", "Hi."
    chat = terminal("chat", space.tasklet(using=["task"]), *words)
    chat.wait("can't see pictures")
    chat.wait("Describe it, please.")


def test_the_index_names_the_pages_that_it_skips(space):
    path = space.write("a.pdf", drawn_pages(COVER, scan("COPY"), scan()))
    with closing(Reader(Rag.model_construct(), StopSignal())) as reader:
        passages = reader.read("a.pdf", path)
    assert "invoice enclosed" in passages[0].text
    assert reader.notes == ["a.pdf: skipped the scans on page 2, page 3: run OCR on it"]
