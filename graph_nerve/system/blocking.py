"""Calling a callback that may be async, from synchronous code."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def make_blocking(callback: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def wait_for(pending: Awaitable[Any]) -> Any:
        return await pending

    def call(argument: Any) -> Any:
        result = callback(argument)
        if not inspect.isawaitable(result):
            return result
        with ThreadPoolExecutor(1) as thread:  # This thread may run a loop already, as in Jupyter.
            return thread.submit(asyncio.run, wait_for(result)).result()

    return call
