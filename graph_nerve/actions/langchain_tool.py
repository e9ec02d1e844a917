"""An action made from a Python function or a LangChain tool."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache, wraps
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.func import entrypoint
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command, interrupt

from graph_nerve.actions.action import Action, Args, CallContext
from graph_nerve.actions.arguments import Schema, only_argument
from graph_nerve.actions.pictures import read_blocks
from graph_nerve.core.errors import UsageError
from graph_nerve.core.outcome import Call, Outcome, failure
from graph_nerve.core.text import as_text, decode_text
from graph_nerve.core.values import cut_to_limit
from graph_nerve.machine.threads import settle

ToolLike = BaseTool | Callable[..., Any]
Invoke = Callable[[Args, CallContext], Any]


def adopt_tool(source: ToolLike) -> Action:
    """Makes an action of `source`. Its `metadata` may set `confirm`, `read_only`, `idempotent`."""
    if isinstance(source, Action):
        return source
    if not (isinstance(source, BaseTool) or callable(source) or hasattr(source, "forward")):
        kind = type(source).__name__
        raise UsageError(f"tools takes a list of functions or LangChain tools, and one is {kind}")
    tool = source if isinstance(source, BaseTool) else _tool_of(_function_of(source))
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    direct = None if tool is source else _call_directly(tool, schema)
    invoke = direct or _call_through_node(tool)

    def handler(args: Args, context: CallContext) -> Outcome:
        run = context.scope.run if context.scope else None

        def work() -> Any:
            return settle(invoke(args, context), run.callers_loop if run else None).result()

        def work_with_answers() -> Any:
            answers = context.call.get("answers")
            return run_with_answers(work, answers) if answers else work()

        try:
            returned = context.stop.run_with_timeout(context.timeout, work_with_answers)
            return _to_outcome(returned, context)
        except GraphBubbleUp as signal:
            if not run or run.is_compiled:
                raise
            if isinstance(signal, GraphInterrupt):
                return ask_first(signal, context.call)
            return failure("It hands over to a parent graph, and this run has none.")
        except TimeoutError as error:
            return failure(f"{error}. It may still take effect.", "timeout")
        except (Exception, SystemExit) as error:
            return failure(f"{type(error).__name__}: {error}")

    traits = tool.metadata or {}
    return Action(
        name=tool.name,
        description=tool.description,
        args_schema=schema,
        main=only_argument(schema),
        handler=handler,
        confirm=bool(traits.get("confirm")),
        read_only=bool(traits.get("read_only")),
        parallel=bool(traits.get("read_only")),
        idempotent=bool(traits.get("idempotent")),
        completes=tool.return_direct,
        wraps_tool=not direct,
    )


def _call_directly(tool: BaseTool, schema: Schema) -> Invoke | None:
    """Skips `tool.invoke`, which inspects the function on every call, if nothing is injected."""
    function = getattr(tool, "func", None)
    fields = cast(Any, tool.args_schema)
    if function and set(inspect.signature(function).parameters) == set(schema["properties"]):
        return lambda args, context: function(**dict(fields.model_validate(args)))
    return None


def _call_through_node(tool: BaseTool) -> Invoke:
    from langgraph.prebuilt import ToolNode  # It injects the state, the store and the runtime.

    node = ToolNode([tool], handle_tool_errors=False)

    def invoke(args: Args, context: CallContext) -> Any:
        call_id = context.call.get("id", "call")  # A Python file's process is sent none.
        call = {"type": "tool_call", "name": tool.name, "args": args, "id": call_id}
        node_input = {"__type": "tool_call_with_context", "tool_call": call, "state": context.state}
        run = context.scope.run if context.scope else None
        runtime = replace(get_runtime(), context=run.callers_context) if run else Runtime()
        prefers_async = not getattr(tool, "func", None) or bool(run and run.callers_loop)
        if prefers_async and getattr(tool, "coroutine", None):
            return node.ainvoke(node_input, runtime=runtime)
        return node.invoke(node_input, runtime=runtime)

    return invoke


def _to_outcome(returned: Any, context: CallContext) -> Outcome:
    """Reads what a function or a `ToolNode` returned."""
    match returned:
        case [Command() as command] | (Command() as command):
            if command.graph == Command.PARENT:
                raise ParentCommand(command)
            update = command.update if isinstance(command.update, dict) else {}
            unsupported = update.keys() - {"messages"}
            if command.goto:
                unsupported.add("goto")
            if unsupported:
                field = min(unsupported)
                return failure(f"It ran, but its Command can't set '{field}' in a tasklet.")
            return _to_outcome(update, context)
        case {"messages": [ToolMessage() as message]} | (ToolMessage() as message):
            text, pictures = read_blocks(message, context.log)
            return Outcome(
                content=text,
                error="failed" if message.status == "error" else None,
                pictures=pictures,
                show_pictures=bool(pictures),
                artifact=message.artifact,
            )
    return Outcome(content=as_text(returned))


def _function_of(source: Any) -> Callable[..., Any]:
    """Returns a function unchanged, or wraps an object's `forward` or `__call__`."""
    if inspect.isroutine(source):
        return source
    method = getattr(source, "forward", None) or source.__call__
    set_up = cache(getattr(source, "setup", lambda: None))  # Runs once, on first use.

    @wraps(method)
    def call(**args: Any) -> Any:
        set_up()
        return method(**args)

    call.__name__ = getattr(source, "name", type(source).__name__)
    call.__doc__ = getattr(source, "description", None) or method.__doc__ or source.__doc__
    return call


