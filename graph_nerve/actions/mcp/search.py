"""`find_tools`, which stands in for MCP tools when there are too many to list in a request."""

import re
import sqlite3
from contextlib import closing

from graph_nerve.actions.action import Action, Args, CallContext, Catalog
from graph_nerve.actions.arguments import object_schema, text
from graph_nerve.core.changes import LoadTools
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.text import as_text, count_tokens

_MOST_LOADED = 5
_MOST_NAMED = 15
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def mcp_tools(catalog: Catalog) -> Catalog:
    """Returns the MCP tools that the model may call."""
    return {name: action for name, action in catalog.items() if action.server and not action.hidden}


def definition_tokens(action: Action) -> int:
    return count_tokens(as_text(action.definition))


def add_find_tools(catalog: Catalog) -> Catalog:
    tools = mcp_tools(catalog)
    servers = ", ".join(sorted({tool.server for tool in tools.values()}))
    name = "find_tools"
    while name in catalog:
        name = f"mcp_{name}"
    finder = Action(
        name=name,
        description=f"Search the tools of these servers, and load the best matches: {servers}.",
        args_schema=object_schema(query=text("A few words on what the tool does, or its name.")),
        main="query",
        handler=lambda args, context: _find_tools(tools, args, context),
        read_only=True,
        is_internal=True,
    )
    return catalog | {name: finder}


def _find_tools(tools: Catalog, args: Args, context: CallContext) -> Outcome:
    matches = _rank(tools, args["query"])
    if not matches:
        return Outcome(content="No tool matches. Try other words, or a server's name.")
    loaded = [matches[0]]
    room = context.request_tokens // 5 - definition_tokens(tools[matches[0]])
    for name in matches[1:_MOST_LOADED]:
        room -= definition_tokens(tools[name])
        if room < 0:
            break
        loaded.append(name)
    lines = [f"Loaded, and ready to call: {', '.join(loaded)}"]
    others = matches[len(loaded) :]
    if others:
        lines.append(f"Other matches, to load by name: {', '.join(others[:_MOST_NAMED])}")
    if len(others) > _MOST_NAMED:
        lines.append(f"{len(others) - _MOST_NAMED} more match less well.")
    return Outcome(content="\n".join(lines), changes=[LoadTools(names=loaded[::-1])])


def _rank(tools: Catalog, query: str) -> list[str]:
    """Returns the matching tools, best first by BM25. One that the query names comes first."""
    from graph_nerve.retrieval.words import TOKENIZER, match_expression, spell  # Slow to import.

    expression = match_expression(_split_names(query))
    if not expression:
        return []
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute(
            "CREATE VIRTUAL TABLE tools USING "
            f'fts5(id UNINDEXED, name, server, description, arguments, tokenize="{TOKENIZER}")'
        )
        for name, tool in tools.items():
            texts = name, tool.server, tool.description, " ".join(tool.parameters)
            words = [spell(_split_names(part)) for part in texts]
            index.execute("INSERT INTO tools VALUES (?, ?, ?, ?, ?)", [name, *words])
        rows = index.execute(
            "SELECT id FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 0, 5, 2, 1, 1), rowid",
            [expression],
        ).fetchall()
    return sorted((name for (name,) in rows), key=lambda name: name != query.strip())


def _split_names(words: str) -> str:
    """Splits snake case and camel case. `GitHub` is kept whole too, so that `github` finds it."""
    words = words.replace("_", " ")
    return f"{words} {_WORD_START.sub(' ', words)}"
