"""Recognising the files and environment variables that usually hold keys and passwords."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

SEARCH_DEPTH = 3
"""How many levels of a folder are searched, however large it is."""
SEARCH_FOLDERS = 10_000
"""Below that depth, a search stops after this many folders."""
# The names of the environment variables that a sandbox leaves out, whatever their values.
# Git's COUNT and VALUE variables must be dropped with its KEY ones, or it fails on the gap.
VARIABLES = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|_PAT\Z|SSH_AUTH_SOCK|GIT_CONFIG_(COUNT|VALUE)", re.I
)
_NAMES = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|docker|password-store|envrc|netrc|pgpass|npmrc|pypirc|my\.cnf"
    r"|git-credentials|vault-token)|.*\.env|\.env\.(?!(example|sample|template|dist)\Z).*"
    r"|id_(rsa|dsa|ecdsa|ed25519)[^.]*|credentials(\.json|\.toml|\.ya?ml|\.tfrc\.json)"
    r"|\.(secrets|s3cfg|boto|htpasswd|dockercfg|terraformrc|dev\.vars(\.(?!example\Z).*)?)"
    r"|\.?secrets\.(json|toml|ya?ml)|(.*\.)?kubeconfig(\.ya?ml)?"
    r"|(.*[_-])?(service[_-]?account|client_secret).*\.json",
    re.IGNORECASE,
)
# Reading these needs approval, but a sandbox doesn't hide them: programs need public certificates
# with the same suffixes, and Terraform without its state would build everything again.
_KEY_FILES = re.compile(
    r".*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx|tfstate(\.backup)?|tfvars(\.json)?)"
    r"|.*/gh/hosts\.yml|/proc/.*/environ",
    re.IGNORECASE,
)
_SNIFFED_BYTES = 1_000_000
_IN_HOME = (
    ".config/gcloud",
    ".config/gh",
    ".config/rclone",
    ".config/op",
    ".config/google-chrome",
    ".config/chromium",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".local/share/keyrings",
    ".mozilla",
    "Library/Keychains",
)
_IN_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private")
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


def holds_credentials(path: Path) -> bool:
    """Checks whether a path, or a folder above it, has the name or place of credentials."""
    return (
        any(_has_credential_name(place) for place in (path, *path.parents))
        or (bool(_KEY_FILES.fullmatch(str(path))) and not _is_public(path))
        or any(map(path.is_relative_to, _list_known_paths()))
    )


def credential_test() -> Callable[[str], bool]:
    """Returns a quick form of `holds_credentials` for many files, which goes by paths alone."""
    known = set(map(str, _list_known_paths()))

    @cache
    def is_credential_folder(path: str) -> bool:
        parent, _, name = path.rpartition("/")
        is_named = bool(_NAMES.fullmatch(name)) and _has_credential_name(Path(path))
        return is_named or path in known or (bool(parent) and is_credential_folder(parent))

    def test(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        is_named = bool(_NAMES.fullmatch(name) or _KEY_FILES.fullmatch(path))
        return is_named or path in known or is_credential_folder(folder)

    return test


def find_credentials(*folders: Path) -> list[Path]:
    """Finds credentials in their usual places, at the top of the home folder, and in `folders`."""
    in_home, _ = _scan(Path.home())
    found = [*_list_known_paths(), *in_home]
    for folder in set(folders):
        found.extend(_search(folder))
    return found


def _has_credential_name(path: Path) -> bool:
    """Checks for a credential's name, except on a Python environment, which may be named `.env`."""
    return bool(_NAMES.fullmatch(path.name)) and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def _is_public(path: Path) -> bool:
    """Checks for a file of certificates, or a Keynote deck, which have the suffixes of keys."""
    with suppress(OSError):
        if path.suffix.lower() in (".pem", ".key") and path.is_file():
            with path.open("rb") as file:
                data = file.read(_SNIFFED_BYTES)
            if data.startswith(b"PK\3\4"):
                return b"Index/" in data or b"Data/" in data
            blocks = set(re.findall(rb"-----BEGIN ([^-]*)", data))
            return len(data) < _SNIFFED_BYTES and blocks in ({b"CERTIFICATE"}, {b"PUBLIC KEY"})
    return False


def _list_known_paths() -> list[Path]:
    host_keys = Path("/etc/ssh").glob("ssh_host_*_key")
    return [*(Path.home() / name for name in _IN_HOME), *map(Path, _IN_SYSTEM), *host_keys]


def _search(top: Path) -> Iterator[Path]:
    """Searches breadth first, so that only the deepest parts of a huge folder are missed."""
    waiting = deque([(str(top), 0)])
    searched = 0
    while waiting:
        folder, depth = waiting.popleft()
        if depth > SEARCH_DEPTH and searched >= SEARCH_FOLDERS:
            return
        found, subfolders = _scan(folder)
        yield from found
        waiting.extend((subfolder, depth + 1) for subfolder in subfolders)
        searched += 1


def _scan(folder: str | Path) -> tuple[list[Path], list[str]]:
    """Returns the credentials at the top of a folder, and the subfolders to search."""
    found = []
    subfolders = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _NAMES.fullmatch(entry.name) and _has_credential_name(Path(entry)):
                found.append(Path(entry))
            elif entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.path)
    return found, subfolders
