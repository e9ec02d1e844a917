"""Detecting whether LangChain's callbacks have a handler. If not, their overhead can be skipped."""

from langchain_core.runnables import RunnableConfig


def is_traced(config: RunnableConfig) -> bool:
    return bool(getattr(config.get("callbacks"), "handlers", True))
