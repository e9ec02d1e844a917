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
        graphs_store = get_runtime().store
        if graphs_store is None:
            with open_store() as store:
                return MemoryStore(store.database, name).load()
        items = sorted(_read_all(graphs_store, _namespace(name)), key=lambda item: item.updated_at)
        return keep_newest({item.key: str(item.value.get("text", item.value)) for item in items})

    def add(self, event: Event, *, flush: bool = False) -> bool:
        written = changes_to_write(event)
        if written:
            _write_memories(*written)
        return True


def _write_memories(name: str, changes: dict[str, str | None]) -> None:
    graphs_store = get_runtime().store
    if graphs_store is None:
        with open_store() as store:
            MemoryStore(store.database, name).write(changes)
        return
    for key, text in changes.items():
        if text is None:
            graphs_store.delete(_namespace(name), key)
        else:
            graphs_store.put(_namespace(name), key, {"text": text})


def _namespace(name: str) -> tuple[str, ...]:
    """Escapes the dots of a folder's path, which LangGraph allows in no namespace."""
    return "graph_nerve", name.replace("%", "%25").replace(".", "%2E")


def _read_all(store: BaseStore, namespace: tuple[str, ...]) -> Iterator[Item]:
    for offset in count(0, _PAGE):
        page = store.search(namespace, limit=_PAGE, offset=offset)
        # A search also finds the namespaces that only begin with this one.
        yield from (item for item in page if item.namespace == namespace)
        if len(page) < _PAGE:
            return
