"""`write_file` never replaces a file of which the model has seen only a part."""

import re

import pytest

import graph_nerve
from tests.support import DONE, pdf

READ = {"read_file": "a"}
WRITE = {"write_file": {"path": "a", "text": "mine\n"}}
EDIT = {"edit_file": {"path": "a", "old": "line 2;", "new": "two"}}
SMALL = "line 1;\nline 2;\nline 3;\n"
LONG = "".join(f"line {number};\n" for number in range(1, 401))


@pytest.fixture(autouse=True)
def tasklet(space):
    space.tasklet(using=["filesystem", "task"])


def play(space, *replies, **options):
    return space.play(*replies, DONE, yes=True, context_window=8192, **options)


def lines(offset, limit=0):
    return {"read_file": {"path": "a", "offset": offset, "limit": limit}}


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (LONG, [READ]),
        (LONG, [lines(1)]),
        (LONG, [READ, EDIT]),
        (LONG, [EDIT, READ]),
        (LONG * 300, [READ]),
        ("word " * 3000, [lines(1)]),
        (SMALL, [lines(2)]),
        (SMALL, [[lines(1, 1), lines(3, 1)]]),
    ],
    ids=["cut", "page", "then edit", "after edit", "huge", "long line", "range", "gap"],
)
def test_a_write_after_a_partial_read_is_refused(space, text, steps):
    space.write("a", text.encode())
    played = play(space, *steps, WRITE)
    assert played.errors[-2] == "refused" and "only part of a" in played.outputs[-2]
    assert space.read("a") in (text, text.replace("line 2;", "two"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("together", [False, True])
def test_ranges_add_up(space, encoding, together):
    space.write("a", SMALL.replace("\n", "\r\n").strip().encode(encoding))
    reads = [lines(3), lines(1, 2)]
    assert not any(play(space, *([reads] if together else reads), WRITE).errors)


def test_the_refusal_names_the_line_from_which_reading_lifts_it(space):
    space.write("a", LONG)
    line = int(re.search(r"offset (\d+)", play(space, READ, WRITE).outputs[1])[1])
    rest = [lines(line, 100), lines(line + 100, 100)]
    assert play(space, READ, lines(line + 1, 100), rest[1], WRITE).errors[-2] == "refused"
    assert play(space, READ, [*rest, WRITE]).errors[-2] == "refused"
    assert not any(play(space, READ, *rest, WRITE).errors)


@pytest.mark.parametrize(
    ("text", "read"), [(LONG, READ), ("word " * 1500, lines(1))], ids=["a", "b"]
)
def test_paging_through_the_output_lifts_it_also_after_a_resume(space, text, read):
    space.write("a", text)
    name, offset = re.search(r"id (\w+) and offset (\d+)", play(space, read).outputs[0]).groups()
    late, page = ({"read_output": {"id": name, "offset": int(offset) + n}} for n in (1, 0))
    assert play(space, read, late, WRITE).errors[-2] == "refused"
    play(space, read, page, WRITE, run_id="r", pause_after=1)
    assert graph_nerve.resume("r").status == "complete" and space.read("a") == "mine\n"


def test_a_shortened_text_is_not_copied_to_another_file(space):
    space.write("a", LONG)
    copy = {"write_file": {"path": "new/b", "text": play(space, READ).outputs[0]}}
    assert play(space, READ, copy).errors[1] == "refused" and not (space.folder / "new").exists()


def test_a_document_is_not_replaced_by_its_text(space):
    path = space.write("a", before := pdf("Pay 100"))
    played = play(space, READ, WRITE)
    assert "converted" in played.outputs[1] and path.read_bytes() == before


def test_a_secret_in_a_file_that_was_read_whole_does_not_count_as_unseen(space, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "a1b2" * 12)
    space.write("a", f"key={key}\n{SMALL}")
    played = play(space, lines(1, 1), lines(2), WRITE)
    assert key not in played.outputs[0] and not any(played.errors)
