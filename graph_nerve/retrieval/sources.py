"""Finding the files behind `source_path`, here or in a Hugging Face dataset."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from graph_nerve.core.errors import TaskletError, explain_hub_errors, needs_extra
from graph_nerve.core.text import make_encodable
from graph_nerve.retrieval.documents import SUFFIXES
from graph_nerve.retrieval.stored import STEM
from graph_nerve.retrieval.tables import TABLES
from graph_nerve.spec.rag import Rag
from graph_nerve.system.paths import expand_user
from graph_nerve.system.stop import StopSignal

_DATASET = r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.*))?"


def is_remote(source: str) -> bool:
    return "://" in source


def source_files(
    rag: Rag,
    folder: Path,
    notify: Callable[[str], None],
    stop: StopSignal,
    why_hidden: Callable[[Path], str | None],
) -> dict[str, Path]:
    """Returns the files to index, keyed by relative path, so the source can be moved or copied."""
    suffixes = SUFFIXES
    if is_remote(rag.source_path):
        suffixes = tuple(TABLES) if rag.column else SUFFIXES  # A dataset's card is not its data.
        root = stop.run_with_timeout(math.inf, lambda: _download(rag.source_path, suffixes))
    else:
        root = folder / expand_user(rag.source_path)
    if not rag.source_path.strip() or not os.path.exists(root):  # noqa: PTH110  # Never raises.
        raise TaskletError(f"source_path '{rag.source_path}': there is no {root}: check the path")
    files = {}
    base = root if root.is_dir() else root.parent
    for path in _walk(root, notify) if root.is_dir() else [root]:
        name = make_encodable(path.relative_to(base).as_posix())
        if why := why_hidden(path):
            notify(f"skipped {name}: it is {why}")
        elif path.suffix.lower() in suffixes:
            files[unicodedata.normalize("NFC", name)] = path
        else:
            notify(f"skipped {name}: only {', '.join(suffixes)} files are read")
    return dict(sorted(files.items()))


def _walk(root: Path, notify: Callable[[str], None]) -> Iterator[Path]:
    def report(error: OSError) -> None:
        notify(f"skipped {error.filename}: {error.strerror}")

    seen = {root.resolve()}  # Links may form a loop.
    for parent, folders, names in os.walk(root, onerror=report, followlinks=True):
        for name in sorted(folders):
            real = Path(parent, name).resolve()
            if name.startswith((".", "__pycache__")) or real in seen:
                folders.remove(name)
            else:
                seen.add(real)
        folders.sort()
        yield from (Path(parent, n) for n in sorted(names) if not n.startswith((".", f"{STEM}.")))


def _download(source: str, suffixes: tuple[str, ...]) -> Path:
    """Downloads a dataset into Hugging Face's cache, which also works with no network."""
    parts = re.fullmatch(_DATASET, source)
    if not parts or ".." in source.split("/"):
        raise TaskletError(
            f"source_path '{source}': write a path, or hf://datasets/OWNER/NAME[@REVISION][/PATH]"
        )
    with needs_extra("rag", "reading a dataset"):
        from huggingface_hub import hf_hub_download, snapshot_download

    dataset, revision, path = parts[1], unquote(parts[2] or "main"), (parts[3] or "").strip("/")
    endpoint = os.environ.get("HF_ENDPOINT")
    with explain_hub_errors(source):
        if Path(path).suffix.lower() in SUFFIXES:
            found = hf_hub_download(
                dataset, path, repo_type="dataset", revision=revision, endpoint=endpoint
            )
            return Path(found)
        wanted = [f"{path}/*{suffix}".lstrip("/") for suffix in suffixes]
        found = snapshot_download(
            dataset,
            repo_type="dataset",
            revision=revision,
            endpoint=endpoint,
            allow_patterns=wanted,
        )
        return Path(found, path)
