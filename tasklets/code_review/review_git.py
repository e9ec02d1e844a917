"""Asking git about the repository that $REPO names, and reading its files as text."""

import codecs
import os
import re
import subprocess
from pathlib import Path

# Git sets these for a hook, and they would make it read the hook's repository in place of $REPO.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git(folder: Path | str, *words: str) -> bytes:
    command = ["git", "-C", str(folder), "--no-optional-locks", "-c", "core.quotePath=false"]
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    done = subprocess.run([*command, *words], env=env, capture_output=True, check=False)
    if done.returncode not in (0, 1):  # 1 only says that nothing was found.
        raise ValueError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def ask_git(folder: Path | str, *words: str) -> str:
    """Returns git's answer as text in which any file's name stays usable."""
    return os.fsdecode(git(folder, *words)).rstrip("\n")


def find_root() -> Path:
    folder = Path(os.environ.get("WORKING_FOLDER", "."), os.environ["REPO"])
    try:
        return Path(ask_git(folder, "rev-parse", "--show-toplevel")).resolve()
    except ValueError as error:
        raise ValueError(f"{error}: run it in a git repository, or pass -D REPO=FOLDER") from None


def to_lines(data: bytes) -> list[str] | None:
    """Returns a file's lines, or None if it is binary. A byte that isn't UTF-8 reads as \\xNN."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="backslashreplace")
    if "\0" in text and _is_mostly_unreadable(text):
        return None
    text = text.replace("\0", r"\x00")
    if not text:
        return []
    # Unlike splitlines, this counts lines as git and editors do: a form feed ends none.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _is_mostly_unreadable(text: str) -> bool:
    """Tells a binary file from source code with a stray NUL, which must not escape review."""
    start = text[:100_000]
    unreadable = re.findall(r"[\x00-\x08\x0e-\x1f]|\\x[89a-f][0-9a-f]", start)
    return len(unreadable) > max(1, len(start) / 20)
