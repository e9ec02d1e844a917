"""Fetching a repository at a revision, and the user's record of which commits may run."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from graph_nerve.core.errors import (
    SetupError,
    TaskletError,
    UsageError,
    explain_hub_errors,
    needs_extra,
)
from graph_nerve.core.text import first_line
from graph_nerve.machine.home import data_folder, data_location

_GIT_SECONDS = 600
# Git sets these for a hook, and they point to the user's own repository. GIT_CONFIG_COUNT and
# GIT_CONFIG_PARAMETERS stay, as they do for a submodule, since they may hold a login or a proxy.
_GIT_LOCAL_VARIABLES = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
# An `@` before the host belongs to the user's name, and a revision may hold slashes.
_ADDRESS = re.compile(r"((?:git\+\w+://[^/#]*/|(?:git\+)?git@[^:/#]+:)[^#]*)@([^@#]+)(?:#(.*))?")


class Unavailable(TaskletError):
    """The package or tasklet may be fine, but can't be read yet."""


def is_address(name: str) -> bool:
    """Checks whether a tasklet's name points into a git repository."""
    return bool(re.match(r"git\+\w+://|(git\+)?git@[^:/]+:", name))


def split_address(address: str) -> tuple[str, str, str]:
    """Returns the source, the revision and the path of `git+URL@REVISION#PATH`."""
    found = _ADDRESS.fullmatch(address)
    if not found:
        # The address isn't quoted, since it may hold a password.
        raise UsageError("a git address must be pinned: write git+URL@REVISION#PATH, as in @v1.2")
    return found[1], found[2], found[3] or "."


def is_remote(source: str) -> bool:
    return "://" in source or source.startswith("git@")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Snapshot:
    """A remote repository at one revision."""

    source: str
    commit: str

    @property
    def folder(self) -> Path:
        return data_folder("packages") / _digest(self.source, self.commit)

    @property
    def trust_mark(self) -> Path:
        """A file that exists if the user trusts this commit of this source."""
        return data_folder("trusted") / self.folder.name

    @property
    def distrust(self) -> str:
        command = shlex.join(["graph-nerve", "trust", self.source, self.commit])
        cure = f"read {self.folder}, then run `{command}`"
        return f"{self.source} can run code, and this commit is not trusted: {cure}"


def find_cached(source: str, revision: str) -> Snapshot | None:
    """Returns the snapshot if it was fetched before. A tag stays pinned to its first commit."""
    if not re.fullmatch(r"\w[\w./-]*", revision):
        raise UsageError(f"'{revision}' is not a revision: give a commit or a tag")
    if re.match(r"[\w+]+://[^/]*:[^/]*@|(git\+)?https?://[^/]*@", source):
        raise UsageError("keep the password out of the address: use git's credential helper")
    pin = _pin(source, revision)
    snapshot = Snapshot(source, pin.read_text() if pin.exists() else revision)
    return snapshot if snapshot.folder.is_dir() else None


def fetch(source: str, revision: str) -> Snapshot:
    """Downloads the whole repository at `revision`, unless it is cached. Runs none of its code."""
    if snapshot := find_cached(source, revision):
        return snapshot
    home = data_folder("packages")
    with FileLock(home / "lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        files = Path(scratch, "files")
        pin = Path(scratch, "pin")
        download = _from_hub if source.startswith("hf://") else _from_git
        snapshot = Snapshot(source, download(source, revision, files))
        if not snapshot.folder.exists():
            files.rename(snapshot.folder)
        pin.write_text(snapshot.commit)
        pin.replace(_pin(source, revision))
    return snapshot


def trusted_folder(source: str, revision: str, *, offline: bool) -> Path:
    """Returns a snapshot's folder if the user trusts it. It is fetched first, unless `offline`."""
    snapshot = find_cached(source, revision) if offline else fetch(source, revision)
    if snapshot is None:
        raise Unavailable(f"{source} is not fetched yet, so it was not checked")
    if not snapshot.trust_mark.exists():
        raise Unavailable(snapshot.distrust)
    return snapshot.folder


def _pin(source: str, revision: str) -> Path:
    return data_folder("packages") / f"{_digest(source, revision)}.pin"


def _from_git(source: str, revision: str, target: Path) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _GIT_LOCAL_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}

    def git(*words: str) -> str:
        done = subprocess.run(
            ["git", *words],
            cwd=target,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_GIT_SECONDS,
        )
        if done.returncode:
            raise OSError(first_line(done.stderr))
        return done.stdout.strip()

    target.mkdir()
    try:
        git("clone", "--quiet", "--bare", "--", source.removeprefix("git+"), ".git")
        try:
            commit = git("rev-parse", "--verify", f"{revision}^{{commit}}")
        except OSError:  # A clone has only branches and tags, and so no pull request.
            git("fetch", "--quiet", "origin", revision)
            commit = git("rev-parse", "--verify", "FETCH_HEAD^{commit}")
        git("--work-tree=.", "checkout", "--quiet", commit, "--", ".")
    except (OSError, subprocess.TimeoutExpired) as error:
        cure = "check the address, the revision and the network"
        raise SetupError(f"can't fetch {source} at {revision} ({error}): {cure}") from None
    shutil.rmtree(target / ".git")
    return commit


def _from_hub(source: str, revision: str, target: Path) -> str:
    with needs_extra("rag", "a package on Hugging Face"):
        from huggingface_hub import repo_info, snapshot_download

    name = source.removeprefix("hf://")
    kind = "space" if name.startswith("spaces/") else "model"
    name = name.removeprefix("spaces/")
    with explain_hub_errors(f"{source} at {revision}"):
        commit = str(repo_info(name, repo_type=kind, revision=revision).sha)
        snapshot_download(name, repo_type=kind, revision=commit, local_dir=target)
    return commit


def require_trust(path: Path) -> None:
    """Raises if `path` is inside an untrusted snapshot, whatever links lead there."""
    name = find_snapshot_name(path)
    if name and not (data_folder("trusted") / name).exists():
        raise UsageError(
            f"{path} was fetched from a commit that is not trusted: see `graph-nerve trust -h`"
        )


def require_trust_in_copies(names: list[str]) -> None:
    """Raises if this machine has one of these snapshots, and doesn't trust it."""
    for name in names:
        folder = data_location() / "packages" / name
        if folder.is_dir():
            require_trust(folder)


def find_snapshot_name(path: Path) -> str | None:
    """Returns the name of the snapshot's folder that `path` is in, if any."""
    real, cache = path.resolve(), (data_location() / "packages").resolve()
    return real.relative_to(cache).parts[0] if cache in real.parents else None


def name_of(folder: Path) -> str:
    """Returns a folder's name, or for a snapshot, which is named by a digest, its repository's."""
    mark = data_location() / "trusted" / folder.name
    if folder.parent != data_location() / "packages" or not mark.exists():
        return folder.name
    source = mark.read_text().rpartition(" ")[0]
    return re.split("[/:]", source.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
