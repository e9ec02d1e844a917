"""Checksums of what the model knows of the state, to notice a change that it has not been told of.

An action's result or a user's message tells the model of the change that it makes. A person's
edit does not, so the system prompt is then rendered again.
"""

import zlib

from graph_nerve.core.state import State


def checksum(value: object) -> int:
    return zlib.crc32(ascii(value or None).encode())


def state_checksums(state: State) -> dict[str, int]:
    return {name: checksum(state.get(name)) for name in ("goal", "plan", "memory")}


def known_after_telling(before: State, after: State) -> dict[str, int]:
    """Returns what the model knows once it has been told of the changes between two states."""
    known = dict(before["window"].get("known", {}))
    old, new = state_checksums(before), state_checksums(after)
    for name in old:
        if known.get(name) == old[name]:
            known[name] = new[name]
    return known
