"""LangGraph's `interrupt` inside a tool of a stored run, which has no checkpoint to resume from.

The call ends with the question, and its chain goes on with the same call. So the journal has each
attempt under a key of its own, and none is made twice.
"""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint
from langgraph.types import Command, interrupt

from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.text import as_text
from graph_nerve.core.values import cut_to_limit


def ask_first(signal: GraphInterrupt, call: Call) -> Outcome:
    """Returns the outcome of a call that has interrupted: the same call, after a question."""
    question = cut_to_limit("\n".join(as_text(one.value) for one in signal.args[0]))
    link = {"key": f"{call['key']}+", "head": call.get("head", call["name"]), "question": question}
    again: Any = {"answers": [], **call, **link}
    return Outcome(content=f"It asks: {question}", then=again)


def run_with_answers(work: Callable[[], Any], answers: list[str]) -> Any:
    """Runs `work` once, with its first calls of `interrupt` returning the answers."""
    left, results = len(answers), []

    @entrypoint(checkpointer=InMemorySaver())
    def task(_: bool) -> None:
        if not left:
            return results.append(work())
        for _answer in answers:  # LangGraph takes an answer only for an interrupt that it has seen.
            interrupt(None)
        return None

    thread = RunnableConfig(configurable={"thread_id": "tool"})
    last = task.invoke(True, thread)
    for answer in answers:
        left -= 1
        last = task.invoke(Command(resume={last["__interrupt__"][0].id: answer}), thread)
    if not results:
        raise GraphInterrupt(last["__interrupt__"])
    return results[0]
