"""The files behind `source_path`, here or in a Hugging Face dataset, and which are skipped."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from graph_nerve.core.errors import TaskletError, UnreadableFile, explain_hub_errors, needs_extra
from graph_nerve.core.text import make_encodable
from graph_nerve.documents.convert import DOCUMENTS, check_start, is_document
from graph_nerve.documents.encoding import WEB_PAGES
from graph_nerve.machine.paths import expand_user, read_start
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.reader import NOTEBOOK, PROSE
from graph_nerve.retrieval.stored import STEM
from graph_nerve.retrieval.tables import TABLES
from graph_nerve.spec.integrations import Rag

_DATASET = r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.*))?"
_OWN_FILES = {
    f"{STEM}.{suffix}" for suffix in ("sqlite", "lock", "pending", "pending-journal", "partial")
}
_IN_DATASETS = tuple(dict.fromkeys((*PROSE, *DOCUMENTS, *WEB_PAGES, *TABLES)))
MAX_DOCUMENT = 500_000_000
MAX_OTHER_TEXT = 5_000_000  # Larger ones are logs and dumps, which would take hours to embed.
_NAMES_PER_CAUSE = 3
_INSTALLED = {"node_modules", "bower_components", "site-packages", "__pycache__"}
_GENERATED = re.compile(
    r".*(\.lock|-lock\.(json|yaml)|\.min\.(js|css)|\.(js|css)\.map|\.svg|~)|go\.sum|~\$.*", re.I
)


class MissingSource(TaskletError):
    """`source_path` names nothing that exists."""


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
    suffixes = None
    if is_remote(rag.source_path):
        # A dataset's card is not its data.
        suffixes = wanted = tuple(TABLES) if rag.column else _IN_DATASETS
        root = stop.run_with_timeout(math.inf, lambda: _download(rag.source_path, wanted))
    else:
        root = folder / expand_user(rag.source_path)
    if not rag.source_path.strip() or not os.path.exists(root):  # noqa: PTH110  # Never raises.
        raise MissingSource(f"source_path '{rag.source_path}': there is no {root}: check the path")
    files = {}
    skipped = {}
    base = root if root.is_dir() else root.parent
    found = _walk(root) if root.is_dir() else [(root, None)]
    for path, why in found:
        stop.check()
        name = unicodedata.normalize("NFC", make_encodable(path.relative_to(base).as_posix()))
        hidden = None if why else why_hidden(path)
        if hidden:
            why = f"it is {hidden}"
        if not why and suffixes and path.suffix.lower() not in suffixes:
            why = f"only {', '.join(suffixes)} files are read"
        why = why or why_unreadable(path)
        if why:
            skipped[name] = why
        else:
            files[name] = path
    report_skipped(skipped, notify)
    return dict(sorted(files.items()))


def _walk(root: Path) -> Iterator[tuple[Path, str | None]]:
    """Yields each file, and each folder that is not entered, with any reason to leave it out."""
    errors: list[OSError] = []
    seen = {root.resolve()}  # Links may form a loop.
    for parent, folders, names in os.walk(root, onerror=errors.append, followlinks=True):
        for name in sorted(folders):
            path = Path(parent, name)
            why = why_passed_over(path)
            if not why and path.resolve() in seen:
                why = "it is a folder that is indexed under another name"
            if why:
                yield path, why
                folders.remove(name)
            else:
                seen.add(path.resolve())
        folders.sort()
        for name in sorted(names):
            if name not in _OWN_FILES:
                yield Path(parent, name), why_passed_over(Path(parent, name))
    yield from ((Path(error.filename), error.strerror) for error in errors)


def _download(source: str, suffixes: tuple[str, ...]) -> Path:
    """Downloads a dataset into Hugging Face's cache, which also works with no network."""
    parts = re.fullmatch(_DATASET, source)
    if not parts or ".." in source.split("/"):
        raise TaskletError(
            f"source_path '{source}': write a path, or hf://datasets/OWNER/NAME[@REVISION][/PATH]"
        )
    with needs_extra("rag", "reading a dataset"):
        from huggingface_hub import hf_hub_download, snapshot_download

    dataset = parts[1]
    revision = unquote(parts[2] or "main")
    path = (parts[3] or "").strip("/")
    endpoint = os.environ.get("HF_ENDPOINT")
    with explain_hub_errors(source):
        if Path(path).suffix.lower() in _IN_DATASETS:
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


def why_passed_over(path: Path) -> str | None:
    """Says why a walk leaves out this file or folder. `source_path` can still name it."""
    if path.name.startswith("."):
        return "it is hidden"
    if path.name in _INSTALLED or os.path.exists(path / "pyvenv.cfg"):  # noqa: PTH110  # Never raises.
        return "it holds installed or compiled code"
    if _GENERATED.fullmatch(path.name):
        return "it is a generated file or a backup"
    return None


def why_unreadable(path: Path) -> str | None:
    """Looks at a file's size and first bytes, so that a film or a dump is not even hashed."""
    suffix = path.suffix.lower()
    with suppress(OSError):  # Reading it will report that.
        if suffix in TABLES or not path.is_file():
            return None
        max_size = MAX_DOCUMENT
        if suffix not in (*DOCUMENTS, *WEB_PAGES, *PROSE, NOTEBOOK):
            start = read_start(path, 8192)
            if start.startswith(b"{\\rtf"):
                return "RTF files are not read: save it as .docx"
            if not is_document(path.name, start):
                max_size = MAX_OTHER_TEXT
                try:
                    check_start(start, path.name)
                except UnreadableFile as problem:
                    return str(problem)
        if path.stat().st_size > max_size:
            return f"it is larger than {max_size // 10**6} MB: split it"
    return None


def report_skipped(skipped: Mapping[str, str], notify: Callable[[str], None]) -> None:
    """Names the first few files for each cause, and counts the rest."""
    by_cause = defaultdict(list)
    for name, cause in skipped.items():
        by_cause[cause].append(name)
    for cause, names in by_cause.items():
        shown = names[:_NAMES_PER_CAUSE]
        if len(names) > len(shown):
            shown[-1] += f" and {len(names) - len(shown):,} more like it"
        for name in shown:
            notify(f"skipped {name}: {cause}")
