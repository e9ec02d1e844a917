"""Documents read as they look. The readers are called in this process, which is quicker."""

import io
import random
from email.message import EmailMessage

import pytest
from pypdf import PdfWriter
from pypdf.annotations import Text

from graph_nerve.documents.convert import read_parts
from tests.support import PNG, pdf
from tests.support.documents import (
    cell,
    changed,
    docx,
    drawn_pdf,
    paragraph,
    pdf_table,
    pptx,
    run,
    shape,
    table,
)

SALES = [["Region", "City", "Sales"], ["North", "Oslo", "1"], ["North", "Bergen", "2"]]
LEDGER = [["Item", "Debit", "Credit"], ["Rent", "900", ""], ["Pay", "", "2500"], ["", "40", ""]]


def read(data, name):
    return "\n\n".join(text for _, text in read_parts(data, name))


def word(body, **parts):
    return read(docx(body, **parts), "a.docx")


def html(source):
    return read(source.encode(), "a.html")


def grid(text):
    """The cells of the Markdown tables in a text."""
    lines = [line for line in text.splitlines() if line[:2] == "| " and line[2:5] != "---"]
    return [line[2:-2].split(" | ") for line in lines]


def test_cells_that_word_merges_keep_their_columns():
    north = cell("North", '<w:vMerge w:val="restart"/>')
    total = [cell("Total", '<w:gridSpan w:val="2"/>'), "3"]
    body = table(SALES[0], [north, "Oslo", "1"], [cell("", "<w:vMerge/>"), "Bergen", "2"], total)
    assert grid(word(body)) == [*SALES, ["Total", "Total", "3"]]


def test_any_merging_of_html_cells_keeps_each_value_in_its_place():
    chance = random.Random(0)
    for _ in range(40):
        seen, source = {}, "<table>"
        for y in range(4):
            source += "<tr>"
            for x in range(4):
                if (y, x) in seen:
                    continue
                high = chance.randint(1, 4 - y)
                wide = 2 if x < 3 and (y, x + 1) not in seen and chance.random() < 0.3 else 1
                seen |= {(y + a, x + b): f"{y}.{x}" for a in range(high) for b in range(wide)}
                source += f"<td rowspan={high} colspan={wide}>{y}.{x}"
        assert grid(html(source)) == [[seen[y, x] for x in range(4)] for y in range(4)]


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("is_ruled", [False, True])
def test_a_pdf_table_keeps_its_empty_cells(is_ruled, by_column):
    assert grid(read(drawn_pdf(pdf_table(LEDGER, is_ruled, by_column)), "a.pdf")) == LEDGER


def drawn(*words):
    return " ".join(f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in words)


def test_a_wrapped_cell_does_not_end_a_pdf_table():
    words = [(10, 300, "No"), (130, 300, "Item"), (250, 300, "Sum")]
    words += [(10, 280, "1"), (50, 286, "Rent for the flat in the old"), (50, 274, "town")]
    words += [
        (250, 280, "900"),
        (10, 260, "2"),
        (50, 260, "Tea"),
        (10, 240, "3"),
        (250, 240, "5"),
        (250, 260, "40"),
    ]
    assert grid(read(drawn_pdf(drawn(*words)), "a.pdf")) == [
        ["No", "Item", "Sum"],
        ["1", "Rent for the flat in the old town", "900"],
        ["2", "Tea", "40"],
        ["3", "", "5"],
    ]


