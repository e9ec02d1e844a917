"""Progress for an MCP call. Clients give up on a call that is silent for long."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

from mcp.server import ServerRequestContext

from graph_nerve.server.service import Progress

REPEAT_SECONDS = 5


@asynccontextmanager
async def report_progress(context: ServerRequestContext[Any, Any]) -> AsyncIterator[Progress]:
    """Yields the function that reports progress, and repeats its last text until the call ends."""
    numbers, in_order, latest = count(1), asyncio.Lock(), "waiting to start"

    async def report(text: str | None = None) -> None:
        nonlocal latest
        async with in_order:  # The protocol wants each number above the last.
            latest = text or latest
            with suppress(Exception):  # A client that has gone must not fail the run.
                await context.session.report_progress(next(numbers), message=latest)

    async def repeat() -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            await report()

    repeating = asyncio.create_task(repeat())
    try:
        yield report
    finally:
        repeating.cancel()
