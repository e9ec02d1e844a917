"""The tools of an MCP server, as actions."""

import re
from collections.abc import Callable

from mcp import MCPError
from mcp.types import CONNECTION_CLOSED, CallToolResult, ImageContent, TextContent, Tool

from graph_nerve.core.clock import Stop
from graph_nerve.core.errors import SetupError, TaskletError
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.text import as_text, did_you_mean
from graph_nerve.spec.integrations import McpServer
from graph_nerve.tools.action import Action, Args, Context
from graph_nerve.tools.arguments import only_argument
from graph_nerve.tools.mcp_link import Link
from graph_nerve.tools.pictures import from_base64


class Server:
    """A server that died or went silent is started again for the next call."""

    def __init__(self, name: str, spec: McpServer, connect: Callable[[Stop], Link]) -> None:
        self._name, self._spec, self._connect = name, spec, connect
        self._link: Link | None = None

    def actions(self, stop: Stop) -> list[Action]:
        self._link = self._connect(stop)
        tools, spec = {tool.name: tool for tool in self._link.tools}, self._spec
        confirmed = spec.confirm if isinstance(spec.confirm, tuple) else ()
        for name in (*(spec.tools or ()), *confirmed):
            if name not in tools:
                hint = did_you_mean(name, tools)
                raise TaskletError(f"the MCP server '{self._name}' has no tool '{name}': {hint}")
        return [
            self._action(tools[name], spec.confirm is True or name in confirmed)
            for name in (tools if spec.tools is None else spec.tools)
        ]

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _action(self, tool: Tool, confirm: bool) -> Action:
        hints = tool.annotations
        return Action(
            name=re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64],
            description=tool.description or "",
            args_schema=tool.input_schema,
            main=only_argument(tool.input_schema),
            handler=lambda args, context: self._call(tool.name, args, context),
            confirm=confirm,
            idempotent=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
            timeout=self._spec.timeout,
        )

    def _call(self, tool: str, args: Args, context: Context) -> Outcome:
        try:
            link = self._link = self._link or self._connect(context.stop)
        except SetupError as error:
            return failure(str(error))
        try:
            return _outcome(link.call(tool, args, context.timeout, context.stop), context)
        except Exception as error:
            text = f"The MCP server '{self._name}' failed: {link.explain(error)}"
            if not isinstance(error, MCPError) or error.code == CONNECTION_CLOSED:
                self.close()
            return failure(text, "timeout" if isinstance(error, TimeoutError) else "failed")


def _outcome(result: CallToolResult, context: Context) -> Outcome:
    texts, pictures = [], []
    for block in result.content:
        if isinstance(block, ImageContent):
            picture = from_base64(block.data, context.record)
            texts.append(picture.content)
            pictures += picture.pictures
        elif isinstance(block, TextContent):
            texts.append(block.text)
        else:
            texts.append(block.model_dump_json(exclude_none=True))
    content = "\n".join(texts) or as_text(result.structured_content or "")
    if result.is_error:
        return failure(content)
    return Outcome(content=content, pictures=pictures, show_pictures=True)
