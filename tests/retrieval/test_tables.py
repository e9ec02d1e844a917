"""Tables and data sets in a retrieval index."""

import csv
import hashlib
import io
import random
import threading
import tracemalloc
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graph_nerve.core.errors import SetupError, TaskletError
from tests.support import PNG, SAVED, everything


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A dataset in the layout of DiffusionDB, on a loopback Hugging Face."""
    prompts = [
        "a misty peak",
        "a misty peak",
        "rude words",
        "rude picture",
        None,
        "a lake",
        "a fox",
    ]
    same = {"image_name": "0.png", "part_id": 1, "seed": 7, "step": 50, "cfg": 7.0, "width": 512}
    scores = {"prompt_nsfw": [0, 0, 0.9, 0, 0, 0.1, 0], "image_nsfw": [0.1, 0, 0, 2, 0, 0, 0]}
    table = {name: [value] * 7 for name, value in same.items()} | {"prompt": prompts} | scores
    pq.write_table(pa.table(table), file := io.BytesIO(), row_group_size=3)
    data, commit = file.getvalue(), "c0" * 20
    etag = hashlib.sha1(data).hexdigest()
    tree = [
        f'{{"type": "file", "path": "{name}", "size": {len(data)}, "oid": "{etag}"}}'
        for name in ("README.md", "metadata.parquet")
    ]

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            body = {
                "/datasets/o/db/resolve/v2/metadata.parquet": data,
                f"/datasets/o/db/resolve/{commit}/metadata.parquet": data,
                "/api/datasets/o/db/revision/main": f'{{"id": "o/db", "sha": "{commit}"}}'.encode(),
                f"/api/datasets/o/db/tree/{commit}": f"[{','.join(tree)}]".encode(),
            }.get(path, b"")
            self.send_response(200 if body else 404)
            for header in ("X-Repo-Commit", commit), ("ETag", etag), ("Content-Length", len(body)):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "table",
    [
        'prompt,nsfw\n"a hill, green",0.1\nrude,0.9\nunrated,\n',
        "\ufeffPrompt ; NSFW\r\na hill, green;0,1\r\nrude;0,9\r\nunrated;N/A\r\n",
        'Prompt\n\nid, prompt, nsfw,,\n,,\n1, "a hill, green", 1e-1,,\nid, prompt, nsfw,,\nTotal\n',
        "sep=\t\nnsfw\tprompt\n0\ta hill, green\n0\ta hill, green\n",
    ],
)
def test_csv_is_read_despite_title_lines_other_separators_and_decimal_commas(space, index, table):
    space.write("docs/p.csv", table.encode())
    found = index(column="prompt", below={"nsfw": 0.5})
    assert list(everything(found).values()) == ["a hill, green"]


@pytest.mark.parametrize(
    ("table", "cure"),
    [
        ("promt,nsfw\na,0\n", "no column 'prompt': did you mean 'promt'"),
        ("prompt\na\n", "no column 'nsfw'"),
        ("prompt,nsfw\na,low\n", "row 2 has 'low' in 'nsfw'"),
        ("prompt;nsfw\na;1,234\n", "row 2 has '1,234'"),
        ("prompt,nsfw\na, b,0\n", "row 2 has more cells"),
        ('prompt,nsfw\n"a,0\nb,0\n', "row 2 is not CSV"),
        ("prompt,nsfw\na,1\n", "passes 'below'"),
    ],
)
def test_an_ambiguous_or_malformed_table_is_refused_with_the_reason(space, index, table, cure):
    space.write("docs/p.csv", table)
    with pytest.raises(TaskletError, match=cure):
        index(column="prompt", below={"nsfw": 0.5})


def test_the_row_limit_counts_distinct_rows_across_files(space, index):
    space.write("docs/a.csv", "text\none\none\ntwo, or so\n")
    space.write("docs/b.csv", "text\none\nthree\nfour\n")
    assert set(everything(index(limit=3)).values()) == {"one", "two, or so", "three"}
    Path("docs/a.csv").unlink()
    found = index(limit=3)
    assert (found.embedded, set(everything(found).values())) == (1, {"one", "three", "four"})


@pytest.mark.parametrize("source", ["hf://datasets/o/db@v2/metadata.parquet", "hf://datasets/o/db"])
def test_a_dataset_is_filtered_and_then_opens_offline(hub, index, source):
    keys = {"column": "prompt", "below": {"prompt_nsfw": 0.5, "image_nsfw": 0.5}, "limit": 2}
    assert everything(index(source_path=source, **keys)) == {
        "metadata.parquet, row 1": "a misty peak",
        "metadata.parquet, row 6": "a lake",
    }
    with pytest.raises(SetupError, match="can't fetch it from Hugging Face"):
        index(source_path=source.replace("db", "absent"))
    hub.shutdown()
    hub.server_close()
    assert index(source_path=source, **keys).embedded == 0


@pytest.mark.parametrize(
    "table",
    [
        "ship,berth,note\nAurora,9,\nBoreas,4,late\n",
        "Fleet;;\n;;\nship;berth;note\nAurora;9;\nBoreas;4;late\n",
        "Fleet\n\nship\tberth\tnote\nAurora\t9\nBoreas\t4\tlate\n",
    ],
)
def test_with_no_column_a_row_is_indexed_with_its_column_names(space, index, table):
    space.write("docs/a.csv", table)
    texts = set(everything(index()).values())
    assert texts - {"Fleet"} == {"ship: Aurora\nberth: 9", "ship: Boreas\nberth: 4\nnote: late"}
    assert ("Fleet" in texts) == ("Fleet" in table)
    assert len(index(below={"berth": 5})) == 1


def test_a_list_whose_every_line_has_a_comma_stays_one_column(space, index):
    space.write("docs/a.csv", "prompt\na cat, oil\na dog, ink\na fox, chalk\n")
    assert set(everything(index()).values()) == {"a cat, oil", "a dog, ink", "a fox, chalk"}


def test_whole_rows_of_json_lines_and_parquet(space, index):
    space.write("docs/a.jsonl", '{"ship": "Aurora", "crew": ["Imke"], "note": null}')
    table = {"ship": ["Boreas"], "due": [date(2026, 3, 1)], "photo": [PNG]}
    pq.write_table(pa.table(table), "docs/b.parquet")
    assert everything(index()) == {
        "a.jsonl, row 1": 'ship: Aurora\ncrew: ["Imke"]',
        "b.parquet, row 1": "ship: Boreas\ndue: 2026-03-01",
    }


def test_a_workbook_is_a_table(index):
    keys = {"source_path": str(SAVED / "stock.xlsx")}
    row = everything(index(**keys))["stock.xlsx, sheet Parts, row 4"]
    assert row == "Item: gasket\nCode: 007\nRegion: NA\nPrice: 0.3\nDue: 2026-03-01"
    cheap = index(column="item", below={"price": 1}, **keys)
    assert everything(cheap) == {"stock.xlsx, sheet Parts, row 4": "gasket"}
    with pytest.raises(TaskletError, match="no column 'iten'"):
        index(column="iten", **keys)


def test_any_cell_that_a_csv_writer_saves_is_read_back(space, index):
    chance, cells = random.Random(0), set()
    for n in range(24):
        texts = ["".join(["<", *chance.choices('a \n\t,;|"猫', k=9), ">"]) for _ in range(5)]
        writer = csv.writer(file := io.StringIO(), delimiter=",;\t|"[n % 4])
        writer.writerows([("id", "text"), *enumerate(texts)])
        space.write(f"docs/{n}.csv", file.getvalue().encode())
        cells.update(texts)
    assert set(everything(index(column="text")).values()) == cells


def test_a_long_cell_is_indexed_and_the_process_keeps_its_own_limit(space, index):
    space.write("docs/a.csv", f'id,text\n1,"{"many words, " * 12_000}narwhal"\n')
    limit = csv.field_size_limit()
    assert index(column="text").search("narwhal", 1)[0].text.endswith("narwhal")
    assert csv.field_size_limit() == limit < 140_000


def test_a_big_table_with_a_limit_takes_little_memory(space, index):
    space.write("docs/a.csv", "id,text\n0,first\n")
    index(column="text")  # So that imports are not counted.
    space.write("docs/a.csv", "id,text\n" + "".join(f"{n},{n:0999}\n" for n in range(30_000)))
    tracemalloc.start()
    try:
        assert len(index(column="text", limit=10)) == 10
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_line_ends_do_not_change_a_big_table(space, index):
    space.write("docs/a.csv", b"text\n" + b"a\n" * 1_100_000)
    index(limit=1)
    before = (space.folder / "data/graph-nerve-index.sqlite").read_bytes()
    space.write("docs/a.csv", b"text\r\n" + b"a\r\n" * 1_100_000)
    index(limit=1)
    assert (space.folder / "data/graph-nerve-index.sqlite").read_bytes() == before
