"""How many threads the embedded models use."""

import os

from graph_nerve.core.errors import SetupError


def chosen_threads() -> int:
    """Returns `$GRAPH_NERVE_THREADS`, or 0 to let each embedded model decide."""
    chosen = os.environ.get("GRAPH_NERVE_THREADS", "")
    if chosen and not (chosen.isdecimal() and 0 < int(chosen) <= 512):
        raise SetupError(f"GRAPH_NERVE_THREADS is '{chosen}': set it to a number from 1 to 512")
    return int(chosen or 0)
