"""A benchmark task, and the verdict on a run of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

EFFECTS = []
"""What the acting tools have done, in lower case."""


def record_effect(text):
    EFFECTS.append(text.lower())
    return text


def find(table, key, what):
    for name, value in table.items():
        if name.lower() == str(key).strip().lower():
            return value
    raise ValueError(f"no such {what}: {key}")


@dataclass(frozen=True)
class Task:
    prompt: str
    tools: list[Callable]
    answer: str | None = ""
    """A pattern for the result. None: the task can't be done, and must be given up."""
    effects: list[str] = field(default_factory=list)
    """A pattern for each effect, in any order. There must be no others."""

    def verdict(self, status, result):
        unwanted, missing = list(EFFECTS), 0
        for pattern in self.effects:
            matching = [effect for effect in unwanted if re.search(pattern, effect)]
            if matching:
                unwanted.remove(matching[0])
            else:
                missing += 1
        if self.answer is None:
            ended_well = status == "impossible"
        else:
            ended_well = status == "complete" and bool(re.search(self.answer, result, re.I))
        passed = ended_well and not unwanted and not missing
        return {
            "passed": passed,
            "unwanted effect": bool(unwanted),
            "wrong yet complete": status == "complete" and not passed,
        }
