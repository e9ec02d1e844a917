"""The usual places of keys and passwords."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SEARCH_DEPTH = 3
# Git's settings go together, or it fails on the one that is missing.
VARIABLES = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|_PAT\Z|SSH_AUTH_SOCK|GIT_CONFIG_(COUNT|VALUE)", re.I
)
_NAMES = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|docker|password-store|envrc|netrc|pgpass|npmrc|pypirc|my\.cnf"
    r"|git-credentials|vault-token)|.*\.env|\.env\.(?!(example|sample|template|dist)\Z).*"
    r"|id_(rsa|dsa|ecdsa|ed25519)[^.]*|credentials(\.json|\.toml|\.ya?ml|\.tfrc\.json)",
    re.IGNORECASE,
)
# Programs need their public certificates, which end the same, so these only ask for approval.
_KEY_FILES = re.compile(r".*\.(pem|key|p12|pfx|jks|kdbx)|/proc/.*/environ", re.IGNORECASE)
_IN_HOME = (
    *(f".config/{name}" for name in ("gcloud", "gh", "rclone", "op", "google-chrome", "chromium")),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/keyrings"),
    *(".mozilla", "Library/Keychains"),
)
_IN_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private")
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


def holds_credentials(path: Path) -> bool:
    return (
        any(_is_named_so(one) for one in (path, *path.parents))
        or bool(_KEY_FILES.fullmatch(str(path)))
        or any(map(path.is_relative_to, _known()))
    )


def find_credentials(*folders: Path) -> list[Path]:
    """In their known places, at the top of the home folder, and a few levels into `folders`."""
    found = [*_known(), *_search(Path.home(), 0)]
    return found + [path for folder in set(folders) for path in _search(folder, SEARCH_DEPTH)]


def _is_named_so(path: Path) -> bool:
    """Some people name a Python environment `.env`."""
    return bool(_NAMES.fullmatch(path.name)) and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def _known() -> list[Path]:
    host_keys = Path("/etc/ssh").glob("ssh_host_*_key")
    return [*(Path.home() / name for name in _IN_HOME), *map(Path, _IN_SYSTEM), *host_keys]


def _search(folder: str | Path, depth: int) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _NAMES.fullmatch(entry.name) and _is_named_so(Path(entry)):
                yield Path(entry)
            elif depth and entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                yield from _search(entry.path, depth - 1)
