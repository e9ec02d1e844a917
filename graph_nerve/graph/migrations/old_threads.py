"""Upgrading a thread that an earlier release left in a caller's checkpointer.

A thread of format 005 has no window: its `messages` are what the model was sent. One of format 007
has a window with no `unread`.
"""

from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from graph_nerve.agent import Agent
from graph_nerve.core.conversation import hear, new_id
from graph_nerve.core.outcome import Call
from graph_nerve.core.state import State, Window
from graph_nerve.core.text import as_text
from graph_nerve.graph.think.replies import check_calls
from graph_nerve.prompt.formats.base import native_calls
from graph_nerve.prompt.window import last_step


def upgrade_thread(agent: Agent, state: State, *, is_resumed: bool) -> State:
    """Returns the update that brings the state to today's format. It is empty if it is there.

    `is_resumed` says that the thread goes on where it stopped, so that it has no new input.
    """
    window = state["window"]
    if "unread" in window:
        return State()
    if "task" in window:
        return State(window=Window(unread=[]))
    starts_with_system_prompt = bool(state["messages"]) and state["messages"][0].type == "system"
    if "step" not in state or not starts_with_system_prompt:
        return State()  # A new thread.
    if is_resumed or _is_in_mid_turn(state):
        return _add_window(agent, state)
    return State(messages=_replacing_all(_public_messages(state)))


def _is_in_mid_turn(state: State) -> bool:
    """Tells a thread that stopped between two steps from one that has been given a new input."""
    messages = state["messages"]
    said = [message.text for message in messages if message.type == "human"]
    is_same_task = any(state["prompt"] in text for text in said)
    is_between_steps = messages[-1].type == "tool" and not state.get("pending")
    return state["status"] == "running" and is_between_steps and is_same_task


def _public_messages(state: State) -> list[AnyMessage]:
    """Returns the messages without our system prompt, and with the answer of a finished turn."""
    messages = state["messages"][1:]
    turn_ends = [
        place
        for place, (earlier, later) in enumerate(pairwise(messages), 1)
        if (earlier.type, later.type) == ("tool", "human")
    ]
    if turn_ends and state["status"] == "complete":
        messages.insert(turn_ends[-1], AIMessage(as_text(state["result"]) or "Done.", id=new_id()))
    return messages


def _replacing_all(messages: list[AnyMessage]) -> list[Any]:
    return [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]


def _add_window(agent: Agent, state: State) -> State:
    """Returns the update that lets a turn go on where it stopped."""
    system, *messages = state["messages"]
    window = Window(
        system=system.text,
        known={},
        instructions="",
        task=messages[0].text,
        messages=messages,
        unread=[],
        heard=hear(messages),
        is_chat=False,
        summary="",
        was_cut=False,
        has_cut_output=True,  # It may have, and the model must then be able to read on.
    )
    update = State(prompt="", streaks={}, window=window, messages=messages)
    update["pending"] = _open_calls(agent, state | update)
    return update | State(messages=_replacing_all(messages))


def _open_calls(agent: Agent, state: State) -> list[Call]:
    """Returns the pending calls, and the later ones of their reply, which were kept apart."""
    pending = state.get("pending", [])
    reply, *results = last_step(state["messages"])
    if not pending or not isinstance(reply, AIMessage):
        return pending
    taken = {result.tool_call_id for result in results if isinstance(result, ToolMessage)}
    taken |= {call["id"] for call in pending}
    calls = native_calls(reply)
    key = agent.step_key(state["step"])
    unseen = State(window=Window(messages=[]))  # Their ids are in the window, and must stay.
    checked = check_calls(calls, agent.actions(state), key, "", agent.run.mask, unseen)
    return [*pending, *(call for call in checked if call["name"] and call["id"] not in taken)]