def _tool_of(function: Callable[..., Any]) -> BaseTool:
    is_async = inspect.iscoroutinefunction(function)
    tool = StructuredTool.from_function(
        None if is_async else function,
        function if is_async else None,
        description=None if function.__doc__ else function.__name__.replace("_", " "),
        parse_docstring=True,
        error_on_invalid_docstring=False,
    )

    # Bytes are read here, since a `ToolNode` would give the model their repr.
    @wraps(function)
    def call(**args: Any) -> Any:
        return _read_bytes(function(**args))

    @wraps(function)
    async def call_async(**args: Any) -> Any:
        return _read_bytes(await function(**args))

    return tool.model_copy(update={"coroutine": call_async} if is_async else {"func": call})


def _read_bytes(returned: Any) -> Any:
    """Returns bytes as text, or says what was left out. Any other value is unchanged."""
    if not isinstance(returned, bytes | bytearray):
        return returned
    try:
        return decode_text(bytes(returned))
    except ValueError:
        return f"[binary data, {len(returned)} bytes, which can't be shown]"


def ask_first(signal: GraphInterrupt, call: Call) -> Outcome:
    """Returns the outcome of a tool that called LangGraph's `interrupt` in a stored run.

    Such a run has no checkpoint to resume from. So the call ends with the question, and its chain
    goes on with the same call. The journal has each attempt under its own key, and repeats none.
    """
    question = cut_to_limit("\n".join(as_text(pending.value) for pending in signal.args[0]))
    link = {"key": f"{call['key']}+", "head": call.get("head", call["name"]), "question": question}
    again: Any = {"answers": [], **call, **link}
    return Outcome(content=f"It asks: {question}", then=again)


def run_with_answers(work: Callable[[], Any], answers: list[str]) -> Any:
    """Runs `work` once, with its first calls of `interrupt` returning the answers."""
    left = len(answers)
    results = []

    @entrypoint(checkpointer=InMemorySaver())
    def task(_: bool) -> None:
        if left:
            # LangGraph takes an answer only for an interrupt that it has seen.
            for _answer in answers:
                interrupt(None)
        else:
            results.append(work())

    thread = RunnableConfig(configurable={"thread_id": "tool"})
    last = task.invoke(True, thread)
    for answer in answers:
        left -= 1
        last = task.invoke(Command(resume={last["__interrupt__"][0].id: answer}), thread)
    if not results:
        raise GraphInterrupt(last["__interrupt__"])
    return results[0]
