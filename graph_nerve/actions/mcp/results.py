"""An MCP tool's result, as text and pictures for the model."""

import json
from contextlib import suppress
from typing import Any

from mcp import types

from graph_nerve.actions.pictures import from_base64
from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.text import as_text
from graph_nerve.machine.run_log import RunLog


def mcp_outcome(result: types.CallToolResult, log: RunLog) -> Outcome:
    parts = [_part(block, log) for block in result.content]
    texts = [part.content for part in parts]
    data = result.structured_content
    if data is not None and not _is_spelt_out(data, texts):
        spelt = as_text(data)
        for block, part in zip(result.content, parts, strict=True):
            if encoded := _get_base64(block):  # Else the model would read a picture's base64.
                spelt = spelt.replace(encoded, part.content)
        texts.append(spelt)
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
    if not (picture := from_base64(encoded, log)).error:
        return picture
    size, kind = len(encoded.rstrip("=")) * 3 // 4, item.mime_type or "binary data"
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
