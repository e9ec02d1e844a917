"""Building and opening an index, beside LlamaIndex's default one. See docs/benchmarks.md.

Each figure is one new process, from its start to its exit. Both sides get the same passages, the
same embedding code and the same batch size.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = "Xenova/all-MiniLM-L6-v2"
QUERY = "a painting of the mountain at dawn"
TOP_K, BATCH = 5, 64


class Cheap:
    """Random vectors of MiniLM's width, seeded by the text: what is left is the index's cost."""

    def embed(self, texts):
        import numpy as np

        generators = (np.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return np.array([generator.standard_normal(384, np.float32) for generator in generators])

    def close(self):
        pass


def engine(vectors):
    if vectors == "cheap":
        return Cheap()
    from graph_nerve.retrieval.onnx import Onnx

    return Onnx(MODEL, Path())


def ours(step, folder, vectors):
    from graph_nerve.machine.stop import StopSignal
    from graph_nerve.retrieval.embedders import Embedder
    from graph_nerve.retrieval.index import open_index
    from graph_nerve.spec.integrations import Rag

    if vectors == "cheap":
        Embedder._start = lambda self: Cheap()
    rag = Rag(source_path="passages.csv", column="text", data_path="graph-nerve")
    index = open_index(rag, folder, None, notify=print, progress=lambda *_: None, stop=StopSignal())
    assert index.embedded == (len(index) if step == "build" else 0)
    if step == "open":
        assert len(index.search(QUERY, TOP_K)) == TOP_K


def theirs(step, folder, vectors):
    from llama_index.core import StorageContext, VectorStoreIndex, load_index_from_storage
    from llama_index.core.embeddings import BaseEmbedding
    from llama_index.core.schema import TextNode

    model = engine(vectors)

    class Same(BaseEmbedding):
        def _get_text_embeddings(self, texts):
            return model.embed(texts).tolist()

        def _get_text_embedding(self, text):
            return self._get_text_embeddings([text])[0]

        _get_query_embedding = _aget_query_embedding = _get_text_embedding

    same, stored = Same(embed_batch_size=BATCH), str(folder / "LlamaIndex")
    if step == "build":
        with (folder / "passages.csv").open() as file:
            nodes = [TextNode(text=row["text"]) for row in csv.DictReader(file)]
        VectorStoreIndex(nodes, embed_model=same).storage_context.persist(stored)
    else:
        context = StorageContext.from_defaults(persist_dir=stored)
        index = load_index_from_storage(context, embed_model=same)
        assert len(index.as_retriever(similarity_top_k=TOP_K).retrieve(QUERY)) == TOP_K


SIDES = {"graph-nerve": ours, "LlamaIndex": theirs}


def write_passages(file, count):
    """Distinct runs of 8 to 24 English words, drawn as often as Python's manual uses them."""
    from pydoc_data.topics import topics

    words = [word for text in topics.values() for word in text.split() if word.isalpha()]
    chance, passages = random.Random(0), {}
    while len(passages) < count:
        passages[" ".join(chance.choices(words, k=chance.randint(8, 24)))] = None
    file.write_text("\n".join(["text", *passages]), encoding="utf-8")


def measure(python, *words):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRAPH_NERVE_THREADS": "1"}
    start = time.perf_counter()
    process = subprocess.Popen([python, __file__, "--one", *words], env=environment)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, words
    return {
        "wall_s": round(time.perf_counter() - start, 2),
        "cpu_s": round(used.ru_utime + used.ru_stime, 2),
        "memory_mb": used.ru_maxrss // 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment with llama-index-core and fastembed")
    parser.add_argument("--passages", type=int, default=10_000)
    parser.add_argument("--vectors", choices=["real", "cheap"], default="real")
    options = parser.parse_args()
    pythons = {"graph-nerve": sys.executable, "LlamaIndex": options.python}
    measure(sys.executable, "fetch", options.vectors)
    with tempfile.TemporaryDirectory() as folder:
        write_passages(Path(folder, "passages.csv"), options.passages)
        for step in ("build", "open"):
            for side, python in pythons.items():
                figures = measure(python, side, step, folder, options.vectors)
                size = sum(file.stat().st_size for file in Path(folder, side).iterdir()) >> 20
                print(side, step, json.dumps(figures | {"disk_mb": size}), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--one", "fetch", vectors]:  # So that no download is timed.
            engine(vectors)
        case ["--one", side, step, folder, vectors]:
            SIDES[side](step, Path(folder), vectors)
        case _:
            main()
