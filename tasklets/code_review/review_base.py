"""Choosing what the working tree is compared with."""

import os
from pathlib import Path

from review_git import ask_git

_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_FETCH = "fetch the whole history (fetch-depth: 0 on GitHub, GIT_DEPTH: 0 on GitLab)"


def is_range(root: Path, base: str) -> bool:
    """Checks for a base such as main..topic, which compares commits and not the working tree."""
    if not base or base.startswith("-"):
        return False
    return len(ask_git(root, "rev-parse", "--revs-only", base).split()) > 1


def find_merge_base(root: Path, base: str) -> tuple[str, str]:
    """Returns the commit at which HEAD left `base`, or else the default branch, and its name."""
    if not base and not exists(root, "HEAD"):
        return ask_git(root, "hash-object", "-t", "tree", os.devnull), "the repository was made"
    base = base or _find_default_branch(root)
    if not exists(root, base):
        raise ValueError(f"git doesn't know {base}: {_FETCH}, or set BASE to a commit that it has")
    commit = ask_git(root, "merge-base", "--end-of-options", base, "HEAD")
    if not commit:
        raise ValueError(
            f"{base} and HEAD share no commit here: {_FETCH}, "
            f"or compare the two as they are with -D BASE={base}..HEAD"
        )
    return commit, base


def _find_default_branch(root: Path) -> str:
    names = [f"origin/{os.environ[name]}" for name in _TARGET_VARIABLES if os.environ.get(name)]
    origin = ask_git(root, "config", "remote.origin.url").removeprefix("file://")
    # In a clone of someone's working folder, origin/HEAD is only the branch that they were on.
    if not (origin and (root / origin / ".git").exists()):
        names.append("origin/HEAD")
    for name in (*names, "origin/main", "origin/master", "main", "master"):
        if exists(root, name):
            return name
    references = ask_git(root, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    if references and references == ask_git(root, "symbolic-ref", "--quiet", "HEAD"):
        return "HEAD"  # There is no other branch that this one could have left.
    raise ValueError(
        f"there is no main, master or origin/HEAD to compare with: {_FETCH}, "
        "or name the branch with -D BASE=BRANCH"
    )


def exists(root: Path, name: str) -> bool:
    words = "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"
    return bool(ask_git(root, *words))
