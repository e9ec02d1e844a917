"""Searching the tasklet's documents."""

from graph_nerve.core.outcome import Outcome
from graph_nerve.tools.action import Action, Args, Context, builtin
from graph_nerve.tools.arguments import text
from graph_nerve.tools.library import Library, cited


def search(library: Library) -> Action:
    @builtin(
        "query", query=text() | {"minLength": 1}, read_only=True, prepare=lambda: library.index
    )
    def search(args: Args, context: Context) -> Outcome:
        """Search the documents, and get the passages that match best, with their sources."""
        passages = library.search(args["query"], None)
        return Outcome(content="\n\n".join(map(cited, passages)) or "Nothing was found.")

    return search