def test_lists_and_prose_in_columns_are_not_tables():
    lines = [f"line {n} of a story that goes on" for n in range(10, 30)]
    words = [(10 + n // 10 * 200, 300 - n % 10 * 12, line) for n, line in enumerate(lines)]
    words += [(10, 90, "1."), (40, 90, "First"), (10, 78, "2."), (40, 78, "Second")]
    text = read(drawn_pdf(drawn(*words)), "a.pdf")
    assert "|" not in text and text.splitlines()[:20] == lines


@pytest.mark.parametrize("has_row_rules", [False, True])
@pytest.mark.parametrize("by_column", [False, True])
def test_a_pdf_table_with_column_rules_only_in_its_header(has_row_rules, by_column):
    rules = [f"{10 + 70 * x} 350 70 20 re S" for x in range(3)] + ["10 290 210 60 re S"]
    if has_row_rules:
        rules += [f"10 {y} m 220 {y} l S" for y in (310, 330)]
    drawing = " ".join([pdf_table(LEDGER, False, by_column), *rules])
    assert grid(read(drawn_pdf(drawing), "a.pdf")) == LEDGER


@pytest.mark.parametrize("is_ruled", [False, True])
@pytest.mark.parametrize(
    ("matrix", "page_angle"),
    [("0 1 -1 0 400 0", 0), ("0 -1 1 0 0 400", 0), ("-1 0 0 -1 400 400", 0), ("1 0 0 1 0 0", 90)],
)
def test_a_table_on_a_sideways_page_keeps_its_empty_cells(is_ruled, matrix, page_angle):
    writer = PdfWriter(io.BytesIO(drawn_pdf(f"{matrix} cm {pdf_table(LEDGER, is_ruled)}")))
    writer.pages[0].rotate(page_angle)
    writer.write(file := io.BytesIO())
    assert grid(read(file.getvalue(), "a.pdf")) == LEDGER


def test_columns_of_prose_that_are_drawn_across_are_read_down():
    lines = [f"line {n} of a story that goes on" for n in range(10, 30)]
    words = [(10 + n // 10 * 200, 300 - n % 10 * 12, line) for n, line in enumerate(lines)]
    text = read(drawn_pdf(drawn(*sorted(words, key=lambda word: -word[1]))), "a.pdf")
    assert [line for line in text.splitlines() if line] == lines


def test_a_long_merged_cell_is_given_once():
    terms = "The tenant pays for all repairs. " * 3 + "Signed."
    wide = '<w:gridSpan w:val="2"/>'
    first = cell(terms, f'{wide}<w:vMerge w:val="restart"/>')
    body = table([first, "1"], [cell("", f"{wide}<w:vMerge/>"), "2"])
    assert grid(word(body)) == [[terms, "[←]", "1"], ["[↑]", "[↑]", "2"]]
    page = f"<table><tr><td rowspan=2 colspan=2>{terms}<td>1<tr><td>2"
    assert grid(html(page)) == [[terms, "[←]", "1"], ["[↑]", "[←]", "2"]]


def test_an_unfilled_word_field_is_marked():
    control = "<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{}</w:sdtContent></w:sdt>"
    for body in paragraph(control.format(run("Name"))), control.format(paragraph("Name")):
        assert word(body) == "[not filled in: Name]"


def test_a_word_link_field_keeps_its_address():
    edge = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'.format
    code = "<w:r><w:instrText>{}</w:instrText></w:r>".format
    start = edge("begin") + code(' HYPERLINK "https://a.exa') + code(r'mple/b" \l "c" \o "Tip"')
    in_runs = start + edge("separate") + run("Terms") + edge("end")
    simple = f'<w:fldSimple w:instr="HYPERLINK https://a.example/b#c">{run("Terms")}</w:fldSimple>'
    for link in in_runs, simple:
        assert word(paragraph(link)) == "[Terms](https://a.example/b#c)"
        assert grid(word(table([paragraph(link), "1"]))) == [[word(paragraph(link)), "1"]]


def test_a_power_is_not_run_into_its_number():
    raised = run("10") + run("3", '<w:vertAlign w:val="superscript"/>')
    assert word(paragraph(raised)) == html("10<sup>3</sup>") == "10^3"
    assert read(drawn_pdf(drawn((10, 300, "10"), (22, 304, "3"))), "a.pdf") == "10^3"


def test_struck_out_and_hidden_text_is_told_from_the_rest():
    prices = drawn((10, 300, "Due 49 34"))
    for y, shown in (303, "Due ~~49~~ 34"), (298.5, "Due 49 34"):  # The second is an underline.
        assert read(drawn_pdf(f"{prices} 33 {y} m 46 {y} l S"), "a.pdf") == shown
    page = 'Due 34<p style="Display: none">Due <b hidden>999</b><!-- old --></p>'
    assert html(page).split() == ["Due", "34", "[hidden:", "Due]", "**[hidden:", "999]**"]


def test_a_pdf_gives_its_comments_and_filled_fields():
    field = {"/Subtype": "/Widget", "/FT": "/Tx", "/T": "Name", "/V": "Ann", "/Rect": [0, 0, 9, 9]}
    data = drawn_pdf(drawn((10, 10, "Form")), Text(rect=(0, 0, 9, 9), text="Check this"), field)
    assert read(data, "a.pdf") == "Form\n\n[comment: Check this]\n[field Name: Ann]"


def test_a_page_with_no_text_is_noted():
    writer = PdfWriter(io.BytesIO(pdf("Cover", "")))
    writer.append(io.BytesIO(drawn_pdf("10 10 50 50 re f")))
    writer.write(file := io.BytesIO())
    pages = dict(read_parts(file.getvalue(), "a.pdf"))
    assert pages["page 2"] == "" and "is a scan" in pages["page 3"]


def test_an_integral_and_an_unknown_form_cost_no_equation():
    x = "<m:r><m:t>x</m:t></m:r>"
    forms = [
        f"<m:nary><m:sub>{x}</m:sub><m:sup/><m:e>{x}</m:e></m:nary>",
        f"<m:f><m:num>{x}</m:num><m:den>{x}</m:den></m:f>",
        f"<m:novel>{x}</m:novel>",
    ]
    text = word("".join(paragraph(f"<m:oMath>{one}</m:oMath>") for one in forms))
    assert text.split("\n\n") == ["$∫_{x} x$", "$\\frac{x}{x}$", "$x$"]


def test_word_gives_its_headers_footers_comments_and_footnotes():
    marks = '<w:r><w:commentReference w:id="1"/><w:footnoteReference w:id="2"/></w:r>'
    text = word(
        paragraph(run("Body") + marks),
        header=paragraph("Draft"),
        footer=paragraph("Acme"),
        comments=f'<w:comment w:id="1" w:author="Ann">{paragraph("Why?")}</w:comment>',
        footnotes=f'<w:footnote w:id="2">{paragraph("Ibid.")}</w:footnote>',
    )
    assert text.split("\n\n") == [
        "[header: Draft]",
        "Body[comment 1][footnote 2]",
        "[footnote 2: Ibid.]",
        "[comment 1 by Ann: Why?]",
        "[footer: Acme]",
    ]


@pytest.mark.parametrize(
    ("inner", "shown"),
    [
        ("<w:r><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData></w:r>", "☒"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "☑"),
        ('<w:r><w:sym w:char="?"/></w:r>', "[element left out: it can't be read]"),
        (f"<w:sdt><w:sdtContent>{run('Ann')}</w:sdtContent></w:sdt>", "Ann"),
        (f"<w:pict><w:txbxContent>{paragraph('Hi')}</w:txbxContent></w:pict>", "[text box: Hi]"),
        (run("old", "<w:strike/>"), "~~old~~"),
        ("<w:r><w:object/></w:r>", "[embedded object left out]"),
    ],
)
def test_what_word_shows_in_a_line_is_given_or_noted(inner, shown):
    assert word(paragraph(run("A") + inner + run("Z"))).replace("\n", "") == f"A{shown}Z"


def test_a_linked_picture_costs_only_itself():
    picture = '<wp:docPr descr="Logo"/><pic:pic><a:blip r:link="logo"/></pic:pic>'
    body = paragraph(f"<w:r><w:drawing>{picture}</w:drawing></w:r>") + paragraph("Text")
    text = word(body, links=[("logo", "image", "file:///C:/logo.png")])
    assert text == "[picture left out: Logo]\n\nText"


def test_a_damaged_header_costs_only_itself():
    data = docx(paragraph("Text"), header=paragraph("Draft"))
    data = changed(data, lambda name, old: old[:-9] if "header" in name else old)
    assert read(data, "a.docx") == "[header left out: it can't be read]\n\nText"


def test_a_slide_gives_odd_shapes_charts_notes_and_comments():
    point = '<c:pt idx="0"><c:v>{}</c:v></c:pt>'.format
    series = f"<c:ser><c:cat>{point('May')}</c:cat><c:val>{point(7)}</c:val></c:ser>"
    data = pptx(
        shape("No geometry")
        + "<p:graphicFrame><a:graphicData><a:novel/></a:graphicData></p:graphicFrame>"
        + '<p:graphicFrame><a:graphicData><c:chart r:id="chart"/></a:graphicData></p:graphicFrame>',
        chart=("c:chartSpace", series),
        notesSlide=("p:notes", shape("Smile")),
        comments=("p:cmLst", "<p:cm><p:text>Too long</p:text></p:cm>"),
    )
    text = read(data, "a.pptx")
    assert text.startswith("No geometry\n\n[object left out]\n\n[chart]")
    assert grid(text)[1] == ["", "May", "7"]
    assert text.endswith("[speaker notes: Smile]\n\n[comment: Too long]")


def test_a_web_page_gives_its_form_and_no_picture_data():
    text = html('<input type=checkbox checked>Paid <img alt=Logo src="data:image/png;base64,AAAA">')
    assert text == "☒ Paid [picture left out: Logo]"


def mail(body="Hello", **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "zoe@example.org", "Café"
    message.set_content(body, **options)
    return message


def test_an_email_gives_its_body_and_each_attachment():
    message = mail("請求書です", charset="shift_jis", cte="base64")
    files = {"bill.pdf": pdf("Total 40"), "bad.docx": b"PK", "a.exe": b"MZ\0"}
    for name, data in files.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    message.add_attachment(PNG, "image", "png", filename="logo.png")
    message.add_attachment(mail("Forwarded"), filename="old.eml")
    parts = dict(read_parts(message.as_bytes(), "a.eml"))
    assert parts[""] == "From: zoe@example.org\nSubject: Café\n\n請求書です"
    assert parts["attachment bill.pdf, page 1"] == "Total 40"
    assert "left out: it is damaged" in parts["attachment bad.docx"]
    assert "left out: it is binary" in parts["attachment a.exe"]
    assert parts["attachment logo.png"] == "[picture left out]"
    assert parts["attachment old.eml"].endswith("Forwarded")


def test_an_email_in_two_forms_is_read_once():
    message = mail("Plain")
    message.add_alternative("<p>Rich</p>", subtype="html")
    assert read(message.as_bytes(), "a.eml").endswith("Café\n\nRich")


def test_a_bad_byte_does_not_cost_an_email_its_body():
    text = read(b"\xef\xbb\xbfSubject: Hi\r\n\r\ncaf\xe9 at noon", "a.eml")
    assert text.startswith("Subject: Hi") and "not UTF-8" in text and "caf\ufffd at noon" in text


# Faults that users reported in other converters.


def test_a_bar_in_a_cell_adds_no_column():
    """microsoft/markitdown#2438"""
    for text in html("<table><tr><td>a|b<td>c</table>"), word(table(["a|b", "c"])):
        assert grid(text) == [["a\\|b", "c"]]


def test_a_table_in_a_cell_stays_in_that_cell():
    """microsoft/markitdown#1248"""
    rows = grid(word(table(["Part", "Sizes"], ["Bolt", table(["M4", "M6"], ["10", "20"])])))
    assert [len(row) for row in rows] == [2, 2] and "10 \\| 20" in rows[1][1]


def test_numbering_goes_on_after_a_table():
    """microsoft/markitdown#1415"""
    level = '<w:lvl w:ilvl="0"><w:numFmt w:val="decimal"/><w:lvlText w:val="%1."/></w:lvl>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    item = '<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>'
    body = paragraph("Scope", item) + table(*SALES) + paragraph("Price", item)
    text = word(body, numbering=numbering)
    assert text.startswith("1. Scope") and text.endswith("2. Price")


def test_tracked_changes_are_told_from_the_text():
    """ui-insight/vandalizer#822"""
    old, new = "<w:del><w:r><w:delText>100</w:delText></w:r></w:del>", run("200")
    text = word(paragraph(f"{run('Pay ')}{old}<w:ins>{new}</w:ins>"))
    assert text == "Pay [deleted: 100][inserted: 200]"
