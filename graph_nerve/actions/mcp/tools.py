"""The tools of an MCP server as actions, and their results as text and pictures."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from mcp import MCPError, SessionNotFoundError, types
from mcp.types import CONNECTION_CLOSED, Tool

from graph_nerve.actions.action import Action, Args, CallContext
from graph_nerve.actions.arguments import only_argument
from graph_nerve.actions.mcp.connection import McpConnection
from graph_nerve.actions.mcp.oauth import LoginRequired
from graph_nerve.actions.pictures import from_base64
from graph_nerve.core.errors import SetupError, TaskletError
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.text import as_text, did_you_mean
from graph_nerve.machine.run_log import RunLog
from graph_nerve.machine.stop import StopSignal
from graph_nerve.spec.integrations import McpServer

_INVALID = re.compile(r"[^A-Za-z0-9_-]")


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

    def actions(self, stop: StopSignal) -> list[Action]:
        self._link = self._connect(stop)
        tools = {tool.name: tool for tool in self._link.tools}
        spec = self._spec
        confirmed = spec.confirm if isinstance(spec.confirm, tuple) else ()
        chosen = list(tools) if spec.tools is None or "*" in spec.tools else spec.tools
        for name in (*chosen, *confirmed):
            if name not in tools:
                hint = did_you_mean(name, tools)
                raise TaskletError(f"the MCP server '{self._name}' has no tool '{name}': {hint}")
        actions: dict[str, Action] = {}
        # Valid names go first, so that a corrected name can't take one of them.
        enabled = [name for name in chosen if name not in spec.disabled_tools]
        for name in sorted(enabled, key=_needs_change):
            action = self._action(tools[name], spec.confirm is True or name in confirmed)
            action.name = make_unique_name(spec.prefix, name, actions)
            actions[action.name] = action
        return list(actions.values())

    def close(self) -> None:
        link = self._link
        self._link = None
        if link:
            link.close()

    def _drop(self, broken: McpConnection) -> None:
        with self._connecting:
            if self._link is broken:  # Else another branch has replaced it.
                self.close()

    def _action(self, tool: Tool, confirm: bool) -> Action:
        hints = tool.annotations
        return Action(
            name=tool.name,
            description=tool.description or "",
            args_schema=tool.input_schema,
            takes_any_argument=True,
            main=only_argument(tool.input_schema),
            handler=lambda args, context: self._call(tool.name, args, context),
            confirm=confirm,
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and hints.idempotent_hint),
            timeout=self._spec.timeout,
        )

    def _call(self, tool: str, args: Args, context: CallContext, *, again: bool = True) -> Outcome:
        try:
            with self._connecting:
                link = self._link = self._link or self._connect(context.stop)
        except LoginRequired:
            raise  # No model can log in, so the run stops where it can be resumed.
        except SetupError as error:
            return failure(str(error))
        try:
            return mcp_outcome(link.call(tool, args, context.timeout, context.stop), context.log)
        except Exception as error:
            link.check_login(error)
            if again and isinstance(error, SessionNotFoundError):  # The tool has not run yet.
                self._drop(link)
                return self._call(tool, args, context, again=False)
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
