"""The links between the parts of an Office file."""

import io
from zipfile import ZipFile

import pytest

from graph_nerve.documents.archive import Archive


@pytest.mark.parametrize(
    ("target", "stored"),
    [
        ("notes/a.xml", "word/notes/a.xml"),
        ("../a.xml", "a.xml"),
        ("/other/a.xml", "other/a.xml"),
        ("Notes.XML", "word/notes.xml"),
        ("my%20notes.xml", "word/my notes.xml"),
        ("my%20notes.xml", "word/my%20notes.xml"),
    ],
)
def test_a_link_leads_to_its_part_however_the_name_is_written(target, stored):
    with ZipFile(io.BytesIO(), "w") as file:
        link = f'<Relationship Id="r1" Type="http://example.com/comments" Target="{target}"/>'
        file.writestr("word/_rels/document.xml.rels", f"<Relationships>{link}</Relationships>")
        file.writestr(stored, "found")
        archive = Archive(file)
        link = archive.links("word/document.xml")["r1"]
        assert link.kind == "comments"
        with archive.open(link.part) as part:
            assert part.read() == b"found"
