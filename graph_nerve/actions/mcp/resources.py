"""A server's resources, offered as two more of its tools: one lists them, and one reads them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import Client, MCPError, types
from pydantic import ValidationError

from graph_nerve.actions.arguments import object_schema, text

_PROBE_SECONDS = 5
_READS = types.ToolAnnotations(read_only_hint=True)
LIST_RESOURCES = types.Tool(
    name="list_resources",
    description="List this server's resources, with their URIs.",
    input_schema=object_schema(),
    annotations=_READS,
)
READ_RESOURCE = types.Tool(
    name="read_resource",
    description="Read one of this server's resources.",
    input_schema=object_schema(uri=text()),
    annotations=_READS,
)


def is_for_resources(tool: types.Tool) -> bool:
    return tool is LIST_RESOURCES or tool is READ_RESOURCE


async def list_all(list_page: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """Returns the items of every page. An empty cursor is one too, unless it leads nowhere new."""
    items: list[Any] = []
    cursor, seen = None, set[str | None]()
    while cursor not in seen:
        seen.add(cursor)
        try:
            page = await list_page(cursor=cursor, cache_mode="refresh")
        except MCPError:
            if cursor != "":
                raise
            break  # This server writes an empty cursor to mean the end.
        items += [item for item in getattr(page, field) if cursor != "" or item not in items]
        cursor = page.next_cursor
    return items


async def has_resources(client: Client) -> bool:
    """Many servers declare resources and have none, so this looks at the first pages."""
    if client.server_capabilities.resources is None:
        return False
    with anyio.move_on_after(_PROBE_SECONDS), suppress(MCPError, ValidationError):
        page = await client.list_resources(cache_mode="refresh")
        if page.resources or page.next_cursor:
            return True
        return bool((await client.list_resource_templates(cache_mode="refresh")).resource_templates)
    return False


async def list_resources(client: Client) -> types.CallToolResult:
    found = await list_all(client.list_resources, "resources")
    lines = [_describe(resource.uri, resource) for resource in found]
    try:
        templates = await list_all(client.list_resource_templates, "resource_templates")
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        templates = []
    lines += [_describe(template.uri_template, template) for template in templates]
    return types.CallToolResult(content=[types.TextContent(text="\n".join(lines) or "None.")])


async def read_resource(client: Client, uri: str) -> types.CallToolResult:
    result = await client.read_resource(uri, cache_mode="refresh")
    return types.CallToolResult(
        content=[types.EmbeddedResource(resource=part) for part in result.contents]
    )


def _describe(uri: str, resource: types.Resource | types.ResourceTemplate) -> str:
    return f"{uri} ({resource.name}) {resource.description or ''}".strip()
