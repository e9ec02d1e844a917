"""Getting to the first request quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Imports make many objects and no garbage, and collecting them took 40% of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
