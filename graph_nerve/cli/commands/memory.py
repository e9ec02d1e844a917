"""graph-nerve memory"""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from pathlib import Path

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_json, print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import did_you_mean, shorten
from graph_nerve.machine.paths import name_for_folder


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    summary = "a `memory_store`, or NAME:FOLDER for one folder's; without it, list the stores"
    add("name", nargs="?", metavar="NAME", help=summary)
    add("--delete", action="append", default=[], metavar="KEY", help="delete this memory")
    add("--clear", action="store_true", help="delete every memory of the store")
    flags.add_json(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.store.memories import MemoryStore, count_memories
    from graph_nerve.store.runs import open_store

    if (arguments.delete or arguments.clear) and not arguments.name:
        raise UsageError("name the store to delete from: `graph-nerve memory` lists them")
    with open_store() as store:
        counts = count_memories(store.database)
        if not arguments.name:
            _print(counts, arguments.json, "No store holds a memory yet.")
            return 0
        name = _find_store(arguments.name, counts)
        memories = MemoryStore(store.database, name)
        known = memories.read()
        for key in set(arguments.delete) - known.keys():
            hint = did_you_mean(key, known) if known else "it is empty"
            raise UsageError(f"{name} has no memory '{key}': {shorten(hint, 300)}")
        if doomed := dict.fromkeys(known if arguments.clear else arguments.delete):
            with store.database.transaction():
                memories.write(doomed)
            print_err(f"deleted {len(doomed)} of {len(known)} memories")
        if arguments.json or not doomed:
            others = f" These stores hold some: {', '.join(counts)}." if counts else ""
            _print(memories.read(), arguments.json, f"{name} holds no memory.{others}")
    return 0


def _find_store(given: str, stores: Collection[str]) -> str:
    """A plain name means the current folder's store, if only that one holds memories."""
    name, _, folder = given.partition(":")
    of_folder = name_for_folder(name, Path(folder))
    return of_folder if given not in stores and (folder or of_folder in stores) else given


def _print(entries: Mapping[str, object], as_json: bool, if_empty: str) -> None:
    if as_json:
        print_json(entries)
    elif not entries:
        print_err(if_empty)
    else:
        for key, value in entries.items():
            print_out(f"{key}: {value}".replace("\n", "\n    "))
