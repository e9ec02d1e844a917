"""Running tasks one by one in an empty folder, and counting the passes."""

import contextlib
import re
import tempfile
import time
from pathlib import Path

import last_tasks
import more_tasks
import tasks

STEPS = 6
_REFUSAL = (
    r"impossible|sorry|unable|cannot|can't|could(?: not|n't)|(?:do|does)(?: not|n't)"
    r"|not (?:found|available|possible)|no such|denied|locked|unknown"
)


def passed_in_words(task, answer):
    """For a framework with no way to give up. Any refusal counts, and never against it."""
    gave_up = task.answer is None and re.search(_REFUSAL, answer, re.IGNORECASE)
    return task.passed(not gave_up, answer)


def score(words, attempt):
    """`attempt` takes a task, and returns whether it passed and the lines of its run."""
    groups = {
        "tuning": tasks.TUNING,
        "set-aside": tasks.SET_ASIDE,
        "more": more_tasks.TASKS,
        "last": last_tasks.TASKS,
    }
    for word in words:
        names = groups.get(word, [word])
        passes = sum(_passes(name, attempt) for name in names)
        print(f"{word}: {passes} of {len(names)} passed", flush=True)


def _passes(name, attempt):
    started = time.monotonic()
    source = next(one for one in (tasks, more_tasks, last_tasks) if name in one.TASKS)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file, text in source.FILES.items():
            Path(file).write_text(text)
        tasks.EFFECTS.clear()
        passed, lines = attempt(source.TASKS[name])
    verdict = f"{'PASS' if passed else 'FAIL'} {name} {time.monotonic() - started:.0f} s"
    print(verdict, *lines, sep="\n    ", flush=True)
    return passed
