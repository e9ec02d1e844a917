"""Bringing the index file up to date, embedding only the text that it has not seen."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from graph_nerve.core.errors import SetupError, TaskletError, UnreadableFile
from graph_nerve.documents.convert import CONVERSION, DOCUMENTS
from graph_nerve.documents.encoding import WEB_PAGES
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.retrieval.embedders import Embedder
from graph_nerve.retrieval.passages import Passage
from graph_nerve.retrieval.reader import PROSE, Reader, digest
from graph_nerve.retrieval.sources import report_skipped
from graph_nerve.retrieval.stored import STEM, IndexFile, PendingVectors, Vectors, write
from graph_nerve.retrieval.tables import TABLES
from graph_nerve.spec.integrations import Rag

BATCH = 64
SAVE_SECONDS = 2
_READ_BY_VERSION_1 = (*PROSE, ".pdf", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


@dataclass
class Build:
    """One update of an index."""

    rag: Rag
    place: Path
    embedder: Embedder
    notify: Callable[[str], None]
    progress: Callable[[int, int], None]
    stop: StopSignal
    embedded: int = 0

    @property
    def _file(self) -> Path:
        return self.place / f"{STEM}.sqlite"

    def update(self, files: dict[str, Path]) -> IndexFile:
        """Opens the index, after rebuilding it if its files or settings have changed."""
        wanted = {
            "embedder": self.embedder.name,
            "reading": self.rag.model_dump(include={"chunk_size", "column", "below", "limit"}),
            "files": self._digests(files),
        }
        try:
            stored = self._open_if_current(wanted)
            if stored is None:
                with self._hold_lock():  # Whoever held the lock may have done the work.
                    stored = self._open_if_current(wanted) or self._rebuild(files, wanted)
        except (OSError, sqlite3.Error) as error:
            problem = (
                f"can't update the index in {self.place} ({error}): "
                "set data_path to a folder that can be written to and has space"
            )
            stored = self._open_version_1(wanted) or self._open_if(
                lambda old: wanted.items() <= old.facts.items()
            )
            if stored is None:
                raise SetupError(problem) from error
            self.notify(f"{problem}. It is used as it is, and lacks some kinds of file or content")
        report_skipped(stored.facts["skipped"], self.notify)
        return stored

    def open_without_source(self) -> IndexFile | None:
        """Opens the index as it is, if there is one that this embedder made."""
        stored = self._open_if(lambda stored: stored.facts["embedder"] == self.embedder.name)
        if stored is not None:
            report_skipped(stored.facts["skipped"], self.notify)
        return stored

    def _digests(self, files: dict[str, Path]) -> dict[str, str]:
        digests = {}
        for name, path in files.items():
            self.stop.check()
            digests[name] = digest(path)
        return digests

    def _open_stored(self) -> IndexFile | None:
        with suppress(sqlite3.DatabaseError):
            return IndexFile(self._file)
        return None

    def _open_if(self, is_usable: Callable[[IndexFile], bool]) -> IndexFile | None:
        stored = self._open_stored()
        if stored is not None and not is_usable(stored):
            stored.close()
            return None
        return stored

    def _open_if_current(self, wanted: dict[str, Any]) -> IndexFile | None:
        def is_current(stored: IndexFile) -> bool:
            # Today's readers may get more from a document than those that built the index.
            may_read_more = stored.facts.get("conversion") != CONVERSION and (
                stored.facts["skipped"]
                or any(name.lower().endswith(DOCUMENTS + WEB_PAGES) for name in wanted["files"])
            )
            return wanted.items() <= stored.facts.items() and not may_read_more

        return self._open_if(is_current)

    def _open_version_1(self, wanted: dict[str, Any]) -> IndexFile | None:
        """Opens an old index that is current but for the kinds of file that it never read."""

        def is_current(stored: IndexFile) -> bool:
            files = {
                name: digest
                for name, digest in wanted["files"].items()
                if name.lower().endswith(_READ_BY_VERSION_1)
            }
            wanted_then = wanted | {"files": files}
            return stored.version == 1 and wanted_then.items() <= stored.facts.items()

        return self._open_if(is_current)

    @contextmanager
    def _hold_lock(self) -> Iterator[None]:
        self.place.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._file.with_suffix(".lock"))
        has_notified = False
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0)
            except Timeout:
                if not has_notified:
                    self.notify(f"waiting for another build of the index in {self.place}")
                has_notified = True
                self.stop.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def _rebuild(self, files: dict[str, Path], wanted: dict[str, Any]) -> IndexFile:
        unchanged, vectors = self._find_reusable(wanted)
        with closing(Reader(self.rag, self.stop)) as reader:
            passages, skipped = self._read(reader, files, unchanged)
        if not passages:
            reasons = [f"{name}: {problem}" for name, problem in skipped.items()]
            cure = "\n".join(reasons) or "add documents, tables or text files"
            raise TaskletError(f"{self.rag.source_path} has nothing to index: {cure}")
        pending = PendingVectors(self._file.with_suffix(".pending"), self.embedder.name)
        vectors.update(pending.read())
        texts = [passage.text for _, passage in passages]
        self._embed(
            [text for text in dict.fromkeys(texts) if text not in vectors], vectors, pending
        )
        facts = wanted | {"skipped": skipped, "conversion": CONVERSION}
        write(self._file, facts, passages, [vectors[text] for text in texts])
        pending.discard()
        return IndexFile(self._file)

    def _find_reusable(
        self, wanted: dict[str, Any]
    ) -> tuple[dict[str, list[Passage]], dict[str, Vectors]]:
        """Returns the old index's passages of unchanged files, and its vector for each text."""
        old = self._open_stored()
        if old is None:
            if self._file.exists():
                self.notify(f"{self._file} is damaged: rebuilding it")
            return {}, {}
        with closing(old):
            passages = old.passages()
        unchanged = defaultdict(list)
        if old.facts["reading"] == wanted["reading"] and old.facts.get("conversion") == CONVERSION:
            for name, passage in passages:
                if old.facts["files"][name] == wanted["files"].get(name):
                    unchanged[name].append(passage)
        if old.facts["embedder"] != wanted["embedder"]:
            return unchanged, {}
        return unchanged, {
            passage.text: vector for (_, passage), vector in zip(passages, old.vectors, strict=True)
        }

    def _read(
        self, reader: Reader, files: dict[str, Path], unchanged: dict[str, list[Passage]]
    ) -> tuple[list[tuple[str, Passage]], dict[str, str]]:
        passages = []
        skipped = {}
        for name, path in files.items():
            # Tables are always read again: which rows are kept depends on the tables before.
            kept = None if path.suffix.lower() in TABLES else unchanged.get(name)
            try:
                passages += [(name, passage) for passage in kept or reader.read(name, path)]
            except UnreadableFile as problem:
                skipped[name] = str(problem)
        for note in reader.notes:
            self.notify(note)
        return passages, skipped

    def _embed(
        self, texts: list[str], vectors: dict[str, Vectors], pending: PendingVectors
    ) -> None:
        """Adds the texts to `vectors`, and saves them often, so that a stop loses little."""
        texts.sort(key=len)  # A batch is padded to its longest text.
        saved = 0
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            fresh = texts[saved : self.embedded]
            saved = self.embedded
            saved_at = time.monotonic()
            if fresh:
                pending.add(fresh, [vectors[text] for text in fresh])

        try:
            for first in range(0, len(texts), BATCH):
                self.progress(first, len(texts))
                self.stop.check()
                batch = texts[first : first + BATCH]
                width = next(map(len, vectors.values()), None)
                vectors.update(zip(batch, self.embedder.embed(batch, width), strict=True))
                self.embedded += len(batch)
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    save()
        except BaseException:
            save()
            raise
        if texts:
            self.progress(len(texts), len(texts))
