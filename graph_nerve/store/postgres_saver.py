"""LangGraph's PostgreSQL saver, made to retry after a lost connection."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langgraph.checkpoint.postgres import PostgresSaver


class Saver(PostgresSaver):
    lock: Any
    run_with_retries: Callable[[Callable[[], Any]], Any]

    def get_tuple(self, *args: Any, **kwargs: Any) -> Any:
        return self.run_with_retries(partial(super().get_tuple, *args, **kwargs))

    def get_delta_channel_history(self, *args: Any, **kwargs: Any) -> Any:
        return self.run_with_retries(partial(super().get_delta_channel_history, *args, **kwargs))

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        self.run_with_retries(partial(super().put_writes, *args, **kwargs))

    def put(self, config: Any, checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
        values = {name: without_nul(v) for name, v in checkpoint["channel_values"].items()}
        checkpoint = checkpoint | {"channel_values": values}
        return self.run_with_retries(partial(super().put, config, checkpoint, *args, **kwargs))


def without_nul(value: Any) -> Any:
    """Replaces the NUL characters in a string, which PostgreSQL's text and JSON can't hold."""
    return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(value, str) else value
