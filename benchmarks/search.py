"""`search_files` beside `grep -r`, on 10,000 of the environment's own Python files."""

import os
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import graph_nerve

FILES, ROUNDS = 10_000, 7
PATTERNS = ["no_such_name", "def make_[a-z]+_zzz", "(?i)frobnicate|xyzzy_plugh"]
TASKLET = "system_prompt: You help.\nprompt: Go.\nusing: [task, filesystem]"


def ours(pattern, script):
    """Seconds from the action's start to its end, by the run's events."""
    script.write_text(f"- search_files: '{pattern}'\n- task_complete: done")
    events = []
    tasklet = graph_nerve.loads(TASKLET)
    graph_nerve.run(tasklet, generator=f"replay://{script}", on_event=events.append)
    started, finished, *_ = (event for event in events if event.type.startswith("action_"))
    assert not finished.error and "there are more" not in finished.content, finished.content
    return finished.time - started.time


def grep(pattern):
    words = ["-i", pattern[4:]] if pattern.startswith("(?i)") else [pattern]
    started = time.monotonic()
    subprocess.run(["grep", "-rnE", *words, "."], stdout=subprocess.PIPE, env={"LC_ALL": "C"})
    return time.monotonic() - started


def main():
    source = Path(sysconfig.get_path("purelib"))
    files = sorted(source.rglob("*.py"))[:FILES]
    assert len(files) == FILES
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPH_NERVE_HOME"] = f"{folder}/data"
        for file in files:
            copy = Path(folder, "tree", file.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        os.chdir(f"{folder}/tree")
        Path(".gitignore").write_text("__pycache__/\n*.pyc\n/dist/\n.venv/\n*.egg-info/\n")
        print(f"{FILES} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
        for pattern in PATTERNS:
            rounds = [(ours(pattern, Path(folder, "s.yml")), grep(pattern)) for _ in range(ROUNDS)]
            a, b = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
            print(f"{pattern}: search_files {a:.0f} ms, grep {b:.0f} ms, ratio {a / b:.2f}")


if __name__ == "__main__":
    main()
