"""Whether LangChain's callbacks have a listener. Without one, their upkeep can be skipped."""

from langchain_core.runnables import RunnableConfig


def is_traced(config: RunnableConfig) -> bool:
    return bool(getattr(config.get("callbacks"), "handlers", True))
