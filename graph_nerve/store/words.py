"""The text that runs are searched by. It comes from stored events, so its secrets are masked."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from graph_nerve.core.errors import UsageError

MAX_SEARCH_LENGTH = 200
SEARCHED = {
    "run_started": ("run_id", "tasklet", "by", "prompt", "variables", "attachments"),
    "user_message": ("text",),
    "run_finished": ("result", "reason"),
}
"""The fields that are searched, by the type of their event."""


def fold(text: str) -> str:
    """Removes differences of case and of form. SQLite would only do so for ASCII."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")
    return folded.encode(errors="replace").decode()


def split_search(text: str) -> list[str]:
    if len(text) > MAX_SEARCH_LENGTH:
        raise UsageError(f"a search takes {MAX_SEARCH_LENGTH} characters at most: shorten it")
    return list(dict.fromkeys(fold(text).split()))


def words_of_event(kind: str, body: str) -> str | None:
    """Returns the text to search in a stored event, if it has any."""
    if kind not in SEARCHED:
        return None
    event = json.loads(body)
    if event.get("scope"):
        return None
    event["attachments"] = [file["name"] for file in event.get("attachments", ())]
    return words_of([event.get(name) for name in SEARCHED[kind]])


def words_of(value: Any) -> str:
    return fold("\n".join(_find_values(value)))


def _find_values(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Mapping):
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)
        elif value is not None:
            yield str(value)


def match_words(column: str, words: list[str]) -> tuple[str, list[str]]:
    """Returns the SQL condition that the run in `column` has every word, and its values."""
    has_word = f"{column} IN (SELECT run_id FROM events"
    has_word += " WHERE words IS NOT NULL AND words LIKE ? ESCAPE '!')"
    escapes = str.maketrans({character: f"!{character}" for character in "!%_"})
    patterns = [f"%{word.translate(escapes)}%" for word in words]
    return " AND ".join(has_word for _ in words), patterns
