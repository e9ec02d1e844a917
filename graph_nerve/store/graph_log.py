"""Where a graph from `compile` keeps a `memory_store`: its LangGraph store, or else ours."""

from collections.abc import Iterator
from itertools import count

from langgraph.runtime import get_runtime
from langgraph.store.base import BaseStore, Item

from graph_nerve.core.events import Event
from graph_nerve.machine.run_log import InMemoryLog
from graph_nerve.store.memories import MemoryStore, changes_to_write, keep_newest
from graph_nerve.store.runs import open_store

_PAGE = 100


class GraphLog(InMemoryLog):
    """The log of a graph from `compile`. Of its events it keeps only the changes to memory."""

    def load_memories(self, name: str) -> dict[str, str]:
        if (theirs := get_runtime().store) is not None:
            items = sorted(_read_all(theirs, _namespace(name)), key=lambda item: item.updated_at)
            return keep_newest(
                {item.key: str(item.value.get("text", item.value)) for item in items}
            )
        with open_store() as store:
            return MemoryStore(store.database, name).load()

    def add(self, event: Event, *, flush: bool = False) -> bool:
        if not (found := changes_to_write(event)):
            return True
        name, changes = found
        if (theirs := get_runtime().store) is None:
            with open_store() as store:
                MemoryStore(store.database, name).write(changes)
            return True
        for key, text in changes.items():
            if text is None:
                theirs.delete(_namespace(name), key)
            else:
                theirs.put(_namespace(name), key, {"text": text})
        return True


def _namespace(name: str) -> tuple[str, ...]:
    """Escapes the dots of a folder's path, which LangGraph allows in no namespace."""
    return "graph_nerve", name.replace("%", "%25").replace(".", "%2E")


def _read_all(store: BaseStore, namespace: tuple[str, ...]) -> Iterator[Item]:
    for offset in count(0, _PAGE):
        page = store.search(namespace, limit=_PAGE, offset=offset)
        yield from (item for item in page if item.namespace == namespace)  # It is only a prefix.
        if len(page) < _PAGE:
            return
