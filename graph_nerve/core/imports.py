"""Loading large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make no garbage, and collecting during them took 40% of the start."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This makes them old, or two passes would follow at once.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
