"""Retrieval with the default embedding model, downloaded from Hugging Face."""

import sys
from contextlib import closing

import numpy as np
import pytest

from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.embedders import Embedder
from graph_nerve.retrieval.index import open_index
from graph_nerve.spec.integrations import Rag

pytestmark = pytest.mark.live


def test_search_finds_passages_by_meaning_and_by_rare_words(space):
    space.write("docs/pets.txt", "Kittens sleep through most of the day.")
    space.write("docs/money.txt", "The central bank raised interest rates. " * 200)
    for code in range(4470, 4480):
        space.write(f"docs/{code}.txt", f"Error E{code} means that a pump has stopped.")
    had_torch = "torch" in sys.modules
    hooks = {"notify": print, "progress": print, "stop": StopSignal()}
    with closing(open_index(Rag(source_path="docs"), space.folder, None, **hooks)) as index:
        assert index.search("young cats napping", 1)[0].source == "pets.txt"
        assert index.search("monetary policy", 1)[0].source == "money.txt"
        assert index.search("what is E4474?", 1)[0].source == "4474.txt"
    assert ("torch" in sys.modules) == had_torch


def test_a_vector_does_not_depend_on_its_batch(space):
    with closing(
        Embedder("local://all-MiniLM-L6-v2", space.folder, print, StopSignal())
    ) as embedder:
        texts = ["a hill", "word " * 1000, "a much longer text about a hill in the rain"]
        alone = [embedder.embed([text], 384)[0] for text in texts]
        assert np.allclose(embedder.embed(texts, 384), alone, atol=1e-5)
