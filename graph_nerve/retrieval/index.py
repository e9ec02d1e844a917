"""Opening an index, and searching it by meaning and by words at once."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from graph_nerve.core.errors import needs_extra
from graph_nerve.core.text import make_encodable
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.passages import Passage
from graph_nerve.spec.integrations import Rag

with needs_extra("rag", "retrieval"):
    import numpy as np

    from graph_nerve.retrieval.build import Build
    from graph_nerve.retrieval.embedders import Embedder
    from graph_nerve.retrieval.sources import MissingSource, is_remote, source_files
    from graph_nerve.retrieval.stored import IndexFile

WORD_MATCHES = 200


class Index:
    """A snapshot of the passages, taken at opening. Any number of threads may search it."""

    def __init__(self, stored: IndexFile, embedder: Embedder, embedded: int) -> None:
        self.embedded = embedded
        """How many passages had to be embedded when the index was opened."""
        self._stored = stored
        self._embedder = embedder

    def __len__(self) -> int:
        return len(self._stored.vectors)

    def search(self, query: str, top_k: int) -> list[Passage]:
        """Returns the `top_k` best passages, best first, by embedding similarity plus BM25."""
        query = make_encodable(query).strip()
        if not query or top_k < 1:
            return []
        vectors = self._stored.vectors
        scores = vectors @ self._embedder.embed([query], vectors.shape[1])[0]
        # Scaled to 0..1, because each embedder has its own range of similarities.
        scores = (scores - scores.min()) / (np.ptp(scores) or 1)
        matches = self._stored.matches(query, max(top_k, WORD_MATCHES))
        # A best BM25 score under 1 comes from common words alone, and is not scaled up.
        best = max([1, *matches.values()])
        for number, score in matches.items():
            scores[number] += score / best
        ranking = np.argsort(-scores, kind="stable")
        return [self._stored.passage(int(number)) for number in ranking[:top_k]]

    def close(self) -> None:
        self._stored.close()
        self._embedder.close()


def open_index(
    rag: Rag,
    folder: Path,
    embedder: str | None,
    *,
    notify: Callable[[str], None],
    progress: Callable[[int, int], None],
    stop: StopSignal,
    why_hidden: Callable[[Path], str | None] = lambda path: None,
    mask: Callable[[str], str] = str,
) -> Index:
    """Updates and opens the index of `rag`. `folder` is the tasklet's; `embedder` is from `-E`."""
    model = Embedder(embedder or rag.embedder, Path() if embedder else folder, notify, stop, mask)
    build = Build(rag, _index_folder(rag, folder), model, notify, progress, stop)
    try:
        files = source_files(rag, folder, notify, stop, why_hidden)
    except MissingSource as missing:
        # An index with a folder of its own may have been shipped without its documents.
        stored = None if rag.data_path is None else build.open_without_source()
        if stored is None:
            raise
        notify(f"{missing}. The index in {build.place} is used as it is")
        return Index(stored, model, 0)
    try:
        return Index(build.update(files), model, build.embedded)
    except BaseException:
        model.close()
        raise


def _index_folder(rag: Rag, folder: Path) -> Path:
    if rag.data_path is not None:
        return folder / expand_user(rag.data_path)
    source = rag.source_path
    if not is_remote(source):
        source = str((folder / expand_user(source)).resolve())
    digest = hashlib.sha256(ascii((source, rag.column)).encode()).hexdigest()
    return data_folder("indexes") / digest[:20]
