"""Which MCP tools a request lists: all of them, or `find_tools` and those that are loaded."""

from langchain_core.messages import AIMessage

from graph_nerve.actions.action import Catalog
from graph_nerve.actions.mcp.search import definition_tokens, mcp_tools
from graph_nerve.core.changes import with_latest
from graph_nerve.core.state import Window
from graph_nerve.core.text import clip
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.known import checksum
from graph_nerve.prompt.news import append_lines
from graph_nerve.prompt.window import last_step

_MOST_ACTIONS = 128  # OpenAI and Groq refuse a request with more.
_NAMES_TOKENS = 150


def fit_tool_list(draft: Draft) -> Draft:
    """Follows the servers' changes, and keeps the tools' definitions to a share of the request."""
    draft.agent.follow_servers(draft.state)
    tools = mcp_tools(draft.agent.catalog(draft.state))
    if not tools and not draft.window.get("mcp_tools"):
        return draft
    draft = _tell_of_changes(draft, tools)
    draft = _choose_whether_to_search(draft, tools)
    if draft.window.get("searches_tools"):
        draft = _bound_loaded_tools(draft, tools)
    return draft


def _tell_of_changes(draft: Draft, tools: Catalog) -> Draft:
    current = {name: checksum(tool.definition) for name, tool in tools.items()}
    known = draft.window.get("mcp_tools", current)
    changes = {
        "New tools": [name for name in current if name not in known],
        "Tools that have changed": [
            name for name in current if name in known and known[name] != current[name]
        ],
        "Tools that are gone": [name for name in known if name not in current],
    }
    for heading, names in changes.items():
        if names:
            draft = _tell(draft, heading, names)
    return draft.update(Window(mcp_tools=current))


def _choose_whether_to_search(draft: Draft, tools: Catalog) -> Draft:
    tokens = sum(map(definition_tokens, tools.values()))
    count = len(tools) + _count_other_actions(draft)
    searches = tokens > draft.room // 5 or (bool(tools) and count > _MOST_ACTIONS)
    if searches == draft.window.get("searches_tools", False):
        return draft
    if searches:
        text = f"{len(tools)} MCP tools take about {tokens:,} tokens, so the model gets find_tools"
        draft.notify(text, level="info")
        if draft.state["step"]:
            line = "The servers' tools are now too many to list. Search for those that you need."
            draft = append_lines(draft, [line])
    else:
        draft.notify("all MCP tools are listed again", level="info")
    return draft.update(Window(searches_tools=searches))


def _bound_loaded_tools(draft: Draft, tools: Catalog) -> Draft:
    """Loads the tools that were just called, and unloads those that were used longest ago."""
    loaded = draft.window.get("loaded_tools", [])
    wanted = [name for name in with_latest(loaded, _just_called(draft)) if name in tools]
    free = draft.room - draft.update(Window(loaded_tools=[])).fixed_tokens
    sizes = {name: definition_tokens(tools[name]) for name in wanted}
    too_large = [name for name in wanted if sizes[name] > free * 2 // 3]
    kept = [name for name in wanted if name not in too_large]
    most_tokens = min(draft.room // 3, free // 2)
    most_tools = _MOST_ACTIONS - _count_other_actions(draft)
    unloaded = []
    while len(kept) > 1 and (
        sum(sizes[name] for name in kept) > most_tokens or len(kept) > most_tools
    ):
        unloaded.append(kept.pop(0))

    if added := [name for name in kept if name not in loaded]:
        draft.notify(f"loaded the tools that the model called: {', '.join(added)}", level="info")
    if too_large:
        draft = _tell(
            draft, "These tools are too large to list, and can still be called", too_large
        )
    if unloaded:
        heading = "To make room, these tools are no longer listed. A search or a call loads them"
        draft = _tell(draft, heading, unloaded)
    return draft.update(Window(loaded_tools=kept))


def _count_other_actions(draft: Draft) -> int:
    return sum(not action.server for action in draft.agent.actions(draft.state).values())


def _just_called(draft: Draft) -> list[str]:
    reply = last_step(draft.window["messages"])[0]
    return [call["name"] for call in reply.tool_calls] if isinstance(reply, AIMessage) else []


def _tell(draft: Draft, heading: str, names: list[str]) -> Draft:
    listed = ", ".join(names)
    draft.notify(f"told the model: {heading}: {listed}", level="info")
    return append_lines(draft, [f"{heading}: {clip(listed, _NAMES_TOKENS)}"])
