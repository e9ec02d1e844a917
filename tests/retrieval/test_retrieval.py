"""The retrieval index: what it reads, what it finds, and how it is updated when files change."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from graph_nerve.core.errors import Halt, SetupError, TaskletError, UsageError
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.build import BATCH
from graph_nerve.retrieval.index import open_index
from graph_nerve.spec.integrations import Rag
from tests.support import FIXTURES, best, everything, pdf, until
from tests.support.embeddings import bag_of_words
from tests.support.server import Raw, error

FILE = "data/graph-nerve-index.sqlite"
MANY = "text\n" + "\n".join(f"line {n}" for n in range(BATCH * 3))


@pytest.fixture
def docs(space):
    space.write("docs/cats.txt", "Cats purr and chase mice.")
    space.write("docs/notes/bread.md", "# Bread\nKnead the dough, then bake it.\n")


def test_results_name_their_source(space, docs, index):
    space.write("docs/b.PDF", pdf("Tides follow the moon.", "", "Glaciers carve valleys."))
    space.write("docs/p.csv", "id,text\n1,red kite\n2,blue whale\n")
    space.write("docs/q.jsonl", '{"text": "green tea"}\n\n{"id": 2}\n{"text": "black ink"}\n')
    found = index(column="text")
    assert len(found) == found.embedded == 8
    assert found.search("glaciers", 1) == [("Glaciers carve valleys.", "b.PDF, page 3")]
    assert best(found, "how to knead dough") == "notes/bread.md"
    assert best(found, "whale") == "p.csv, row 3"
    assert best(found, "ink") == "q.jsonl, row 4"


def test_vector_and_keyword_search_each_find_what_the_other_misses(space, docs, index, embeddings):
    space.write("docs/parts.txt", "Order ZX4471 today.")
    embeddings.embed = lambda text: [1, 0] if text.startswith(("Cats", "feline")) else [0, 1]
    found = index()
    assert best(found, "feline") == "cats.txt"
    assert best(found, "what is zx4471?") == "parts.txt"


def test_search_operators_in_a_query_are_treated_as_plain_text(docs, index):
    found = index()
    for query in ['"mice', "mice AND (", "NOT mice*", "text: mice", "NEAR(mice", "mice\0\ud800"]:
        assert best(found, query) == "cats.txt"
    assert len(found.search("?! _", 10**30)) == 2
    assert found.search(" ", 5) == []


def test_long_text_is_cut_and_none_is_lost(space, index):
    sentences = [f"Fact {n} is true." for n in range(40)]
    space.write("docs/long.txt", " ".join(sentences))
    texts = [passage.text for passage in index(chunk_size=100).search("fact", 100)]
    assert max(map(len, texts)) <= 100
    assert all(any(sentence in text for text in texts) for sentence in sentences)


def test_the_index_is_updated_by_file_content_not_by_name_or_time(space, docs, index, embeddings):
    first, cats = index(), space.folder / "docs/cats.txt"
    cats.touch()
    assert index().embedded == 0
    assert len(embeddings.texts) == 2

    before = cats.stat()
    cats.write_text("Dogs bark and chase cars.")
    os.utime(cats, ns=(before.st_atime_ns, before.st_mtime_ns))
    (space.folder / "docs/notes/bread.md").rename("docs/loaf.md")
    space.write("docs/tea.txt", "Steep the leaves.")
    changed = index()
    assert changed.embedded == 2
    assert everything(changed).keys() == {"cats.txt", "loaf.md", "tea.txt"}
    assert everything(changed)["cats.txt"].startswith("Dogs")

    cats.unlink()
    assert (index().embedded, len(index())) == (0, 2)
    assert first.search("mice", 1)[0].text.startswith("Cats")  # An open index does not change.


def test_a_change_of_embedder_or_chunking_rebuilds(docs, index, embedder):
    index()
    assert index(embedder.replace("words", "other")).embedded == 2
    assert len(index(embedder.replace("words", "other"), chunk_size=20)) > 2


def test_the_embedder_flag_overrides_the_tasklets_embedder(space, docs, embedder, embeddings):
    for flag, model in (None, "words"), (embedder.replace("words", "flag"), "flag"):
        rag, hooks = (
            Rag(source_path="docs", embedder=embedder),
            {"notify": print, "progress": print},
        )
        open_index(rag, space.folder, flag, stop=StopSignal(), **hooks).close()
        assert embeddings.requests[-1].body["model"] == model
    assert os.listdir() == ["docs"]  # noqa: PTH208


@pytest.mark.parametrize("place", ["docs", "docs/index"])
def test_other_files_beside_the_index_are_left_alone(space, docs, index, notes, place):
    space.write(f"{place}/mine.txt", "Keep me.")
    assert len(index(data_path=place)) == 3
    assert index(data_path=place).embedded == 0
    assert (space.read(f"{place}/mine.txt"), notes) == ("Keep me.", [])


def test_unreadable_files_are_named_each_time(space, docs, index, notes):
    bad = {"a.pdf": b"%PDF-1.4 junk", "b.txt": b"caf\xe9", "c.docx": b"PK", "d.parquet": b"PAR1"}
    bad |= {"e.jsonl": b"[1]", "f.pdf": pdf(""), "g.txt": "hi".encode("utf-16-le")}
    for name, content in bad.items():
        space.write(f"docs/{name}", content)
    space.write("docs/.git/hidden.txt", "Not a document.")
    Path("docs/h.md").symlink_to("nowhere")
    Path("docs/loop").symlink_to(".")
    os.mkfifo("docs/i.txt")
    for _ in range(2):
        notes.clear()
        assert len(index()) == 2
        named = sorted(note.partition(":")[0] for note in notes)
        assert named == [f"skipped {name}" for name in [".git", *bad, "h.md", "i.txt", "loop"]]


def test_a_read_only_copy_of_an_index_opens_without_writing(space, docs, index, tmp_path):
    index()
    copy = shutil.copytree(space.folder, tmp_path / "a copy?#", copy_function=shutil.copyfile)
    bread = copy / "docs/notes/bread.md"
    bread.write_bytes(bread.read_bytes().replace(b"\n", b"\r\n"))
    (copy / FILE).with_suffix(".lock").unlink(missing_ok=True)
    (copy / "data").chmod(0o555)
    before = (copy / "data").stat().st_mtime_ns  # Root may write anyway.
    found = index(folder=copy)
    assert (found.embedded, best(found, "dough")) == (0, "notes/bread.md")
    assert (copy / "data").stat().st_mtime_ns == before
    (copy / "data").chmod(0o755)


@pytest.fixture
def shipped(embeddings, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", embeddings.url)
    return lambda version: shutil.copytree(FIXTURES / f"index-{version}", tmp_path / "old")


@pytest.mark.parametrize(("version", "size"), [(1, 3), (2, 6), (3, 8)])
def test_a_released_index_opens_unchanged_even_without_its_source(
    index, shipped, embeddings, notes, version, size
):
    folder = shipped(version)
    before = (folder / FILE).read_bytes()
    embeddings.embed = lambda text: [0] * 256  # So that only words can match.
    for _ in range(2):
        found = index("ollama://words", folder)
        assert (found.embedded, len(found), best(found, "whales")) == (
            0,
            size,
            "animals.csv, row 3",
        )
        assert version == 1 or best(found, "报销") == "notes.yml, line 1"
        assert (folder / FILE).read_bytes() == before
        shutil.rmtree(folder / "docs", ignore_errors=True)
    assert len(notes) == 1 and "used as it is" in notes[0]
    with pytest.raises(TaskletError, match="check the path"):
        index("ollama://other", folder)


def test_an_old_index_gains_new_kinds_of_file_once_it_can_be_written(index, shipped, notes):
    folder = shipped(1)
    (folder / "docs/app.py").write_text("PORT = 8472")
    (obstacle := (folder / FILE).with_suffix(".partial")).mkdir()  # Root may write anywhere.
    assert len(index("ollama://words", folder)) == 3
    assert "lacks some kinds of file" in notes[0]
    obstacle.rmdir()
    found = index("ollama://words", folder)
    assert (found.embedded, len(found), best(found, "port")) == (1, 4, "app.py, line 1")


def test_a_newer_index_is_refused_and_a_damaged_one_rebuilt(space, docs, index, notes):
    index().close()
    with closing(sqlite3.connect(FILE)) as connection:
        connection.execute("PRAGMA user_version = 4")
    with pytest.raises(SetupError, match="newer graph-nerve: upgrade"):
        index()
    space.write(FILE, b"not a database")
    assert index().embedded == 2
    assert "damaged" in notes[0]


def test_a_stopped_build_goes_on_where_it_was(space, index):
    space.write("docs/many.csv", MANY)
    stop, seen = StopSignal(), []
    with pytest.raises(Halt):
        index(stop=stop, progress=lambda done, _: done and stop.request("Ctrl-C"))
    assert len(index(progress=lambda *step: seen.append(step))) == BATCH * 3
    assert seen == [(done, BATCH * 2) for done in (0, BATCH, BATCH * 2)]


KILLED = """
import os, sys
from pathlib import Path
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval import build
from graph_nerve.retrieval import embedders
from graph_nerve.retrieval import index
from graph_nerve.spec.integrations import Rag
build.SAVE_SECONDS = 0
embedders.Embedder.embed = lambda self, texts, width: [[1] * width] * len(texts)
Path.replace = lambda *_: os.kill(os.getpid(), 9)
rag = Rag(source_path="docs", data_path="data")
index.open_index(rag, Path(), sys.argv[1], notify=print, progress=print, stop=StopSignal())
"""


def test_a_killed_build_keeps_the_old_index_and_the_new_vectors(space, docs, index, embedder):
    index()
    before = Path(FILE).read_bytes()
    space.write("docs/many.csv", MANY)
    assert subprocess.run([sys.executable, "-c", KILLED, embedder]).returncode == -9
    assert Path(FILE).read_bytes() == before
    found = index()
    assert (found.embedded, len(found)) == (0, BATCH * 3 + 2)
    assert {file.suffix for file in Path("data").iterdir()} <= {".sqlite", ".lock"}


def test_concurrent_builds_take_turns_and_threads_share_an_index(docs, index, notes):
    with ThreadPoolExecutor(4) as pool:
        with FileLock(Path(FILE).with_suffix(".lock")):
            builds = [pool.submit(index) for _ in range(3)]
            until(lambda: len(notes) == 3)
        assert sorted(build.result().embedded for build in builds) == [0, 0, 2]
        found = builds[0].result()
        assert set(pool.map(best, [found] * 12, ["mice"] * 12)) == {"cats.txt"}


@pytest.mark.parametrize(
    ("keys", "kind", "cure"),
    [
        ({"source_path": "absent"}, TaskletError, "check the path"),
        ({"source_path": "hf://owner/name"}, TaskletError, "hf://datasets/OWNER/NAME"),
        ({"data_path": "docs/cats.txt"}, SetupError, "set data_path"),
        ({"embedder": "minilm"}, UsageError, "is not an embedder"),
        ({"embedder": "groq://m"}, UsageError, "has no embeddings"),
        ({"embedder": "openai://m"}, SetupError, "set OPENAI_API_KEY"),
        ({"embedder": "local://docs"}, SetupError, "onnx/model.onnx"),
    ],
)
def test_a_wrong_path_or_embedder_gives_an_error_that_says_what_to_do(
    docs, index, keys, kind, cure
):
    with pytest.raises(kind, match=cure):
        index(**keys)


def test_an_embeddings_server_gets_its_own_key_and_its_faults_are_retried(
    docs, index, embeddings, notes, monkeypatch
):
    monkeypatch.setattr(StopSignal, "sleep", lambda *_: None)
    embeddings.script(error(503, "busy"), Raw(200, {"data": []}))
    found = index(embeddings.generator("openai"))
    assert best(found, "mice") == "cats.txt"
    assert embeddings.requests[-1].headers["authorization"] == f"Bearer {embeddings.key}"
    assert len(notes) == 2 and "retry 2 of 5" in notes[1]
    embeddings.script(error(401, "no"))
    with pytest.raises(SetupError, match="check GRAPH_NERVE_API_KEY"):
        found.search("mice", 1)
    monkeypatch.delenv("GRAPH_NERVE_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another")
    index(f"{embeddings.url}#m")
    assert embeddings.requests[-1].headers["authorization"] == "Bearer no-key"


def test_an_embedder_whose_vector_size_changed_is_refused(docs, index, embeddings):
    found = index()
    embeddings.embed = lambda text: bag_of_words(text, 8)
    with pytest.raises(SetupError, match="now gives 8 numbers"):
        found.search("mice", 1)
