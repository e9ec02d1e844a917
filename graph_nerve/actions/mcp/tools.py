"""The tools of an MCP server as actions, and their results as text and pictures."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import MCPError, SessionNotFoundError, types
from mcp.types import CONNECTION_CLOSED, Tool

from graph_nerve.actions.action import Action, Args, CallContext, Catalog, Handler
from graph_nerve.actions.arguments import only_argument
from graph_nerve.actions.mcp.connection import McpConnection
from graph_nerve.actions.mcp.oauth import LoginRequired
from graph_nerve.actions.mcp.resources import is_for_resources
from graph_nerve.actions.pictures import from_base64
from graph_nerve.core.errors import SetupError, TaskletError
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.text import as_text, did_you_mean
from graph_nerve.machine.run_log import RunLog
from graph_nerve.machine.stop import StopSignal
from graph_nerve.spec.integrations import McpServer

_INVALID = re.compile(r"[^A-Za-z0-9_-]")
_SET_BY_SERVER = "description", "args_schema", "main", "read_only", "idempotent"


class McpClient:
    """Offers a server's tools as actions. If it dies or times out, the next call restarts it."""

    def __init__(
        self, name: str, spec: McpServer, connect: Callable[[StopSignal], McpConnection]
    ) -> None:
        self._name = name
        self._spec = spec
        self._connect = connect
        self._link: McpConnection | None = None
        self._connecting = threading.Lock()
        self._tools: dict[str, Tool] = {}
        self._handlers: dict[str, Handler] = {}
        """One for each tool, by which its actions are known whatever they have been named."""
        self._offered: set[Handler] = set()

    def start(self, stop: StopSignal) -> None:
        """Connects, and checks that the server has each tool that the tasklet names."""
        self._link = self._connect(stop)
        self._tools = self._link.tools
        confirmed = self._spec.confirm if isinstance(self._spec.confirm, tuple) else ()
        for name in (*self._chosen(), *confirmed):
            if name not in self._tools:
                hint = did_you_mean(name, self._tools)
                raise TaskletError(f"the MCP server '{self._name}' has no tool '{name}': {hint}")

    def actions(self) -> list[Action]:
        spec = self._spec
        enabled = [
            name
            for name in self._chosen()
            if name in self._tools and name not in spec.disabled_tools
        ]
        actions: dict[str, Action] = {}
        # Valid names go first, so that a corrected name can't take one of them.
        for name in sorted(enabled, key=_needs_change):
            tool = self._tools[name]
            prefix = (spec.prefix or self._name) if is_for_resources(tool) else spec.prefix
            action = self._action(tool)
            action.name = make_unique_name(prefix, name, actions)
            actions[action.name] = action
        return list(actions.values())

    def take_changes(self, stop: StopSignal, warn: Callable[[str], None]) -> bool:
        """Takes the server's latest list of tools, and returns whether it differs from the last."""
        link = self._link
        if link is None:
            return False
        try:
            link.update_tools(stop)
        except Exception as error:
            stop.check()
            warn(f"the MCP server '{self._name}' did not list its changes: {link.explain(error)}")
        if link.tools == self._tools:
            return False
        self._offered = {action.handler for action in self.actions()}
        self._tools = link.tools
        return True

    def update(self, catalog: Catalog, actions: Iterable[Action]) -> Catalog:
        """Returns the catalog with the server's new `actions`. A tool that stays keeps its name."""
        latest = {action.handler: action for action in actions}
        chained = {action.then for action in catalog.values()}
        updated: Catalog = {}
        for name, action in catalog.items():
            if action.server != self._name:
                updated[name] = action
            elif action.handler in latest:
                fields = {field: getattr(latest[action.handler], field) for field in _SET_BY_SERVER}
                updated[name] = action.model_copy(update=fields)
            elif action.handler not in self._offered or name in chained:
                updated[name] = action
        for handler, action in latest.items():
            if handler not in self._offered:
                if action.name in updated:
                    action.name = make_unique_name(self._name, action.name, updated)
                updated[action.name] = action
        return updated

    def _chosen(self) -> Iterable[str]:
        named = self._spec.tools
        return self._tools if named is None or "*" in named else named

    def close(self) -> None:
        link = self._link
        self._link = None
        if link:
            link.close()

    def _drop(self, broken: McpConnection) -> None:
        with self._connecting:
            if self._link is broken:  # Else another branch has replaced it.
                self.close()

    def _action(self, tool: Tool) -> Action:
        confirm = self._spec.confirm
        hints = tool.annotations
        return Action(
            name=tool.name,
            description=tool.description or "",
            args_schema=tool.input_schema,
            takes_any_argument=True,
            main=only_argument(tool.input_schema),
            handler=self._handlers.setdefault(tool.name, partial(self._call, tool.name)),
            server=self._name,
            confirm=tool.name in confirm if isinstance(confirm, tuple) else bool(confirm),
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and hints.idempotent_hint),
            timeout=self._spec.timeout,
        )

    def _call(self, name: str, args: Args, context: CallContext, *, again: bool = True) -> Outcome:
        try:
            with self._connecting:
                link = self._link = self._link or self._connect(context.stop)
        except LoginRequired:
            raise  # No model can log in, so the run stops where it can be resumed.
        except SetupError as error:
            return failure(str(error))
        tool = link.tools.get(name) or Tool(name=name, input_schema={"type": "object"})
        try:
            return mcp_outcome(link.call(tool, args, context.timeout, context.stop), context.log)
        except Exception as error:
            link.check_login(error)
            if again and isinstance(error, SessionNotFoundError):  # The tool has not run yet.
                self._drop(link)
                return self._call(name, args, context, again=False)
            text = f"The MCP server '{self._name}' failed: {link.explain(error)}"
            if not isinstance(error, MCPError) or error.code == CONNECTION_CLOSED:
                self._drop(link)
            return failure(text, "timeout" if isinstance(error, TimeoutError) else "failed")


