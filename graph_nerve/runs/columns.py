"""Checks that a table's columns set the variables that they were meant to."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from graph_nerve.core.errors import UsageError
from graph_nerve.documents.tables.headers import columns_meant_for, match_columns
from graph_nerve.documents.tables.rows import list_columns
from graph_nerve.spec.references import MissingVariables, look_up
from graph_nerve.spec.workflow import Runnable, parts_of


def refuse_misnamed_columns(
    tasklet: Runnable, columns: Collection[str], given: Mapping[str, str]
) -> None:
    """Refuses to take `$USER` from the environment while a column `username` is left unread."""
    names = dict.fromkeys(name for name, _ in tasklet.references())
    read = match_columns(columns, names)
    unread = [column for column in columns if column not in read]
    settled = {name.lower() for name in read.values()}
    settled.update(name.lower() for part in parts_of(tasklet) for name in part.secrets)
    for name in names:
        if name not in os.environ or name.lower() in settled or look_up(name, given) is not None:
            continue
        meant = columns_meant_for(name, unread)
        if meant:
            raise UsageError(
                f"no column sets ${name}, so every row would take it from your environment, and "
                f"nothing reads {list_columns(meant)}: give the column and the variable one "
                f'name, or pass -D {name}="${name}" if you mean your own'
            )


@contextmanager
def naming_columns(columns: Collection[str]) -> Iterator[None]:
    """Adds a table's columns to the error for a variable that has no value."""
    try:
        yield
    except MissingVariables as error:
        names = ", ".join(f"${name}" for name in error.names)
        raise UsageError(
            f"no value for {names}: name a column after it, or pass -D {error.names[0]}=... "
            f"The columns are {list_columns(columns)}"
        ) from None
