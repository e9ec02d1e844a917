"""Small Word, PowerPoint and PDF files, spelled out so that a test shows what they hold."""

import io
import zipfile

from pypdf import PdfWriter

from tests.support import pdf

_SCHEMAS = "http://schemas.openxmlformats.org"
_LINK = f"{_SCHEMAS}/officeDocument/2006/relationships"
_SPACES = {
    "w": "wordprocessingml/2006/main",
    "m": "officeDocument/2006/math",
    "r": "officeDocument/2006/relationships",
    "a": "drawingml/2006/main",
    "c": "drawingml/2006/chart",
    "pic": "drawingml/2006/picture",
    "wp": "drawingml/2006/wordprocessingDrawing",
    "p": "presentationml/2006/main",
}


def archive(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return file.getvalue()


def changed(data, change):
    """An Office file with each member passed through `change(name, content)`."""
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        return archive({name: change(name, old.read(name)) for name in old.namelist()})


def _xml(tag, inner):
    spaces = " ".join(f'xmlns:{key}="{_SCHEMAS}/{path}"' for key, path in _SPACES.items())
    return f'<{tag} {spaces} xmlns:v="urn:schemas-microsoft-com:vml">{inner}</{tag}>'


def _links(*links):
    """Each link is its id, its kind and its target."""
    inner = "".join(
        f'<Relationship Id="{key}" Type="{_LINK}/{kind}" Target="{target}"'
        + (' TargetMode="External"/>' if ":" in target else "/>")
        for key, kind, target in links
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{inner}</Relationships>'


def _package(main, members, types):
    inner = "".join(
        f'<Override PartName="/{name}" '
        f'ContentType="application/vnd.openxmlformats-officedocument.{kind}+xml"/>'
        for name, kind in types.items()
    )
    members["[Content_Types].xml"] = (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{inner}</Types>'
    )
    return archive(members | {"_rels/.rels": _links(("main", "officeDocument", main))})


def docx(body, links=(), **parts):
    """`parts` are the content of the `header`, the `comments`, the `numbering` and so on."""
    members = {"word/document.xml": _xml("w:document", f"<w:body>{body}</w:body>")}
    types = {"word/document.xml": "wordprocessingml.document.main"}
    for kind, inner in parts.items():
        root = {"header": "hdr", "footer": "ftr"}.get(kind, kind)
        members[f"word/{kind}.xml"] = _xml(f"w:{root}", inner)
        types[f"word/{kind}.xml"] = f"wordprocessingml.{kind}"
    own = [(kind, kind, f"{kind}.xml") for kind in parts]
    members["word/_rels/document.xml.rels"] = _links(*links, *own)
    return _package("word/document.xml", members, types)


def run(text, options=""):
    return f'<w:r><w:rPr>{options}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text, options=""):
    return f"<w:p><w:pPr>{options}</w:pPr>{text if text.startswith('<') else run(text)}</w:p>"


def cell(text, options=""):
    inner = text if text.startswith("<") else paragraph(text)
    return f"<w:tc><w:tcPr>{options}</w:tcPr>{inner}</w:tc>"


def table(*rows):
    """A row is a list of texts and cells."""
    cells = ("".join(x if x.startswith("<w:tc>") else cell(x) for x in row) for row in rows)
    grid = "<w:gridCol/>" * max(map(len, rows))
    inner = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    return f"<w:tbl><w:tblGrid>{grid}</w:tblGrid>{inner}</w:tbl>"


def shape(text):
    body = f"<p:txBody><a:bodyPr/><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody>"
    names = '<p:nvSpPr><p:cNvPr id="2" name=""/><p:cNvSpPr/><p:nvPr/></p:nvSpPr>'
    return f"<p:sp>{names}<p:spPr/>{body}</p:sp>"


def pptx(shapes, **parts):
    """One slide. `parts` are the root and content of its `comments`, its `chart` and so on."""
    listed = '<p:sldIdLst><p:sldId id="256" r:id="s"/></p:sldIdLst>'
    members = {
        "ppt/deck.xml": _xml("p:presentation", listed),
        "ppt/_rels/deck.xml.rels": _links(("s", "slide", "slide.xml")),
        "ppt/slide.xml": _xml("p:sld", f"<p:cSld><p:spTree>{shapes}</p:spTree></p:cSld>"),
        "ppt/_rels/slide.xml.rels": _links(*((kind, kind, f"{kind}.xml") for kind in parts)),
    } | {f"ppt/{kind}.xml": _xml(*part) for kind, part in parts.items()}
    kinds = {"deck": "presentation.main", "slide": "slide"} | {kind: kind for kind in parts}
    types = {f"ppt/{name}.xml": f"presentationml.{kind}" for name, kind in kinds.items()}
    return _package("ppt/deck.xml", members, types)


def drawn_pdf(drawing, *annotations):
    writer = PdfWriter(io.BytesIO(pdf("")))
    page = writer.pages[0]
    stream = page.get_contents()
    stream.set_data(drawing.encode())
    page.replace_contents(stream)
    for one in annotations:
        writer.add_annotation(0, one)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def pdf_table(rows, is_ruled, by_column=False):
    """The drawing of a table, whose columns are 70 points wide."""
    cells = [
        (10 + 70 * x, 350 - 20 * y, text)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
    ]
    return "\n".join(
        f"BT /F 10 Tf {x + 3} {y + 6} Td ({text}) Tj ET" + f" {x} {y} 70 20 re S" * is_ruled
        for x, y, text in (sorted(cells, key=lambda one: one[0]) if by_column else cells)
    )


def scan(stamp="", shade=0, size=400):
    """The drawing of a page that is one picture, with `stamp` as text on it."""
    picture = f"BI /W 2 /H 1 /CS /G /BPC 8 /F /AHx ID {shade:02x}ff> EI"
    return f"q {size} 0 0 {size} 0 0 cm {picture} Q BT /F 8 Tf 10 10 Td ({stamp}) Tj ET"


def drawn_pages(*drawings):
    writer = PdfWriter()
    for drawing in drawings:
        writer.append(io.BytesIO(drawn_pdf(drawing)))
    writer.write(file := io.BytesIO())
    return file.getvalue()