def make_unique_name(prefix: str | None, name: str, taken: Container[str]) -> str:
    """Returns `name` with its prefix, changed so that providers accept it and it isn't `taken`."""
    if prefix:
        separator = "" if prefix.endswith(("_", "-")) else "_"
        name = f"{prefix}{separator}{name}"
    valid = _INVALID.sub("_", name)[:64]
    while valid in taken:
        digest = hashlib.sha256(f"{name} {valid}".encode()).hexdigest()
        valid = f"{valid[:57]}_{digest[:6]}"
    return valid


def _needs_change(name: str) -> bool:
    return len(name) > 64 or bool(_INVALID.search(name))


def mcp_outcome(result: types.CallToolResult, log: RunLog) -> Outcome:
    parts = [_part(block, log) for block in result.content]
    texts = [part.content for part in parts]
    data = result.structured_content
    if data is not None and not _is_spelt_out(data, texts):
        data_text = as_text(data)
        for block, part in zip(result.content, parts, strict=True):
            if encoded := _get_base64(block):  # Else the model would read a picture's base64.
                data_text = data_text.replace(encoded, part.content)
        texts.append(data_text)
    if result.is_error:
        return failure("\n".join(texts))
    pictures = [name for part in parts for name in part.pictures]
    return Outcome(content="\n".join(texts), pictures=pictures, show_pictures=True)


def _part(block: types.ContentBlock, log: RunLog) -> Outcome:
    if isinstance(block, types.ResourceLink):
        return Outcome(content=f"[{block.name}: {block.uri}] {block.description or ''}".strip())
    item = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(item, types.TextContent | types.TextResourceContents):
        return Outcome(content=item.text)
    encoded = _get_base64(block)
    name = f"{item.uri}: " if isinstance(item, types.BlobResourceContents) else ""
    picture = from_base64(encoded, log)
    if not picture.error:
        return picture
    size = len(encoded.rstrip("=")) * 3 // 4
    kind = item.mime_type or "binary data"
    return Outcome(content=f"[{name}{kind}, {size} bytes, which can't be shown]")


def _get_base64(block: types.ContentBlock) -> str:
    """Returns the base64 data of a binary block, or "" for any other block."""
    item = block.resource if isinstance(block, types.EmbeddedResource) else block
    return getattr(item, "blob", "") or getattr(item, "data", "")


def _is_spelt_out(data: Any, texts: list[str]) -> bool:
    """Checks whether `texts` already hold `data`, since servers often send a result both ways."""
    values = list(texts)
    for number, text in enumerate(texts):
        with suppress(ValueError, RecursionError):
            values[number] = json.loads(text)
    # Servers wrap a value that is not an object in an object with a single key.
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    return data in values or inner in (*texts, *values, texts, values)
