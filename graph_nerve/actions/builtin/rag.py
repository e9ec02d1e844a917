"""Searching the tasklet's documents."""

from graph_nerve.actions.action import Action, Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.retriever import Retriever, format_passage
from graph_nerve.core.outcome import Outcome


def search(retriever: Retriever) -> Action:
    @builtin(
        "query", query=text() | {"minLength": 1}, read_only=True, prepare=lambda: retriever.index
    )
    def search(args: Args, context: CallContext) -> Outcome:
        """Search the documents, and get the passages that match best, with their sources."""
        passages = retriever.search(args["query"], None)
        return Outcome(content="\n\n".join(map(format_passage, passages)) or "Nothing was found.")

    return search
