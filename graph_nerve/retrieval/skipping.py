"""Which files and folders of a source are left out before they are read, and saying so."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.convert import DOCUMENTS, WEB_PAGES, check_start, is_document
from graph_nerve.machine.paths import read_start
from graph_nerve.retrieval.documents import NOTEBOOK, PROSE
from graph_nerve.retrieval.tables import TABLES

MAX_DOCUMENT = 500_000_000
MAX_OTHER_TEXT = 5_000_000  # Larger ones are logs and dumps, which would take hours to embed.
_NAMED_A_CAUSE = 3
_INSTALLED = {"node_modules", "bower_components", "site-packages", "__pycache__"}
_GENERATED = re.compile(
    r".*(\.lock|-lock\.(json|yaml)|\.min\.(js|css)|\.(js|css)\.map|\.svg|~)|go\.sum|~\$.*", re.I
)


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
        most = MAX_DOCUMENT
        if suffix not in (*DOCUMENTS, *WEB_PAGES, *PROSE, NOTEBOOK):
            start = read_start(path, 8192)
            if start.startswith(b"{\\rtf"):
                return "RTF files are not read: save it as .docx"
            if not is_document(path.name, start):
                most = MAX_OTHER_TEXT
                try:
                    check_start(start, path.name)
                except UnreadableFile as problem:
                    return str(problem)
        if path.stat().st_size > most:
            return f"it is larger than {most // 10**6} MB: split it"
    return None


def report_skipped(skipped: Mapping[str, str], notify: Callable[[str], None]) -> None:
    """Names the first few files for each cause, and counts the rest."""
    by_cause = defaultdict(list)
    for name, cause in skipped.items():
        by_cause[cause].append(name)
    for cause, names in by_cause.items():
        if (more := len(names) - _NAMED_A_CAUSE) > 0:
            names[_NAMED_A_CAUSE - 1 :] = [f"{names[_NAMED_A_CAUSE - 1]} and {more:,} more like it"]
        for name in names:
            notify(f"skipped {name}: {cause}")
