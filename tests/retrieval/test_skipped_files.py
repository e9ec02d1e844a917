"""The searches and the index say which files they passed over."""

import os
import shutil

import pytest

from tests.support import DONE, pdf


@pytest.fixture
def call(space):
    space.tasklet(using=["filesystem", "task"], file="../agent/task.yml")

    def call_(name, **args):
        played = space.play({name: args}, DONE, tasklet="../agent")
        return played.of("action_finished")[0].content

    return call_


def test_search_names_what_it_could_not_look_into(space, call):
    space.write("d/a.txt", "café")
    space.write("d/b.docx", b"PK\3\4\0")
    space.write("d/c.pdf", pdf("cafe"))
    space.write("d/old.txt", "café".encode("cp1252"))
    space.write("d/wide.txt", "café".encode("utf-16"))
    for n in range(5):
        space.write(f"d/{n}.bin", b"\0")
    os.truncate(space.write("d/huge.log", "x" * 70_000), 51_000_000)
    (space.folder / "d/link").symlink_to("a.txt")
    os.mkfifo("d/pipe")
    assert set(call("search_files", path="d", pattern="café").split("\n")) == {
        "d/a.txt:1:café",
        "[5 not searched: binary (d/0.bin, d/1.bin, d/2.bin, …)]",
        "[2 not searched: PDF, Office or e-mail, which read_file reads (d/b.docx, d/c.pdf)]",
        "[1 not searched: over 50 MB (d/huge.log)]",
        "[1 not searched: link (d/link)]",
        "[1 not searched: device or pipe (d/pipe)]",
        "[1 not searched: UTF-16 text (d/wide.txt)]",
        "[1 searched for ASCII text only: not UTF-8 (d/old.txt)]",
    }
    assert "read_file" in call("search_files", path="d/c.pdf", pattern="cafe")
    assert "not UTF-8" in call("search_files", path="d/old.txt", pattern="café")


def test_find_names_links_and_folders_that_it_did_not_enter(space, call):
    space.write("d/a.py", "")
    space.write("d/" + "x/" * 101 + "b.py", "")
    (space.folder / "d/lib").symlink_to("x")
    found, link, deep = call("find_files", pattern="d/**/*.py").split("\n")
    assert (found, link) == ("d/a.py", "[1 not searched: link (d/lib)]")
    assert "nested too deeply" in deep and len(deep) < 150


def test_ignored_files_are_named_when_nothing_matches(space, call):
    space.write(".gitignore", "build/\n")
    space.write("build/a.js", "needle")
    expected = "Nothing matches.\n[1 not searched: in .gitignore (build/)]"
    assert call("find_files", pattern="*.js") == expected
    assert call("search_files", pattern="^needle") == expected


def test_the_index_leaves_out_only_its_own_files_in_silence(space, index, notes):
    space.write("docs/graph-nerve-index.md", "How we index.")
    space.write("docs/real/a.txt", "Cats purr.")
    (space.folder / "docs/same").symlink_to("real")
    index(data_path="docs").close()
    assert len(index(data_path="docs")) == 2
    assert set(notes) == {"skipped same: it is a folder that is indexed under another name"}


def test_an_index_without_its_source_still_says_what_it_lacks(space, index, notes):
    space.write("docs/a.txt", "Cats purr.")
    space.write("docs/b.txt", b"caf\xe9")
    index().close()
    shutil.rmtree("docs")
    notes.clear()
    index()
    assert any(note.startswith("skipped b.txt") for note in notes)
