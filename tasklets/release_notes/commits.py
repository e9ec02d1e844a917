"""Prints the subject of every commit in a range: commits.py FOLDER REPO RANGE."""

import os
import subprocess
import sys
from pathlib import Path

_, folder, name, commit_range = sys.argv
repository = Path(folder, Path(name).expanduser())
# Git sets these for a hook, and they would make it read the hook's repository in place of REPO.
for variable in ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
    os.environ.pop(variable, None)


def git(*words: str) -> str:
    command = ["git", "-C", str(repository), *words]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="backslashreplace", check=False
    )
    if done.returncode:
        sys.exit(f"{done.stderr.strip()}: set REPO to a git repository, and RANGE to its commits")
    return done.stdout


def log(*options: str) -> str:
    plain = "--no-show-signature", "--encoding=UTF-8"
    return git("log", *plain, *options, "--end-of-options", commit_range, "--")


# A shallow clone, which CI services make by default, lists the commits where its history is cut.
cuts = repository / git("rev-parse", "--git-path", "shallow").rstrip("\n")
if cuts.exists() and set(cuts.read_text().split()) & set(log("--format=%H").split()):
    sys.exit(f"this shallow clone may lack commits of {commit_range}: run git fetch --unshallow")
subjects = log("--no-merges", "--format=- %s")
if not subjects:
    sys.exit(f"{commit_range} has no commits: set RANGE to the release's, as in v1.2..HEAD")
sys.stdout.buffer.write(subjects.encode())
