"""An action made from a Python function or a LangChain tool."""

import asyncio
import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp

from graph_nerve.core.outcome import Outcome, failure
from graph_nerve.core.text import as_text
from graph_nerve.tools.action import Action, Args, CallContext
from graph_nerve.tools.arguments import Schema, only_argument

ToolLike = BaseTool | Callable[..., Any]


def adopt_tool(source: ToolLike) -> Action:
    """Makes an action of `source`. Its `metadata` may set `confirm`, `read_only`, `idempotent`."""
    if isinstance(source, Action):
        return source
    tool = source if isinstance(source, BaseTool) else _tool_of(_function_of(source))
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    invoke = _invoker(tool, schema, is_ours=tool is not source)

    def handler(args: Args, context: CallContext) -> Outcome:
        try:
            message = context.stop.run_with_timeout(context.timeout, lambda: invoke(args))
        except GraphBubbleUp:
            raise
        except TimeoutError as error:
            return failure(f"{error}. It may still take effect.", "timeout")
        except (Exception, SystemExit) as error:
            return failure(f"{type(error).__name__}: {error}")
        content = as_text(getattr(message, "content", message))
        failed = getattr(message, "status", "") == "error"
        return failure(content) if failed else Outcome(content=content)

    traits = tool.metadata or {}
    return Action(
        name=tool.name,
        description=tool.description,
        args_schema=schema,
        main=only_argument(schema),
        handler=handler,
        confirm=bool(traits.get("confirm")),
        read_only=bool(traits.get("read_only")),
        idempotent=bool(traits.get("idempotent")),
    )


def _invoker(tool: BaseTool, schema: Schema, *, is_ours: bool) -> Callable[[Args], Any]:
    function = getattr(tool, "func", None)
    if (
        is_ours
        and function
        and set(inspect.signature(function).parameters) == set(schema["properties"])
    ):
        fields: Any = tool.args_schema
        # It needs no injected arguments, so skip `invoke`, which inspects it on every call.
        return lambda args: function(**dict(fields.model_validate(args)))

    def invoke(args: Args) -> Any:
        call = {"type": "tool_call", "name": tool.name, "args": args, "id": "call"}
        if isinstance(tool, StructuredTool) and function is None:
            return asyncio.run(tool.ainvoke(call))
        return tool.invoke(call)

    return invoke


def _function_of(source: Any) -> Callable[..., Any]:
    """Returns a function unchanged, or wraps an object's `forward` or `__call__`."""
    if inspect.isroutine(source):
        return source
    method = getattr(source, "forward", None) or source.__call__
    set_up = cache(getattr(source, "setup", lambda: None))  # Runs once, on first use.

    @wraps(method)
    def call(**args: Any) -> Any:
        set_up()
        result = method(**args)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    call.__name__ = getattr(source, "name", type(source).__name__)
    call.__doc__ = getattr(source, "description", None) or method.__doc__ or source.__doc__
    return call


def _tool_of(function: Callable[..., Any]) -> BaseTool:
    is_async = inspect.iscoroutinefunction(function)
    return StructuredTool.from_function(
        None if is_async else function,
        function if is_async else None,
        description=None if function.__doc__ else function.__name__.replace("_", " "),
        parse_docstring=True,
        error_on_invalid_docstring=False,
    )
